"""LangGraph with its PostgreSQL saver, committing each step before the next, as the others do."""

from contextlib import asynccontextmanager

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.systems import Site
from benchmarks.systems.langgraph_graphs import NO_STEP_LIMIT, agent_graph, chain_graph
from benchmarks.work import CHAIN_LENGTHS


class LangGraph:
    def __init__(self, saver: AsyncPostgresSaver, delta: bool) -> None:
        self._agent = agent_graph(delta).compile(saver)
        self._chains = {length: chain_graph(length).compile(saver) for length in CHAIN_LENGTHS}

    async def agent(self, turns: int, id: str):
        state = await _invoke(self._agent, {"left": turns}, id)
        return state["messages"][-1]["text"], None

    async def chain(self, nodes: int, id: str):
        return (await _invoke(self._chains[nodes], {"count": 0}, id))["count"], None

    inline = chain


async def _invoke(graph, given: dict, id: str) -> dict:
    config = NO_STEP_LIMIT | {"configurable": {"thread_id": id}}
    return await graph.ainvoke(given, config, durability="sync")


@asynccontextmanager
async def connect(site: Site, delta: bool = False):
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    pool = AsyncConnectionPool(site.database_url, max_size=10, kwargs=options, open=False)
    async with pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        yield LangGraph(saver, delta)
