"""Runs as A2A lists them: by several statuses at once, by time, and with a total."""

from datetime import datetime
from typing import NamedTuple

from perdure.records import Status
from perdure.store.database import Connection
from perdure.store.paging import Where, newest_first


class Wanted(NamedTuple):
    graph: str
    owner: str | None
    thread_id: str | None
    statuses: list[Status] | None
    updated_since: datetime | None


async def page(
    connection: Connection, wanted: Wanted, cursor: str | None, limit: int
) -> tuple[list[str], str | None, int]:
    """The ids, the next cursor, and how many there are on all pages."""
    where = Where()
    where.equal(graph=wanted.graph, owner=wanted.owner, thread_id=wanted.thread_id)
    if wanted.statuses is not None:
        where.add("status = ANY ({})", wanted.statuses)
    if wanted.updated_since:
        where.add("updated_at >= {}", wanted.updated_since)
    total = await connection.fetchval(
        f"SELECT count(*) FROM perdure.runs WHERE {' AND '.join(where.conditions)}", *where.values
    )
    select = "SELECT id, seq FROM perdure.runs"
    rows, cursor = await newest_first(connection, select, where, cursor, limit)
    return [row["id"] for row in rows], cursor, total
