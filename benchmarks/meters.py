"""Reading what work costs: CPU, memory, history and database size."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import psutil
from temporalio.client import Client

_SAMPLE_SECONDS = 0.05


def cpu_seconds(pid: int, *, family: bool = False) -> float:
    """`family` adds its children, living or ended."""
    process, total = psutil.Process(pid), 0.0
    for each in [process, *(process.children() if family else ())]:
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[: 4 if family else 2])
    return total


def memory_bytes(pid: int) -> int:
    return psutil.Process(pid).memory_info().rss


@dataclass
class Cost:
    cpu_seconds: float = 0
    peak_bytes: int = 0


@asynccontextmanager
async def metered(pid: int):
    """The cost is complete once the block has ended."""
    cost, before = Cost(peak_bytes=memory_bytes(pid)), cpu_seconds(pid)

    async def sample() -> None:
        with suppress(psutil.NoSuchProcess):
            while True:
                await asyncio.sleep(_SAMPLE_SECONDS)
                cost.peak_bytes = max(cost.peak_bytes, memory_bytes(pid))

    sampling = asyncio.create_task(sample())
    try:
        yield cost
    finally:
        sampling.cancel()
    cost.cpu_seconds = cpu_seconds(pid) - before


async def history_bytes(client: Client, workflow_id: str) -> int:
    """By Temporal's own count, with every continuation and every child."""
    total, children, run_id = 0, set(), None
    while run_id != "":  # from the last continuation back to the first
        handle = client.get_workflow_handle(workflow_id, run_id=run_id)
        info = (await handle.describe()).raw_description.workflow_execution_info
        total += info.history_size_bytes
        async for event in handle.fetch_history_events():
            if event.event_id == 1:
                run_id = (
                    event.workflow_execution_started_event_attributes.continued_execution_run_id
                )
            started = event.child_workflow_execution_started_event_attributes
            children.add(started.workflow_execution.workflow_id)
    return total + sum([await history_bytes(client, child) for child in children - {""}])


def percentile(values: Iterable[float], percent: int) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def spread(seconds: Sequence[float]) -> dict[str, float]:
    return {
        "Median (s)": percentile(seconds, 50),
        "p95 (s)": percentile(seconds, 95),
        "Worst (s)": max(seconds),
        "Samples": len(seconds),
    }
