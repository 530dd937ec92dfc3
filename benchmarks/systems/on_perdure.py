"""Perdure, through its public API."""

import os
from contextlib import asynccontextmanager

from benchmarks import graphs
from benchmarks.systems import Site
from perdure import Client, Graph, Worker


class Perdure:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.turn_times = graphs.model.called_at

    async def agent(self, turns: int, id: str):
        self.turn_times.clear()
        return await self._run("agent", {"prompt": str(turns)}, "answer")

    async def chain(self, nodes: int, id: str):
        return await self._run(f"chain-{nodes}", {}, "count")

    async def inline(self, nodes: int, id: str):
        return await self._run(f"inline-{nodes}", {}, "count")

    async def _run(self, graph: str, given: dict, field: str):
        run = await self._client.result(await self._client.start(graph, given))
        return run.error or run.output[field], run.workflow_id


@asynccontextmanager
async def connect(site: Site):
    os.environ.update(
        TEMPORAL_ADDRESS=site.temporal_address,
        PERDURE_DATABASE_URL=site.database_url,
        PERDURE_TASK_QUEUE=site.task_queue,
    )
    worker = Worker(each for each in vars(graphs).values() if isinstance(each, Graph))
    async with worker.running(), Client.connect() as client:
        yield Perdure(client)
