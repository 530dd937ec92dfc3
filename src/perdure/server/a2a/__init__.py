"""Every graph as an A2A agent. A task is a run, and a context is a thread."""

from perdure.server.a2a.routes import mount

__all__ = ["mount"]
