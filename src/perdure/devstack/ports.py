"""Finds loopback ports to listen on."""

import socket
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress

LOOPBACK = "127.0.0.1"


def choose_ports(preferences: Mapping[str, Iterable[int]]) -> dict[str, int]:
    """For each name, the first of its preferred ports that is free, else any free port."""
    # Each stays bound until all are chosen, so that no two names get the same port.
    with ExitStack() as held:
        return {
            name: held.enter_context(_listen(preferred)).getsockname()[1]
            for name, preferred in preferences.items()
        }


def _listen(preferred: Iterable[int]) -> socket.socket:
    for port in preferred:
        with suppress(OSError):
            return socket.create_server((LOOPBACK, port))
    return socket.create_server((LOOPBACK, 0))
