"""The Pydantic AI model that Perdure and Pydantic AI on Temporal both call."""

import time

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage

from benchmarks.work import CALLS_PER_TURN, checksum


class InstantModel(Model):
    """Calls tools for as many turns as the prompt says, then answers with their checksum.

    Until then it reads only the last two messages. `FunctionModel` walks them all on each call.
    """

    model_name = "instant"
    system = "benchmark"

    def __init__(self) -> None:
        super().__init__()
        self.called_at: list[float] = []

    async def request(self, messages, model_settings, model_request_parameters) -> ModelResponse:
        self.called_at.append(time.perf_counter())
        last = messages[-1].parts[-1]
        if isinstance(last, ToolReturnPart):
            left = messages[-2].parts[0].args_as_dict()["left"] - 1
        else:
            left = int(last.content)
        parts = [
            ToolCallPart("fetch", {"left": left, "part": part}, f"call-{len(messages)}-{part}")
            for part in range(CALLS_PER_TURN)
        ]
        if left == 0:
            said = (part for message in messages for part in message.parts)
            parts = [TextPart(checksum(p.content for p in said if isinstance(p, ToolReturnPart)))]
        usage = RequestUsage(input_tokens=1, output_tokens=1)
        return ModelResponse(parts, usage=usage, model_name=self.model_name)
