"""The delays that a person notices."""

import asyncio
import json
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

import httpx

from benchmarks.lab import Deployment, Lab, in_lanes
from benchmarks.meters import spread
from benchmarks.results import Row, Rows
from benchmarks.work import verify
from perdure import Client
from perdure.records import Run


async def waiting_run(client: Client, graph: str, given: dict | None = None) -> Run:
    run = await client.wait(await client.start(graph, given))
    verify(run.status, "waiting")
    return run


async def answer(lab: Lab) -> Rows:
    """From an answer being sent to the next step starting"""
    perdure = await lab.deployment()
    _, url = await asyncio.gather(perdure.worker(), perdure.api())
    clients = {"Python": perdure.client, "HTTP": await lab.enter_async_context(Client.connect(url))}
    delays = {name: [] for name in clients}
    for _ in range(1 + lab.size(50, 3)):
        for name, client in clients.items():
            run = await waiting_run(client, "gate")
            sent_at = time.time()
            await client.approve(run.requests[0])
            delays[name].append((await perdure.output(run))["started_at"] - sent_at)
    return {name: spread(taken[1:]) for name, taken in delays.items()}  # the first warms up


async def _follow(http: httpx.AsyncClient, run: Run, opened: asyncio.Event) -> list[float]:
    """The delay of each token, by the time that it carries."""
    delays = []
    async with http.stream("GET", f"/v1/runs/{run.id}/events") as response:
        async for line in response.raise_for_status().aiter_lines():
            opened.set()
            if line.startswith("data:") and (event := json.loads(line[5:]))["type"] == "token":
                now = time.time()
                delays += [now - float(sent_at) for sent_at in event["data"]["text"].split()]
    return delays


async def _listen(
    perdure: Deployment, url: str, idle: list[Run], talking: int, each: int, speech: dict
) -> Row:
    """Opens one stream on each idle run and `each` on each talking one, then lets them talk."""
    talkers = await in_lanes(talking, 25, lambda: waiting_run(perdure.client, "talk", speech))
    async with AsyncExitStack() as clients, asyncio.TaskGroup() as group:
        streams = []
        for run in [*idle, *talkers * each]:
            opened = asyncio.Event()
            # One each: an httpx pool's work grows with the square of its connections.
            http = httpx.AsyncClient(base_url=url, timeout=None, verify=False, trust_env=False)
            await clients.enter_async_context(http)
            streams.append(group.create_task(_follow(http, run, opened)))
            await opened.wait()
        for run in talkers:
            await perdure.client.approve(run.requests[0])
        heard = await asyncio.gather(*streams[len(idle) :])
        verify({len(delays) for delays in heard}, {speech["tokens"]})
        verify([stream for stream in streams[: len(idle)] if stream.done()], [])
        for stream in streams:
            stream.cancel()
    return spread([delay for delays in heard for delay in delays])


async def streams(lab: Lab) -> Rows:
    """From a token being emitted to its SSE client, with 500 open streams"""
    perdure = await lab.deployment()
    _, url = await asyncio.gather(perdure.worker(), perdure.api())
    total, talking, seconds = lab.size((500, 25, 8), (6, 2, 1))
    idle = await in_lanes(total - talking, 25, lambda: waiting_run(perdure.client, "gate"))
    fast, slow = ({"tokens": rate * seconds, "per_second": rate} for rate in (20, 2))
    each = total // talking
    return {
        f"{total} runs, of which {talking} emit 20 tokens a second": await _listen(
            perdure, url, idle, talking, 1, fast
        ),
        f"{talking} runs with {each} streams each, at 2 tokens a second": await _listen(
            perdure, url, [], talking, each, slow
        ),
    }


async def start_up(lab: Lab) -> Rows:
    """Command-line start-up"""
    program, times = Path(sys.executable).with_name("perdure"), []
    for _ in range(1 + lab.size(20, 2)):
        began = time.perf_counter()
        process = await asyncio.create_subprocess_exec(
            program, "--help", stdout=asyncio.subprocess.DEVNULL
        )
        verify(await process.wait(), 0)
        times.append(time.perf_counter() - began)
    return {"`perdure --help`": spread(times[1:])}
