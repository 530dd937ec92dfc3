"""A run's events as server-sent events."""

import asyncio
import time
from collections.abc import AsyncGenerator

from fastapi import Request

from perdure.errors import PerdureError
from perdure.records import Event
from perdure.server.auth import control_for
from perdure.server.bodies import to_json

_TRUST_SECONDS = 1  # how long a stream goes on without checking its token again
MESSAGE_SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "event": {"type": "string"},
        "data": {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": {"$ref": "#/components/schemas/Event"},
        },
    },
}


def _message(event: Event) -> str:
    return f"id: {event.id}\nevent: {event.type}\ndata: {to_json(event)}\n\n"


async def messages(
    request: Request, pages: AsyncGenerator[list[Event], None]
) -> AsyncGenerator[bytes, None]:
    """Reads the next page only once the last is sent, so a slow reader holds just one.

    It ends early when the server stops or the token lapses. The client then asks again.
    """
    stopping = asyncio.ensure_future(request.app.state.stopping.wait())
    reading = asyncio.ensure_future(anext(pages, None))
    trusted_until = time.monotonic() + _TRUST_SECONDS
    try:
        while True:
            await asyncio.wait([reading, stopping], return_when=asyncio.FIRST_COMPLETED)
            if stopping.done() or not (page := reading.result()):
                return
            if time.monotonic() > trusted_until:
                await control_for(request)
                trusted_until = time.monotonic() + _TRUST_SECONDS
            yield "".join(map(_message, page)).encode()
            reading = asyncio.ensure_future(anext(pages, None))
    except PerdureError:
        return  # too late for a status code, which the next request will get
    finally:
        stopping.cancel()
        if not reading.cancel():
            await pages.aclose()
