"""Temporal's LangGraph plugin, with each node as an activity."""

from functools import cache

from temporalio import workflow
from temporalio.langgraph import LangGraphPlugin, graph

from benchmarks.systems import Site
from benchmarks.systems.langgraph_graphs import NO_STEP_LIMIT, agent_graph, chain_graph
from benchmarks.systems.temporal_peer import ACTIVITY_OPTIONS, temporal_peer
from benchmarks.work import CHAIN_LENGTHS


@cache
def _compiled(name: str):
    """Once for all runs, so that compiling is not timed."""
    return graph(name).compile()


@workflow.defn(name="agent")
class AgentWorkflow:
    @workflow.run
    async def run(self, turns: int) -> str:
        state = await _compiled("agent").ainvoke({"left": turns}, NO_STEP_LIMIT)
        return state["messages"][-1]["text"]


@workflow.defn(name="chain")
class ChainWorkflow:
    @workflow.run
    async def run(self, nodes: int) -> int:
        return (await _compiled(f"chain-{nodes}").ainvoke({"count": 0}, NO_STEP_LIMIT))["count"]


def connect(site: Site, **connection):
    options = {"metadata": {"execute_in": "activity"}}
    graphs = {f"chain-{length}": chain_graph(length, **options) for length in CHAIN_LENGTHS}
    plugin = LangGraphPlugin(
        graphs=graphs | {"agent": agent_graph(**options)}, default_activity_options=ACTIVITY_OPTIONS
    )
    workflows = [AgentWorkflow, ChainWorkflow]
    return temporal_peer(site, workflows=workflows, plugins=[plugin], **connection)
