"""The A2A messages that a task received after its first."""

from datetime import datetime

from perdure.store.database import Connection
from perdure.values import JsonObject, pack, unpack


async def add(
    connection: Connection, run_id: str, key: str, message: JsonObject, replies: JsonObject
) -> JsonObject:
    """The replies that the message is bound to: these, unless it was there already."""
    bound = await connection.fetchval(
        """INSERT INTO perdure.task_messages VALUES ($1, $2, $3, $4)
        ON CONFLICT (run_id, key) DO UPDATE SET key = $2 RETURNING replies""",
        *(run_id, key, pack(message), pack(replies)),
    )
    return dict(unpack(bound))


async def replies_of(connection: Connection, run_id: str, key: str) -> JsonObject | None:
    bound = await connection.fetchval(
        "SELECT replies FROM perdure.task_messages WHERE run_id = $1 AND key = $2", run_id, key
    )
    return None if bound is None else dict(unpack(bound))


async def take_back(connection: Connection, run_id: str, key: str) -> None:
    await connection.execute(
        "DELETE FROM perdure.task_messages WHERE run_id = $1 AND key = $2", run_id, key
    )


async def every_in(connection: Connection, run_id: str) -> list[tuple[datetime, JsonObject]]:
    rows = await connection.fetch(
        "SELECT created_at, message FROM perdure.task_messages WHERE run_id = $1", run_id
    )
    return [(row["created_at"], unpack(row["message"])) for row in rows]
