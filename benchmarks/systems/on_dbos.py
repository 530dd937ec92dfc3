"""DBOS: bare steps in a workflow. It stores their results only, so it keeps no transcript."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from dbos import DBOS

from benchmarks.systems import Site
from benchmarks.work import CALLS_PER_TURN, checksum, page


@DBOS.step()
def add_one(count: int) -> int:
    return count + 1


@DBOS.step()
def call_model(left: int, results: list[str]) -> range | str:
    return range(CALLS_PER_TURN) if left else checksum(results)


@DBOS.step()
def call_tool(left: int, part: int) -> str:
    return page(left, part)


@DBOS.workflow()
def agent_workflow(left: int) -> str:
    results = []
    while not isinstance(reply := call_model(left, results), str):
        results += [call_tool(left, part) for part in reply]
        left -= 1
    return reply


@DBOS.workflow()
def chain_workflow(nodes: int) -> int:
    count = 0
    for _ in range(nodes):
        count = add_one(count)
    return count


class Dbos:
    """Plain functions, since its async steps pay for a hop to a thread at each commit."""

    async def agent(self, turns: int, id: str):
        return await asyncio.to_thread(agent_workflow, turns), None

    async def chain(self, nodes: int, id: str):
        return await asyncio.to_thread(chain_workflow, nodes), None

    inline = chain


@asynccontextmanager
async def connect(site: Site):
    DBOS(config={"name": "benchmark", "system_database_url": site.database_url})
    DBOS.launch()
    # The default executor has too few threads for all the runs that go at once.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64))
    yield Dbos()
    DBOS.destroy()
