"""The A2A messages that a task received after its first."""

from datetime import datetime
from typing import NamedTuple

from perdure.store.database import Connection
from perdure.values import JsonObject, pack, unpack


class Received(NamedTuple):
    replies: dict[str, JsonObject]
    passed_on: bool


async def add(
    connection: Connection, run_id: str, key: str, message: JsonObject, replies: JsonObject
) -> bool:
    """False if it is there already."""
    done = await connection.execute(
        "INSERT INTO perdure.task_messages VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        *(run_id, key, pack(message), pack(replies)),
    )
    return done == "INSERT 0 1"


async def find(connection: Connection, run_id: str, key: str) -> Received | None:
    row = await connection.fetchrow(
        "SELECT replies, passed_on FROM perdure.task_messages WHERE run_id = $1 AND key = $2",
        *(run_id, key),
    )
    return Received(unpack(row["replies"]), row["passed_on"]) if row else None


async def mark_passed_on(connection: Connection, run_id: str, key: str) -> None:
    await connection.execute(
        "UPDATE perdure.task_messages SET passed_on = true WHERE run_id = $1 AND key = $2",
        *(run_id, key),
    )


async def take_back(connection: Connection, run_id: str, key: str) -> None:
    await connection.execute(
        "DELETE FROM perdure.task_messages WHERE run_id = $1 AND key = $2 AND NOT passed_on",
        *(run_id, key),
    )


async def every_in(connection: Connection, run_id: str) -> list[tuple[datetime, JsonObject]]:
    rows = await connection.fetch(
        "SELECT created_at, message FROM perdure.task_messages WHERE run_id = $1", run_id
    )
    return [(row["created_at"], unpack(row["message"])) for row in rows]
