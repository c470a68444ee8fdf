"""The part of tracing that needs the OpenTelemetry SDK."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from toolbus.wire.ids import run_of
from toolbus.wire.reports import RunResult

_root: ContextVar[trace.SpanContext | None] = ContextVar("toolbus_root_span", default=None)


class _Ids(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        return root.trace_id if (root := _root.get()) else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return root.span_id if (root := _root.get()) else super().generate_span_id()


class Spans:
    def __init__(self, service: str) -> None:
        named = {"service.name": os.environ.get("OTEL_SERVICE_NAME") or service}
        self._provider = TracerProvider(resource=Resource.create(named), id_generator=_Ids())
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            # Become the global provider, so that spans from a tool's own code are exported too.
            trace.set_tracer_provider(self._provider)
        self._tracer = self._provider.get_tracer("toolbus")

    def _root_of(self, run: str) -> trace.SpanContext:
        digest = hashlib.sha256(run.encode()).digest()
        trace_id, span_id = int.from_bytes(digest[:16]), int.from_bytes(digest[16:24])
        # Sample as for the root span, so that a ratio sampler keeps or drops the whole trace.
        decision = self._provider.sampler.should_sample(Context(), trace_id, "").decision
        sampled = decision is Decision.RECORD_AND_SAMPLE
        return trace.SpanContext(trace_id, span_id, True, trace.TraceFlags(int(sampled)))

    @contextmanager
    def within_run(
        self, work: str, name: str, attributes: dict[str, str | int], *, is_client: bool
    ) -> Iterator[dict[str, str | int]]:
        parent = trace.set_span_in_context(trace.NonRecordingSpan(self._root_of(run_of(work))))
        kind = trace.SpanKind.CLIENT if is_client else trace.SpanKind.INTERNAL
        with self._tracer.start_as_current_span(
            name, parent, kind, attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield attributes
            finally:
                _describe(span, attributes)

    def root(self, run: RunResult, name: str, attributes: dict[str, str | int]) -> None:
        links = [trace.Link(self._root_of(call.child_run)) for call in run.calls if call.child_run]
        began, ended = (int((at or 0) * 1e9) for at in (run.submitted_at, run.finished_at))
        token = _root.set(self._root_of(run.id))
        span = self._tracer.start_span(name, Context(), links=links, start_time=began)
        _root.reset(token)
        _describe(span, attributes)
        span.end(ended)


def _describe(span: trace.Span, attributes: dict[str, str | int]) -> None:
    span.set_attributes(attributes)
    if "error.type" in attributes:
        span.set_status(trace.StatusCode.ERROR)
