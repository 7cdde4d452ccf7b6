"""Cuts a request into one parcel for each trace, and opens parcels again. This is the receiver's hot path.

A parcel is a series of frames, so parcels of one trace are joined by concatenation. Agent spans stay as
their protobuf bytes. Any other span is kept only because it may join agent spans into one tree. It shrinks to a
*link*: its id, its parent's and a few attributes. (These have nothing to do with OpenTelemetry's span links.)
"""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import zstandard
from msgspec import Struct, field
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2

from monitor import dialects, zstd
from monitor.dialects.attributes import may_be_own
from monitor.otlp import decode
from monitor.otlp.compaction import Compactor
from monitor.otlp.wire import MOST_BODY_BYTES, TooLarge
from monitor.span import Attributes, Event, LogRecord, Parcel, Span

_EVALUATION = "gen_ai.evaluation.result"
_FRAME_HEAD = struct.Struct(">IB")  # The length, and the kind.
_PLAIN, _COMPRESSED, _COMPACTED = range(3)  # Only an evaluator writes the last kind, as a spool's first frame.
_FRAME_BYTES = 4 * 2**20
_LARGEST_CACHED_RESOURCE = 2**12
_MOST_OWN_BYTES = 2**14  # For an attribute of the application on a link, which may be a whole object of metadata.

_Origin = tuple[bytes, str] | None  # A span's resource and scope. None stands for a log record.
# Span id, parent id, whether the parent is remote, name, start, end, failed, status message, attributes.
_Link = tuple[bytes, bytes, bool, str, int, int, bool, str, Attributes]
# Encoded agent records, grouped by origin, and links. Receivers of every release write this form.
_Frame = tuple[list[tuple[_Origin, list[bytes]]], list[_Link]]
_decode_frame = msgspec.msgpack.Decoder(_Frame).decode


class _Trace(Struct, gc=False):
    """What one request holds of one trace."""

    agent_records: list[tuple[_Origin, Any]] = field(default_factory=list)
    links: list[_Link] = field(default_factory=list)
    has_root: bool = False


class PackedRequest(Struct):
    """One request, ready for the spool, with counts of its spans or log records."""

    parcels: list[Parcel] = field(default_factory=list)
    agent_records: int = 0
    other_records: int = 0
    invalid_records: int = 0
    evaluations: list[tuple[LogRecord, str | None]] = field(default_factory=list)  # With the service that sent each.


def pack(request: decode.ExportRequest, link_keys: frozenset[str]) -> PackedRequest:
    packed, traces = PackedRequest(), defaultdict[bytes, _Trace](_Trace)
    if isinstance(request, ExportLogsServiceRequest):
        _group_logs(request, traces, packed)
    else:
        _group_spans(request, traces, packed, link_keys)
    # Each trace gets its own copy of its resource, so a small request could grow without bound.
    origins = (
        origin for trace in traces.values() for origin in {origin for origin, _ in trace.agent_records} if origin
    )
    if sum(len(resource) + len(scope) for resource, scope in origins) > MOST_BODY_BYTES:
        raise TooLarge(f"{MOST_BODY_BYTES // 2**20} MiB once each of its traces has a copy of its resource")
    compressor = zstandard.ZstdCompressor(level=1)
    for trace_id, trace in traces.items():
        packed.parcels.append(_parcel(trace_id, trace, compressor))
        packed.agent_records += len(trace.agent_records)
        packed.other_records += len(trace.links)
    return packed


def unpack(trace_id: str, data: bytes, compactor: Compactor | None = None) -> Iterator[Span | LogRecord]:
    """The records of one or more parcels, in the order they came. With a compactor, they share repeated values."""
    at = 0
    while at < len(data):
        length, kind = _FRAME_HEAD.unpack_from(data, at)
        frame, at = data[at + _FRAME_HEAD.size : at + _FRAME_HEAD.size + length], at + _FRAME_HEAD.size + length
        frame = frame if kind == _PLAIN else zstd.decompress(frame)
        if kind == _COMPACTED:
            compactor = compactor or Compactor()
            yield from compactor.load(frame)
        else:
            yield from map(compactor.add, _records(trace_id, frame)) if compactor else _records(trace_id, frame)


def compacted(trace_id: str, records: Sequence[Span | LogRecord], compactor: Compactor) -> Parcel:
    """One parcel for records that were unpacked with this compactor."""
    packed, memory_bytes = compactor.pack(records)
    frame = zstandard.compress(packed, level=1)
    spans = sum(isinstance(it, Span) and not dialects.ACTIVITY_KEYS.isdisjoint(it.attributes) for it in records)
    return Parcel(trace_id, _FRAME_HEAD.pack(len(frame), _COMPACTED) + frame, memory_bytes, spans, len(records), False)


def _records(trace_id: str, frame: bytes) -> Iterator[Span | LogRecord]:
    groups, links = _decode_frame(frame)
    for origin, messages in groups:
        if origin is None:
            yield from (decode.log_record(logs_pb2.LogRecord.FromString(message)) for message in messages)
        else:
            encoded, scope = origin
            resource = _known_resource(encoded) if len(encoded) <= _LARGEST_CACHED_RESOURCE else _resource(encoded)
            for message in messages:
                yield decode.span(trace_pb2.Span.FromString(message), resource, scope)
    for link in links:
        yield _span_of(link, trace_id)


def _resource(encoded: bytes) -> Attributes:
    return decode.attributes(Resource.FromString(encoded).attributes)


_known_resource = lru_cache(256)(_resource)  # Every trace of a process has the same one.


def _group_spans(
    request: ExportTraceServiceRequest, traces: dict[bytes, _Trace], packed: PackedRequest, link_keys: frozenset[str]
) -> None:
    for of_resource in request.resource_spans:
        resource = of_resource.resource.SerializeToString()
        for scoped in of_resource.scope_spans:
            origin = resource, scoped.scope.name
            for span in scoped.spans:
                trace_id, span_id, parent_id = span.trace_id, span.span_id, span.parent_span_id
                if not decode.valid_ids(trace_id, span_id, parent_id):
                    packed.invalid_records += 1
                    continue
                trace, remote = traces[trace_id], bool(span.flags & decode.PARENT_IS_REMOTE)
                is_root = remote or not any(parent_id)
                trace.has_root |= is_root
                if span.events:
                    packed.evaluations += _evaluations(span, of_resource.resource)
                kept = {}
                for pair in span.attributes:
                    if (key := pair.key) in dialects.ACTIVITY_KEYS:
                        trace.agent_records.append((origin, span))
                        break
                    if key in link_keys or (is_root and may_be_own(key) and pair.ByteSize() <= _MOST_OWN_BYTES):
                        kept[key] = decode.value(pair.value)
                else:
                    status, start, end = span.status, span.start_time_unix_nano, span.end_time_unix_nano
                    failed = status.code == decode.STATUS_ERROR
                    trace.links.append(
                        (span_id, parent_id, remote, span.name, start, end, failed, status.message, kept)
                    )


def _group_logs(request: ExportLogsServiceRequest, traces: dict[bytes, _Trace], packed: PackedRequest) -> None:
    groups = [(logs.resource, scoped.log_records) for logs in request.resource_logs for scoped in logs.scope_logs]
    for resource, log in ((resource, log) for resource, group in groups for log in group):
        if (name := decode.event_name(log)) == _EVALUATION:
            packed.evaluations.append((decode.log_record(log), _service(resource)))
        elif not dialects.is_agent_log(name):
            packed.other_records += 1
        elif decode.valid_ids(log.trace_id, log.span_id):
            traces[log.trace_id].agent_records.append((None, log))
        else:
            packed.invalid_records += 1


def _evaluations(span: trace_pb2.Span, resource: Resource) -> Iterator[tuple[LogRecord, str | None]]:
    for event in span.events:
        if event.name == _EVALUATION:
            decoded = Event(name=event.name, attributes=decode.attributes(event.attributes))
            yield LogRecord(trace_id=span.trace_id.hex(), span_id=span.span_id.hex(), event=decoded), _service(resource)


def _service(resource: Resource) -> str | None:
    return next((pair.value.string_value for pair in resource.attributes if pair.key == "service.name"), None)


def _parcel(trace_id: bytes, trace: _Trace, compressor: zstandard.ZstdCompressor) -> Parcel:
    frames, raw_bytes = [], 0
    for frame in _frames(trace):
        encoded = msgspec.msgpack.encode(frame)
        raw_bytes += len(encoded)
        if compressed := bool(frame[0]):  # Links alone are too small to be worth it.
            encoded = compressor.compress(encoded)
        frames += [_FRAME_HEAD.pack(len(encoded), _COMPRESSED if compressed else _PLAIN), encoded]
    spans = sum(origin is not None for origin, _ in trace.agent_records)
    return Parcel(trace_id.hex(), b"".join(frames), raw_bytes, spans, len(trace.agent_records), trace.has_root)


def _frames(trace: _Trace) -> Iterator[_Frame]:
    """Frames are kept small so that a large trace is never copied whole."""
    groups, size = defaultdict[_Origin, list[bytes]](list), 0
    for origin, message in trace.agent_records:
        if size > _FRAME_BYTES:
            yield list(groups.items()), []
            groups, size = defaultdict(list), 0
        groups[origin].append(encoded := message.SerializeToString())
        size += len(encoded)
    yield list(groups.items()), trace.links


def _span_of(link: _Link, trace_id: str) -> Span:
    span_id, parent_id, remote, name, start, end, failed, message, attributes = link
    return Span(
        trace_id=trace_id,
        span_id=span_id.hex(),
        parent_id=parent_id.hex() if any(parent_id) else None,
        remote_parent=remote,
        name=name,
        start_ns=start,
        end_ns=end,
        failed=failed,
        status_message=message,
        attributes=attributes,
    )
