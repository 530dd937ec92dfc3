"""Real models, through Pydantic AI. No other module imports it."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from cachetools import LRUCache
from pydantic import ValidationError
from pydantic_ai import direct, exceptions, models
from pydantic_ai import messages as wire
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.tools import ToolDefinition

from perdure.errors import ModelError
from perdure.graph.language import (
    ContextOverflow,
    LanguageModel,
    PassingModelError,
    Prompt,
    ToolSpec,
)
from perdure.graph.transcript import Message, assistant_message
from perdure.records import Usage
from perdure.values import JsonObject, clip, pack

_PROVIDER_FORMAT = 1
_PASSING = (
    exceptions.ModelRateLimitError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
    exceptions.ModelRequestTimeout,
    exceptions.UnexpectedModelBehavior,
)
_FINAL = (exceptions.ModelQuotaExceededError, exceptions.ContentFilterError)


class ProviderModel(LanguageModel):
    def __init__(self, model: models.Model | str) -> None:
        self._given = model
        self.name = model if isinstance(model, str) else model.model_name
        self.provider = model.partition(":")[0] if isinstance(model, str) else model.system
        # Each conversation as converted so far, so that a turn converts only what is new.
        self._converted: LRUCache[int, tuple[list[Message], list[wire.ModelMessage]]] = LRUCache(64)

    @cached_property
    def _model(self) -> models.Model:
        if not isinstance(self._given, str):
            return self._given
        try:
            model = models.infer_model(self._given)
        except ImportError as error:
            raise ModelError(
                f"The model {self._given!r} needs its provider's package. Install perdure[openai] "
                f"or perdure[anthropic], or follow Pydantic AI's advice: {error}"
            ) from None
        except Exception as error:  # an unknown name or a missing key
            raise ModelError(f"The model {self._given!r} cannot be used: {error}") from None
        if client := getattr(model, "client", None):
            client.max_retries = 0  # Perdure retries, where clients can see it
        return model

    @property
    def context_window(self) -> int | None:
        return self._model.context_window

    async def stream(self, prompt: Prompt, on_text: Callable[[str], None]) -> tuple[Message, Usage]:
        texts: list[str] = []

        def show(text: str) -> None:
            if text:
                texts.append(text)
                on_text(text)

        try:
            response = await self._request(prompt, show)
        except exceptions.AgentRunError as error:
            raise _translate(self.name, error) from error
        if response.finish_reason == "content_filter":
            raise ModelError(f"The provider of {self.name} filtered the reply. Reword the prompt.")
        if response.finish_reason == "length" and not (texts or response.tool_calls):
            raise ModelError(
                f"The model {self.name} used up its output tokens before it replied. "
                "Raise max_tokens in its settings."
            )
        usage = response.usage
        return _from_response(response, "".join(texts)), Usage(
            input_tokens=usage.input_tokens, output_tokens=usage.output_tokens
        )

    async def _request(self, prompt: Prompt, show: Callable[[str], None]) -> wire.ModelResponse:
        history = self._history(prompt)
        options: dict[str, Any] = {
            "model_settings": prompt.settings,
            "model_request_parameters": models.ModelRequestParameters(
                function_tools=[_definition(tool, "function") for tool in prompt.tools],
                output_tools=[_definition(prompt.output, "output")] if prompt.output else [],
                output_mode="tool" if prompt.output else "text",
                allow_text_output=prompt.output is None,
            ),
        }
        if not _can_stream(self._model):
            response = await direct.model_request(self._model, history, **options)
            show(response.text or "")
            return response
        async with direct.model_request_stream(self._model, history, **options) as stream:
            async for event in stream:
                if isinstance(event, wire.PartStartEvent):
                    if isinstance(event.part, wire.TextPart):
                        show(event.part.content)
                elif isinstance(event, wire.PartDeltaEvent) and isinstance(
                    event.delta, wire.TextPartDelta
                ):
                    show(event.delta.content_delta)
            response = stream.get()
        if self._model.base_url and _stopped_short(response):
            raise PassingModelError(
                f"The model {self.name} ended its stream with no finish reason."
            )
        return response

    def _history(self, prompt: Prompt) -> list[wire.ModelMessage]:
        messages = prompt.messages
        seen, history = self._converted.get(id(messages[0]), ([], []))
        if messages[: len(seen)] != seen:  # quick, since list equality tries identity first
            seen, history = [], []
        history = list(history)
        for message in messages[len(seen) :]:
            _append(history, _well_formed(message))
        if len(messages) > 1:
            self._converted[id(messages[0])] = (messages, history)
        last = history[-1]
        assert isinstance(last, wire.ModelRequest)
        return [*history[:-1], replace(last, instructions=prompt.instructions)]


def _can_stream(model: models.Model) -> bool:
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return type(model).request_stream is not models.Model.request_stream


def _stopped_short(response: wire.ModelResponse) -> bool:
    """A proxy can close a stream cleanly halfway, and Pydantic AI may then assume it finished."""
    if "finish_reason" in (response.provider_details or {}):
        return False
    return response.finish_reason is None or not response.usage.output_tokens


def _definition(tool: ToolSpec, kind: Any) -> ToolDefinition:
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        parameters_json_schema=tool.parameters,
        kind=kind,
    )


def _well_formed(message: Message) -> Message:
    """Lone surrogates are stored faithfully, but no provider can be sent one."""
    return dict(json.loads(pack(message).decode(errors="replace")))


def _append(history: list[wire.ModelMessage], message: Message) -> None:
    part: wire.ModelRequestPart
    if message["role"] == "assistant":
        history.append(_to_response(message))
        return
    if message["role"] == "user":
        part = wire.UserPromptPart(message["text"])
    else:
        content = message["content"]
        if note := message.get("note"):
            content = {"note": note, "result": content}
        outcome: Any = "failed" if message["error"] else "success"
        part = wire.ToolReturnPart(message["name"], content, message["call_id"], outcome=outcome)
    # Providers want one turn's tool results, and any user text after them, in one message.
    earlier = history.pop().parts if history and history[-1].kind == "request" else []
    history.append(wire.ModelRequest([*earlier, part]))


def _to_response(message: Message) -> wire.ModelMessage:
    provider = message.get("provider")
    if provider and provider["format"] == _PROVIDER_FORMAT:
        try:
            return wire.ModelMessagesTypeAdapter.validate_python([provider["message"]])[0]
        except ValidationError:
            pass  # written by a newer Pydantic AI: the plain form below still holds
    parts: list[wire.ModelResponsePart] = [
        wire.ToolCallPart(call["name"], call["arguments"], call["id"]) for call in message["calls"]
    ]
    if message["text"] or not parts:
        parts.insert(0, wire.TextPart(message["text"] or "(no reply)"))
    return wire.ModelResponse(parts)


def _from_response(response: wire.ModelResponse, text: str) -> Message:
    calls: list[JsonObject] = []
    for part in response.tool_calls:
        # Some local servers number no calls, or give them all one id.
        if not part.tool_call_id or any(call["id"] == part.tool_call_id for call in calls):
            part.tool_call_id = f"{part.tool_call_id or 'call'}_{len(calls)}"
        calls.append({"id": part.tool_call_id, "name": part.tool_name, "arguments": _parsed(part)})
    message = assistant_message(text, calls)
    if any(
        not isinstance(part, wire.TextPart | wire.ToolCallPart) or part.provider_details
        for part in response.parts
    ):
        stored = wire.ModelMessagesTypeAdapter.dump_python([response], mode="json")[0]
        message["provider"] = {"format": _PROVIDER_FORMAT, "message": stored}
    return message


def _parsed(call: wire.ToolCallPart) -> JsonObject | str:
    """Text that is not a JSON object is kept as it is, and goes back to the model as an error."""
    if not isinstance(call.args, str) or not call.args.strip():
        return call.args if isinstance(call.args, dict) else {}
    try:
        arguments = json.loads(call.args)
    except (ValueError, RecursionError):
        return call.args
    return arguments if isinstance(arguments, dict) else call.args


def _translate(model: str, error: exceptions.AgentRunError) -> ModelError:
    message = f"The model {model} failed: {clip(str(error), 2000)}"
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return ContextOverflow(message)
    status = getattr(error, "status_code", 0)
    passing = isinstance(error, _PASSING) or status in (408, 429) or status >= 500
    if not isinstance(error, _FINAL) and (passing or getattr(error, "in_stream", False)):
        return PassingModelError(message, getattr(error, "retry_after", None))
    return ModelError(message)
