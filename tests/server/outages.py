"""Taking Temporal or PostgreSQL away for the length of a block."""

from contextlib import asynccontextmanager, suppress

import psutil


@asynccontextmanager
async def killed(server):
    await server.kill()
    try:
        yield
    finally:
        await server.start()


@asynccontextmanager
async def frozen(server):
    parent = psutil.Process(server.pid)
    parent.suspend()
    family = [parent, *parent.children()]
    try:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.resume()
