"""One trace for each run, with no state that workers must share.

A run or a subgraph may outlast any process, so no process holds its span open. The span's ids are
derived from the run's id: any worker can name it as a parent, and whoever sees it end makes it.
"""

import copy
import hashlib
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanContext, TraceFlags, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_W3C = TraceContextTextMapPropagator()


def tracing() -> bool:
    provider = trace.get_tracer_provider()
    return not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)


def tracer() -> Tracer:
    return _provided_tracer() if tracing() else trace.NoOpTracer()


@cache
def _provided_tracer() -> Tracer:
    return trace.get_tracer("perdure")


def current_trace_parent() -> str | None:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    return carrier.get("traceparent")


def trace_headers() -> dict[str, str]:
    """For an outgoing request, so that the other side joins the current trace."""
    headers: dict[str, str] = {}
    propagate.inject(headers)
    return headers


def _hash(text: str, size: int) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=size).digest())


@dataclass(frozen=True)
class _FixedIds:
    trace_id: int
    span_id: int

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id

    def is_trace_id_random(self) -> bool:
        return False


@dataclass
class RunTrace:
    run_id: str
    thread_id: str
    trace_parent: str | None

    @cached_property
    def caller(self) -> Context:
        return _W3C.extract({"traceparent": self.trace_parent or ""}, Context())

    @cached_property
    def trace_id(self) -> int:
        given = trace.get_current_span(self.caller).get_span_context()
        return given.trace_id or _hash(self.run_id, 16)

    @property
    def attributes(self) -> dict[str, Any]:
        return {"perdure.run.id": self.run_id, "gen_ai.conversation.id": self.thread_id}

    def under(self, key: str) -> Context:
        """For the children of a lasting span. A run's or a subgraph's key is its scope's id."""
        ids = self._ids(key)
        parent = SpanContext(ids.trace_id, ids.span_id, is_remote=False, trace_flags=self._flags)
        return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())

    def lasting_span(
        self, key: str, name: str, parent: Context, since: datetime, attributes: Mapping[str, Any]
    ) -> Span:
        # The API cannot be told a span's id, but a copy of the SDK's tracer can.
        fixed: Any = copy.copy(tracer())
        fixed.id_generator = self._ids(key)
        span: Span = fixed.start_span(
            name,
            parent,
            attributes=self.attributes | dict(attributes),
            start_time=int(since.timestamp() * 1e9),
        )
        return span

    def _ids(self, key: str) -> _FixedIds:
        return _FixedIds(self.trace_id, _hash(f"{self.run_id}/{key}", 8))

    @cached_property
    def _flags(self) -> TraceFlags:
        """What the sampler will say of the run's span. The standard ones go by the trace's id."""
        sampler = getattr(tracer(), "sampler", None)
        verdict = sampler and sampler.should_sample(self.caller, self.trace_id, "run")
        sampled = verdict is None or verdict.decision.is_sampled()
        return TraceFlags(TraceFlags.SAMPLED if sampled else TraceFlags.DEFAULT)


# The run that this code works for. Its ids go on spans and on log lines.
current_run: ContextVar[RunTrace | None] = ContextVar("perdure_run", default=None)
