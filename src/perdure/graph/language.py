"""One call to a language model: streamed, counted, and tried again when that can help."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from perdure.errors import ModelError
from perdure.graph.runtime import Runtime
from perdure.graph.transcript import Message
from perdure.records import Usage
from perdure.settings import Settings
from perdure.telemetry.genai import ModelCall
from perdure.values import JsonObject

MAX_ATTEMPTS = 8
_MAX_BACKOFF_SECONDS = 30


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: JsonObject


@dataclass(frozen=True)
class Prompt:
    messages: list[Message]
    instructions: str | None = None
    tools: Sequence[ToolSpec] = ()
    output: ToolSpec | None = None  # the tool that a structured answer is given through
    settings: JsonObject | None = None


class PassingModelError(ModelError):
    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ContextOverflow(ModelError):
    pass


class LanguageModel(ABC):
    name: str
    provider = "custom"

    @property
    def context_window(self) -> int | None:
        return None

    @abstractmethod
    async def stream(self, prompt: Prompt, on_text: Callable[[str], None]) -> tuple[Message, Usage]:
        """One attempt. The message's text is all that was passed to `on_text`."""


# By identity, since Pydantic AI models are not hashable. Each entry keeps its key's object alive.
_adapters: dict[str | int, LanguageModel] = {}


def language_model(model: Any) -> LanguageModel:
    if isinstance(model, LanguageModel):
        return model
    model = model or Settings.load().model
    if not model:
        raise ModelError("No model is chosen. Pass model=, or set PERDURE_MODEL=openai:gpt-5.")
    key = model if isinstance(model, str) else id(model)
    if key not in _adapters:
        from perdure.graph.providers import ProviderModel  # Pydantic AI takes seconds to import

        if len(_adapters) >= 256:
            del _adapters[next(iter(_adapters))]
        _adapters[key] = ProviderModel(model)
    return _adapters[key]


async def respond(
    model: LanguageModel,
    prompt: Prompt,
    runtime: Runtime,
    stream_name: str,
    shown: list[str] | None = None,
) -> Message:
    """`shown` is kept equal to the text that clients have, for a caller that may be canceled."""
    stream = f"{runtime.key}/{stream_name}"
    shown = [] if shown is None else shown

    def on_text(text: str) -> None:
        shown.append(text)
        runtime.emit("token", {"stream": stream, "text": text}, f"stream:{stream_name}")

    attempt = 0
    while True:
        attempt += 1
        call = ModelCall(model.provider, model.name, attempt)
        try:
            with call.asking(prompt.instructions, prompt.messages):
                message, usage = await model.stream(prompt, on_text)
                call.answered(message, usage)
        except PassingModelError as error:
            if attempt == MAX_ATTEMPTS:
                raise ModelError(f"{error} (tried {attempt} times)") from error
            if shown:
                shown.clear()
                runtime.emit("reset", {"stream": stream})
            backoff = min(2 ** (attempt - 2), _MAX_BACKOFF_SECONDS) * random.uniform(0.75, 1)
            delay = max(error.retry_after or 0, backoff)
            failure = {"code": error.code, "message": str(error)}
            runtime.emit("step_failed", {"error": failure, "retry_in": round(delay, 2)})
            await asyncio.sleep(delay)
        else:
            runtime.emit("usage", {"model": model.name, **dict(usage)})
            return message | {"usage": dict(usage)}
