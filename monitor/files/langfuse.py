"""Langfuse's trace download, or a reply of its API, as the spans that its own SDK would send."""

from datetime import UTC, datetime
from hashlib import blake2b

import msgspec
from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from monitor.dialects.values import loosely, mapping, sequence
from monitor.errors import InputError
from monitor.files.encode import LATEST_NS, attributes
from monitor.trajectory import Json


class _Shared(Struct, rename="camel", kw_only=True):
    """Older versions keep these on the trace, and newer ones on each observation."""

    session_id: str | None = None
    user_id: str | None = None
    environment: str | None = None
    release: str | None = None
    version: str | None = None
    tags: list[str] | None = None
    metadata: Json = None


class _Trace(_Shared, kw_only=True):
    id: str = ""
    name: str | None = None


class _Observation(_Shared, kw_only=True):
    id: str
    type: str
    start_time: datetime
    end_time: datetime | None = None
    trace_id: str | None = None
    trace_name: str | None = None
    parent_observation_id: str | None = None
    name: str | None = None
    level: str | None = None
    status_message: str | None = None
    input: Json = None
    output: Json = None
    model: str | None = None
    provided_model_name: str | None = None
    usage_details: Json = None
    usage: Json = None


def from_document(document: dict[str, Json]) -> ExportTraceServiceRequest | None:
    """None when the document is not Langfuse's."""
    head = mapping(document.get("trace")) or document
    listed = sequence(document.get("observations") or head.get("observations") or document.get("data"))
    if not listed or not mapping(listed[0]).keys() >= {"type", "startTime"}:
        return None
    try:
        trace, observations = msgspec.convert(head, _Trace), msgspec.convert(listed, list[_Observation])
    except msgspec.ValidationError as error:
        raise InputError(f"not a Langfuse export: {error}") from error
    request = ExportTraceServiceRequest()
    for observation in observations:
        batch = request.resource_spans.add()
        batch.resource.attributes.extend(attributes({"service.name": observation.trace_name or trace.name}))
        scope = batch.scope_spans.add()
        scope.scope.name = "langfuse-sdk"
        scope.spans.append(_span(observation, trace))
    return request


def _span(observation: _Observation, trace: _Trace) -> Span:
    parent, failed = observation.parent_observation_id, observation.level == "ERROR"
    return Span(
        trace_id=_id(observation.trace_id or trace.id, 16),
        span_id=_id(observation.id, 8),
        parent_span_id=_id(parent, 8) if parent else b"",
        name=observation.name or "",
        start_time_unix_nano=_nanoseconds(observation.start_time),
        end_time_unix_nano=_nanoseconds(observation.end_time or observation.start_time),
        status=Status(code=Status.STATUS_CODE_ERROR, message=observation.status_message or "") if failed else None,
        attributes=attributes(_attributes(observation, trace)),
    )


def _attributes(observation: _Observation, trace: _Trace) -> dict[str, Json]:
    metadata = mapping(loosely(observation.metadata))
    return {
        "langfuse.observation.type": observation.type.lower(),
        "langfuse.observation.input": observation.input,
        "langfuse.observation.output": observation.output,
        "langfuse.observation.level": observation.level,
        "langfuse.observation.model.name": observation.model or observation.provided_model_name,
        "langfuse.observation.usage_details": observation.usage_details or observation.usage,
        **{f"langfuse.observation.metadata.{key}": value for key, value in metadata.items()},
        "session.id": observation.session_id or trace.session_id,
        "user.id": observation.user_id or trace.user_id,
        "langfuse.environment": observation.environment or trace.environment,
        "langfuse.release": observation.release or trace.release,
        "langfuse.version": observation.version or trace.version,
        "langfuse.trace.tags": observation.tags or trace.tags,
        "langfuse.trace.metadata": trace.metadata,
    }


def _id(given: str, size: int) -> bytes:
    """Langfuse's older SDKs use UUIDs, or any text at all."""
    is_otlp = len(given) == 2 * size and set(given) <= set("0123456789abcdef")
    return bytes.fromhex(given) if is_otlp else blake2b(given.encode(), digest_size=size).digest()


def _nanoseconds(moment: datetime) -> int:
    microseconds = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6)
    return min(max(microseconds * 1000, 0), LATEST_NS)
