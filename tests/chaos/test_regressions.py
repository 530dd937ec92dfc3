"""Races that the harness has found, each forced without it."""

import asyncio

from perdure.store import runs
from tests.support.graphs import chain


async def test_a_step_is_announced_as_finished_only_with_its_result(serve, client, backend, ledger):
    async def talk(state, ctx):
        await ledger.until("locked")
        for word in ("one", "two"):
            ctx.emit(word)
            await asyncio.sleep(0.1)  # each starts a write, and the second queues behind the first
        ledger.add("said")

    await serve(chain(talk=talk))
    run = await client.wait(await client.start("chain"), until=["running"])
    async with backend.database.transaction() as connection:
        await runs.lock(connection, run.id)
        ledger.open("locked")
        await ledger.wait_for("said")
    await client.result(run)

    async with backend.database.connection() as connection:
        in_one_transaction = await connection.fetchval(
            """SELECT e.xmin = s.xmin FROM perdure.events e JOIN perdure.steps s USING (run_id)
            WHERE run_id = $1 AND e.type = 'node_finished'""",
            run.id,
        )
    assert in_one_transaction
