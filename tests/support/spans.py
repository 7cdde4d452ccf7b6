"""Builds span records, for tests of how traces are read."""

import json
from itertools import count

from msgspec import structs

from monitor.dialects import Reading
from monitor.rebuild import rebuild_all
from monitor.span import Event, Span

MS = 10**6
EPOCH_NS = 1_780_000_000 * 10**9
PLAIN = Reading()


class Trace:
    """Each span starts after the one before it. A span with no parent lasts a minute, and any other 5 ms."""

    _traces = count(1)

    def __init__(self, scope="test"):
        self.id, self.scope, self.spans = f"{next(self._traces):032x}", scope, []

    def add(self, name, attributes=None, parent=None, *, at=None, ms=None, error=None, events=(), **fields):
        start = EPOCH_NS + int(MS * (10 * len(self.spans) if at is None else at))
        defaults = {
            "parent_id": parent and parent.span_id,
            "scope": self.scope,
            "resource": {"service.name": "service", "service.version": "2.0"},
        }
        span = Span(
            trace_id=self.id,
            span_id=f"{len(self.spans) + 1:016x}",
            name=name,
            start_ns=start,
            end_ns=start + int(MS * (ms or (5 if parent or "parent_id" in fields else 60_000))),
            failed=error is not None,
            status_message=error or "",
            attributes=encoded(attributes or {}),
            events=tuple(events),
            **(defaults | fields),
        )
        self.spans.append(span)
        return span

    def agent(self, name="planner", parent=None, more=None, **options):
        values = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, **(more or {})}
        return self.add(f"invoke_agent {name}", values, parent, **options)

    def chat(self, parent, history, *parts, tools=None, more=None, **options):
        values = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": history,
            "gen_ai.output.messages": [assistant(*parts)] if parts else None,
            "gen_ai.tool.definitions": tools and [{"name": name, "parameters": {"type": "object"}} for name in tools],
        }
        return self.add("chat", values | (more or {}), parent, **options)

    def tool(self, parent, name, call_id=None, args=None, result=None, more=None, **options):
        values = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": args,
            "gen_ai.tool.call.result": result,
        }
        return self.add(f"execute_tool {name}", values | (more or {}), parent, **options)

    def runs(self, reading=PLAIN):
        return rebuild_all(self.spans, reading)

    def run(self, reading=PLAIN):
        (only,) = self.runs(reading)
        return only


def encoded(attributes):
    present = {key: value for key, value in attributes.items() if value is not None}
    return {key: json.dumps(value) if isinstance(value, dict | list) else value for key, value in present.items()}


def cut_to(limit, span):
    """The span as an SDK with this limit on the length of values would have sent it."""

    def cut(value):
        if isinstance(value, dict):
            return {key: cut(item) for key, item in value.items()}
        return list(map(cut, value)) if isinstance(value, list) else value[:limit] if isinstance(value, str) else value

    events = tuple(e if e.body else structs.replace(e, attributes=cut(e.attributes)) for e in span.events)
    return structs.replace(span, attributes=cut(span.attributes), events=events)


def moved(span, shift_ns):
    """The span as a host with a wrong clock would have sent it."""
    return structs.replace(span, start_ns=span.start_ns + shift_ns, end_ns=span.end_ns + shift_ns)


def event(name, attributes=None, body=None):
    return Event(name=name, attributes=encoded(attributes or {}), body=body)


def user(words):
    return {"role": "user", "parts": [{"type": "text", "content": words}]}


def assistant(*parts):
    return {"role": "assistant", "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]}


def ask(tool, call_id=None, args=None):
    return {"type": "tool_call", "id": call_id, "name": tool, "arguments": {} if args is None else args}


def reply(call_id, response):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": response}]}


def gap_kinds(run):
    return [gap.kind for gap in run.gaps]
