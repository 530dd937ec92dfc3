"""Acting on a message: it starts a run, answers its requests, or goes to its agent."""

from contextlib import suppress
from datetime import UTC, datetime

from a2a.utils.errors import UnsupportedOperationError

from perdure.control.control import Control
from perdure.engine import answers
from perdure.errors import Conflict, InvalidInput, PerdureError, Unavailable
from perdure.graph.context import digest
from perdure.records import GraphInfo, NewRun, Reply, Run
from perdure.server.a2a.meaning import input_of, replies_in, text_of
from perdure.store import task_messages
from perdure.values import JsonObject, checked


async def start(
    control: Control, graph: GraphInfo, message: JsonObject, context_id: str, metadata: JsonObject
) -> Run:
    given = input_of(message, graph)
    new = NewRun(graph=graph.name, input=given, thread_id=context_id or None, metadata=metadata)
    key = f"a2a {digest(graph.name, context_id, message, metadata)}"
    return await control.start(new, key, message=message)


async def carry_on(control: Control, graph: GraphInfo, run: Run, message: JsonObject) -> list[str]:
    """Returns the ids of the requests that the message answers.

    The message is stored first, bound to those requests. So if this process dies, or the client
    never hears back, a resend finishes the job and can do nothing else.
    """
    database, key = control.backend.database, digest(control.caller.name, message)
    if await database.run(task_messages.find, run.id, key) is None:
        replies = await _check(control, graph, run, message)
        if await database.run(task_messages.add, run.id, key, checked(message, "message"), replies):
            try:
                await _pass_on(control, run, key, message, replies)
            except Unavailable:
                raise  # it may have arrived all the same
            except PerdureError:
                await database.run(task_messages.take_back, run.id, key)
                raise
            return list(replies)
    earlier = await database.run(task_messages.find, run.id, key)
    if earlier is None:
        raise Conflict("The same message has just been refused. Get the task to see its state.")
    still_open = {r.id: earlier.replies[r.id] for r in run.requests if r.id in earlier.replies}
    if still_open or not (earlier.replies or earlier.passed_on):
        with suppress(Conflict):  # the first send got there after all
            await _pass_on(control, run, key, message, still_open)
    return list(earlier.replies)


async def _check(
    control: Control, graph: GraphInfo, run: Run, message: JsonObject
) -> dict[str, JsonObject]:
    """Its replies, all checked before any is given, so that one mistake changes nothing."""
    if run.ended:
        raise UnsupportedOperationError(
            f"The task has ended ({run.status}). Send the message with its contextId and no taskId."
        )
    replies, caller = replies_in(message, run.requests), control.caller
    for request_id, reply in replies.items():
        request = await control.request(request_id)
        if request.run_id != run.id:
            raise InvalidInput(f"request_id: {request_id} is not a request of this task.")
        answers.to_answer(request, Reply(**reply), caller.name, caller.roles, datetime.now(UTC))
    if not (replies or graph.reads_messages):
        raise UnsupportedOperationError(
            f"The task is working, and {graph.name!r} has no agent to read a message. Wait for it."
        )
    if not (replies or text_of(message)):
        raise InvalidInput("message.parts: a message to a working agent needs a text part.")
    return replies


async def _pass_on(
    control: Control, run: Run, key: str, message: JsonObject, replies: dict[str, JsonObject]
) -> None:
    database = control.backend.database
    if not replies:
        await control.send(run.id, text_of(message) or "")
        return await database.run(task_messages.mark_passed_on, run.id, key)
    for request_id, reply in replies.items():
        await control.respond(request_id, Reply(**reply))
        await database.run(task_messages.mark_passed_on, run.id, key)
