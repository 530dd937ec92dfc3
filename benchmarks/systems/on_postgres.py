"""One committed row for each node, and nothing else: the floor for a node that is durable."""

from contextlib import asynccontextmanager

import asyncpg

from benchmarks.systems import Site


class Postgres:
    def __init__(self, connection: asyncpg.Connection) -> None:
        self._connection = connection

    async def inline(self, nodes: int, id: str):
        insert, count = "INSERT INTO counts VALUES ($1, $2) RETURNING count", 0
        for _ in range(nodes):
            count = await self._connection.fetchval(insert, id, count + 1)
        return count, None


@asynccontextmanager
async def connect(site: Site):
    connection = await asyncpg.connect(site.database_url)
    await connection.execute("CREATE TABLE counts (run text, count int, PRIMARY KEY (run, count))")
    yield Postgres(connection)
    await connection.close()
