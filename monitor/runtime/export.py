"""Sends verdicts and findings to an OTLP endpoint, as `gen_ai.evaluation.result` events on the judged spans.

Delivery is best effort, since every result is stored anyway. A slow endpoint never holds up judging.
"""

import queue
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from prometheus_client import Counter

from monitor.errors import InputError
from monitor.trajectory import Judging, Trajectory, Verdict

_EVENTS = Counter("toolwatch_exported_events", "Evaluation events for --export-endpoint.", ["outcome"])
_MOST_WAITING, _BATCH = 10_000, 512
_CLOSE_SECONDS = 0.5
_SCORES = {"pass": 1.0, "fail": 0.0}

_Event = tuple[str | None, str | None, dict[str, Any]]  # A trace id, a span id and attributes.


class Exporter:
    def __init__(self, endpoint: str | None) -> None:
        self._waiting: queue.Queue[_Event | None] = queue.Queue()
        self._sender = None
        if endpoint:
            if not endpoint.lower().startswith(("http://", "https://")):
                raise InputError(
                    f"--export-endpoint is {endpoint!r}; use an OTLP/HTTP URL, such as http://collector:4318"
                )
            for outcome in ("sent", "failed", "dropped"):
                _EVENTS.labels(outcome)
            url = endpoint.rstrip("/").removesuffix("/v1/logs") + "/v1/logs"
            self._sender = threading.Thread(target=self._send, args=(url,), name="export", daemon=True)
            self._sender.start()

    def findings(self, runs: Iterable[Trajectory]) -> None:
        for run in runs if self._sender else ():
            for finding in run.findings:
                span_id = None if finding.call is None else run.calls[finding.call].span_id
                extra = {"severity": finding.severity, "calls": None if finding.call is None else [finding.call]}
                self._put(run, span_id, _result(finding.check, "fail", finding.message), extra)

    def verdicts(self, run: Trajectory, judging: Judging, verdicts: Sequence[Verdict]) -> None:
        extra = {
            "rubric": judging.rubric,
            "rubric_version": judging.rubric_version,
            "judge_model": judging.model,
            "scripted": judging.scripted,
            "chance": judging.chance,
        }
        if judging.state == "failed":
            self._put(run, None, {"gen_ai.evaluation.name": judging.rubric, "error.type": judging.reason}, extra)
        for verdict in verdicts:
            result = _result(f"{verdict.rubric}/{verdict.criterion}", verdict.verdict, verdict.reason)
            self._put(run, None, result, extra | {"severity": verdict.severity, "calls": list(verdict.calls) or None})

    def close(self) -> None:
        if self._sender:
            self._waiting.put(None)
            self._sender.join(_CLOSE_SECONDS)

    def _put(self, run: Trajectory, span_id: str | None, result: dict[str, Any], extra: dict[str, Any]) -> None:
        if not self._sender:
            return
        if self._waiting.qsize() >= _MOST_WAITING:
            _EVENTS.labels("dropped").inc()
            return
        extra = extra | {"run_id": run.id, "agent": run.agent, "version": run.version}
        attributes = result | {f"toolwatch.{name}": value for name, value in extra.items()}
        present = {name: value for name, value in attributes.items() if value is not None}
        self._waiting.put((next(iter(run.trace_ids), None), span_id or run.span_id, present))

    def _send(self, url: str) -> None:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
        from opentelemetry.sdk.logs import LoggerProvider, export
        from opentelemetry.sdk.resources import Resource

        # The SDK's own batching drops events without a count that we could show, so it only builds the records.
        built, wire = export.InMemoryLogRecordExporter(), OTLPLogExporter(url)
        provider = LoggerProvider(Resource.create({"service.name": "toolwatch"}), shutdown_on_exit=False)
        provider.add_log_record_processor(export.SimpleLogRecordProcessor(built))
        logger, closing = provider.get_logger("toolwatch"), False
        while not closing:
            batch = [self._waiting.get() for _ in range(max(1, min(_BATCH, self._waiting.qsize())))]
            closing = None in batch
            for trace_id, span_id, attributes in filter(None, batch):
                judged = trace.SpanContext(int(trace_id or "0", 16), int(span_id or "0", 16), is_remote=True)
                context = trace.set_span_in_context(trace.NonRecordingSpan(judged))
                logger.emit(event_name="gen_ai.evaluation.result", attributes=attributes, context=context)
            if records := built.get_finished_logs():
                sent = wire.export(records) == export.LogRecordExportResult.SUCCESS
                _EVENTS.labels("sent" if sent else "failed").inc(len(records))
                built.clear()


def _result(name: str, answer: str, explanation: str) -> dict[str, Any]:
    return {
        "gen_ai.evaluation.name": name,
        "gen_ai.evaluation.score.label": answer,
        "gen_ai.evaluation.score.value": _SCORES.get(answer),
        "gen_ai.evaluation.explanation": explanation,
    }
