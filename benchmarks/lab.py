"""What a workload is given: servers, options, and processes that end when it does."""

import asyncio
import random
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypeVar
from uuid import uuid4

import asyncpg
from temporalio.client import Client as TemporalClient

from benchmarks.results import Row
from benchmarks.systems import SYSTEMS, Site
from perdure import Client
from perdure.devstack import Servers
from perdure.engine.backend import open_backend
from tests.support.api import serve_process
from tests.support.processes import Process, Processes

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    quick: bool = False
    repeats: int = 3
    budget: float = 20  # seconds after which a row is not repeated again
    systems: tuple[str, ...] = tuple(SYSTEMS)
    profile: Path | None = None


class Lab(AsyncExitStack):
    def __init__(self, name: str, servers: Servers, folder: Path, options: Options) -> None:
        super().__init__()
        self.name = name
        self.servers = servers
        self.endpoints = servers.endpoints()
        self.folder = folder
        self.options = options

    def size(self, full: T, quick: T) -> T:
        return quick if self.options.quick else full

    async def temporal(self) -> TemporalClient:
        return await TemporalClient.connect(self.endpoints.temporal_address)

    async def sql(self, url: str) -> asyncpg.Connection:
        connection = await asyncpg.connect(url)
        self.push_async_callback(connection.close)
        return connection

    async def site(self) -> Site:
        """A new database, task queue and folder."""
        name, url = f"bench_{uuid4().hex[:12]}", self.endpoints.database_url
        await (await self.sql(url)).execute(f"CREATE DATABASE {name}")
        (self.folder / name).mkdir()
        own_url = f"{url.rpartition('/')[0]}/{name}"
        return Site(self.endpoints.temporal_address, name, own_url, str(self.folder / name))

    async def deployment(self) -> "Deployment":
        site = await self.site()
        opening = open_backend(site.database_url, site.temporal_address, upgrade=True)
        backend = await self.enter_async_context(opening)
        client = await self.enter_async_context(Client.connect(backend=backend))
        deployment = Deployment(self, site, client)
        self.push_async_callback(deployment.close)
        return deployment

    async def profile(self, pid: int, role: str) -> None:
        """Samples one of Perdure's processes from now on, if that was asked for."""
        if self.options.profile:
            self.options.profile.mkdir(parents=True, exist_ok=True)
            output = self.options.profile / f"{self.name}-{role}-{pid}.txt"
            spy = await asyncio.create_subprocess_exec(
                Path(sys.executable).with_name("py-spy"),
                *("record", "--nonblocking", "--format=raw", f"--pid={pid}", f"--output={output}"),
            )
            self.push_async_callback(_interrupt, spy)

    async def medians(self, rows: Mapping[T, Callable[[], Awaitable[Row]]]) -> dict[T, Row]:
        """Takes each row in turn, round after round."""
        samples: dict[T, list[Row]] = {name: [] for name in rows}
        spent = dict.fromkeys(rows, 0.0)
        for name in _interleaved(list(rows), self.options.repeats):
            if samples[name] and (spent[name] > self.options.budget or "Note" in samples[name][-1]):
                continue
            began = time.perf_counter()
            samples[name].append(await rows[name]())
            spent[name] += time.perf_counter() - began
        return {name: _summary(taken) for name, taken in samples.items()}

    async def median(self, measure: Callable[[], Awaitable[Row]]) -> Row:
        return (await self.medians({None: measure}))[None]


class Deployment:
    """Perdure as it is deployed: workers and API servers as processes, and a client."""

    def __init__(self, lab: Lab, site: Site, client: Client) -> None:
        self._lab = lab
        self.site = site
        self.client = client
        self.processes = Processes(
            Path(site.folder),
            TEMPORAL_ADDRESS=site.temporal_address,
            PERDURE_DATABASE_URL=site.database_url,
            PERDURE_TASK_QUEUE=site.task_queue,
        )

    async def worker(self) -> Process:
        worker = await self.processes.worker("benchmarks.graphs")
        await self._lab.profile(worker.pid, "worker")
        return worker

    async def api(self) -> str:
        server, url = await serve_process(self.processes)
        await self._lab.profile(server.pid, "api")
        return url

    async def output(self, run) -> dict:
        """Waits for the run, which must complete."""
        run = await self.client.result(run)
        if run.status != "completed":
            raise AssertionError(f"A run of {run.graph} is {run.status}: {run.error}")
        return run.output

    async def run(self, graph: str, given=None, **options) -> dict:
        return await self.output(await self.client.start(graph, given, **options))

    async def close(self) -> None:
        with redirect_stdout(None):  # it prints their logs, which are in the folder too
            await self.processes.kill_all()


async def in_lanes(count: int, lanes: int, work: Callable[[], Awaitable[T]]) -> list[T]:
    """Does the work `count` times, `lanes` at once."""
    free = asyncio.Semaphore(lanes)

    async def once() -> T:
        async with free:
            return await work()

    return await asyncio.gather(*(once() for _ in range(count)))


async def _interrupt(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.send_signal(signal.SIGINT)
    await process.wait()


def _interleaved(names: list[T], rounds: int) -> Iterator[T]:
    """Shuffled, or each row would always pay for what the same other row left the servers to do."""
    order = random.Random(0)
    for _ in range(rounds):
        yield from order.sample(names, len(names))


def _summary(samples: list[Row]) -> Row:
    if "Note" in samples[-1]:
        return samples[-1]
    medians = {key: median(each[key] for each in samples if key in each) for key in samples[0]}
    return medians | {"Repeats": len(samples)}
