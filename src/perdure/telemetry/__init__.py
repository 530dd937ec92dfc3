"""Traces and metrics. Only `export` and `prometheus` load more of OpenTelemetry than its API."""

import os

# The A2A SDK's deprecated spans trace its own insides, and hold error messages. It reads this once,
# on import, and Perdure's modules come here first.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
