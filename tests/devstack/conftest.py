import asyncio
import sys

import pytest

from perdure.devstack import Servers

HOLDER = """
import asyncio, pathlib, sys
from perdure.devstack import advertise_api, lease

async def main(home):
    async with lease(home, free_ports=True):
        with advertise_api(home, "http://127.0.0.1:8000"):
            print("holding", flush=True)
            await asyncio.get_running_loop().create_future()

asyncio.run(main(pathlib.Path(sys.argv[1])))
"""


@pytest.fixture
def home(tmp_path):
    home = tmp_path / "a home 家"
    yield home
    Servers(home).destroy()


@pytest.fixture
def servers(home):
    return Servers(home, free_ports=True)


@pytest.fixture
async def start_holder(home):
    """Starts a process that holds a lease until it is signalled, as `perdure dev` does."""
    holders = []

    async def start():
        holder = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", HOLDER, home),
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        holders.append(holder)
        assert await holder.stdout.readline() == b"holding\n"
        return holder

    yield start
    for holder in holders:
        if holder.returncode is None:
            holder.kill()
            await holder.wait()
