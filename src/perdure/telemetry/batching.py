"""Queues spans for export, less the error messages that the MCP client puts in its own."""

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Status

from perdure.telemetry.content import captured


class DiscreetBatches(BatchSpanProcessor):
    def on_end(self, span: ReadableSpan) -> None:
        scope = span.instrumentation_scope
        if scope and scope.name == "mcp-python-sdk" and not span.status.is_ok and not captured():
            span = ReadableSpan(
                *(span.name, span.context, span.parent, span.resource, span.attributes),
                kind=span.kind,
                status=Status(span.status.status_code),
                start_time=span.start_time,
                end_time=span.end_time,
                instrumentation_scope=scope,
            )
        super().on_end(span)
