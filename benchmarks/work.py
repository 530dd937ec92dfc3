"""The work that every system is given, and the results that it must come to."""

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

CALLS_PER_TURN = 3
RESULT_BYTES = 4096
CHAIN_LENGTHS = (20, 200)


@dataclass(frozen=True)
class Job:
    kind: str  # the method of a system that does one run: agent, chain or inline
    size: int  # turns or nodes
    runs: int = 1
    at_once: int = 1

    @property
    def expected(self) -> str | int:
        if self.kind != "agent":
            return self.size
        turns = range(self.size, 0, -1)
        return checksum(page(left, part) for left in turns for part in range(CALLS_PER_TURN))


class Died(Exception):
    """A system could not finish its job, for a reason that belongs in the table."""


def page(left: int, part: int) -> str:
    """Random hex that the same arguments give again."""
    return hashlib.shake_128(f"{left}.{part}".encode()).hexdigest(RESULT_BYTES // 2)


async def fetch(left: int, part: int) -> str:
    """Fetch one page."""
    return page(left, part)


def checksum(results: Iterable[str]) -> str:
    """An agent's answer. It is right only if every result came back whole, once and in order."""
    total = 0
    for result in results:
        total = zlib.crc32(result.encode(), total)
    return f"crc {total:08x}"


def verify(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"Expected {expected!r:.200}, but the run gave {found!r:.200}")
