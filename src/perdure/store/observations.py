"""What telemetry reads: counts of what is open, and the spans that are still to be made."""

from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from perdure.records import ENDED, Status
from perdure.store.database import Connection
from perdure.telemetry.gauges import Census

_OPEN = [status for status in get_args(Status) if status not in ENDED]


@dataclass(frozen=True)
class Subgraph:
    id: str
    graph: str
    path: list[str]
    parent: str
    parent_graph: str
    created_at: datetime


async def census(connection: Connection) -> Census:
    """Its cost follows the number of open runs, not of all runs."""
    rows = await connection.fetch(
        "SELECT status, count(*) FROM perdure.runs WHERE ended_at IS NULL GROUP BY status"
    )
    [(requests, age)] = await connection.fetch(
        """SELECT count(*), coalesce(extract(epoch FROM now() - min(created_at)), 0)::float8
        FROM perdure.requests WHERE status = 'open'"""
    )
    return Census(dict.fromkeys(_OPEN, 0) | {row[0]: row[1] for row in rows}, requests, age)


async def take_run(connection: Connection, run_id: str) -> bool:
    """True for one caller only."""
    return bool(
        await connection.fetchval(
            """UPDATE perdure.runs SET traced = true
            WHERE id = $1 AND ended_at IS NOT NULL AND NOT traced RETURNING true""",
            run_id,
        )
    )


async def take_subgraphs(connection: Connection, run_id: str, scope: str) -> list[Subgraph]:
    """That one or, given the root, all that are left. Each goes to one caller only."""
    which = "s.id <> $2" if scope == run_id else "s.id = $2"
    rows = await connection.fetch(
        f"""
        UPDATE perdure.scopes s SET traced_in = $1
        FROM perdure.scopes p, perdure.checkpoints c
        WHERE s.run_id = $1 AND {which} AND s.traced_in IS DISTINCT FROM $1
            AND p.id = s.parent AND c.id = s.first
        RETURNING s.id, s.graph, s.path, s.parent, p.graph AS parent_graph, c.created_at
        """,
        *(run_id, scope),
    )
    return [Subgraph(**row) for row in rows]
