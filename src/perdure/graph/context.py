"""What a node or a tool can know and do while it runs."""

import asyncio
import base64
import hashlib
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError

from perdure.errors import Declined, GraphError
from perdure.graph.awaiting import MustAwait
from perdure.graph.language import Prompt, language_model, respond
from perdure.graph.questions import Audience, Duration, Question
from perdure.graph.runtime import Runtime, Suspended
from perdure.graph.transcript import user_message
from perdure.graph.typed import adapter_for, rebuild, reference, revive, type_of
from perdure.records import Decision
from perdure.values import JsonObject, checked, explain, pack, plain

T = TypeVar("T")
Form = TypeVar("Form", bound=BaseModel)

PROGRESS = "progress"
EMITTED = "emitted"
_POLL_SECONDS = 0.02  # an asyncio.Event would not do: steps may run on several event loops

# The ctx.steps that the caller is inside. What happens in there is skipped after a restart, so it
# must not be counted together with what happens outside.
_enclosing: ContextVar[tuple[str, ...]] = ContextVar("enclosing", default=())


def digest(*parts: Any) -> str:
    return hashlib.blake2b(pack(parts), digest_size=10).hexdigest()


class Context:
    """Asking a person ends the step. After the answer the function starts again from the top,
    and earlier questions, `step` and `generate` calls return what they returned before.

    In a plain `def`, call the async methods with `asyncio.run(...)`.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._uses: Counter[str] = Counter()
        self._working: set[str] = set()  # the `step` calls in progress
        self._asked = False

    @property
    def run_id(self) -> str:
        return self._runtime.run_id

    @property
    def thread_id(self) -> str:
        return self._runtime.thread_id

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt of this step, and on no other step."""
        return self._runtime.key

    @property
    def attempt(self) -> int:
        """From 1. A crash, a drain or a retry raises it; a question does not."""
        return self._runtime.attempt

    @property
    def metadata(self) -> JsonObject:
        """What the caller attached to the run."""
        return dict(plain(self._runtime.metadata))

    @property
    def message(self) -> JsonObject | None:
        """The A2A message that started the run: its `id`, `metadata` and `parts`."""
        return plain(self._runtime.message)  # type: ignore[no-any-return]

    @property
    def draining(self) -> bool:
        """True once this worker is shutting down. The step has the grace period left."""
        return self._runtime.draining

    @property
    def progress(self) -> Any:
        """What this step last saved, on any attempt, or None."""
        return plain(self._runtime.memos.get(PROGRESS))

    async def save_progress(self, value: Any) -> None:
        await self._runtime.remember(PROGRESS, checked(value, "the progress"))

    async def step(self, name: str, function: Callable[[], Awaitable[T] | T]) -> T:
        """Runs `function` once, and returns its stored result from then on."""
        memo = self._slot("step", name)
        if memo not in self._runtime.memos:
            if self._asked and not _enclosing.get():
                await self._suspend()
            token = _enclosing.set((*_enclosing.get(), memo))
            self._working.add(memo)
            try:
                result = function()
                value = await result if inspect.isawaitable(result) else result
                stored = [checked(value, f"the result of step {name!r}"), type_of(value)]
                await self._runtime.remember(memo, stored)
            finally:
                self._working.discard(memo)
                _enclosing.reset(token)
        return rebuild(*self._runtime.memos[memo])  # type: ignore[no-any-return]

    async def _ask(self, question: Question) -> Decision:
        # The slot depends on what is shown, so an answer never serves a different question.
        shown = checked([question.prompt, question.details, question.arguments], "the question")
        try:
            return await self._runtime.ask(self._slot(question.kind, shown), question)
        except Suspended:
            await self._suspend()

    async def _suspend(self) -> NoReturn:
        """Lets concurrent `step` calls finish first, or they would run again after the answer."""
        self._asked = True
        self._working.difference_update(_enclosing.get())
        while self._working:
            await asyncio.sleep(_POLL_SECONDS)
        raise Suspended

    def confirm(
        self,
        prompt: str,
        *,
        details: JsonObject | None = None,
        users: Sequence[str] = (),
        roles: Sequence[str] = (),
        expires: Duration | None = None,
    ) -> MustAwait[Decision]:
        """Asks for a yes or a no. An expired request is a no."""
        audience = dict(Audience.of(users, roles, expires))
        question = Question(kind="confirm", prompt=prompt, details=plain(details or {}), **audience)
        return MustAwait("ctx.confirm", self._ask(question))

    def permission(
        self,
        scope: str,
        *,
        users: Sequence[str] = (),
        roles: Sequence[str] = (),
        expires: Duration | None = None,
    ) -> MustAwait[Decision]:
        """Asks to be granted `scope`. Check the result: it is false if refused."""
        audience = dict(Audience.of(users, roles, expires))
        prompt, details = f"Allow {scope}?", {"scope": scope}
        question = Question(kind="permission", prompt=prompt, details=details, **audience)
        return MustAwait("ctx.permission", self._ask(question))

    async def form(
        self,
        model: type[Form],
        prompt: str,
        *,
        users: Sequence[str] = (),
        roles: Sequence[str] = (),
        expires: Duration | None = None,
    ) -> Form:
        """Asks for an instance of `model`. Raises `Declined` if none comes."""
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise GraphError('ctx.form takes a pydantic model first: ctx.form(Model, "A prompt").')
        question = Question(
            kind="form",
            prompt=prompt,
            schema=model.model_json_schema(),
            model=reference(model),
            **dict(Audience.of(users, roles, expires)),
        )
        while answer := await self._ask(question):
            try:
                return revive(adapter_for(model), answer.data)  # type: ignore[no-any-return]
            except ValidationError as error:
                # The judge could not see this class, or a deploy has changed it since.
                question = question.model_copy(update={"details": {"problem": explain(error)}})
        how = "expired" if answer.expired else f"was declined by {answer.by or 'a person'}"
        raise Declined(f"The form {prompt!r} {how}. {answer.feedback}".strip())

    async def generate(
        self,
        prompt: str,
        *,
        instructions: str | None = None,
        model: Any = None,
        settings: JsonObject | None = None,
    ) -> str:
        """Calls a model, streams its text to clients, and returns the whole text."""
        memo = self._slot("generate", [prompt, instructions])
        if memo not in self._runtime.memos:
            chosen = language_model(model or self._runtime.graph.model)
            request = Prompt([user_message(prompt)], instructions, settings=settings)
            reply = await respond(chosen, request, self._runtime, memo)
            await self._runtime.remember(memo, reply["text"])
        return str(self._runtime.memos[memo])

    def emit(
        self,
        text: str | None = None,
        *,
        data: Any = None,
        file: bytes | None = None,
        name: str | None = None,
        media_type: str = "application/octet-stream",
    ) -> None:
        """Sends text, JSON data or a file to whoever follows the run. It is not state."""
        if text is not None:
            if not isinstance(text, str):
                raise GraphError("ctx.emit takes text. For anything else use data= or file=.")
            token = {"stream": f"{self._runtime.key}/{EMITTED}", "text": checked(text, "the text")}
            self._runtime.emit("token", token, f"stream:{EMITTED}")
        if data is not None:
            self._emit_artifact({"name": name, "data": data})
        if file is not None:
            content = base64.b64encode(file).decode()
            self._emit_artifact({"name": name, "file": content, "media_type": media_type})

    def _emit_artifact(self, content: JsonObject) -> None:
        artifact = checked(content, "the artifact")
        memo = self._slot("artifact", artifact)
        if memo not in self._runtime.memos:
            self._runtime.emit("artifact", {"id": f"{self._runtime.key}/{memo}"} | artifact, memo)

    def _slot(self, kind: str, identity: Any) -> str:
        innermost = next(reversed(_enclosing.get()), "")
        name = f"{kind}-{digest(innermost, identity)}"
        self._uses[name] += 1
        return f"{name}-{self._uses[name]}"


def durable_slot(context: Context, kind: str, identity: Any) -> tuple[Runtime, str]:
    """For calls built on a step's memory: a name that is the same each time the step gets here."""
    return context._runtime, context._slot(kind, identity)
