"""Protocol 0.3, through the SDK's adapters with three corrections.

They leave `final` off a stream that closes at input-required, they report some of the client's
mistakes as the server's own, and over REST they put a file's bytes in base64 twice.
"""

from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import a2a.server.routes  # noqa: F401 - first, or the adapters meet an import cycle
from a2a.compat.v0_3 import a2a_v0_3_pb2, conversions, types
from a2a.compat.v0_3.jsonrpc_adapter import JSONRPC03Adapter
from a2a.compat.v0_3.proto_utils import FromProto
from a2a.compat.v0_3.request_handler import RequestHandler03
from a2a.compat.v0_3.rest_adapter import REST03Adapter
from a2a.compat.v0_3.rest_handler import REST03Handler
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.utils.errors import InvalidParamsError
from a2a.utils.proto_utils import parse_lenient
from google.protobuf import json_format, message
from starlette.requests import Request
from starlette.responses import Response

from perdure.server.a2a.calls import ContextBuilder, Endpoint


def rest_operations(handler: RequestHandler) -> dict[tuple[str, str], Endpoint]:
    adapter = REST03Adapter(handler, ContextBuilder())
    adapter.handler = _RestHandler(handler)
    return adapter.routes()


def with_json_rpc(handler: RequestHandler, otherwise: Endpoint) -> Endpoint:
    """Takes the well-formed calls of 0.3's methods, and passes all else on."""
    adapter = JSONRPC03Adapter(handler, ContextBuilder())
    adapter.handler = _Handler(handler)

    async def endpoint(request: Request) -> Response:
        body: Any = None
        with suppress(ValueError, RecursionError):
            body = await request.json()
        match body:
            case {"jsonrpc": "2.0", "id": str() | int() as id, "method": str(method)}:
                if adapter.supports_method(method) and not isinstance(id, bool):
                    return await adapter.handle_request(id, method, body, request)
        return await otherwise(request)

    return endpoint


class _Handler(RequestHandler03):
    async def on_message_send(
        self, request: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task | types.Message:
        with _clients_mistake():
            conversions.to_core_send_message_request(request)
        return await super().on_message_send(request, context)

    async def on_message_send_stream(
        self, request: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncIterator[types.SendStreamingMessageSuccessResponse]:
        with _clients_mistake():
            conversions.to_core_send_message_request(request)
        async for response in super().on_message_send_stream(request, context):
            if isinstance(update := response.result, types.TaskStatusUpdateEvent):
                update.final |= update.status.state == types.TaskState.input_required
            yield response


class _RestHandler(REST03Handler):
    def __init__(self, handler: RequestHandler) -> None:
        self.handler03 = _Handler(handler)

    async def on_message_send(self, request: Request, context: ServerCallContext) -> Any:
        return _encoded_once(await super().on_message_send(_EncodedTwice(request), context))

    async def on_get_task(self, request: Request, context: ServerCallContext) -> Any:
        return _encoded_once(await super().on_get_task(request, context))

    async def on_cancel_task(self, request: Request, context: ServerCallContext) -> Any:
        return _encoded_once(await super().on_cancel_task(request, context))

    async def on_message_send_stream(
        self, request: Request, context: ServerCallContext
    ) -> AsyncIterator[Any]:
        async for event in super().on_message_send_stream(_EncodedTwice(request), context):
            yield _encoded_once(event)

    async def on_subscribe_to_task(
        self, request: Request, context: ServerCallContext
    ) -> AsyncIterator[Any]:
        async for event in super().on_subscribe_to_task(request, context):
            yield _encoded_once(event)


class _EncodedTwice(Request):
    """A send, with its files as the SDK expects them."""

    def __init__(self, original: Request) -> None:
        super().__init__(original.scope)
        self._original = original

    async def body(self) -> bytes:
        sent = parse_lenient(await self._original.body(), a2a_v0_3_pb2.SendMessageRequest())
        for part in sent.request.content:
            if part.file.HasField("file_with_bytes"):
                part.file.file_with_bytes = b64encode(part.file.file_with_bytes)
        with _clients_mistake():
            FromProto.message_send_params(sent)
            return json_format.MessageToJson(sent).encode()


def _encoded_once(reply: Any, field: str = "") -> Any:
    if field == "fileWithBytes":
        return b64decode(reply).decode()
    if isinstance(reply, list):
        return [_encoded_once(each) for each in reply]
    if isinstance(reply, dict) and field not in ("data", "metadata"):  # those are the user's
        return {name: _encoded_once(value, name) for name, value in reply.items()}
    return reply


@contextmanager
def _clients_mistake() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, OverflowError, json_format.Error, message.Error) as error:
        raise InvalidParamsError(f"message: A2A cannot carry it ({error}).") from None
