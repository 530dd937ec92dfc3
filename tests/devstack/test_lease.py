import asyncio
import os
import signal

from perdure.devstack import lease, running
from tests.devstack.probes import alive, assert_data_is_kept, process_tree, store_data


async def test_holders_share_one_stack_and_the_last_one_out_stops_it(home, servers, start_holder):
    assert running(home) is None
    first, last = await asyncio.gather(start_holder(), start_holder())
    endpoints = running(home)
    processes = process_tree(servers.postgres, servers.temporal)
    await store_data(endpoints)

    os.killpg(first.pid, signal.SIGINT)  # what Ctrl-C does
    await first.wait()
    async with lease(home) as joined:
        assert joined == endpoints
        await assert_data_is_kept(joined)
    assert running(home) == endpoints

    os.killpg(last.pid, signal.SIGINT)
    await last.wait()
    assert running(home) is None
    assert not alive(processes)
    assert "database system is shut down" in servers.postgres.log_file.read_text()

    endpoints = await servers.start()
    await assert_data_is_kept(endpoints)


async def test_a_killed_holders_lease_and_api_address_lapse(home, servers, start_holder):
    holder = await start_holder()
    assert running(home).api_url == "http://127.0.0.1:8000"
    processes = process_tree(servers.postgres, servers.temporal)

    holder.kill()
    await holder.wait()
    async with lease(home) as endpoints:
        assert endpoints.api_url is None
    assert not alive(processes)
