"""Connecting a command to runs and, on the embedded stack, lending it a worker."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import click

from perdure.cli.common import say
from perdure.control.client import Client
from perdure.engine.backend import Backend, open_backend
from perdure.engine.worker import Worker
from perdure.errors import GraphError
from perdure.graph.registry import Registry
from perdure.settings import Settings
from perdure.store import workers

Command = TypeVar("Command", bound=Callable[..., Any])


@dataclass(frozen=True)
class Session:
    client: Client
    owns_worker: bool = False  # then runs move only while the command lasts


@asynccontextmanager
async def session(
    modules: Sequence[str] | None = None, user: str | None = None, roles: Sequence[str] = ()
) -> AsyncIterator[Session]:
    """With `modules`, even none, the command needs a worker."""
    async with AsyncExitStack() as stack:
        backend = None if Settings.load().url else await stack.enter_async_context(open_backend())
        worker = await _spare_worker(backend, modules) if backend and modules is not None else None
        if worker:
            await stack.enter_async_context(worker.running())
        connecting = Client.connect(user=user, roles=roles, backend=backend)
        yield Session(await stack.enter_async_context(connecting), worker is not None)


async def _spare_worker(backend: Backend, modules: Sequence[str]) -> Worker | None:
    task_queue = Settings.load().task_queue
    if await backend.database.run(workers.resident_serves, task_queue):
        return None
    if backend.embedded is None or backend.embedded.api_url:
        say(f"No worker serves {task_queue!r} just now. Start one with `perdure worker`.", dim=True)
        return None
    try:
        registry = Registry.load(modules)
    except GraphError as error:
        raise GraphError(f"No worker is running, and one cannot be started here. {error}") from None
    queues = list(dict.fromkeys([task_queue, *registry.step_queues]))
    return Worker(registry, task_queues=queues, backend=backend, resident=False)


def identity_options(command: Command) -> Command:
    by = click.option("--by", help="Your name for the record. A token's name overrides it.")
    role = click.option("--role", "roles", multiple=True, help="A role that you answer in.")
    return by(role(command))
