"""Trace files to OTLP requests: protobuf, OTLP/JSON, and the downloads of Tempo, Jaeger and Langfuse."""

import base64
import re
from collections.abc import Iterator

import msgspec
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from monitor.errors import InputError
from monitor.files import jaeger, langfuse
from monitor.otlp import decode, wire
from monitor.trajectory import Json

_ID_DIGITS = {"traceId": 32, "spanId": 16, "parentSpanId": 16}
_BASE64_ID = re.compile(r"[\w+/]{22}==|[\w+/]{11}=", re.ASCII)


def from_protobuf(message: bytes) -> decode.ExportRequest:
    """Nothing in the bytes names the signal. Read as the wrong one, they do not parse or have no valid ids."""
    try:
        traces = wire.from_protobuf(message, ExportTraceServiceRequest)
        if any(map(_is_valid, _spans_of(traces))):
            return traces
    except InputError:
        traces = None
    try:
        return wire.from_protobuf(message, ExportLogsServiceRequest)
    except InputError:
        if traces is None:
            raise InputError("not OTLP protobuf of traces or logs; the file may be damaged or cut short") from None
        return traces


def from_document(document: dict[str, Json]) -> decode.ExportRequest | None:
    """None when the document is no kind of trace export."""
    for envelope in ("trace", "result"):  # Of Tempo's API v2, and of Jaeger's API v3.
        if isinstance(inner := document.get(envelope), dict) and inner.keys() & {"batches", "resourceSpans"}:
            document = inner
    if document.keys() & {"resourceLogs", "resource_logs"}:
        return wire.from_document(document, ExportLogsServiceRequest)
    for key in ("resourceSpans", "resource_spans", "batches"):
        if key in document:
            return wire.from_document({"resourceSpans": _as_otlp(document[key])}, ExportTraceServiceRequest)
    if (request := langfuse.from_document(document)) is not None:
        return request
    try:
        return jaeger.from_document(document)
    except msgspec.ValidationError as error:
        raise InputError(f"not a Jaeger export: {error}") from error


def _is_valid(span: Span) -> bool:
    return decode.valid_ids(span.trace_id, span.span_id, span.parent_span_id)


def _spans_of(request: ExportTraceServiceRequest) -> Iterator[Span]:
    return (span for batch in request.resource_spans for scope in batch.scope_spans for span in scope.spans)


def invalid_spans(request: decode.ExportRequest) -> int:
    if not isinstance(request, ExportTraceServiceRequest):
        return 0
    return sum(not _is_valid(span) for span in _spans_of(request))


def _as_otlp(batches: Json) -> Json:
    """Tempo keeps the names from before OTLP 1.0, and writes ids as base64 or without their leading zeros."""
    for batch in _objects(batches):
        if "instrumentationLibrarySpans" in batch:
            batch["scopeSpans"] = batch.pop("instrumentationLibrarySpans")
        for scope in _objects(batch.get("scopeSpans")):
            if "instrumentationLibrary" in scope:
                scope["scope"] = scope.pop("instrumentationLibrary")
            for span in _objects(scope.get("spans")):
                for holder in (span, *_objects(span.get("links"))):
                    holder.update({key: _hex(holder[key], _ID_DIGITS[key]) for key in holder.keys() & _ID_DIGITS})
    return batches


def _objects(items: Json) -> list[dict[str, Json]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _hex(text: Json, digits: int) -> Json:
    if not isinstance(text, str):
        return text
    return base64.urlsafe_b64decode(text).hex() if _BASE64_ID.fullmatch(text) else text.zfill(digits)
