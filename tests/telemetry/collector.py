"""An OTLP receiver on loopback, and a reader of Prometheus text."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import eventually


def _attributes(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    attributes: dict
    resource: dict
    failed: bool


@dataclass
class Collector:
    url: str = ""
    bodies: list = field(default_factory=list)

    @property
    def env(self):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}

    @property
    def everything(self):
        return b"".join(body for _, body in self.bodies)

    def _messages(self, path, type):
        return [type.FromString(body) for to, body in list(self.bodies) if to == path]

    @property
    def spans(self):
        spans = [
            Span(
                *(span.name, span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
                *(span.start_time_unix_nano, span.end_time_unix_nano),
                *(_attributes(span.attributes), _attributes(source.resource.attributes)),
                failed=span.status.code == span.status.STATUS_CODE_ERROR,
            )
            for message in self._messages("/v1/traces", ExportTraceServiceRequest)
            for source in message.resource_spans
            for scope in source.scope_spans
            for span in scope.spans
        ]
        return sorted(spans, key=lambda span: span.start)

    @property
    def metric_names(self):
        return {
            metric.name
            for message in self._messages("/v1/metrics", ExportMetricsServiceRequest)
            for source in message.resource_metrics
            for scope in source.scope_metrics
            for metric in scope.metrics
        }

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    async def span(self, name):
        [span] = await eventually(lambda: self.named(name))
        return span

    def tree(self, parent, depth=0):
        """The names under a span's id, indented."""
        return [
            line
            for span in self.spans
            if span.parent == parent
            for line in ["  " * depth + span.name, *self.tree(span.id, depth + 1)]
        ]


@contextmanager
def collecting():
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            collector.bodies.append((self.path, body))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        collector.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield collector
        finally:
            server.shutdown()


@contextmanager
def collecting_grpc():
    import grpc

    collector, server = Collector(), grpc.server(ThreadPoolExecutor(2))
    for service, path in (
        ("trace.v1.TraceService", "/v1/traces"),
        ("metrics.v1.MetricsService", "/v1/metrics"),
    ):

        def export(body, context, path=path):
            collector.bodies.append((path, body))
            return b""

        server.add_registered_method_handlers(
            f"opentelemetry.proto.collector.{service}",
            {"Export": grpc.unary_unary_rpc_method_handler(export)},
        )
    collector.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield collector
    finally:
        server.stop(None).wait()


async def scrape(url, **options):
    """Gives a function that sums the samples of a name with these labels. None if it has none."""
    async with httpx.AsyncClient() as http:
        reply = (await http.get(f"{url}/metrics", **options)).raise_for_status()
    samples = [s for family in text_string_to_metric_families(reply.text) for s in family.samples]

    def total(name, **labels):
        found = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(found) if found else None

    return total


async def admin_url(worker):
    return (await worker.logged(r"Admin port at (http://[\d.:]+)"))[1]
