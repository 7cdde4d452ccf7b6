"""A run as the spans that an agent traced in the GenAI conventions would have sent."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from hashlib import blake2b
from itertools import count

import msgspec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from monitor.files.encode import LATEST_NS, attributes, text
from monitor.settings import MIB
from monitor.trajectory import Call, Json, Message, Trajectory

_TICK_NS = 10**6
_SPANS_PER_REQUEST = 64
# Each model span repeats the history, until a very long run has spent this much on that.
_MOST_HISTORY_BYTES = 16 * MIB


def requests(run: Trajectory, trace_id: bytes) -> Iterator[ExportTraceServiceRequest]:
    """One trace, with its root last, however many turns the run has."""
    spans = list(_Trace(run, trace_id, _start_ns(run)).spans())
    for first in range(0, len(spans), _SPANS_PER_REQUEST):
        request = ExportTraceServiceRequest()
        batch = request.resource_spans.add()
        service = {"service.name": run.agent, "service.version": run.version}
        batch.resource.attributes.extend(attributes(service | {"deployment.environment.name": run.environment}))
        scope = batch.scope_spans.add(spans=spans[first : first + _SPANS_PER_REQUEST])
        scope.scope.name = "toolwatch.replay"
        yield request


def _start_ns(run: Trajectory) -> int:
    """0 is OTLP's "not set". With a made-up time, rules that read `now` would flag what they cannot know."""
    start_ns = round(datetime.fromisoformat(run.started).timestamp() * 1e6) * 1000 if run.started else 0
    return start_ns if 0 < start_ns < LATEST_NS else 0


class _Trace:
    def __init__(self, run: Trajectory, trace_id: bytes, start_ns: int) -> None:
        self._run, self._trace_id, self._start_ns = run, trace_id, start_ns
        self._ticks = count(1)
        self._history: list[msgspec.Raw] = []
        self._news_from = self._history_bytes = 0

    def spans(self) -> Iterator[Span]:
        run = self._run
        if run.instructions:
            self._remember("system", [{"type": "text", "content": run.instructions}], [])
        for role, parts, calls in _turns(run.context.messages, run.context.calls):
            self._remember(role, parts, calls)
        turns = list(_turns(_timeline(run), run.calls))
        if not turns or turns[-1][0] == "user" or any(call.status == "unknown" for call in turns[-1][2]):
            turns.append(("assistant", [], []))  # Only a model's input can carry what came last.
        for role, parts, calls in turns:
            if role == "assistant":
                yield self._chat(parts)
                yield from (self._tool(call) for call in calls if call.status != "unknown")
            self._remember(role, parts, calls)
        yield self._root()

    def _remember(self, role: str, parts: list[Json], calls: list[Call]) -> None:
        messages = [{"role": role, "parts": parts}]
        if role == "assistant":
            self._news_from = len(self._history) + 1
        for call in calls:
            if (outcome := call.error if call.result is None else call.result) is not None:
                reply = {"type": "tool_call_response", "id": call.id, "response": outcome}
                messages.append(
                    {"role": "tool", "parts": [reply | {"is_error": True} if call.status == "error" else reply]}
                )
        self._history += (msgspec.Raw(msgspec.json.encode(message)) for message in messages)

    def _chat(self, parts: list[Json]) -> Span:
        run, is_first = self._run, self._history_bytes == 0
        history = text(self._history[self._news_from if self._history_bytes > _MOST_HISTORY_BYTES else 0 :])
        self._history_bytes += len(history)
        values: dict[str, Json] = {
            "gen_ai.request.model": run.model,
            "gen_ai.input.messages": history,
            "gen_ai.output.messages": [{"role": "assistant", "parts": parts}],
        }
        if is_first and run.tools is not None:
            values["gen_ai.tool.definitions"] = [
                {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters}
                for tool in run.tools
            ]
        return self._span("chat", run.model, values)

    def _tool(self, call: Call) -> Span:
        values = {
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.call.arguments": _arguments(call),
            "gen_ai.tool.call.result": None if call.result is None else text(call.result),
            "error.type": {"error": "tool_error", "interrupted": "ApprovalRequired"}.get(call.status),
        }
        return self._span("execute_tool", call.tool, values, call.error if call.status == "error" else None)

    def _root(self) -> Span:
        run = self._run
        values = {
            "gen_ai.agent.name": run.agent,
            "gen_ai.conversation.id": run.conversation_id or run.id,
            "user.id": run.user_id,
            "deployment.environment.name": run.environment,
            "metadata": run.attributes or None,
            "toolwatch.task": run.task,
            "toolwatch.success": run.success,
            "toolwatch.state": run.state,
        }
        root = self._span("invoke_agent", run.agent, values, run.error)
        root.span_id, root.parent_span_id, root.start_time_unix_nano = root.parent_span_id, b"", self._start_ns
        return root

    def _span(self, operation: str, subject: str | None, values: dict[str, Json], error: str | None = None) -> Span:
        tick = next(self._ticks)
        return Span(
            trace_id=self._trace_id,
            span_id=self._span_id(tick),
            parent_span_id=self._span_id(0),
            name=f"{operation} {subject or ''}".strip(),
            kind=Span.SPAN_KIND_CLIENT if operation == "chat" else Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=self._start_ns + tick * _TICK_NS,
            end_time_unix_nano=self._start_ns + (tick + 1) * _TICK_NS - 1000,
            attributes=attributes({"gen_ai.operation.name": operation, **values}),
            status=Status(code=Status.STATUS_CODE_ERROR, message=error) if error else None,
        )

    def _span_id(self, tick: int) -> bytes:
        return blake2b(self._trace_id + tick.to_bytes(8), digest_size=8).digest()


def _timeline(run: Trajectory) -> Sequence[Message]:
    """A list of calls may state an answer that is in no message."""
    unsaid = run.answer and all(message.text != run.answer for message in run.messages)
    return (*run.messages, Message(kind="agent", text=run.answer)) if unsaid else run.messages


def _turns(timeline: Sequence[Message], calls: Sequence[Call]) -> Iterator[tuple[str, list[Json], list[Call]]]:
    """Each message of the user and each step of the model, with the calls of that step."""
    parts: list[Json] = []
    made: list[Call] = []
    for line in timeline:
        call = None if line.call is None else calls[line.call]
        if line.kind in ("handoff", "task"):
            continue
        if parts and (line.kind != "call" or (call and made and (call.step is None or call.step != made[0].step))):
            yield "assistant", parts, made
            parts, made = [], []
        if call:
            parts.append({"type": "tool_call", "id": call.id, "name": call.tool, "arguments": _arguments(call)})
            made.append(call)
        elif line.kind == "agent":
            parts.append({"type": "text", "content": line.text})
        else:
            yield "user", [{"type": "text", "content": line.text}], []
    if parts:
        yield "assistant", parts, made


def _arguments(call: Call) -> str | None:
    return call.malformed_args if call.args is None else msgspec.json.encode(call.args).decode()
