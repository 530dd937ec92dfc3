"""What became of each signal."""

from pydantic import BaseModel

from perdure.store.database import Connection
from perdure.values import JsonObject, pack, plain, unpack


class Verdict(BaseModel):
    """Accepted, unless it has the code of an error."""

    code: str | None = None
    message: str = ""
    fields: dict[str, str] = {}
    note_id: str = ""  # of its first delivery, to tell a resend from a repeated judging
    request_id: str | None = None  # that it settled


async def park(connection: Connection, run_id: str, signal_id: str, body: JsonObject) -> None:
    await connection.execute(
        "INSERT INTO perdure.receipts VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        *(run_id, signal_id, pack(body)),
    )


async def find(
    connection: Connection, run_id: str, signal_id: str
) -> tuple[Verdict | None, JsonObject]:
    """Its verdict, if it has one yet, and its parked body, if it has one."""
    row = await connection.fetchrow(
        "SELECT verdict, body FROM perdure.receipts WHERE run_id = $1 AND id = $2",
        *(run_id, signal_id),
    )
    verdict, body = map(unpack, row or (None, None))
    return verdict and Verdict(**verdict), body or {}


async def save(connection: Connection, run_id: str, signal_id: str, verdict: Verdict) -> None:
    await connection.execute(
        """
        WITH saved AS (
            INSERT INTO perdure.receipts VALUES ($1, $2, NULL, $3)
            ON CONFLICT (run_id, id) DO UPDATE SET verdict = $3, body = NULL
        )
        SELECT pg_notify('perdure_changes', $1)
        """,
        *(run_id, signal_id, pack(plain(verdict))),
    )
