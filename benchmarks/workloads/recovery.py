"""How long a run stands still when its worker goes."""

import asyncio
import time
from contextlib import aclosing

from benchmarks.lab import Deployment, Lab, in_lanes
from benchmarks.meters import spread
from benchmarks.results import Rows
from benchmarks.work import verify


async def _held_run(perdure: Deployment):
    """A run whose first step is under way on the only worker."""
    run = await perdure.client.start("handover")
    async with aclosing(perdure.client.events(run)) as events:
        async for event in events:
            if event.type == "node_started":
                return run
    raise AssertionError(f"The run ended before its first step: {await perdure.client.get(run)}")


async def drain(lab: Lab) -> Rows:
    """Drain: from the last step's end to the next step's start on another worker"""
    perdure, gaps = await lab.deployment(), []
    worker = await perdure.worker()
    for _ in range(lab.options.repeats):
        run = await _held_run(perdure)
        leaving, worker = worker, await perdure.worker()
        await leaving.stop()
        output = await perdure.output(run)
        verify((output["ended_by"], output["started_by"]), (leaving.pid, worker.pid))
        gaps.append(output["started_at"] - output["ended_at"])
    return {"SIGTERM during a step": spread(gaps)}


async def kill(lab: Lab) -> Rows:
    """`kill -9`: how long a run stands still"""
    perdure, in_step, when_busy = await lab.deployment(), [], []
    worker = await perdure.worker()
    for _ in range(lab.options.repeats):
        run = await _held_run(perdure)
        victim, worker = worker, await perdure.worker()
        given = {"until": time.time() + 3}
        busy = await in_lanes(10, 10, lambda given=given: perdure.client.start("ticker", given))
        await asyncio.sleep(1.5)
        killed_at = time.time()
        await victim.kill()
        output = await perdure.output(run)
        verify(output["started_by"], worker.pid)
        in_step.append(output["started_at"] - killed_at)
        outputs = [await perdure.output(each) for each in busy]
        when_busy += [each["longest_gap"] for each in outputs if victim.pid in each["workers"]]
    rows = {"During a long step, until the step after it starts": spread(in_step)}
    if when_busy:
        rows["Among busy runs, the longest gap between two steps"] = spread(when_busy)
    return rows
