"""How many runs can wait, and how many steps can move."""

import asyncio
import os
import time
from urllib.parse import urlsplit

import psutil

from benchmarks.lab import Lab, in_lanes
from benchmarks.meters import cpu_seconds, memory_bytes
from benchmarks.results import Row, Rows
from benchmarks.work import verify

_STAGES = 5


async def waiting(lab: Lab) -> Rows:
    """One worker, as waiting runs pile up"""
    perdure, temporal = await lab.deployment(), await lab.temporal()
    worker, sql = await perdure.worker(), await lab.sql(perdure.site.database_url)
    port = urlsplit(perdure.site.database_url).port
    rows, batch = {}, lab.size(10_000, 20) // _STAGES
    for count in range(batch, batch * _STAGES + 1, batch):
        runs = await in_lanes(batch, 10, lambda: perdure.client.start("gate"))
        unsettled = "SELECT count(*) FROM perdure.runs WHERE status IN ('queued', 'running')"
        while await sql.fetchval(unsettled):
            await asyncio.sleep(0.25)
        verify(
            await sql.fetchval("SELECT count(*) FROM perdure.runs WHERE status = 'waiting'"), count
        )
        await asyncio.sleep(0.5)  # a run shows as waiting just before its last activity returns
        handles = [temporal.get_workflow_handle(run.workflow_id) for run in runs[-100:]]
        described = [(await handle.describe()).raw_description for handle in handles]
        claimed = await sql.fetchval("SELECT count(*) FROM perdure.steps WHERE worker IS NOT NULL")
        sockets = psutil.Process(worker.pid).net_connections()
        rows[f"{count:,} waiting"] = {
            "Memory (B)": memory_bytes(worker.pid),
            "Steps held": claimed + sum(len(each.pending_activities) for each in described),
            "Database connections": sum(s.raddr[1:] == (port,) for s in sockets),
            "Open transactions": await sql.fetchval(
                """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                AND backend_type = 'client backend' AND xact_start < now() - interval '0.4 s'"""
            ),
        }
    oldest = await perdure.client.get(
        await sql.fetchval("SELECT id FROM perdure.runs ORDER BY seq")
    )
    await perdure.client.approve(oldest.requests[0])
    verify((await perdure.output(oldest))["started_by"], worker.pid)
    return rows


async def throughput(lab: Lab) -> Rows:
    """Throughput on chains of 20 empty nodes, 25 runs at once"""
    runs, lanes = lab.size((25, 25), (2, 2))

    async def with_workers(count: int):
        perdure = await lab.deployment()
        workers = await asyncio.gather(*(perdure.worker() for _ in range(count)))

        def cpu() -> dict[str, float]:
            return {
                "Workers": sum(cpu_seconds(each.pid) for each in workers),
                "Temporal": cpu_seconds(lab.servers.temporal.pid),
                "PostgreSQL": cpu_seconds(lab.servers.postgres.pid, family=True),
                "Client": cpu_seconds(os.getpid()),
            }

        async def measure() -> Row:
            before, began = cpu(), time.perf_counter()
            outputs = await in_lanes(runs, lanes, lambda: perdure.run("chain-20"))
            seconds, after = time.perf_counter() - began, cpu()
            verify(outputs, [{"count": 20}] * runs)
            capacity = seconds * os.cpu_count()
            shares = {f"{who} (%)": 100 * (after[who] - before[who]) / capacity for who in after}
            unused = max(0, 100 - sum(shares.values()))
            return {"Steps a second": 20 * runs / seconds, **shares, "Unused (%)": unused}

        await in_lanes(2 * count, lanes, lambda: perdure.run("chain-20"))
        return measure

    return await lab.medians(
        {"1 worker": await with_workers(1), "2 workers": await with_workers(2)}
    )
