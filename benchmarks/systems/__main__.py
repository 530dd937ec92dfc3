"""One system's process: it reads jobs from standard input and reports on each as a JSON line."""

import asyncio
import json
import os
import sys
import time
from importlib import import_module
from uuid import uuid4

import uvloop

from benchmarks.systems import SYSTEMS, Site
from benchmarks.work import Died, Job, verify


async def perform(system, job: Job) -> dict:
    outcomes, one_run = [], getattr(system, job.kind)

    async def lane() -> None:
        for _ in range(job.runs // job.at_once):
            outcomes.append(await one_run(job.size, uuid4().hex))

    began = time.perf_counter()
    try:
        await asyncio.gather(*(lane() for _ in range(job.at_once)))
    except Died as death:
        return {"died": str(death)}
    seconds, expected = time.perf_counter() - began, job.expected
    for result, _ in outcomes:
        verify(result, expected)
    return {
        "seconds": seconds,
        "workflow_id": outcomes[0][1],
        "turn_times": getattr(system, "turn_times", []),
    }


async def main(name: str, site: Site) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Temporal's core logs to standard output
    module = import_module(f"benchmarks.systems.{SYSTEMS[name].module}")
    async with module.connect(site, **SYSTEMS[name].options) as system:
        while line := await asyncio.to_thread(sys.stdin.readline):
            reply = await perform(system, Job(**json.loads(line)))
            print(json.dumps(reply), file=replies, flush=True)


uvloop.run(main(sys.argv[1], Site(**json.loads(sys.argv[2]))))
