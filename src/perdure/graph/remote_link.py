"""Reaching a remote agent through the A2A client, and telling its failures apart."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache

import httpx
from a2a.client import A2ACardResolver, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.client.errors import AgentCardResolutionError
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, Task
from a2a.utils.errors import A2AError, InternalError, TaskNotCancelableError, TaskNotFoundError

from perdure.errors import NotFound, PerdureError, RemoteError, SetupError
from perdure.telemetry.traces import trace_headers
from perdure.values import JsonObject

_CONNECT_SECONDS, _REPLY_SECONDS = 10, 30

_certificates = cache(httpx.create_ssl_context)  # slow to load


def _briefly() -> ClientCallContext:
    return ClientCallContext(timeout=_REPLY_SECONDS)


def _status(error: A2AError) -> int:
    cause = error.__cause__
    return cause.response.status_code if isinstance(cause, httpx.HTTPStatusError) else 0


def may_pass(error: A2AError) -> bool:
    """True for an outage, and false for a refusal."""
    unreachable = isinstance(error.__cause__, httpx.RequestError)
    busy = _status(error) in (408, 429) or _status(error) >= 500
    return unreachable or busy or isinstance(error, InternalError)


class Link:
    def __init__(self, name: str, url: str, headers: Mapping[str, str]) -> None:
        self.who = f"Remote agent {name!r}"
        self._url = url
        self._headers = dict(headers)

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        async with httpx.AsyncClient(
            headers=trace_headers() | self._headers,
            verify=_certificates(),
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            event_hooks={"request": [self._keep_headers_home]},
        ) as http:
            config = ClientConfig(
                httpx_client=http,
                polling=True,
                supported_protocol_bindings=["JSONRPC", "HTTP+JSON"],
            )
            factory, resolver = ClientFactory(config), A2ACardResolver(http, self._url)
            card = await resolver.get_agent_card(http_kwargs={"timeout": _REPLY_SECONDS})
            try:
                client = factory.create(card)
            except ValueError:
                raise SetupError(f"{self.who} offers neither JSON-RPC nor REST.") from None
            yield client

    async def _keep_headers_home(self, request: httpx.Request) -> None:
        home, target = httpx.URL(self._url), request.url
        if self._headers and (target.scheme, target.netloc) != (home.scheme, home.netloc):
            raise SetupError(
                f"{self.who} has a card that points to {target.scheme}://{target.netloc.decode()}, "
                "and headers go only to the host of its url. Use that address, or mend the card."
            )

    def refusal(self, error: A2AError) -> PerdureError:
        if _status(error) in (401, 403):
            return SetupError(
                f"{self.who} refused the credentials (HTTP {_status(error)}). Check its headers=."
            )
        if isinstance(error, AgentCardResolutionError):
            return SetupError(
                f"{self.who} has no valid card. Give the url that comes before "
                "/.well-known/agent-card.json."
            )
        return RemoteError(f"{self.who} refused: {error}")

    async def call_off(self, place: JsonObject) -> None:
        async with self.client() as client:
            task_id = place["task_id"] or await find_task(client, place["context_id"])
            if task_id is None:
                raise NotFound("It shows no task for the message, which may still be on its way.")
            await cancel_task(client, task_id)


async def find_task(client: Client, context_id: str) -> str | None:
    """None also from an agent that cannot list its tasks, as under protocol 0.3."""
    request = ListTasksRequest(context_id=context_id, history_length=0)
    try:
        listed = await client.list_tasks(request, context=_briefly())
    except NotImplementedError:
        return None
    except A2AError as error:
        if may_pass(error):
            raise
        return None
    return next((task.id for task in listed.tasks if task.context_id == context_id), None)


async def get_task(client: Client, task_id: str) -> Task:
    return await client.get_task(GetTaskRequest(id=task_id), context=_briefly())


async def cancel_task(client: Client, task_id: str) -> None:
    with suppress(TaskNotCancelableError, TaskNotFoundError):
        await client.cancel_task(CancelTaskRequest(id=task_id), context=_briefly())
