"""Feedback from a real OpenTelemetry exporter, and from the manual's own check, into running servers."""

import re

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.sdk.logs import LoggerProvider, export
from opentelemetry.sdk.resources import Resource

from tests.support import traces
from tests.support.processes import ROOT, eventually
from tests.support.provider import Provider, verdicts

EVENT = "gen_ai.evaluation.result"


def emit(server, span, **attributes):
    provider = LoggerProvider(Resource.create({"service.name": "grader"}), shutdown_on_exit=False)
    provider.add_log_record_processor(export.SimpleLogRecordProcessor(OTLPLogExporter(f"{server.otlp_url}/v1/logs")))
    ids = trace.SpanContext(int.from_bytes(span.trace_id), int.from_bytes(span.span_id), is_remote=True)
    attributes = {f"gen_ai.evaluation.{key.replace('_', '.')}": value for key, value in attributes.items()}
    context = trace.set_span_in_context(trace.NonRecordingSpan(ids))
    provider.get_logger("test").emit(event_name=EVENT, attributes=attributes, context=context)
    provider.shutdown()


def feedback_of(run):
    return {feedback["name"]: feedback["value"] for feedback in run["feedback"]}


def test_events_attach_before_and_after_the_run_and_our_own_never_loop_back(serve, start):
    sidecar = serve("--roles", "receive")
    provider = start(Provider(lambda request: verdicts(request, fail=request.criteria[:1])))
    flags = ["--roles", "evaluate,judge,web", "--sample-rate", 0, "--export-endpoint", sidecar.otlp_url]
    central = serve(*flags, *provider.flags, env={"OPENAI_API_KEY": "test"})
    first = traces.run()
    second = traces.run(trace_id=first[0].trace_id, start=first[-1].end_time_unix_nano + 1)
    tone = {"gen_ai.evaluation.name": "tone", "gen_ai.evaluation.score.label": "Pass"}
    second[-1].events.add(name=EVENT, attributes=traces.pairs(tone))
    second[-1].events.add(name=EVENT, attributes=traces.pairs({"gen_ai.evaluation.name": "scoreless"}))

    emit(sidecar, first[-1], name="relevance", score_value=0.25)
    assert b"lack a name, a score" in sidecar.send(traces.request(first + second)).content
    central.wait_for(2)
    emit(sidecar, first[1], name="thumbs", score_label="thumbs_down", score_value=0, explanation="Wrong order.")

    (judged,) = central.wait_for(1, state="judged")
    eventually(lambda: central.metric("exported_events_total", outcome="sent") >= len(judged["verdicts"]))
    eventually(lambda: central.trajectories(feedback="tone") and central.trajectories(feedback="relevance"))
    runs = {run["span_id"]: feedback_of(run) for run in central.trajectories()}
    assert runs == {
        first[-1].span_id.hex(): {"relevance": 0.25, "thumbs": False},
        second[-1].span_id.hex(): {"tone": True},
    }
    assert {feedback["by"] for feedback in judged["feedback"]} == {"grader"}
    assert central.metric("feedback_score_sum", name="relevance") == 0.25
    assert central.web.get("/api/v1/calibration").json()["pass_rates"] == []
    assert sidecar.metric("feedback_dropped_total") == 1


def test_the_manuals_check_flags_a_refund_that_was_never_booked(serve):
    server, example = serve(), {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/feedback.md").read_text(), re.S)[1], example)
    for order in ("A17", "B20"):
        server.send(traces.request(traces.run([("issue_refund", {"order_id": order}, "ok")], question=order)))
    server.wait_for(2)
    example["check_refunds"](server.web, {"A17"})
    assert [run["user_messages"] for run in server.trajectories(state="waiting")] == [["B20"]]
