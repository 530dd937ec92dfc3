"""Recognises a server's processes, whoever started them, and ends them."""

import asyncio
import signal
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

POLL_SECONDS = 0.02


@dataclass(frozen=True)
class ProcessFamily:
    """The live processes of one program and one user that carry `mark` in their command line.

    A recorded pid proves nothing, since pids are reused, and it does not lead to orphans.
    """

    program: str
    uid: int
    mark: str

    def includes(self, pid: int) -> bool:
        try:
            process = psutil.Process(pid)
            return (
                process.name() == self.program
                and process.uids().real == self.uid
                and self.mark in " ".join(process.cmdline())
            )
        except psutil.Error:
            return False

    def members(self) -> list[psutil.Process]:
        found = []
        for pid in filter(self.includes, psutil.pids()):
            with suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(pid))
        return found

    async def interrupt(self, patience: float) -> None:
        """Asks for a clean exit, and waits for it. A parent passes the request on in its way."""
        members = self.members()
        for process in members:
            with suppress(psutil.NoSuchProcess):
                if not self.includes(process.ppid()):
                    process.send_signal(signal.SIGINT)
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not all(map(_has_exited, members)):
                    await asyncio.sleep(POLL_SECONDS)

    def kill(self) -> None:
        # Repeated, because a member may fork between the search and the signal.
        while members := self.members():
            for process in members:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            while not all(map(_has_exited, members)):
                time.sleep(POLL_SECONDS)


def _has_exited(process: psutil.Process) -> bool:
    # A zombie's parent may never collect it. Its files close when its last thread is gone.
    try:
        return not process.is_running() or (
            process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        )
    except psutil.NoSuchProcess:
        return True
