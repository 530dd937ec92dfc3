"""Graphs of unusual shapes through each interface, small and at ten times the size."""

import asyncio
import os
import time
from collections.abc import Sequence
from functools import partial
from uuid import uuid4

from benchmarks.interfaces import Interfaces
from benchmarks.lab import Lab
from benchmarks.meters import history_bytes, metered
from benchmarks.results import Row, Rows
from benchmarks.work import Job, verify

_TEMPORAL_PAYLOAD_BYTES = 2 * 2**20


class Bench:
    """One worker and one API server, warmed up through every interface."""

    async def open(self, lab: Lab) -> "Bench":
        self._lab = lab
        self._interfaces = Interfaces()
        self.perdure = await lab.deployment()
        await asyncio.gather(self.start_worker(), self._interfaces.open(lab, self.perdure))
        for name in Interfaces.NAMES:
            await self.time(name, "nest-1", {"count": 0}, {"count": 1})
        return self

    async def start_worker(self) -> None:
        self.worker = await self.perdure.worker()
        await self.perdure.run("agent", "1")

    async def time(
        self, interface: str, graph: str, given: dict, expected: dict, thread_id: str | None = None
    ) -> float:
        began = time.perf_counter()
        run_id = await self._interfaces.run(interface, graph, given, thread_id or uuid4().hex)
        seconds = time.perf_counter() - began
        self._last = await self.perdure.client.get(run_id)
        verify(self._last.error or self._last.output, expected)
        return seconds

    async def row(self, *run, through: Sequence[str] = Interfaces.NAMES) -> Row:
        """`run` holds the arguments of `time` after the interface."""

        async def once() -> Row:
            return {f"{name} (s)": await self.time(name, *run) for name in through}

        async with metered(self.worker.pid) as cost:
            row = await self._lab.median(once)
        history = await history_bytes(await self._lab.temporal(), self._last.workflow_id)
        return row | {"Peak memory (B)": cost.peak_bytes, "History (B)": history}


async def fan_out(lab: Lab) -> Rows:
    """Wide fan-outs"""
    bench, rows = await Bench().open(lab), {}
    *widths, widest = lab.size((50, 500, 10_000), (3, 30))
    for width in (*widths, widest):
        expected = {"width": width, "total": sum(range(width))}
        through = ["Python"] if width == widest else Interfaces.NAMES
        rows[f"{width:,} branches"] = await bench.row(
            "fan-out", {"width": width}, expected, through=through
        )
    return rows


async def nesting(lab: Lab) -> Rows:
    """Deep subgraphs"""
    bench = await Bench().open(lab)
    return {
        f"{depth} levels": await bench.row(f"nest-{depth}", {"count": 0}, {"count": depth})
        for depth in lab.size((6, 60), (3,))
    }


async def values(lab: Lab) -> Rows:
    """Large values: one goes in, three nodes each rewrite it, and it comes out"""
    bench, rows = await Bench().open(lab), {}
    for size in lab.size((150_000, 1_500_000, 15_000_000), (150_000,)):
        text = os.urandom(size // 2).hex()
        fits = size < _TEMPORAL_PAYLOAD_BYTES
        through = [name for name in Interfaces.NAMES if fits or name != "Temporal"]
        rows[f"{size / 1e6:g} MB"] = await bench.row(
            "mirror", {"text": text}, {"text": text[::-1]}, through=through
        )
    return rows


async def threads(lab: Lab) -> Rows:
    """Long threads: one more message to an agent that has already taken many turns"""
    bench, rows = await Bench().open(lab), {}

    async def cold(follow_up: tuple) -> Row:
        await bench.worker.stop()
        await bench.start_worker()
        row = {"On a new worker (s)": await bench.time("Python", *follow_up)}
        began = time.perf_counter()
        await bench.perdure.client.thread(follow_up[-1])
        return row | {"Reading the thread (s)": time.perf_counter() - began}

    for turns in lab.size((30, 300), (3,)):
        # Each answer is the checksum of the whole thread's tool results.
        answer, thread_id = {"answer": Job("agent", turns).expected}, uuid4().hex
        await bench.time("Python", "agent", {"prompt": str(turns)}, answer, thread_id)
        follow_up = ("agent", {"prompt": "0"}, answer, thread_id)
        warm = await bench.row(*follow_up)
        rows[f"{turns} turns"] = warm | await lab.median(partial(cold, follow_up))
    return rows
