"""The chores that move a scope: merging a round, closing the scope, and rewinding it."""

import json

from perdure.engine.run_watch import count_ending
from perdure.engine.services import Services, round_of
from perdure.engine.wire import Chore, Ending, Execution, Report, Round, ThreadFree
from perdure.errors import Unavailable
from perdure.graph import routing
from perdure.graph.agent import Agent
from perdure.graph.graph import Graph
from perdure.graph.plan import Plan
from perdure.graph.state import Change
from perdure.records import Failure, Run
from perdure.store import checkpoints, lifecycle, messages, requests, runs, scopes, steps
from perdure.store.checkpoints import Loaded, NewCheckpoint
from perdure.store.database import Connection
from perdure.values import JsonObject, unpack

MAX_RESULT_BYTES = 1024 * 1024

GONE = Ending(status="failed", error=Failure(code="not_found", message="The run has been deleted."))


async def merge(services: Services, chore: Chore) -> Report:
    graph = services.registry[chore.place.graph]
    round = await merge_round(services, graph, chore.place.scope, chore.round or "")
    return Report(round=round) if round else Report(ending=Ending(status="canceled"))


async def merge_round(services: Services, graph: Graph, scope: str, round: str) -> Round | None:
    """The round that the scope stands at afterwards. None if it has been closed."""
    head, results = await services.database.run(steps.head_and_results, scope, round)
    if head is None:
        return None
    state = await services.state(scope, head)
    if state.round != round:
        return round_of(state)
    writes = {position: unpack(packed) for position, packed in results.items()}
    change, plan = await routing.close_round(
        graph, state.values, state.plan, writes, services.user_code.in_thread
    )
    row, after = checkpoints.extend(state, change, plan, written=sum(map(len, results.values())))
    if not await services.database.run(scopes.advance, scope, row):
        return await merge_round(services, graph, scope, round)
    return round_of(services.states.keep(scope, after))


async def close(services: Services, chore: Chore) -> Report:
    place, ending = chore.place, chore.ending
    if ending and ending.status == "rejected":
        await _merge_what_finished(services, chore)
    async with services.database.transaction() as connection:
        run = await runs.lock(connection, place.run)
        if run is None:
            return Report(closed=GONE)
        if was_open := not run.ended:
            scope = await scopes.find(connection, place.scope)
            if ending is None:
                assert scope
                state = await services.states.load(connection, scope.id, scope.head)
                state = await _read_late_messages(services, connection, scope, state)
                if state.plan.tasks:
                    return Report(round=round_of(state))
                ending = Ending(status="rejected" if state.plan.rejected else "completed")
            has_output = scope is not None and ending.status in ("completed", "rejected")
            if place.scope != place.run:
                if has_output:
                    await scopes.close(connection, place.scope)
                return Report(closed=ending)
            fields = services.registry[place.graph].output_fields if has_output else None
            await lifecycle.end(connection, run, ending.status, ending.error, fields)
        elif place.scope != place.run:
            return Report(closed=Ending(status="canceled"))
        output = await checkpoints.output(connection, run.id, services.states.latest(run.id))
        next_run = await lifecycle.next_in_line(connection, run.thread_id)
    if was_open and (known := await services.facts(run.id, run.id)):
        count_ending(run, known[0])
    services.states.hand_to_thread(run.id, run.thread_id)
    if next_run:
        await services.workflows.tell(next_run, ThreadFree())
    return Report(closed=Ending(status=run.status, error=run.error), output=_fitting(run, output))


def _fitting(run: Run, output: JsonObject | None) -> JsonObject | None:
    if len(json.dumps(output)) <= MAX_RESULT_BYTES:
        return output
    return {"too_large": True, "url": f"/v1/runs/{run.id}", "command": f"perdure show {run.id}"}


async def _read_late_messages(
    services: Services, connection: Connection, scope: scopes.Scope, state: Loaded
) -> Loaded:
    """An agent that was about to end takes another turn if a message has come."""
    graph = services.registry[scope.graph]
    if state.plan.tasks or not (isinstance(graph, Agent) and scope.reads_messages):
        return state
    if not await messages.waiting_for(connection, scope.run_id):
        return state
    plan = routing.first_plan(graph, state.values, state.plan.number)
    row, after = checkpoints.extend(state, Change(state.values, {}), plan)
    await _advance(connection, scope.id, row)
    return after


async def _merge_what_finished(services: Services, chore: Chore) -> None:
    """A refusal ends a round early. What its finished steps wrote still counts."""
    scope = chore.place.scope
    head, results = await services.database.run(steps.head_and_results, scope, chore.round or "")
    if head is None or (state := await services.state(scope, head)).round != chore.round:
        return
    graph = services.registry[chore.place.graph]
    writes = routing.attributed(graph, state.plan, {n: unpack(w) for n, w in results.items()})
    merged = await services.user_code.in_thread(lambda: graph.merge(state.values, writes))
    change = Change.between(state.values, merged.values)
    row, _ = checkpoints.extend(state, change, Plan(rejected=True))
    await services.database.run(_advance, scope, row)


async def _advance(connection: Connection, scope: str, row: NewCheckpoint) -> None:
    if not await scopes.advance(connection, scope, row):
        raise Unavailable("The scope moved meanwhile.")  # so the chore is tried again


async def rewind(services: Services, chore: Chore, execution: Execution) -> Report:
    """After a reset: goes back to a round, under a new id, so that its steps have new keys."""
    async with services.database.transaction() as connection:
        run = await runs.lock(connection, chore.place.run)
        scope = await scopes.find(connection, chore.place.scope)
        if run is None or scope is None:
            return Report(ending=GONE)
        if scope.execution == execution.id:
            return Report(round=round_of(await checkpoints.load(connection, scope.head)))
        if scope.id == run.id:
            if run.ended:
                await lifecycle.reopen(connection, run)
            if await lifecycle.take_thread(connection, run):
                return Report()
        elif run.ended:
            return Report(ending=Ending(status="canceled"))
        below = await scopes.close_below(connection, scope)
        await requests.withdraw(connection, run.id, [scope.id, *below])
        target = await checkpoints.last_of_round(connection, chore.round) if chore.round else None
        state = await checkpoints.load(connection, target or scope.first)
        row, after = checkpoints.extend(state, Change(state.values, {}), state.plan)
        await scopes.rewind(connection, scope.id, target or scope.first, execution.id)
        await _advance(connection, scope.id, row)
        await steps.copy_results(connection, state.round, after.round, run.id, chore.finished)
        if scope.id == run.id:
            await lifecycle.set_status(connection, run, "running")
    return Report(round=round_of(after))
