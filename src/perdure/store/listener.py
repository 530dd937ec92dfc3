"""One LISTEN connection for a process, which wakes whoever follows a run."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from perdure.store.database import Database, outlasting_outages

_PROBE_SECONDS = 2


class Listener:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._watchers: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def watch(self, run_id: str) -> Iterator[asyncio.Event]:
        """The event is set when the run may have news. Clear it, then read."""
        self._task = self._task or asyncio.create_task(outlasting_outages(self._listen))
        news = asyncio.Event()
        self._watchers[run_id].add(news)
        try:
            yield news
        finally:
            self._watchers[run_id].discard(news)
            if not self._watchers[run_id]:
                del self._watchers[run_id]

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _listen(self) -> None:
        async with self._database.session() as connection:
            lost = asyncio.Event()
            connection.add_termination_listener(lambda _: lost.set())
            await connection.add_listener("perdure_events", self._on_notification)
            for run_id in self._watchers:  # they may have missed news while nobody listened
                self._wake(run_id)
            while True:
                await wait_for_news(lost, _PROBE_SECONDS)
                await connection.execute("SELECT")

    def _on_notification(self, connection: Any, pid: int, channel: str, run_id: object) -> None:
        self._wake(str(run_id))

    def _wake(self, run_id: str) -> None:
        for news in self._watchers.get(run_id, ()):
            news.set()


async def wait_for_news(news: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await news.wait()
    news.clear()
