"""The metrics as Prometheus text, for `/metrics`."""

import threading
from functools import cache, cached_property
from typing import Any

from perdure.telemetry.export import meter_provider, start_exporting


class Scraper:
    """Counts from the moment that it is made, but loads the exporter only at the first scrape."""

    def __init__(self) -> None:
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader

        start_exporting()
        self._reader = InMemoryMetricReader()
        self._lock = threading.Lock()
        if add_reader := getattr(meter_provider(), "add_metric_reader", None):
            add_reader(self._reader)

    def text(self) -> str:
        """Blocks while the event loop counts runs, so call it in a thread."""
        from prometheus_client import generate_latest

        with self._lock:
            return generate_latest(self._registry).decode()

    @cached_property
    def _registry(self) -> Any:
        from opentelemetry.exporter.prometheus import PrometheusMetricReader
        from prometheus_client import CollectorRegistry

        registry = CollectorRegistry()
        translator: Any = PrometheusMetricReader(scope_info_enabled=False, registry=registry)
        translator._set_collect_callback(lambda *_, **__: self._reader.get_metrics_data())
        return registry


scraper = cache(Scraper)
