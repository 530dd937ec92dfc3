"""Every graph as an A2A agent. A task is a run, and a context is a thread."""

import perdure.telemetry  # noqa: F401 - it turns the SDK's own tracing off, before the SDK loads
from perdure.server.a2a.routes import mount

__all__ = ["mount"]
