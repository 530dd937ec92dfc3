"""The embedded stack: a real Temporal server and a real PostgreSQL on loopback, with no set-up."""

from perdure.devstack.advertisement import advertise_api
from perdure.devstack.programs import temporal_cli
from perdure.devstack.server import Server
from perdure.devstack.stack import Endpoints, Servers, lease, running

__all__ = [
    "Endpoints",
    "Server",
    "Servers",
    "advertise_api",
    "lease",
    "running",
    "temporal_cli",
]
