"""Protobuf messages to plain records."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from monitor.span import Attributes, Event, LogRecord, Span

ExportRequest = ExportTraceServiceRequest | ExportLogsServiceRequest

PARENT_IS_REMOTE = 0x200
STATUS_ERROR = trace_pb2.Status.STATUS_CODE_ERROR


def records(request: ExportRequest) -> Iterator[Span | LogRecord]:
    """Every span or log record of a request that has valid ids."""
    if isinstance(request, ExportLogsServiceRequest):
        for of_resource in request.resource_logs:
            for of_scope in of_resource.scope_logs:
                yield from (log_record(log) for log in of_scope.log_records if valid_ids(log.trace_id, log.span_id))
        return
    for resource_spans in request.resource_spans:
        resource = attributes(resource_spans.resource.attributes)
        for scope_spans in resource_spans.scope_spans:
            for message in scope_spans.spans:
                if valid_ids(message.trace_id, message.span_id, message.parent_span_id):
                    yield span(message, resource, scope_spans.scope.name)


def valid_ids(trace_id: bytes, span_id: bytes, parent_id: bytes = b"") -> bool:
    return len(trace_id) == 16 and len(span_id) == 8 and len(parent_id) in (0, 8) and any(trace_id) and any(span_id)


def span(message: trace_pb2.Span, resource: Attributes, scope: str) -> Span:
    status, parent, events = message.status, message.parent_span_id, message.events
    return Span(
        trace_id=message.trace_id.hex(),
        span_id=message.span_id.hex(),
        parent_id=parent.hex() if any(parent) else None,
        remote_parent=bool(message.flags & PARENT_IS_REMOTE),
        name=message.name,
        start_ns=message.start_time_unix_nano,
        end_ns=message.end_time_unix_nano,
        failed=status.code == STATUS_ERROR,
        status_message=status.message,
        attributes=attributes(message.attributes),
        dropped_attributes=message.dropped_attributes_count,
        events=tuple(map(_event, events)) if events else (),
        resource=resource,
        scope=scope,
    )


def _event(message: trace_pb2.Span.Event) -> Event:
    return Event(name=message.name, time_ns=message.time_unix_nano, attributes=attributes(message.attributes))


def log_record(message: logs_pb2.LogRecord) -> LogRecord:
    event = Event(
        name=event_name(message),
        time_ns=message.time_unix_nano or message.observed_time_unix_nano,
        attributes=attributes(message.attributes),
        body=value(message.body),
    )
    return LogRecord(trace_id=message.trace_id.hex(), span_id=message.span_id.hex(), event=event)


def event_name(message: logs_pb2.LogRecord) -> str:
    """Prefers the `event.name` attribute: Rust's `tracing` fills the field with a file name and a line."""
    named = (pair.value.string_value for pair in message.attributes if pair.key == "event.name")
    return next(named, "") or message.event_name


def attributes(pairs: Iterable[KeyValue]) -> Attributes:
    # Nearly every value is a string or an integer, and reading one is far cheaper than asking for the kind.
    return {pair.key: (own := pair.value).string_value or own.int_value or value(own) for pair in pairs}


def value(message: AnyValue) -> Any:
    match kind := message.WhichOneof("value"):
        case "array_value":
            return [value(item) for item in message.array_value.values]
        case "kvlist_value":
            return attributes(message.kvlist_value.values)
        case "bytes_value":
            return message.bytes_value.decode(errors="replace")
        case "double_value":
            return message.double_value if math.isfinite(message.double_value) else str(message.double_value)
        case _:
            return getattr(message, kind) if kind else None
