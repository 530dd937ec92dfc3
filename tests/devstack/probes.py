import asyncio
from contextlib import suppress

import asyncpg
import psutil
from temporalio.client import Client, WorkflowExecutionStatus


async def query(endpoints, sql):
    connection = await asyncpg.connect(endpoints.database_url)
    try:
        return await connection.fetchval(sql)
    finally:
        await connection.close()


async def store_data(endpoints):
    await query(endpoints, "create table notes as select '杭州' as note")
    client = await Client.connect(endpoints.temporal_address)
    await client.start_workflow("trip", id="trip", task_queue="unserved")


async def assert_data_is_kept(endpoints):
    assert await query(endpoints, "select note from notes") == "杭州"
    client = await Client.connect(endpoints.temporal_address)
    workflow = await client.get_workflow_handle("trip").describe()
    assert workflow.status == WorkflowExecutionStatus.RUNNING


def process_tree(*servers):
    leaders = [psutil.Process(server.pid) for server in servers]
    return leaders + [child for leader in leaders for child in leader.children(recursive=True)]


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)
