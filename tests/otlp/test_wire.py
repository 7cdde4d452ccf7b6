"""A JSON body is read through typed records, and must mean what it does to protobuf's own reader."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from monitor.errors import InputError
from monitor.otlp import outline, typed_json, wire
from tests.support import traces


def read(body, kind=ExportTraceServiceRequest):
    return wire.from_json(body, kind)


def holding(spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def test_spans_keep_their_order_ids_links_and_resources():
    spans = traces.run()
    spans[0].links.add(trace_id=b"T" * 16, span_id=b"S" * 8)
    request = traces.request(spans)
    request.MergeFrom(traces.request(traces.run(), service="another"))
    body = traces.as_json(request)

    assert read(body) == request
    assert read(body.replace(b"resourceSpans", b"resource_spans").replace(b"scopeSpans", b"scope_spans")) == request


def test_logs_are_read_too():
    request = ExportLogsServiceRequest()
    request.resource_logs.add().scope_logs.add().log_records.add(trace_id=b"T" * 16, event_name="gen_ai.choice")
    assert read(traces.as_json(request), ExportLogsServiceRequest) == request


def test_null_and_unknown_members_are_ignored():
    request = read(b'{"resourceSpans": [{"scopeSpans": null, "spans": [1], "later": {}}], "resourceLogs": [{}]}')
    assert request == ExportTraceServiceRequest(resource_spans=[{}])


def test_half_an_emoji_costs_one_character_and_repeats_no_span():
    spans = read(holding([{"name": "first"}, {"name": "cut \ud83d"}])).resource_spans[0].scope_spans[0].spans
    assert [span.name for span in spans] == ["first", "cut \ufffd"]


@pytest.mark.parametrize("body", [b"[]", holding(7), holding([7]), holding([None]), holding([{"name": 7}])])
def test_json_of_another_shape_is_refused(body):
    with pytest.raises(InputError, match="not OTLP JSON"):
        read(body)


def test_nesting_is_limited_to_what_binary_protobuf_can_read_back():
    def nested(arrays):
        value = {"stringValue": "x"}
        for _ in range(arrays):
            value = {"arrayValue": {"values": [value]}}
        return holding([{"attributes": [{"key": "deep", "value": value}]}])

    deepest = read(nested(47))
    assert ExportTraceServiceRequest.FromString(deepest.SerializeToString()) == deepest
    with pytest.raises(InputError, match="too deep"):
        read(nested(48))


def objects(**members):
    return st.fixed_dictionaries({}, optional=members)


TEXT, COUNT, ID = st.text(max_size=3), st.integers(0, 5), st.binary(min_size=8, max_size=8).map(bytes.hex)
TIME = st.integers(0, 2**64 - 1).flatmap(lambda number: st.sampled_from([number, str(number)]))
VALUE = st.recursive(
    st.sampled_from([{}, {"intValue": "-7"}, {"intValue": 0}, {"boolValue": False}, {"bytesValue": "aGk="}])
    | st.sampled_from([0, 1.5, "NaN", "-Infinity"]).map(lambda number: {"doubleValue": number})
    | objects(stringValue=TEXT),
    lambda inner: (
        objects(arrayValue=objects(values=st.lists(inner, max_size=2)))
        | objects(kvlistValue=objects(values=st.lists(objects(key=TEXT, value=inner), max_size=2)))
    ),
    max_leaves=4,
)
ATTRIBUTED = {"attributes": st.lists(objects(key=TEXT, value=VALUE), max_size=3), "droppedAttributesCount": COUNT}
LINKED = ATTRIBUTED | {"traceId": ID, "spanId": ID, "flags": COUNT}
SPAN = objects(
    **LINKED,
    **dict.fromkeys(("name", "traceState"), TEXT),
    **dict.fromkeys(("startTimeUnixNano", "endTimeUnixNano"), TIME),
    **dict.fromkeys(("kind", "droppedEventsCount", "droppedLinksCount"), COUNT),
    parentSpanId=ID,
    events=st.lists(objects(**ATTRIBUTED, name=TEXT, timeUnixNano=TIME), max_size=2),
    links=st.lists(objects(**LINKED, traceState=TEXT), max_size=2),
    status=objects(code=st.integers(0, 2), message=TEXT),
)
LOG = objects(
    **LINKED,
    **dict.fromkeys(("timeUnixNano", "observedTimeUnixNano"), TIME),
    **dict.fromkeys(("severityText", "eventName"), TEXT),
    severityNumber=COUNT,
    body=VALUE,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.tuples(st.just(Span), SPAN) | st.tuples(st.just(LogRecord), LOG))
def test_the_typed_records_read_what_protobuf_reads(case):
    kind, document = case
    typed_json.READERS[kind](json.dumps(document).encode(), typed := kind())
    assert str(typed).replace("status {\n}\n", "") == str(wire.from_document(document, kind)).replace(
        "status {\n}\n", ""
    )


def test_other_valid_spellings_of_a_span_lose_nothing():
    span = {"name": "a", "kind": "SPAN_KIND_CLIENT", "start_time_unix_nano": "5", "links": None, "later": 1}
    [read_span] = read(holding([span])).resource_spans[0].scope_spans[0].spans
    assert read_span == Span(name="a", kind=Span.SPAN_KIND_CLIENT, start_time_unix_nano=5)


def test_a_number_out_of_range_is_refused_by_its_field():
    with pytest.raises(InputError, match="startTimeUnixNano"):
        read(holding([{"startTimeUnixNano": "-1"}]))


# Fields that a newer protocol might add, one of each wire type.
LATER = b"\x20\xac\x02" + b"\x29" + b"\x12" * 8 + b"\x35" + b"\x12" * 4 + b"\x3a\x02\x12\x00"


@given(st.lists(st.lists(st.integers(0, 3), max_size=3), max_size=7), st.booleans(), st.booleans())
def test_the_limit_on_records_is_exact_in_both_encodings(shape, is_logs, has_later_fields):
    request = ExportLogsServiceRequest() if is_logs else ExportTraceServiceRequest()
    for sizes in shape:
        resource = (request.resource_logs if is_logs else request.resource_spans).add(resource={}, schema_url="é" * 99)
        for size in sizes:
            scope = (resource.scope_logs if is_logs else resource.scope_spans).add(scope={}, schema_url="\x12\x00")
            scope.MergeFromString(LATER * has_later_fields)
            for _ in range(size):
                (scope.log_records if is_logs else scope.spans).add(attributes=[{"key": "k" * 20_000}])
    most = max(len(shape), sum(map(len, shape)), sum(map(sum, shape)))
    binary, text = LATER * has_later_fields + request.SerializeToString(), traces.as_json(request)
    with pytest.MonkeyPatch.context() as patch:
        for limit in (most, most - 1):
            patch.setattr(outline, "MOST_RECORDS", limit)
            assert outline.is_too_long_as_protobuf(binary) is (limit < most)
            assert outline.is_too_long(outline.of_json(text, type(request))) is (limit < most)


@given(st.lists(st.sampled_from(b"\x00\x02\x08\x0a\x0b\x0c\x12\x80\xff"), max_size=30).map(bytes))
def test_counting_does_not_change_what_becomes_of_damaged_protobuf(body):
    def outcome(parse):
        try:
            return parse(body, ExportTraceServiceRequest)
        except InputError as error:
            return str(error)

    assert outcome(wire.from_limited_protobuf) == outcome(wire.from_protobuf)


@pytest.mark.parametrize("kind", ["json", "text", "zeros"])
def test_a_large_body_that_is_not_protobuf_is_refused_as_that(kind):
    piece = {"json": traces.as_json(traces.request(traces.run())), "text": b"hello world, ", "zeros": b"\0"}[kind]
    with pytest.raises(InputError, match="not OTLP protobuf"):
        wire.from_limited_protobuf(piece * (2**24 // len(piece)), ExportTraceServiceRequest)
