"""Served by a worker process, beside an API server at PEER."""

import os

from perdure import Agent, MCPServer, RemoteAgent
from perdure.testing import Call, ScriptedModel
from tests.telemetry.graphs import clerk as clerk

tools = [
    RemoteAgent(f"{os.environ['PEER']}/a2a/clerk", name="far_clerk"),
    MCPServer("shop", url=os.environ["SHOP"]),
]
script = [Call("far_clerk", prompt="hello"), Call("stock"), "done"]
boss = Agent("boss", ScriptedModel(script), tools=tools)
