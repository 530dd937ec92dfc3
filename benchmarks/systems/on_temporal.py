"""Bare Temporal workflows: the floor for one activity a step. The model is sent no transcript."""

import asyncio

from temporalio import activity, workflow

from benchmarks.systems import Site
from benchmarks.systems.temporal_peer import ACTIVITY_OPTIONS, temporal_peer
from benchmarks.work import CALLS_PER_TURN, checksum, page


@activity.defn
async def add_one(count: int) -> int:
    return count + 1


@activity.defn
async def call_model(left: int) -> list[int]:
    return list(range(CALLS_PER_TURN if left else 0))


@activity.defn
async def call_tool(left: int, part: int) -> str:
    return page(left, part)


def _step(function, *args):
    return workflow.execute_activity(function, args=args, **ACTIVITY_OPTIONS)


@workflow.defn(name="agent")
class AgentWorkflow:
    @workflow.run
    async def run(self, left: int) -> str:
        results = []
        while parts := await _step(call_model, left):
            results += await asyncio.gather(*(_step(call_tool, left, part) for part in parts))
            left -= 1
        return checksum(results)


@workflow.defn(name="chain")
class ChainWorkflow:
    @workflow.run
    async def run(self, nodes: int) -> int:
        count = 0
        for _ in range(nodes):
            count = await _step(add_one, count)
        return count


def connect(site: Site):
    activities = [add_one, call_model, call_tool]
    workflows = [AgentWorkflow, ChainWorkflow]
    return temporal_peer(site, compression=False, workflows=workflows, activities=activities)
