"""Two corrections to the SDK's adapter for protocol 0.3."""

from collections.abc import AsyncIterator

from a2a.compat.v0_3 import conversions, types
from a2a.compat.v0_3.request_handler import RequestHandler03
from a2a.server.context import ServerCallContext
from a2a.utils.errors import InvalidParamsError
from google.protobuf import json_format, message


class LegacyHandler(RequestHandler03):
    async def on_message_send(
        self, request: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task | types.Message:
        _require_convertible(request)
        return await super().on_message_send(request, context)

    async def on_message_send_stream(
        self, request: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncIterator[types.SendStreamingMessageSuccessResponse]:
        """`final` marks a stream's last event. The SDK sets it only when the task ends."""
        _require_convertible(request)
        async for response in super().on_message_send_stream(request, context):
            if isinstance(update := response.result, types.TaskStatusUpdateEvent):
                update.final |= update.status.state == types.TaskState.input_required
            yield response


def _require_convertible(request: types.SendMessageRequest) -> None:
    """The SDK would report the client's mistake as the server's own."""
    try:
        conversions.to_core_send_message_request(request)
    except (ValueError, OverflowError, json_format.Error, message.Error) as error:
        raise InvalidParamsError(f"message: A2A cannot carry it ({error}).") from None
