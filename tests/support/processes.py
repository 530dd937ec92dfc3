"""Real `perdure` processes, for tests that kill them or read what they print."""

import asyncio
import json
import os
import re
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@dataclass
class Process:
    process: asyncio.subprocess.Process
    log_path: Path

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return self.log_path.read_text()

    async def logged(self, pattern):
        def found():
            match = re.search(pattern, self.log)
            assert match or self.process.returncode is None, self.log
            return match

        return await eventually(found)

    def signal(self, number):
        self.process.send_signal(number)

    async def kill(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()

    async def stop(self):
        """Sends SIGTERM, and returns the exit code."""
        self.signal(signal.SIGTERM)
        return await self.process.wait()


class Processes:
    def __init__(self, folder, **env):
        self.env = env
        self._folder = folder
        self._started = []
        self._numbers = count()

    async def _spawn(self, args, env, cwd, **streams):
        merged = os.environ | {"PYTHONPATH": str(ROOT)} | self.env | (env or {})
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "perdure", *map(str, args)),
            env={name: value for name, value in merged.items() if value is not None},
            cwd=cwd,
            stdin=asyncio.subprocess.DEVNULL,
            **streams,
        )

    async def start(self, *args, env=None, cwd=ROOT):
        """In the background. A None in `env` unsets that variable."""
        log_path = self._folder / f"{args[0]}-{next(self._numbers)}.log"
        with log_path.open("w") as log:
            process = Process(await self._spawn(args, env, cwd, stdout=log, stderr=log), log_path)
        self._started.append(process)
        return process

    async def worker(self, *args, **options):
        worker = await self.start("worker", "--admin-port", 0, *args, **options)
        await worker.logged("Serving ")
        return worker

    async def run(self, *args, env=None, cwd=ROOT):
        pipe = asyncio.subprocess.PIPE
        process = await self._spawn(args, env, cwd, stdout=pipe, stderr=pipe)
        self._started.append(Process(process, Path(os.devnull)))
        out, err = await process.communicate()
        return Finished(process.returncode, out.decode(), err.decode())

    async def kill_all(self):
        for process in self._started:
            await process.kill()
            print(process.log[-5000:])  # pytest shows it if the test failed
