"""The life cycle that both servers share.

A server may outlive the process that started it, so all that is known about it is on disk or in
the process table, and any process can use it or stop it.
"""

import asyncio
import json
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, ClassVar

from perdure.devstack.folders import make_private, write_atomically
from perdure.devstack.ports import choose_ports
from perdure.devstack.processes import POLL_SECONDS, ProcessFamily
from perdure.devstack.programs import OWN_SERVERS
from perdure.errors import SetupError

START_SECONDS = 90
STOP_SECONDS = 15
PORT_ATTEMPTS = 3
LOG_TAIL_LINES = 20


@dataclass(frozen=True)
class LastStart:
    ports: dict[str, int] = field(default_factory=dict)
    pid: int | None = None  # set from when the server is ready until it is stopped on purpose


class Server(ABC):
    title: ClassVar[str]
    usual_ports: ClassVar[Mapping[str, int | None]]

    def __init__(self, folder: Path, processes: ProcessFamily, *, free_ports: bool) -> None:
        self.log_file = folder / f"{processes.program}.log"
        self._last_start_file = folder / f"{processes.program}.json"
        self._folder = folder
        self._processes = processes
        self._free_ports = free_ports
        self._has_run = False

    @property
    def pid(self) -> int | None:
        """The main process, if the server is ready."""
        pid = self._last_start().pid
        return pid if pid is not None and self._processes.includes(pid) else None

    @property
    def ports(self) -> dict[str, int]:
        return self._last_start().ports

    async def start(self) -> None:
        """Returns once the server is ready, which is at once if it runs already."""
        if self.pid is None:
            make_private(self._folder)
            await self.kill()  # what a crash left behind may still hold the data
            await self._prepare()
            await self._launch_on_open_ports()
        self._has_run = True

    async def stop(self) -> None:
        if self._last_start_file.exists():
            self._record(LastStart(self.ports))
        await self._processes.interrupt(patience=STOP_SECONDS)
        await self.kill()

    async def kill(self) -> None:
        await asyncio.to_thread(self.kill_blocking)

    def kill_blocking(self) -> None:
        self._processes.kill()

    @abstractmethod
    async def _prepare(self) -> None:
        """Readies the data for a start. None of the server's processes is alive."""

    @abstractmethod
    async def _spawn(self, ports: Mapping[str, int], log: IO[bytes]) -> subprocess.Popen[bytes]:
        """Starts the program in a session of its own, out of reach of the terminal's Ctrl-C."""

    @abstractmethod
    async def _is_ready(self, pid: int, ports: Mapping[str, int]) -> bool:
        """Must not be fooled by another server on the same port."""

    async def _launch_on_open_ports(self) -> None:
        # Another program can take a port between our choosing it and the server's binding it.
        # The log cannot tell us so: Temporal may then crash without naming the cause.
        for _ in range(PORT_ATTEMPTS):
            if await self._launch(choose_ports(self._port_preferences())):
                return
        raise self._failure("exited while starting")

    async def _launch(self, ports: dict[str, int]) -> bool:
        if self.log_file.exists():
            self.log_file.replace(self.log_file.with_suffix(".previous.log"))
        with self.log_file.open("ab") as log:
            process = await self._spawn(ports, log)
        # Collects the exit status, whichever process ends the server.
        threading.Thread(target=process.wait, daemon=True).start()
        try:
            async with asyncio.timeout(START_SECONDS):
                while not await self._is_ready(process.pid, ports):
                    if process.returncode is not None:
                        return False
                    await asyncio.sleep(POLL_SECONDS)
        except TimeoutError:
            await self.kill()
            raise self._failure(f"was not ready after {START_SECONDS} s") from None
        self._record(LastStart(ports, process.pid))
        return True

    def _port_preferences(self) -> dict[str, list[int]]:
        last_start = self._last_start()
        clients_may_remain = self._has_run or last_start.pid is not None
        preferences = {}
        for name, usual in self.usual_ports.items():
            last = last_start.ports.get(name)
            if clients_may_remain:
                candidates = [last]
            elif self._free_ports:
                candidates = [] if last == usual else [last]
            else:
                candidates = [usual, last]
            preferences[name] = [port for port in candidates if port is not None]
        return preferences

    def _last_start(self) -> LastStart:
        try:
            return LastStart(**json.loads(self._last_start_file.read_text()))
        except FileNotFoundError:
            return LastStart()

    def _record(self, start: LastStart) -> None:
        write_atomically(self._last_start_file, json.dumps(asdict(start)))

    def _failure(self, what_happened: str) -> SetupError:
        tail = "\n".join(self.log_file.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:])
        return SetupError(
            f"The embedded {self.title} {what_happened}. The end of {self.log_file}:\n\n"
            f"{tail}\n\n"
            f"Fix that, or set PERDURE_HOME to a new folder to start afresh, or {OWN_SERVERS}."
        )
