"""A record of effects outside Perdure, and gates that hold a step until a test opens them."""

import asyncio
import json
import os
import time
from pathlib import Path

from tests.support.waiting import eventually


class Ledger:
    """The same in the test and in its worker processes, through the LEDGER variable."""

    @property
    def path(self):
        return Path(os.environ["LEDGER"])

    def add(self, name, **facts):
        with self.path.open("a") as file:
            file.write(json.dumps({"name": name, "pid": os.getpid(), **facts}) + "\n")

    def entries(self, name=None):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [entry for entry in map(json.loads, lines) if name in (None, entry["name"])]

    def names(self):
        return [entry["name"] for entry in self.entries()]

    def count(self, name):
        return len(self.entries(name))

    async def wait_for(self, name, count=1):
        await eventually(lambda: self.count(name) >= count)
        return self.entries(name)[count - 1]

    def open(self, gate):
        self.path.with_name(f"gate-{gate}").touch()

    def is_open(self, gate):
        return self.path.with_name(f"gate-{gate}").exists()

    def block_until(self, gate):
        while not self.is_open(gate):
            time.sleep(0.02)

    async def until(self, gate):
        while not self.is_open(gate):
            await asyncio.sleep(0.02)
