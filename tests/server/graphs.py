"""The graphs that the server's tests run, in this process or in a worker's."""

from pydantic import BaseModel

from perdure import Agent, Confirm, Context, tool
from perdure.testing import Call, ScriptedModel
from tests.support.graphs import chain, logs
from tests.support.ledger import Ledger

MODULE = __name__


class Payment(BaseModel):
    amount: int


@tool(confirm=True)
def pay(cents: int) -> str:
    Ledger().add("pay")
    return "paid"


async def fill_in(state, ctx: Context):
    return {"count": (await ctx.form(Payment, "How much?")).amount}


async def talk(state, ctx: Context):
    """Says something, then more after each of two gates."""
    for gate in ("first", "second"):
        ctx.emit(f"before the {gate} gate ")
        Ledger().add(gate)
        await Ledger().until(gate)
    return {"log": ["talked"]}


def flood(state, ctx: Context):
    for _ in range(state.count):
        ctx.emit(data="x" * 200_000)


def fail_once(state):
    Ledger().add("tried")
    if Ledger().count("tried") == 1:
        raise RuntimeError("not yet")


echo = chain("http_echo", note=logs("noted"))
odd = chain("http_odd", divide=lambda s: {"value": [float("nan"), float("-inf"), 1.5]})
form = chain("http_form", fill_in=fill_in)
gated = chain("http_gated", check={"confirm": Confirm("Go on?")}, after=logs("went on"))
budget = chain("http_budget", check={"confirm": Confirm("Spend it?", roles=["finance"])})
talker = chain("http_talker", talk=talk, after=logs("done"))
flooder = chain("http_flooder", flood=flood)
flaky = chain("http_flaky", fail_once=fail_once)
payer = Agent("http_payer", ScriptedModel([Call("pay", cents=5), "done", "ok"]), tools=[pay])

ALL = [echo, odd, form, gated, budget, talker, flooder, flaky, payer]
