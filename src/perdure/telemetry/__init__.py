"""Traces and metrics. Only `export` and `prometheus` load more of OpenTelemetry than its API."""
