import gzip
import json
import socket
import zlib

import pytest
import zstandard
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from monitor.otlp import outline, wire
from monitor.otlp.compression import Decompressor
from monitor.otlp.intake import MOST_BYTES_IN_FLIGHT
from tests.support import traces
from tests.support.processes import eventually

JSON = "application/json"


def message_of(response):
    return Status.FromString(response.content).message


def two_members(body):
    return gzip.compress(body[:100]) + gzip.compress(body[100:])


def two_frames(body):
    return zstandard.compress(body[:100]) + zstandard.compress(body[100:])


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        *(("identity", bytes), ("gzip", gzip.compress), ("gzip", two_members)),
        *(("deflate", zlib.compress), ("zlib", zlib.compress), ("zstd", zstandard.compress), ("zstd", two_frames)),
    ],
)
@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("chunked", [False, True])
def test_every_encoding_is_in_redis_by_the_time_of_the_200(receiver, encoding, compress, as_json, chunked):
    spans = traces.run()
    request = traces.request(spans)
    body = compress(traces.as_json(request) if as_json else request.SerializeToString())
    content = (body[at : at + 97] for at in range(0, len(body), 97)) if chunked else body
    content_type = f"{JSON}; charset=utf-8" if as_json else "application/x-protobuf"

    response = receiver.send(content, content_type=content_type, headers={"content-encoding": encoding})

    assert (response.status_code, response.content) == (200, b"{}" if as_json else b"")
    assert content_type.startswith(response.headers["content-type"])
    assert [span.span_id for span in receiver.spooled(spans[0].trace_id)] == [span.span_id.hex() for span in spans]


def test_json_takes_upper_case_ids_numbers_for_times_and_unknown_fields(receiver):
    span = {"traceId": "AB" * 16, "spanId": "CD" * 8, "parentSpanId": "", "startTimeUnixNano": 5, "novel": {"a": 1}}
    span["attributes"] = [{"key": "gen_ai.operation.name", "value": {"stringValue": "chat"}}]
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()

    assert receiver.send(body, content_type=JSON).status_code == 200
    [stored] = receiver.spooled(b"\xab" * 16)
    assert (stored.span_id, stored.parent_id, stored.start_ns) == ("cd" * 8, None, 5)


def test_an_empty_request_is_a_success(receiver):
    assert receiver.send(b"").status_code == 200
    assert receiver.send(b"{}", content_type=JSON, signal="logs").json() == {}


def test_a_vendors_own_path_is_served(receiver):
    assert receiver.web.post(f"{receiver.otlp_url}/api/public/otel/v1/traces", json={}).status_code == 200


@pytest.mark.parametrize(
    ("body", "encoding", "cause"),
    [
        (b"\xff\xff\xff", "identity", "not OTLP protobuf"),
        (b"plain", "gzip", "not valid gzip"),
        (gzip.compress(bytes(1000), mtime=0)[:-9], "gzip", "cut short"),
        (b"plain", "zstd", "not valid zstd"),
        (zstandard.compress(bytes(1000))[:-2], "zstd", "cut short"),
        (b"x", "br", "'br' is not supported"),
    ],
)
def test_malformed_input_gets_a_400_that_names_the_cause(receiver, body, encoding, cause):
    response = receiver.send(body, headers={"content-encoding": encoding})
    assert response.status_code == 400
    assert cause in message_of(response)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"resourceSpans": [', "not JSON"),
        (b"[]", "Expected `object`, got `array`"),
        (b'{"resourceSpans": 3}', "resourceSpans"),
        (b'{"a":' * 100_000, "not JSON"),
    ],
    ids=["cut", "array", "wrong type", "deep"],
)
def test_malformed_json_is_answered_in_json(receiver, body, cause):
    response = receiver.send(body, content_type=JSON)
    assert response.status_code == 400
    assert cause in response.json()["message"]


def test_another_content_type_is_refused_by_name(receiver):
    response = receiver.send(b"", content_type="text/plain")
    assert response.status_code == 415
    assert "application/x-protobuf" in message_of(response)


def test_one_bad_span_is_a_partial_success(receiver):
    spans = traces.run()
    spans[0].span_id = b"short"
    before = receiver.metric("spans_dropped_total", reason="invalid_id")

    partial = ExportTraceServiceResponse.FromString(receiver.send(traces.request(spans)).content).partial_success

    assert partial.rejected_spans == 1
    assert "span id" in partial.error_message
    assert len(receiver.spooled(spans[0].trace_id)) == len(spans) - 1
    assert receiver.metric("spans_dropped_total", reason="invalid_id") == before + 1


def test_an_id_that_is_not_hex_spoils_only_its_span(receiver):
    spans = traces.run()
    body = traces.as_json(traces.request(spans)).replace(spans[0].span_id.hex().encode(), b"not hex")
    assert receiver.send(body, content_type=JSON).json()["partialSuccess"]["rejectedSpans"] == "1"


def test_agent_logs_are_kept_and_other_logs_are_only_counted(receiver):
    request, ids = ExportLogsServiceRequest(), {"trace_id": b"L" * 16, "span_id": b"s" * 8}
    records = request.resource_logs.add().scope_logs.add().log_records
    records.add(event_name="gen_ai.choice", **ids)
    records.add(attributes=traces.pairs({"event.name": "gen_ai.user.message"}), **ids)
    records.add(event_name="gen_ai.choice")
    records.add(body={"string_value": "GET /healthz"}, **ids)

    response = ExportLogsServiceResponse.FromString(receiver.send(request, signal="logs").content)

    assert response.partial_success.rejected_log_records == 1
    assert [log.event.name for log in receiver.spooled(b"L" * 16)] == ["gen_ai.choice", "gen_ai.user.message"]
    assert receiver.metric("spans_received_total", kind="other_log") == 1


@pytest.mark.parametrize("encoding", ["gzip", "zlib", "zstd"])
def test_size_is_measured_after_decompression(receiver, encoding):
    compress = {"gzip": gzip.compress, "zlib": zlib.compress, "zstd": zstandard.compress}[encoding]
    response = receiver.send(compress(bytes(2**20)) * 4096, headers={"content-encoding": encoding})
    assert response.status_code == 413
    assert "64 MiB" in message_of(response)


def test_one_zstd_frame_of_a_gibibyte_comes_in_small_pieces():
    compressor = zstandard.ZstdCompressor().compressobj()
    bomb = b"".join(compressor.compress(bytes(2**24)) for _ in range(64)) + compressor.flush()
    sizes = [len(piece) for piece in Decompressor("zstd").feed(bomb)]
    assert (sum(sizes), max(sizes) < 5 * 2**20) == (2**30, True)


def test_too_many_spans_in_one_request_are_refused(receiver):
    request = traces.request([traces.span("GET")] * (outline.MOST_RECORDS + 1))
    response = receiver.send(request)
    assert response.status_code == 413
    assert "100,000 spans" in message_of(response)


def announce(receiver, size):
    connection = socket.create_connection(("127.0.0.1", receiver.http_port))
    head = f"POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: {JSON}\r\nContent-Length: {size}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


def test_an_oversized_body_is_refused_before_it_is_sent(receiver):
    with announce(receiver, wire.MOST_BODY_BYTES + 1) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_overload_is_retryable_and_ends_with_the_load(receiver):
    with announce(receiver, MOST_BYTES_IN_FLIGHT + 1):
        refused = eventually(lambda: (r := receiver.send(b"{}", content_type=JSON)).status_code == 503 and r)
        assert refused.headers["retry-after"] == "1"
        assert receiver.web.get("/readyz").status_code == 200
    eventually(lambda: receiver.send(b"{}", content_type=JSON).status_code == 200)


def test_half_an_emoji_in_json_costs_only_that_character(receiver):
    spans = traces.run(agent="NAME")
    body = traces.as_json(traces.request(spans)).replace(b"NAME", rb"\ud83d\ude00 \\ud83d \ude00 \uD83D")

    assert receiver.send(body, content_type=JSON).status_code == 200
    assert receiver.spooled(spans[0].trace_id)[-1].name == "invoke_agent 😀 \\ud83d \ufffd \ufffd"
