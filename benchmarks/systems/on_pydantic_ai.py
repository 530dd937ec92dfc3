"""Pydantic AI with its Temporal capability."""

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.temporal import (
    PydanticAIPlugin,
    PydanticAIWorkflow,
    TemporalDurability,
)
from temporalio import workflow

from benchmarks.instant_model import InstantModel
from benchmarks.systems import Site
from benchmarks.systems.temporal_peer import temporal_peer
from benchmarks.work import fetch

agent = Agent(InstantModel(), name="agent", tools=[fetch], capabilities=[TemporalDurability()])


@workflow.defn(name="agent")
class AgentWorkflow(PydanticAIWorkflow):
    __pydantic_ai_agents__ = [agent]

    @workflow.run
    async def run(self, turns: int) -> str:
        return (await agent.run(str(turns), usage_limits=UsageLimits(request_limit=None))).output


def connect(site: Site, **options):
    return temporal_peer(site, [PydanticAIPlugin()], workflows=[AgentWorkflow], **options)
