"""Builds OTLP requests of GenAI spans."""

import base64
import json
import os
import re
import time

from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

REFUND = (
    ("lookup_policy", {"topic": "refund"}, "Refunds within 30 days."),
    ("check_order", {"order_id": "A17"}, {"order_id": "A17", "total": 40}),
    ("issue_refund", {"order_id": "A17", "amount": 40}, "refunded"),
)


def pairs(attributes):
    def value(item):
        kinds = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}
        return AnyValue(**{kinds[type(item)]: item}) if type(item) in kinds else AnyValue(string_value=json.dumps(item))

    return [KeyValue(key=key, value=value(item)) for key, item in attributes.items() if item is not None]


def span(name, attributes=None, *, parent=None, trace_id=None, start=None, seconds=0.1, error=None, remote=False):
    start = start or (parent.start_time_unix_nano + 1000 if parent else time.time_ns())
    return Span(
        trace_id=trace_id or (parent.trace_id if parent else os.urandom(16)),
        span_id=os.urandom(8),
        parent_span_id=parent.span_id if parent else b"",
        flags=0x300 if remote else 0x100,
        name=name,
        start_time_unix_nano=start,
        end_time_unix_nano=start + int(seconds * 1e9),
        attributes=pairs(attributes or {}),
        status=Status(code=Status.STATUS_CODE_ERROR, message=error) if error else None,
    )


def run(
    calls=REFUND,
    *,
    agent="support",
    question="Please refund order A17.",
    answer="Done.",
    offered=None,
    attributes=None,
    model="model-a",
    tokens=None,
    **placement,
):
    """One run's spans in the order they end: the root is last. A call is (tool, args, result or exception)."""

    def say(role, **part):
        return {"role": role, "parts": [part]}

    def child(name, values, error=None):
        start = root.start_time_unix_nano + (len(spans) + 1) * 10**8
        spans.append(span(name, values, parent=root, start=start, seconds=0.09, error=error))

    def chat(reply):
        values = {"gen_ai.input.messages": history, "gen_ai.output.messages": [reply], "gen_ai.tool.definitions": tools}
        values["gen_ai.usage.input_tokens"] = tokens
        child("chat", {"gen_ai.operation.name": "chat", "gen_ai.request.model": model, **values})
        history.append(reply)

    names = dict.fromkeys(offered or [tool for tool, _, _ in (*REFUND, *calls)])
    tools = [{"type": "function", "name": name, "parameters": {"type": "object"}} for name in names]
    own = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent, **(attributes or {})}
    root, spans = span(f"invoke_agent {agent}", own, seconds=0.2 * len(calls) + 0.3, **placement), []
    history = [say("system", type="text", content="Help customers."), say("user", type="text", content=question)]
    for tool, args, result in calls:
        call_id, failed = f"call_{os.urandom(4).hex()}", isinstance(result, Exception)
        chat(say("assistant", type="tool_call", id=call_id, name=tool, arguments=args))
        values = {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": call_id, "gen_ai.tool.call.arguments": args}
        values |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": None if failed else result}
        child(f"execute_tool {tool}", values, error=str(result) if failed else None)
        history.append(say("tool", type="tool_call_response", id=call_id, response=str(result) if failed else result))
    chat(say("assistant", type="text", content=answer))
    return [*spans, root]


def request(spans, *, service="support-service", version="1.0.0"):
    message = ExportTraceServiceRequest()
    of_resource = message.resource_spans.add()
    of_resource.resource.attributes.extend(pairs({"service.name": service, "service.version": version}))
    of_resource.scope_spans.add().spans.extend(spans)
    return message


def as_json(message):
    """OTLP/JSON, which has hex ids where protobuf's JSON has base64."""
    text = MessageToJson(message, use_integers_for_enums=True, indent=None)
    ids = r'("(?:traceId|spanId|parentSpanId)": ")([^"]*)'
    return re.sub(ids, lambda found: found[1] + base64.b64decode(found[2]).hex(), text).encode()
