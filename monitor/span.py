"""Spans and log records as plain values: what dialects read, whatever the wire format was."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

from msgspec import Struct, field, structs

Attributes = dict[str, Any]


class Event(Struct, frozen=True, kw_only=True, gc=False):
    """A span event, or a log record tied to a span. Only log records have a body."""

    name: str
    time_ns: int = 0
    attributes: Attributes = field(default_factory=dict)
    body: Any = None


class Span(Struct, frozen=True, kw_only=True, gc=False):
    """Ids are lower-case hex. Attribute values are JSON values: OTLP bytes become text."""

    trace_id: str
    span_id: str
    parent_id: str | None = None
    remote_parent: bool = False
    name: str = ""
    start_ns: int = 0
    end_ns: int = 0
    failed: bool = False
    status_message: str = ""
    attributes: Attributes = field(default_factory=dict)
    dropped_attributes: int = 0
    events: tuple[Event, ...] = ()
    resource: Attributes = field(default_factory=dict)
    scope: str = ""

    @property
    def is_local_root(self) -> bool:
        return self.parent_id is None or self.remote_parent


class LogRecord(Struct, frozen=True, kw_only=True, gc=False):
    trace_id: str
    span_id: str
    event: Event
    digest: str = ""  # Its `identity`, where that has been worked out before.

    @property
    def identity(self) -> str:
        """Stands in for the id that a log record lacks, so that a resent one is known. As long as a span's id."""
        return self.digest or blake2b(repr(self).encode(), digest_size=8).hexdigest()


SpanOrLog = Span | LogRecord


class Parcel(Struct, frozen=True, gc=False):
    """One request's share of one trace, packed for the spool."""

    trace_id: str
    data: bytes
    raw_bytes: int
    agent_spans: int
    agent_records: int  # Spans and log records. A parcel with none holds only links, and schedules nothing.
    has_root: bool


def merge(spans: Iterable[Span], logs: Iterable[LogRecord] = ()) -> list[Span]:
    """One trace's spans, each once and by start time, with their log records appended as events."""
    by_id = {span.span_id: span for span in spans}
    logged: dict[str, dict[str, Event]] = {}
    for log in logs:
        logged.setdefault(log.span_id, {})[log.identity] = log.event
    for span_id in logged.keys() & by_id.keys():
        events = sorted(logged[span_id].values(), key=lambda event: event.time_ns)
        by_id[span_id] = structs.replace(by_id[span_id], events=(*by_id[span_id].events, *events))
    return sorted(by_id.values(), key=lambda span: (span.start_ns, span.span_id))
