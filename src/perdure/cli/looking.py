"""The commands that only read: `runs`, `show` and `requests`."""

from typing import Any, get_args

import click

from perdure.cli.display import local_time, print_json, print_outcome, print_table, say, to_json
from perdure.cli.options import json_option
from perdure.cli.process import asynchronous
from perdure.control.client import Client
from perdure.records import Request, Status
from perdure.values import clip, printable

_limit_option = click.option("--limit", type=click.IntRange(1), default=50, show_default=True)


@click.command()
@click.option("--status", type=click.Choice(get_args(Status)))
@click.option("--graph")
@click.option("--thread", "thread_id")
@click.option("--business-key")
@_limit_option
@json_option
@asynchronous
async def runs(as_json: bool, **filters: Any) -> None:
    """Newest first."""
    async with Client.connect() as client:
        found = await client.runs(**filters)
    if as_json:
        return print_json(found)
    if not found:
        return say("No runs.")
    rows = ([r.id, r.graph, r.status, local_time(r.created_at), r.thread_id] for r in found)
    print_table(["RUN", "GRAPH", "STATUS", "STARTED", "THREAD"], rows)


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("--checkpoints", is_flag=True, help="List its checkpoints instead.")
@click.option("--checkpoint", metavar="ID", help="Print the state at one checkpoint instead.")
@json_option
@asynchronous
async def show(run_id: str, checkpoints: bool, checkpoint: str | None, as_json: bool) -> None:
    """RUN is a run id or a workflow id."""
    async with Client.connect() as client:
        if checkpoint:
            return print_json(await client.checkpoint(run_id, checkpoint))
        history = await client.checkpoints(run_id) if checkpoints else None
        run = await client.get(run_id)
    if as_json:
        return print_json(run if history is None else history)
    if history is not None:
        rows = (
            [c.id, "/".join([run.graph, *c.path]), ", ".join(c.nodes), ", ".join(c.next) or "end"]
            for c in history
        )
        return print_table(["CHECKPOINT", "IN", "AFTER", "NEXT"], rows)
    facts = {
        "Graph": run.graph,
        "Status": run.status,
        "Thread": run.thread_id,
        "Workflow": run.workflow_id,
        "Business key": run.business_key,
        "Started": local_time(run.created_at),
        "Ended": run.ended_at and local_time(run.ended_at),
        "Input": clip(to_json(run.input), 2000),
    }
    click.echo(printable("".join(f"{name:13}{value}\n" for name, value in facts.items() if value)))
    print_outcome(run)


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--thread", "thread_id")
@click.option("--closed", is_flag=True, help="List past requests, with who answered them.")
@_limit_option
@json_option
@asynchronous
async def requests(as_json: bool, closed: bool, **filters: Any) -> None:
    """Newest first."""
    async with Client.connect() as client:
        found = await client.requests(status="closed" if closed else "open", **filters)
        if filters["run_id"] and not found:
            await client.get(filters["run_id"])  # says so if there is no such run
    if as_json:
        return print_json(found)
    if not found:
        return say("No requests.")
    rows = ([r.id, r.run_id, r.kind, _standing(r), _question(r)] for r in found)
    print_table(["REQUEST", "RUN", "KIND", "STATUS", "QUESTION"], rows)


def _standing(request: Request) -> str:
    answer = request.answer
    if answer is None or answer.expired:
        return request.status
    how = "edited" if answer.arguments else "approved" if answer.approved else "refused"
    return f"{how} by {answer.by or 'someone'} at {local_time(answer.at)}"


def _question(request: Request) -> str:
    asked = clip(f"{request.prompt} {to_json(request.arguments) if request.tool else ''}", 200)
    edited = request.answer and request.answer.arguments
    return f"{asked} -> {clip(to_json(edited), 200)}" if edited else asked
