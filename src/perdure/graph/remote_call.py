"""One call of a remote agent, taken up again by every start of its step until the task ends."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any, NoReturn

from a2a.client import Client
from a2a.helpers import get_message_text
from a2a.types import (
    Message,
    Part,
    Role,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils.constants import TERMINAL_TASK_STATES
from a2a.utils.errors import A2AError, InternalError, TaskNotFoundError
from pydantic import BaseModel

from perdure.errors import InvalidInput, RemoteError, Unavailable
from perdure.graph.context import digest
from perdure.graph.outage import Outage
from perdure.graph.questions import Question
from perdure.graph.remote_link import Link, cancel_task, find_task, get_task, may_pass
from perdure.graph.remote_messages import Asked, RemoteResult, part_for, questions_of
from perdure.graph.remote_mirror import Mirror
from perdure.graph.runtime import Runtime
from perdure.graph.tool import Policy
from perdure.values import checked, clip

_IDLE_SECONDS = 60  # then a silent stream is opened again, in case its connection is dead
_FIRST_POLL_SECONDS, _MAX_POLL_SECONDS = 0.1, 5.0


class _Progress(BaseModel):
    """What the step remembers of the call."""

    generation: int = 0  # a retry after the task has failed starts another
    sends: int = 0  # of the first message; counted before each
    task_id: str | None = None
    refusals: dict[str, list[str]] = {}  # by question: why the agent did not take each answer
    result: RemoteResult | None = None
    failure: str | None = None
    failed_in: tuple[str, int] | None = None


class RemoteCall:
    def __init__(
        self, link: Link, policy: Policy, patience: float, cleanup: str, runtime: Runtime, slot: str
    ) -> None:
        self._link = link
        self._policy = policy
        self._cleanup = cleanup
        self._runtime = runtime
        self._slot = slot
        self._outage = Outage(link.who, patience)
        self._mirror = Mirror(runtime, slot)
        self._answered: set[str] = set()
        self._poll_seconds = _FIRST_POLL_SECONDS
        self._try = (runtime.run_id, runtime.failures)
        self._progress = _Progress.model_validate(runtime.memos.get(slot, {}))
        if self._progress.failed_in not in (None, self._try):
            self._progress = _Progress(generation=self._progress.generation + 1)

    async def result(self, opening: Part) -> RemoteResult:
        progress = self._progress
        if progress.failure:
            raise RemoteError(progress.failure)
        if progress.result is None:
            await self._mirror.take_up()
            if progress.sends:
                await self._save()  # after a retry of the run, the task is that run's to call off
        while progress.result is None:
            try:
                async with self._link.client() as client:
                    progress.result = await self._see_through(client, opening)
                await self._save()
            except TaskNotFoundError:
                await self._fail(f"no longer knows its task {progress.task_id}.")
            except A2AError as error:
                if not may_pass(error):
                    raise self._link.refusal(error) from None
                await self._outage.wait(type(error.__cause__ or error).__name__)
        return progress.result

    async def _see_through(self, client: Client, opening: Part) -> RemoteResult:
        progress = self._progress
        if progress.sends and not progress.task_id:
            progress.task_id = await find_task(client, self._id("context"))
            await self._save()
        if progress.task_id:
            await self._refresh(client)
        elif (supplied := await self._begin(client, opening)) is not None:
            return supplied
        while not self._has_stopped():
            if asked := self._open_question():
                await self._answer(client, asked)
            else:
                await self._watch(client)
        task = self._mirror.task
        if task.status.state == TaskState.TASK_STATE_COMPLETED:
            return self._mirror.result()
        if task.status.state not in TERMINAL_TASK_STATES:
            await cancel_task(client, task.id)
        state = TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()
        said = get_message_text(task.status.message)
        await self._fail(f"did not complete its task ({state.replace('_', ' ')}). {said}")

    async def _begin(self, client: Client, opening: Part) -> RemoteResult | None:
        """Returns a result only if a person supplies one."""
        progress = self._progress
        if progress.sends and (self._policy.once or self._policy.confirm):
            prompt = f"{self._link.who} may or may not have got the message. Send it again?"
            asked = Asked(id=f"send {progress.sends}", kind="outcome_unknown", prompt=prompt)
            answer = await self._runtime.ask(*self._question(asked))
            if not answer:
                await self._fail("may have got the message, and a person marked the call failed.")
            if answer.data is not None:
                return RemoteResult(data=answer.data)
        progress.sends += 1
        await self._save()
        try:
            await self._send(client, opening, self._id("opening"), self._id("context"))
        except InternalError as error:
            if progress.task_id or (error.data or {}).get("code") == Unavailable.code:
                raise
            # This is how an agent's own exception arrives, so sending again would run it again.
            raise self._link.refusal(error) from None
        if not (progress.task_id or self._has_stopped()):
            raise RemoteError(f"{self._link.who} answered with neither a task nor a message.")
        return None

    async def _answer(self, client: Client, asked: Asked) -> None:
        task, (slot, question) = self._mirror.task, self._question(asked)
        if slot not in self._runtime.answers:
            await self._mirror.keep()
        answer = await self._runtime.ask(slot, question)
        if (reply := asked.reply(answer)) is None:
            await cancel_task(client, task.id)
            how = "expired" if answer.expired else "was declined"
            await self._fail(f"asked {asked.prompt!r}, and the request {how}. {answer.feedback}")
        self._answered.add(asked.id)
        message_id = self._id(slot)
        if not asked.drops_resends and any(m.message_id == message_id for m in task.history):
            return
        try:
            await self._send(client, part_for(reply), message_id, task.context_id)
        except (A2AError, InvalidInput) as error:
            self._answered.discard(asked.id)
            if isinstance(error, A2AError) and may_pass(error):
                raise
            self._progress.refusals.setdefault(asked.id, []).append(clip(str(error), 1000))
            await self._save()
            await self._refresh(client)

    def _question(self, asked: Asked) -> tuple[str, Question]:
        refusals = self._progress.refusals.get(asked.id, [])
        slot = f"{self._slot}/{digest(self._progress.generation, asked.id, len(refusals))}"
        details = {"problem": refusals[-1]} if refusals else {}
        return slot, asked.question(self._policy.audience, details)

    async def _send(self, client: Client, part: Part, message_id: str, context_id: str) -> None:
        message = Message(
            message_id=message_id,
            context_id=context_id,
            task_id=self._progress.task_id,
            role=Role.ROLE_USER,
            parts=[part],
        )
        await self._follow(client.send_message(SendMessageRequest(message=message)))

    async def _watch(self, client: Client) -> None:
        """By a stream if the agent gives one, and else by polling."""
        with suppress(A2AError, NotImplementedError):
            await self._follow(client.subscribe(SubscribeToTaskRequest(id=self._progress.task_id)))
        if not (self._has_stopped() or self._open_question()):
            await asyncio.sleep(self._poll_seconds)
            self._poll_seconds = min(self._poll_seconds * 1.5, _MAX_POLL_SECONDS)
            await self._refresh(client)
            self._outage.end()

    async def _follow(self, events: AsyncIterator[StreamResponse]) -> None:
        """Until the task needs something from us, or the stream ends or falls silent."""
        stream: Any = events
        async with aclosing(stream):
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as idle:
                    async for event in events:
                        idle.reschedule(None)
                        self._outage.end()
                        self._mirror.absorb(event)
                        if self._mirror.task.id and not self._progress.task_id:
                            self._progress.task_id = self._mirror.task.id
                            await self._save()
                        if self._has_stopped() or self._open_question():
                            return
                        idle.reschedule(asyncio.get_running_loop().time() + _IDLE_SECONDS)

    async def _refresh(self, client: Client) -> None:
        task = await get_task(client, self._progress.task_id or "")
        self._mirror.absorb(StreamResponse(task=task))

    def _has_stopped(self) -> bool:
        state = self._mirror.task.status.state
        return state in TERMINAL_TASK_STATES or state == TaskState.TASK_STATE_AUTH_REQUIRED

    def _open_question(self) -> Asked | None:
        """One that a person has answered goes first, whatever order the agent lists them in."""
        waiting = [a for a in questions_of(self._mirror.task) if a.id not in self._answered]
        answers = self._runtime.answers
        return min(waiting, key=lambda a: self._question(a)[0] not in answers, default=None)

    async def _fail(self, how: str) -> NoReturn:
        self._progress.failure = clip(f"{self._link.who} {how}".strip(), 2000)
        self._progress.failed_in = self._try
        await self._save()
        raise RemoteError(self._progress.failure) from None

    async def _save(self) -> None:
        progress, runtime = self._progress, self._runtime
        if progress.result is None and progress.failure is None:
            place = {"context_id": self._id("context"), "task_id": progress.task_id}
            await runtime.set_cleanup(self._slot, self._cleanup, place)
        else:
            await runtime.clear_cleanup(self._slot)
        await runtime.remember(self._slot, checked(progress, "the remote agent's result"))

    def _id(self, purpose: str) -> str:
        """The same on every start of the step, and in the form that strict servers demand."""
        name = f"{self._runtime.key}/{self._slot}/{self._progress.generation}/{purpose}"
        return str(uuid.uuid5(uuid.NAMESPACE_URL, name))
