"""The graphs of both LangGraph peers. Messages are plain dicts, the cheapest kind to store."""

import operator
from itertools import pairwise
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, StateGraph

from benchmarks.work import CALLS_PER_TURN, checksum, page

NO_STEP_LIMIT = {"recursion_limit": 100_000}


class Conversation(TypedDict):
    left: int
    messages: Annotated[list, operator.add]


def _extend(messages: list, writes: list[list]) -> list:
    return [*messages, *(message for write in writes for message in write)]


class DeltaConversation(TypedDict):
    left: int
    messages: Annotated[list, DeltaChannel(_extend)]


class Count(TypedDict):
    count: int


async def call_model(state):
    if left := state["left"]:
        calls = [{"left": left, "part": part} for part in range(CALLS_PER_TURN)]
        return {"messages": [{"by": "assistant", "calls": calls}], "left": left - 1}
    answer = checksum(each["text"] for each in state["messages"] if each["by"] == "tool")
    return {"messages": [{"by": "assistant", "text": answer}]}


async def call_tools(state):
    calls = state["messages"][-1]["calls"]
    return {"messages": [{"by": "tool", "text": page(**call)} for call in calls]}


async def after_model(state):
    return "tools" if "calls" in state["messages"][-1] else END


async def add_one(state):
    return {"count": state["count"] + 1}


def agent_graph(delta: bool = False, **node_options) -> StateGraph:
    graph = StateGraph(DeltaConversation if delta else Conversation)
    graph.add_node("model", call_model, **node_options)
    graph.add_node("tools", call_tools, **node_options)
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", after_model, ["tools", END])
    return graph.add_edge("tools", "model")


def chain_graph(length: int, **node_options) -> StateGraph:
    graph, names = StateGraph(Count), [f"n{n}" for n in range(length)]
    for name in names:
        graph.add_node(name, add_one, **node_options)
    for source, target in pairwise([START, *names, END]):
        graph.add_edge(source, target)
    return graph
