"""The Python client."""

import getpass
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from perdure.control.api import Api
from perdure.errors import InvalidInput
from perdure.records import (
    ENDED,
    Checkpoint,
    Event,
    NewRun,
    OnBusy,
    Recovery,
    Reply,
    Request,
    RequestFilter,
    Run,
    RunFilter,
    Status,
    Thread,
)
from perdure.settings import Settings
from perdure.values import JsonObject, explain, plain

if TYPE_CHECKING:
    from perdure.engine.backend import Backend
    from perdure.graph.graph import Graph

RunRef = Run | str
RequestRef = Request | str


def _id(subject: Run | Request | str) -> str:
    return subject if isinstance(subject, str) else subject.id


class Client:
    """`async with Client.connect() as client: run = await client.start("planner", "A trip")`"""

    def __init__(self, api: Api) -> None:
        self.api = api

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        url: str | None = None,
        token: str | None = None,
        *,
        user: str | None = None,
        roles: Sequence[str] = (),
        backend: "Backend | None" = None,
    ) -> AsyncIterator["Client"]:
        """To an API server if there is a URL (`PERDURE_URL`), else to Temporal and PostgreSQL.

        `user` and `roles` say who answers requests. A server with auth goes by the token instead.
        """
        settings = Settings.load()
        url = url or settings.url
        if url and backend is None:
            from perdure.control.remote import Remote

            async with Remote.connect(url, token or settings.token, user, roles) as remote:
                yield cls(remote)
        elif backend is None:
            from perdure.engine.backend import open_backend

            async with (
                open_backend() as own,
                cls.connect(user=user, roles=roles, backend=own) as client,
            ):
                yield client
        else:
            from perdure.control.caller import ADMIN, Caller
            from perdure.control.control import Control

            caller = Caller(user or getpass.getuser(), [ADMIN, *roles])
            with closing(Control(backend, caller)) as control:
                yield cls(control)

    async def start(
        self,
        graph: "Graph | str",
        input: JsonObject | BaseModel | str | None = None,
        *,
        thread_id: str | None = None,
        business_key: str | None = None,
        metadata: JsonObject | None = None,
        on_busy: OnBusy | None = None,
        recovery: Recovery | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        """Text as `input` goes to the graph's one required text field."""
        name = graph if isinstance(graph, str) else graph.name
        if isinstance(input, str):
            info = await self.api.graph(name)
            if info.text_field is None:
                fields = ", ".join(info.input_schema.get("properties", ()))
                raise InvalidInput(
                    f"{name} takes a JSON object, not text. Its fields are: {fields}."
                )
            input = {info.text_field: input}
        elif isinstance(input, BaseModel):
            input = input.model_dump(by_alias=True, exclude_unset=True)
        try:
            new = NewRun(
                graph=name,
                input=plain({} if input is None else input, "input"),
                thread_id=thread_id,
                business_key=business_key,
                metadata=plain(metadata or {}, "metadata"),
                on_busy=on_busy,
                recovery=recovery,
            )
        except ValidationError as error:
            raise InvalidInput(explain(error)) from None
        return await self.api.start(new, idempotency_key)

    async def get(self, run: RunRef) -> Run:
        return await self.api.run(_id(run))

    async def wait(self, run: RunRef, until: Sequence[Status] = ("waiting", "paused")) -> Run:
        """Returns at its end, or at one of these statuses: by default, when it needs a person."""
        return await self.api.wait(_id(run), ENDED | set(until))

    async def result(self, run: RunRef) -> Run:
        """Waits for its end, however long people take."""
        return await self.wait(run, ())

    def events(self, run: RunRef, after: int = 0) -> AsyncGenerator[Event, None]:
        return self.api.events(_id(run), after)

    async def runs(self, **filters: Any) -> list[Run]:
        """Newest first. See `RunFilter`."""
        return (await self.api.runs(RunFilter(**filters))).items

    async def requests(self, **filters: Any) -> list[Request]:
        """Newest first, and by default the open ones. See `RequestFilter`."""
        return (await self.api.requests(RequestFilter(**filters))).items

    async def checkpoints(self, run: RunRef) -> list[Checkpoint]:
        """Oldest first, without their states."""
        page = await self.api.checkpoints(_id(run), None, 500)
        found = page.items
        while page.next_cursor:
            page = await self.api.checkpoints(_id(run), page.next_cursor, 500)
            found += page.items
        return found

    async def checkpoint(self, run: RunRef, checkpoint_id: str) -> Checkpoint:
        return await self.api.checkpoint(_id(run), checkpoint_id)

    async def approve(
        self, request: RequestRef, feedback: str | None = None, arguments: JsonObject | None = None
    ) -> Request:
        """`arguments` holds those of a tool call's arguments that should change."""
        reply = Reply(approved=True, feedback=feedback, arguments=plain(arguments))
        return await self.api.respond(_id(request), reply)

    async def reject(self, request: RequestRef, feedback: str | None = None) -> Request:
        return await self.api.respond(_id(request), Reply(approved=False, feedback=feedback))

    async def answer(self, request: RequestRef, data: Any) -> Request:
        """Fills in a form, or supplies the result of a call whose outcome is unknown."""
        return await self.api.respond(_id(request), Reply(data=plain(data)))

    async def pause(self, run: RunRef) -> Run:
        return await self.api.pause(_id(run))

    async def resume(
        self, run: RunRef, message: str | None = None, state: JsonObject | None = None
    ) -> Run:
        return await self.api.resume(_id(run), message, plain(state))

    async def send(self, run: RunRef, text: str) -> Run:
        return await self.api.send(_id(run), text)

    async def cancel(self, run: RunRef) -> Run:
        return await self.api.cancel(_id(run))

    async def retry(self, run: RunRef) -> Run:
        return await self.api.retry(_id(run))

    async def fork(
        self, run: RunRef, checkpoint_id: str | None = None, state: JsonObject | None = None
    ) -> Run:
        return await self.api.fork(_id(run), checkpoint_id, plain(state))

    async def thread(self, thread_id: str) -> Thread:
        return await self.api.thread(thread_id)

    async def delete_thread(self, thread_id: str) -> None:
        await self.api.delete_thread(thread_id)
