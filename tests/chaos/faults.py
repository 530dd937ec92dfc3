"""What is done to the cluster, and the record of it."""

import asyncio
import math
import signal
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from tests.chaos.cluster import FROZEN_WORKER_SECONDS
from tests.chaos.graphs import SLOW_SECONDS, ledger
from tests.server.outages import killed
from tests.support.waiting import eventually

# How many of each are in a deck, and between how many seconds each keeps its target away.
KINDS = {
    "kill worker": (4, 0, 1),
    "drain worker": (3, 0, 1),
    "freeze worker briefly": (2, 0.2, 2),
    "freeze worker past its limit": (3, FROZEN_WORKER_SECONDS + 1, FROZEN_WORKER_SECONDS + 5),
    "kill API server": (3, 0, 2),
    "kill PostgreSQL": (3, 0, 5),
    "kill Temporal": (1, 0, 5),
    "kill Temporal, then a worker": (1, SLOW_SECONDS + 0.5, SLOW_SECONDS + 1.5),
}
_DRAIN_SECONDS = 45


@dataclass
class Fault:
    kind: str
    seconds: float
    pid: int | None = None  # of the worker that it hit
    began: float = math.inf
    ended: float = math.inf  # when that worker thawed


def plan(dice, count):
    """One of each kind, and then whole decks, so that a short run misses none."""
    deck = [kind for kind, (copies, _, _) in KINDS.items() for _ in range(copies)]
    kinds = dice.sample(list(KINDS), len(KINDS))
    while len(kinds) < count:
        kinds += dice.sample(deck, len(deck))
    return [Fault(kind, dice.uniform(*KINDS[kind][1:])) for kind in kinds[:count]]


class Saboteur:
    """Faults overlap freely, but each process suffers one at a time."""

    def __init__(self, cluster, dice):
        self.complaints = []
        self._cluster = cluster
        self._dice = dice
        self._taken = set()

    async def inflict(self, fault, begun):
        """Sets `begun` once it has its target, and returns when that is back."""
        servers = self._cluster.servers
        match fault.kind:
            case "kill PostgreSQL" | "kill Temporal":
                server = servers.postgres if "PostgreSQL" in fault.kind else servers.temporal
                async with self._take(server.title), killed(server):
                    begun.set()
                    await asyncio.sleep(fault.seconds)
            case "kill API server":
                async with self._take("API", self._dice.sample([0, 1], 2)) as slot:
                    await self._still_up(self._cluster.apis[slot]).kill()
                    begun.set()
                    await asyncio.sleep(fault.seconds)
                    await self._cluster.start_api(slot)
            case "kill Temporal, then a worker":
                await self._lose_reports(fault, begun)
            case _:
                await _until_a_step_begins(patience=2)
                async with self._take("worker", self._busiest_first()) as slot:
                    begun.set()
                    await self._hit_worker(fault, slot)

    def check_survivors(self):
        for process in [*self._cluster.workers.values(), *self._cluster.apis.values()]:
            self._still_up(process)

    async def _hit_worker(self, fault, slot):
        worker = self._aim(fault, slot)
        if fault.kind.startswith("freeze"):
            worker.signal(signal.SIGSTOP)
            await asyncio.sleep(fault.seconds)
            worker.signal(signal.SIGCONT)
            fault.ended = time.monotonic()
            await asyncio.sleep(2)  # or two brief freezes would add up to a long one
            return
        if fault.kind == "drain worker":
            with suppress(TimeoutError):
                await asyncio.wait_for(worker.stop(), _DRAIN_SECONDS)
            if (code := worker.process.returncode) != 0:
                self.complaints.append(f"a drain ended with {code}: see {worker.log_path}")
        await worker.kill()
        await asyncio.sleep(fault.seconds)
        await self._cluster.start_worker(slot)

    async def _lose_reports(self, fault, begun):
        """Steps commit, and Temporal never hears of it. Only the journal knows that they ran."""
        temporal = self._cluster.servers.temporal
        async with self._take(temporal.title):
            await _until_a_step_begins(patience=10)
            async with self._take("worker", self._busiest_first()) as slot:
                async with killed(temporal):
                    begun.set()
                    await asyncio.sleep(fault.seconds)
                    await self._aim(fault, slot).kill()
                await self._cluster.start_worker(slot)

    def _aim(self, fault, slot):
        worker = self._still_up(self._cluster.workers[slot])
        fault.pid, fault.began = worker.pid, time.monotonic()
        return worker

    def _still_up(self, process):
        code = process.process.returncode
        assert code is None, f"A process exited by itself, with {code}: see {process.log_path}"
        return process

    def _busiest_first(self):
        latest = {entry["pid"]: entry["at"] for entry in ledger.entries("began")}
        workers = self._cluster.workers
        return sorted(workers, key=lambda slot: -latest.get(workers[slot].pid, 0))

    @asynccontextmanager
    async def _take(self, role, slots=(0,)):
        while not (free := [slot for slot in slots if (role, slot) not in self._taken]):
            await asyncio.sleep(0.05)
        self._taken.add((role, free[0]))
        try:
            yield free[0]
        finally:
            self._taken.remove((role, free[0]))


async def _until_a_step_begins(patience):
    """So that a fault hits work in progress, unless an outage has stopped it all."""

    def size():
        return ledger.path.stat().st_size if ledger.path.exists() else 0

    before = size()
    with suppress(TimeoutError):
        await eventually(lambda: size() > before, patience)
