"""Verdicts and findings as OTLP events, read by a server that keeps what it is sent."""

import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from monitor.errors import InputError
from monitor.runtime import export
from monitor.runtime.export import Exporter
from monitor.trajectory import Call, Finding
from tests.support.judging import Meter, a_run, until
from tests.support.provider import Says, verdicts

FOUND = a_run(
    calls=[Call(tool="drop_table", span_id="00000000000000aa")],
    findings=(Finding(check="unknown_tool", call=0, severity="flag", message="Not offered."),),
)


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportLogsServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            server.open.wait(60)
            server.events += request.resource_logs[0].scope_logs[0].log_records
            self.send_response(server.status if self.path == "/v1/logs" else 404)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.events, server.status = f"http://127.0.0.1:{server.server_port}", [], 200
        server.open = threading.Event()
        server.open.set()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def attributes(event):
    values = {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in event.attributes}
    return {key.removeprefix("gen_ai.evaluation."): value for key, value in values.items()}


async def test_each_verdict_is_an_event_on_the_judged_span_and_a_failed_call_has_no_score(rig, collector):
    rig.configure(export_endpoint=collector.url)
    rig.provider.script = lambda request: verdicts(request, fail=["on-task"], reason="Too much.")
    (run,) = await rig.judge(a_run())
    rig.provider.script = lambda request: Says(None, refusal="No.")
    await rig.judge(a_run())
    await until(lambda: rig.metric("exported_events_total", outcome="sent") == 3)

    assert {event.event_name for event in collector.events} == {"gen_ai.evaluation.result"}
    assert {(e.trace_id.hex(), e.span_id.hex()) for e in collector.events[:2]} == {(run.trace_ids[0], run.span_id)}
    failed, passed, broken = map(attributes, collector.events)
    expected = {"name": "refunds/on-task", "score.label": "fail", "score.value": 0, "explanation": "Too much."}
    assert failed.items() >= (expected | {"toolwatch.run_id": run.id, "toolwatch.chance": 1}).items()
    assert (passed["name"], passed["score.value"]) == ("refunds/polite", 1)
    assert broken["error.type"] == "refused" and not broken.keys() & {"score.label", "score.value"}


async def test_a_finding_is_an_event_on_its_calls_span(collector):
    with closing(Exporter(f"{collector.url}/v1/logs")) as exporter:
        exporter.findings([FOUND])
        (event,) = await until(lambda: collector.events)
    assert (event.trace_id.hex(), event.span_id.hex()) == (FOUND.trace_ids[0], FOUND.calls[0].span_id)
    assert attributes(event).items() >= {"name": "unknown_tool", "explanation": "Not offered."}.items()


async def test_what_a_stalled_or_refusing_endpoint_loses_is_counted(collector, monkeypatch):
    monkeypatch.setattr(export, "_MOST_WAITING", 5)
    metric, collector.status = Meter(), 400
    collector.open.clear()
    with closing(Exporter(collector.url)) as exporter:
        exporter.findings([FOUND] * 50)
        collector.open.set()
        await until(lambda: metric("exported_events_total") == 50)
    assert metric("exported_events_total", outcome="dropped") >= 40
    assert metric("exported_events_total", outcome="sent") == 0


def test_an_endpoint_that_is_no_url_is_refused_with_an_example():
    with pytest.raises(InputError, match="http://collector:4318"):
        Exporter("collector:4317")
