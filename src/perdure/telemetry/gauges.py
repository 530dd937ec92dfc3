"""Metrics that are read when they are collected: from the workers here, and from PostgreSQL."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from opentelemetry.metrics import Observation

from perdure.errors import Unavailable
from perdure.telemetry.metrics import meter

T = TypeVar("T")

_PATIENCE_SECONDS = 1
_FRESH_SECONDS, _MAX_REST_SECONDS = 0.25, 30
_REST_FACTOR = 20  # a count that took a second stands for twenty


class Load(NamedTuple):
    steps: int
    draining: bool


@dataclass(frozen=True)
class Census:
    open_runs: dict[str, int]  # by status
    open_requests: int
    oldest_request_seconds: float


Count = Callable[[], Coroutine[Any, Any, Census]]


class _Counting:
    """Counts on the event loop, for a collector in another thread. One count runs at a time."""

    def __init__(self, count: Count) -> None:
        self._count = count
        self._loop = asyncio.get_running_loop()
        self._latest: Future[None] | None = None
        self._census: Census | None = None
        self._wait_until = self._stale_at = 0.0

    def read(self) -> Census | None:
        """A slow count gives way to the one before it. None while PostgreSQL is down."""
        now = time.monotonic()
        if self._latest is None or (self._latest.done() and now > self._stale_at):
            self._latest = asyncio.run_coroutine_threadsafe(self._take(), self._loop)
            self._wait_until = now + _PATIENCE_SECONDS
        with suppress(TimeoutError):
            self._latest.result(max(self._wait_until - now, 0))
        return self._census

    async def _take(self) -> None:
        started = time.monotonic()
        try:
            self._census = await self._count()
        except Unavailable:
            self._census = None
        ended = time.monotonic()
        rest = (ended - started) * _REST_FACTOR if self._census else 0
        self._stale_at = ended + min(max(rest, _FRESH_SECONDS), _MAX_REST_SECONDS)


_workers: list[Callable[[], Load]] = []
_databases: list[_Counting] = []


@contextmanager
def _listed(among: list[T], item: T) -> Iterator[None]:
    among.append(item)
    try:
        yield
    finally:
        among.remove(item)


def watching_database(count: Count) -> AbstractContextManager[None]:
    return _listed(_databases, _Counting(count))


def watching_worker(load: Callable[[], Load]) -> AbstractContextManager[None]:
    return _listed(_workers, load)


def _census() -> list[Census]:
    return [census for database in _databases[-1:] if (census := database.read())]


def _total(part: Callable[[Load], int]) -> list[Observation]:
    return [Observation(sum(part(load()) for load in _workers))] if _workers else []


meter.create_observable_gauge(
    "perdure.runs.open",
    [
        lambda _: [
            Observation(count, {"status": status})
            for census in _census()
            for status, count in census.open_runs.items()
        ]
    ],
    "{run}",
    "Runs that have not ended, in the whole database.",
)
meter.create_observable_gauge(
    "perdure.requests.open",
    [lambda _: [Observation(census.open_requests) for census in _census()]],
    "{request}",
    "Requests that wait for a person, in the whole database.",
)
meter.create_observable_gauge(
    "perdure.requests.oldest_age",
    [lambda _: [Observation(census.oldest_request_seconds) for census in _census()]],
    "s",
    "How long the oldest open request has waited.",
)
meter.create_observable_gauge(
    "perdure.worker.steps",
    [lambda _: _total(lambda load: load.steps)],
    "{step}",
    "Steps that are running in this process.",
)
meter.create_observable_gauge(
    "perdure.worker.draining",
    [lambda _: _total(lambda load: load.draining)],
    "{worker}",
    "1 while this worker drains.",
)
