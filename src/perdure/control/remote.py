"""The operations on runs, asked of an API server."""

import asyncio
import getpass
import json
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence, Set
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Any, Self
from urllib.parse import quote, urlencode

import httpx

from perdure.errors import PerdureError, SetupError, Unavailable, error_for
from perdure.records import (
    ENDED,
    Checkpoint,
    Event,
    GraphInfo,
    NewRun,
    Page,
    Reply,
    Request,
    RequestFilter,
    Run,
    RunFilter,
    Status,
    Thread,
)
from perdure.telemetry.traces import trace_headers
from perdure.values import JsonObject, check_name, checked, pack

_TIMEOUT = httpx.Timeout(45, connect=5)  # a quiet stream is pinged every 15 s
_RETRY_SECONDS = 10


def _path(*parts: str, **query: Any) -> str:
    # Dots too, or the ids "." and ".." would be taken for steps along the path.
    segments = (quote(part, safe="", errors="replace").replace(".", "%2E") for part in parts)
    given = urlencode({k: v for k, v in query.items() if v is not None}, errors="replace")
    return "/".join(["/v1", *segments]) + (f"?{given}" if given else "")


def _delays() -> Iterator[float]:
    yield from (0.05, 0.1, 0.25, 0.5)
    while True:
        yield 1


class Remote:
    """Implements `perdure.control.api.Api` over HTTP."""

    def __init__(self, http: httpx.AsyncClient, user: str | None, roles: Sequence[str]) -> None:
        self._http = http
        self._user = user
        self._roles = list(roles)
        self._address = http.base_url.copy_with(userinfo=b"")
        self._has_answered = (
            False  # until it has, the URL is more likely wrong than the server down
        )

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, url: str, token: str | None = None, user: str | None = None, roles: Sequence[str] = ()
    ) -> AsyncIterator[Self]:
        """`user` and `roles` say who answers requests, if the server has auth off."""
        if token and not (token.isascii() and token.isprintable()):
            raise SetupError("PERDURE_TOKEN holds characters that no token has. Copy it again.")
        try:
            base_url = httpx.URL(url)
        except httpx.InvalidURL:
            base_url = httpx.URL()
        if base_url.scheme not in ("http", "https") or not base_url.host:
            raise SetupError("PERDURE_URL must be an address such as http://localhost:8000.")
        async with httpx.AsyncClient(
            base_url=base_url,
            headers={"Authorization": f"Bearer {token.strip()}"} if token else {},
            timeout=_TIMEOUT,
            limits=httpx.Limits(max_connections=None),  # each stream holds one
        ) as http:
            yield cls(http, user, roles)

    async def graphs(self) -> list[GraphInfo]:
        return Page[GraphInfo](**await self._get("graphs")).items

    async def graph(self, name: str) -> GraphInfo:
        return GraphInfo(**await self._get("graphs", name))

    async def start(self, new: NewRun, idempotency_key: str | None = None) -> Run:
        key = secrets.token_hex(16) if idempotency_key is None else idempotency_key
        headers = {"Idempotency-Key": check_name(key.strip(), "The idempotency key").encode()}
        return Run(**await self._insist("POST", _path("runs"), dict(new), headers))

    async def run(self, run_id: str) -> Run:
        return Run(**await self._get("runs", run_id))

    async def runs(self, wanted: RunFilter) -> Page[Run]:
        return Page[Run](**await self._get("runs", **dict(wanted)))

    async def events(self, run_id: str, after: int = 0) -> AsyncGenerator[Event, None]:
        delays = _delays()
        while True:
            try:
                async with self._open("GET", _path("runs", run_id, "events", after=after)) as reply:
                    at_end = reply.status_code == 204
                    async with aclosing(_events_in(reply)) as events:
                        async for event in events:
                            # The id given may be a workflow id, which a later run could reuse.
                            run_id, after, delays = event.run_id, event.id, _delays()
                            at_end = event.type == "status" and event.data["status"] in ENDED
                            yield event
                if at_end:
                    return
            except Unavailable:
                if not self._has_answered:
                    raise
            await asyncio.sleep(next(delays))

    async def wait(self, run_id: str, until: Set[Status]) -> Run:
        while (run := await self.run(run_id)).status not in until:
            run_id = run.id
            async with aclosing(self.events(run.id, run.last_event_id)) as events:
                async for event in events:
                    if event.type == "status" and event.data["status"] in until:
                        break
        return run

    async def checkpoints(
        self, run_id: str, cursor: str | None = None, limit: int = 100
    ) -> Page[Checkpoint]:
        page = await self._get("runs", run_id, "checkpoints", cursor=cursor, limit=limit)
        return Page[Checkpoint](**page)

    async def checkpoint(self, run_id: str, checkpoint_id: str) -> Checkpoint:
        return Checkpoint(**await self._get("runs", run_id, "checkpoints", checkpoint_id))

    async def requests(self, wanted: RequestFilter) -> Page[Request]:
        return Page[Request](**await self._get("requests", **dict(wanted)))

    async def request(self, request_id: str) -> Request:
        return Request(**await self._get("requests", request_id))

    async def respond(self, request_id: str, reply: Reply) -> Request:
        body = dict(reply) | {"by": self._user or getpass.getuser(), "roles": self._roles}
        return Request(**await self._call("POST", _path("requests", request_id, "respond"), body))

    async def pause(self, run_id: str) -> Run:
        return await self._steer(run_id, "pause")

    async def resume(
        self, run_id: str, message: str | None = None, state: JsonObject | None = None
    ) -> Run:
        return await self._steer(run_id, "resume", message=message, state=state)

    async def send(self, run_id: str, text: str) -> Run:
        return await self._steer(run_id, "messages", text=text)

    async def cancel(self, run_id: str) -> Run:
        return Run(**await self._insist("POST", _path("runs", run_id, "cancel")))

    async def retry(self, run_id: str) -> Run:
        return Run(**await self._insist("POST", _path("runs", run_id, "retry")))

    async def fork(
        self, run_id: str, checkpoint_id: str | None = None, state: JsonObject | None = None
    ) -> Run:
        return await self._steer(run_id, "fork", checkpoint_id=checkpoint_id, state=state)

    async def thread(self, thread_id: str) -> Thread:
        return Thread(**await self._get("threads", thread_id))

    async def delete_thread(self, thread_id: str) -> None:
        await self._call("DELETE", _path("threads", thread_id))

    async def _get(self, *parts: str, **query: Any) -> Any:
        return await self._insist("GET", _path(*parts, **query))

    async def _steer(self, run_id: str, action: str, **body: Any) -> Run:
        return Run(**await self._call("POST", _path("runs", run_id, action), body))

    async def _insist(self, *call: Any) -> Any:
        """For calls that are safe to repeat: rides out a restart or a lost reply."""
        deadline, delays = time.monotonic() + _RETRY_SECONDS, _delays()
        while True:
            try:
                return await self._call(*call)
            except Unavailable as error:
                never_up = (
                    isinstance(error.__cause__, httpx.ConnectError) and not self._has_answered
                )
                if never_up or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(next(delays))

    async def _call(self, *call: Any) -> Any:
        async with self._open(*call) as reply:
            body = await reply.aread()
        try:
            return None if reply.status_code == 204 else json.loads(body)
        except ValueError:
            raise self._not_perdure(reply) from None

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        body: JsonObject | None = None,
        headers: dict[str, Any] | None = None,
    ) -> AsyncIterator[httpx.Response]:
        content = pack({name: checked(v, name) for name, v in body.items()}) if body else None
        headers = {"Content-Type": "application/json", **trace_headers(), **(headers or {})}
        with self._outages_as_unavailable():
            async with self._http.stream(method, path, content=content, headers=headers) as reply:
                self._has_answered = True
                if not reply.is_success:
                    await reply.aread()
                    raise self._error(reply)
                yield reply

    @contextmanager
    def _outages_as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise Unavailable(
                f"The server at {self._address} is not answering "
                f"({str(error) or type(error).__name__}). Check PERDURE_URL, and that it is up."
            ) from error

    def _error(self, reply: httpx.Response) -> PerdureError:
        if reply.headers.get("content-type") == "application/problem+json":
            problem = reply.json()
            if "code" in problem:
                return error_for(problem["code"], problem["detail"], problem.get("fields"))
        if reply.status_code in (429, 502, 503, 504):  # from a proxy in front of it
            return Unavailable(f"{self._address} answered {reply.status_code}. Try again soon.")
        return self._not_perdure(reply)

    def _not_perdure(self, reply: httpx.Response) -> SetupError:
        return SetupError(
            f"{self._address} answered {reply.status_code}, but not as Perdure does. "
            "Check PERDURE_URL."
        )


async def _events_in(reply: httpx.Response) -> AsyncGenerator[Event, None]:
    """Each event is one line of ASCII. It counts only once the blank line after it has come."""
    data = None
    async for line in reply.aiter_lines():
        if line.startswith("data:"):
            data = line.removeprefix("data:")
        elif data and not line:
            yield Event(**json.loads(data))
            data = None
