"""The same work on Perdure and on its peers, each in its own process."""

import asyncio
import json
import sys
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

from benchmarks.lab import Lab
from benchmarks.meters import history_bytes, metered
from benchmarks.results import Row, Rows
from benchmarks.systems import SYSTEMS
from benchmarks.work import Job
from tests.support.processes import ROOT

PEER_SECONDS = 120
_AGENT_SYSTEMS = [name for name in SYSTEMS if name != "postgres"]
_CHAIN_SYSTEMS = ("perdure", "temporal-langgraph", "langgraph", "dbos", "temporal")


class Contender:
    """One system's process, with a database and a task queue of its own."""

    def __init__(self, lab: Lab, name: str) -> None:
        self._lab = lab
        self._name = name
        self._log = lab.folder / f"{name}.log"
        self._history: int | None = None
        self.turn_times: list[float] = []

    async def start(self, warm_up: Job) -> None:
        self._site = await self._lab.site()
        self._sql = await self._lab.sql(self._site.database_url)
        with self._log.open("w") as log:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "benchmarks.systems"),
                *(self._name, json.dumps(asdict(self._site))),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                cwd=ROOT,
                limit=2**20,
            )
        self._lab.push_async_callback(self._kill)
        await self._perform(warm_up)
        if self._name == "perdure":
            await self._lab.profile(self._process.pid, "worker")

    async def measure(self, job: Job) -> Row:
        """Figures for one run. Of runs that go at once, each has its share of the time."""
        stored = await self._stored_bytes()
        try:
            async with (
                asyncio.timeout(None if self._name == "perdure" else PEER_SECONDS),
                metered(self._process.pid) as cost,
            ):
                reply = await self._perform(job)
        except TimeoutError:
            await self._kill()
            return {"Note": f"not finished after {PEER_SECONDS} s"}
        if "died" in reply:
            return {"Note": reply["died"]}
        self.turn_times = reply["turn_times"]
        row = {
            "Time (s)": reply["seconds"] / job.runs,
            "Worker CPU (s)": cost.cpu_seconds / job.runs,
            "Peak memory (B)": cost.peak_bytes,
            "Database (B)": (await self._stored_bytes() - stored) / job.runs,
        }
        if reply["workflow_id"]:
            self._history = self._history or await history_bytes(
                await self._lab.temporal(), reply["workflow_id"]
            )
            row["History (B)"] = self._history
        return row

    async def _perform(self, job: Job) -> dict:
        self._process.stdin.write(json.dumps(asdict(job)).encode() + b"\n")
        if line := await self._process.stdout.readline():
            return json.loads(line)
        raise RuntimeError(
            f"{self._name} stopped. The peers need `uv run --group bench`. Its log ends:\n"
            + self._log.read_text()[-3000:]
        )

    async def _stored_bytes(self) -> int:
        tables = await self._sql.fetchval(
            "SELECT coalesce(sum(pg_total_relation_size(relid)), 0) FROM pg_stat_user_tables"
        )
        return int(tables) + self._site.folder_bytes

    async def _kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()


async def _compare(lab: Lab, job: Job, systems) -> Rows:
    warm_up = replace(job, size=3) if job.kind == "agent" else replace(job, runs=job.at_once)
    contenders = {name: Contender(lab, name) for name in systems if name in lab.options.systems}
    async with asyncio.TaskGroup() as starting:
        for contender in contenders.values():
            starting.create_task(contender.start(warm_up))
    return await lab.medians(
        {SYSTEMS[name].title: partial(each.measure, job) for name, each in contenders.items()}
    )


async def agent_60(lab: Lab) -> Rows:
    """Long agent, 60 turns"""
    return await _compare(lab, Job("agent", lab.size(60, 4)), _AGENT_SYSTEMS)


async def agent_300(lab: Lab) -> Rows:
    """Long agent, 300 turns"""
    return await _compare(lab, Job("agent", lab.size(300, 6)), _AGENT_SYSTEMS)


async def agent_2000(lab: Lab) -> Rows:
    """Long agent, 2,000 turns"""
    turns, span = lab.size((2000, 100), (20, 5))
    perdure = Contender(lab, "perdure")
    await perdure.start(Job("agent", 3))

    async def measure() -> Row:
        row = await perdure.measure(Job("agent", turns))
        times = perdure.turn_times
        return row | {
            "First 100 turns (s)": times[span] - times[0],
            "Last 100 turns (s)": times[-1] - times[-1 - span],
        }

    return {SYSTEMS["perdure"].title: await lab.median(measure)}


async def chain_alone(lab: Lab) -> Rows:
    """Chain of 20 empty nodes, one run at a time"""
    return await _compare(lab, Job("chain", 20, runs=lab.size(5, 1)), _CHAIN_SYSTEMS)


async def chain_together(lab: Lab) -> Rows:
    """Chain of 20 empty nodes, 25 runs at once"""
    runs = lab.size(25, 2)
    return await _compare(lab, Job("chain", 20, runs=runs, at_once=runs), _CHAIN_SYSTEMS)


async def chain_inline(lab: Lab) -> Rows:
    """Chain of 200 empty nodes, with `inline=True` in Perdure"""
    job = lab.size(Job("inline", 200, runs=3), Job("inline", 20))
    return await _compare(lab, job, ("perdure", "langgraph", "dbos", "postgres"))
