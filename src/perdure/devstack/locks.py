"""File locks. The kernel releases them when their holder dies, so none is ever stale."""

import asyncio
import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO


def try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@asynccontextmanager
async def exclusively(path: Path) -> AsyncIterator[None]:
    with path.open("a") as file:
        # Polled, because a thread that blocks in flock cannot be cancelled.
        while not try_lock(file, fcntl.LOCK_EX):
            await asyncio.sleep(0.01)
        yield
