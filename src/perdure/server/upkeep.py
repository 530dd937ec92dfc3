"""Keeps the run table true while no worker is up to do it."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from perdure.engine.backend import Backend
from perdure.engine.janitor import Janitor
from perdure.errors import Unavailable
from perdure.settings import Settings
from perdure.store import catalog

_CATALOG_SECONDS = 5


async def tend_every_queue(backend: Backend) -> NoReturn:
    """Runs a janitor for each task queue that the catalog names, now or later."""
    janitors: dict[str, asyncio.Task[None]] = {}
    queues = {Settings.load().task_queue}
    try:
        while True:
            with suppress(Unavailable):
                queues |= {graph.task_queue for graph in await backend.database.run(catalog.every)}
            for queue in queues - janitors.keys():
                janitor = Janitor(backend.database, backend.workflows, queue)
                janitors[queue] = asyncio.create_task(janitor.run())
            await asyncio.sleep(_CATALOG_SECONDS)
    finally:
        for task in janitors.values():
            task.cancel()
