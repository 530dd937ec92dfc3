"""Shorthand for the small graphs that tests build."""

import operator
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BaseModel

from perdure import END, START, Graph


class Notes(BaseModel):
    log: Annotated[list[str], operator.add] = []
    count: int = 0
    value: Any = None


def logs(text):
    return lambda state: {"log": [text]}


def chain(name="chain", state=Notes, /, graph_options=None, **nodes):
    """Each node is an action, or a dict of `add_node` options."""
    graph = Graph(name, state, **(graph_options or {}))
    for node, action in nodes.items():
        graph.add_node(node, **(action if isinstance(action, dict) else {"action": action}))
    for source, target in pairwise([START, *nodes, END]):
        graph.add_edge(source, target)
    return graph


def gated(ledger, name):
    """A node that notes its start, and then waits for the gate of its name."""

    async def node(state):
        ledger.add(name)
        await ledger.until(name)
        return {"log": [name]}

    return node


def nested(graph, depth):
    """Wraps a graph in others, named "level", "levellevel" and so on."""
    for level in range(1, depth + 1):
        graph = chain("level" * level, graph.schema.model, down=graph)
    return graph
