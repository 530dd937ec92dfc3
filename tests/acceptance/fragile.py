"""The graphs that the workers in the failure tests serve."""

import ctypes
import os
import time

from perdure import END, START, Agent, Confirm, Context, Graph, tool
from perdure.testing import Call, ScriptedModel
from tests.support.graphs import Notes, chain, gated, logs, nested
from tests.support.ledger import Ledger

ledger = Ledger()


def effect(name, **options):
    """A tool that has its effect, and then waits for the gate of its name."""

    def run(ctx: Context) -> str:
        ledger.add(name, key=ctx.idempotency_key, attempt=ctx.attempt, thread=ctx.thread_id)
        ledger.block_until(name)
        return f"{name} done"

    return tool(run, name=name, **options)


def agent(name, *tools, **options):
    def script(messages):
        if messages[-1]["role"] == "user" and len(messages) == 1:
            return [Call(each.name) for each in tools]
        return " | ".join(str(m.get("content", m.get("text"))) for m in messages[2:])

    return Agent(name, ScriptedModel(script), tools=tools, **options)


ordered = agent("ordered", effect("a"), effect("b"), effect("c"), parallel_tools=False)
slow = agent("slow", effect("slow"))
payer = agent("payer", effect("pay", once=True))
gated_payer = agent("gated_payer", effect("pay", confirm=True))


def before(state, ctx):
    ledger.add("before", thread=ctx.thread_id)


def after(state, ctx):
    ledger.add("after", thread=ctx.thread_id)


deep = nested(chain("leaf", before=before, after={"action": after, "confirm": Confirm("Go?")}), 2)


async def count_on(state, ctx):
    ledger.add("resumed", progress=ctx.progress)
    if ctx.progress is None:
        await ctx.save_progress(41)
        ledger.add("saved")
        while not ctx.draining:
            await ctx.save_progress(41)
        ledger.add("saw draining")
        await ledger.until("never")
    return {"count": ctx.progress + 1}


patient = chain("patient", count_on=count_on)


async def blocks_its_loop(state):
    ledger.add("async")
    time.sleep(6)


def holds_the_gil(state):
    ledger.add("def")
    ctypes.PyDLL(None).sleep(6)


blocking = Graph("blocking", Notes)
for function in (blocks_its_loop, holds_the_gil):
    name = function.__name__
    blocking.add_node(name, function).add_edge(START, name).add_edge(name, END)


def poison(state):
    ledger.add("poison")
    os._exit(1)


poisoned = chain("poisoned", poison=poison)
inline = chain(
    "inline",
    **{name: {"action": gated(ledger, name), "inline": True} for name in "abc"},
    last=logs("last"),
)
