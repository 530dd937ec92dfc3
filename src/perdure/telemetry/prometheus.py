"""The metrics as Prometheus text, for `/metrics`."""

import threading
from functools import cache

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from prometheus_client import CollectorRegistry, generate_latest

from perdure.telemetry.export import meter_provider, start_exporting


class Scraper:
    """Counts from the moment that it is made."""

    def __init__(self) -> None:
        start_exporting()
        self._registry = CollectorRegistry()
        self._lock = threading.Lock()
        if add_reader := getattr(meter_provider(), "add_metric_reader", None):
            add_reader(PrometheusMetricReader(scope_info_enabled=False, registry=self._registry))

    def text(self) -> str:
        """Blocks while the event loop counts runs, so call it in a thread."""
        with self._lock:
            return generate_latest(self._registry).decode()


scraper = cache(Scraper)
