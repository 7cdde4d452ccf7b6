"""Reads one span or log record in the JSON that exporters write, many times faster than protobuf's `ParseDict`.

The records list every field of the protocol, and refuse any other spelling or shape, so nothing is dropped unseen:
`wire.py` gives whatever they refuse to `ParseDict`.
"""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

_DEEPEST = 20  # Arrays and maps within each other. `ParseDict` reads deeper ones, up to protobuf's own limit.


class _Record(Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    pass


class _Value(_Record):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: bytes | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Map | None" = None


class _Pair(_Record):
    key: str = ""
    value: _Value | None = None


class _Array(_Record):
    values: tuple[_Value, ...] = ()


class _Map(_Record):
    values: tuple[_Pair, ...] = ()


class _Attributed(_Record):
    attributes: tuple[_Pair, ...] = ()
    dropped_attributes_count: int = 0


class _Event(_Attributed):
    time_unix_nano: int = 0
    name: str = ""


class _Link(_Attributed):
    trace_id: str = ""
    span_id: str = ""
    trace_state: str = ""
    flags: int = 0


class _Status(_Record):
    message: str = ""
    code: int = 0


class _Span(_Link):
    parent_span_id: str = ""
    name: str = ""
    kind: int = 0
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    events: tuple[_Event, ...] = ()
    dropped_events_count: int = 0
    links: tuple[_Link, ...] = ()
    dropped_links_count: int = 0
    status: _Status | None = None


class _LogRecord(_Attributed):
    trace_id: str = ""
    span_id: str = ""
    flags: int = 0
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    severity_number: int = 0
    severity_text: str = ""
    event_name: str = ""
    body: _Value | None = None


# Not strict, since OTLP writes a 64-bit number as a string.
_decode_span = msgspec.json.Decoder(_Span, strict=False).decode
_decode_log_record = msgspec.json.Decoder(_LogRecord, strict=False).decode


def _read_span(text: bytes | msgspec.Raw, message: trace_pb2.Span) -> None:
    span = _decode_span(text)
    _set_link(message, span)
    message.parent_span_id = bytes.fromhex(span.parent_span_id)
    message.name = span.name
    message.kind = span.kind  # type: ignore[assignment]
    message.start_time_unix_nano = span.start_time_unix_nano
    message.end_time_unix_nano = span.end_time_unix_nano
    message.dropped_events_count = span.dropped_events_count
    message.dropped_links_count = span.dropped_links_count
    if span.status is not None:
        message.status.code = span.status.code  # type: ignore[assignment]
        message.status.message = span.status.message
    for event in span.events:
        _set_attributes(message.events.add(time_unix_nano=event.time_unix_nano, name=event.name), event)
    for link in span.links:
        _set_link(message.links.add(), link)


def _read_log_record(text: bytes | msgspec.Raw, message: logs_pb2.LogRecord) -> None:
    log = _decode_log_record(text)
    message.trace_id, message.span_id = bytes.fromhex(log.trace_id), bytes.fromhex(log.span_id)
    message.flags = log.flags
    message.time_unix_nano = log.time_unix_nano
    message.observed_time_unix_nano = log.observed_time_unix_nano
    message.severity_number = log.severity_number  # type: ignore[assignment]
    message.severity_text = log.severity_text
    message.event_name = log.event_name
    _set_attributes(message, log)
    if log.body is not None:
        _set_value(message.body, log.body, 0)


def _set_link(message: Any, link: _Link) -> None:
    message.trace_id, message.span_id = bytes.fromhex(link.trace_id), bytes.fromhex(link.span_id)
    message.trace_state, message.flags = link.trace_state, link.flags
    _set_attributes(message, link)


def _set_attributes(message: Any, record: _Attributed) -> None:
    message.dropped_attributes_count = record.dropped_attributes_count
    _add_pairs(message.attributes, record.attributes, 0)


def _add_pairs(messages: Any, pairs: tuple[_Pair, ...], depth: int) -> None:
    add = messages.add
    for pair in pairs:
        message = add()
        message.key = pair.key
        if (value := pair.value) is None:
            continue
        if value.string_value is not None:  # Nearly always; this saves a call.
            message.value.string_value = value.string_value
        else:
            _set_value(message.value, value, depth)


def _set_value(message: Any, value: _Value, depth: int) -> None:
    if depth > _DEEPEST:
        raise ValueError("nested too deeply")
    if value.string_value is not None:
        message.string_value = value.string_value
    elif value.int_value is not None:
        message.int_value = value.int_value
    elif value.double_value is not None:
        message.double_value = value.double_value
    elif value.bool_value is not None:
        message.bool_value = value.bool_value
    elif value.bytes_value is not None:
        message.bytes_value = value.bytes_value
    elif value.array_value is not None:
        message.array_value.SetInParent()  # An empty array is still an array.
        for item in value.array_value.values:
            _set_value(message.array_value.values.add(), item, depth + 1)
    elif value.kvlist_value is not None:
        message.kvlist_value.SetInParent()
        _add_pairs(message.kvlist_value.values, value.kvlist_value.values, depth + 1)
    else:
        message.SetInParent()


# Each fills an empty message. On text that it refuses, it raises ValidationError or ValueError.
READERS: dict[type, Callable[[bytes | msgspec.Raw, Any], None]] = {
    trace_pb2.Span: _read_span,
    logs_pb2.LogRecord: _read_log_record,
}
