"""The graphs that workers have published."""

from functools import lru_cache

from perdure.records import GraphInfo
from perdure.store.database import Connection
from perdure.values import pack, plain, unpack


async def publish(connection: Connection, graphs: list[GraphInfo]) -> None:
    await connection.executemany(
        "INSERT INTO perdure.graphs VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET info = $2",
        sorted((graph.name, pack(plain(graph))) for graph in graphs),
    )


async def find(connection: Connection, name: str) -> GraphInfo | None:
    info = await connection.fetchval("SELECT info FROM perdure.graphs WHERE name = $1", name)
    return _parse(info) if info else None


async def every(connection: Connection) -> list[GraphInfo]:
    rows = await connection.fetch("SELECT info FROM perdure.graphs ORDER BY name")
    return [_parse(row["info"]) for row in rows]


@lru_cache(maxsize=64)
def _parse(info: bytes) -> GraphInfo:
    return GraphInfo(**unpack(info))
