"""A seeded OTLP load. One run is an agent span, four model spans with a growing history, and three tool spans.

Instructions and tools repeat from run to run, as in production. All other text is drawn for each run, by Zipf's
law from 4,000 made-up words, so that it compresses and caches no better than real text.
"""

import itertools
import json
import os
import random
import time
from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

_COMMON = "the to a and of is for order your I you in that refund it we was with this on have be not customer"
_seeded = random.Random(1)
WORDS = _COMMON.split() + [
    "".join(_seeded.choices("eeeettaaooiinnsshhrrdllcumwfgypbvk", k=_seeded.randint(3, 10))) for _ in range(4000)
]
_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
_STAMP = b"\xf0\xe1\xd2\xc3\xb4\xa5\x96\x87"  # Starts every trace and conversation id; see `restamp`.


def _text(draw, words):
    return " ".join(draw.choices(WORDS, cum_weights=_WEIGHTS, k=words))


def _json(value):
    return json.dumps(value, separators=(",", ":"))


_INSTRUCTIONS = "You are a support agent. Always check the refund policy before refunding. " + _text(_seeded, 190)
_SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
_TOOLS = [
    {"type": "function", "name": name, "description": _text(_seeded, 9), "parameters": _SCHEMA}
    for name in ("lookup_order", "check_refund_policy", "issue_refund")
]
_LONG_INSTRUCTIONS = "\n".join([_INSTRUCTIONS, *(_text(_seeded, 16) for _ in range(200))])
_MANY_TOOLS = _TOOLS + [
    {"type": "function", "name": f"tool_{number}", "description": _text(_seeded, 60), "parameters": _SCHEMA}
    for number in range(37)
]


@dataclass(frozen=True)
class Workload:
    style: str = "genai"  # Or "openinference".
    runs_per_request: int = 64
    personal_data: bool = False  # An email address, a phone and a card number in each message and result.
    other_spans: int = 0  # HTTP and database spans beside each run: half in its trace, half in small traces.
    long_prompt: bool = False  # 20 kB of instructions and 40 tools, as a coding agent has.
    steps: int = 3
    text_scale: int = 1

    @property
    def agent_spans(self):
        return 2 * self.steps + 2

    def request(self, seed):
        draw, request = random.Random(seed), ExportTraceServiceRequest()
        of_resource = request.resource_spans.add()
        _set(of_resource.resource, {"service.name": "support-agent", "service.version": "1.4.2"})
        spans = of_resource.scope_spans.add(scope={"name": "workload"}).spans
        for _ in range(self.runs_per_request):
            _Run(self, draw, spans).write()
        return request.SerializeToString()


def restamp(body):
    """The same request with new trace and conversation ids, at a fraction of the cost of making one."""
    stamp = os.urandom(len(_STAMP))
    return body.replace(_STAMP, stamp).replace(_STAMP.hex().encode(), stamp.hex().encode())


class _Run:
    def __init__(self, workload, draw, spans):
        self.workload, self.draw, self.spans = workload, draw, spans
        self.trace_id, self.root_id = _STAMP + draw.randbytes(8), draw.randbytes(8)
        self.conversation = (_STAMP + draw.randbytes(4)).hex()
        self.started = self.clock = time.time_ns() - 10**10
        self.flat = workload.style == "openinference"
        long = workload.long_prompt
        self.instructions, self.tools = (_LONG_INSTRUCTIONS, _MANY_TOOLS) if long else (_INSTRUCTIONS, _TOOLS)

    def write(self):
        # OpenInference gets the same text in many short turns, to pass 100 attributes a span.
        turns, words = (27, 8) if self.flat else (3, 76)
        history = [_message("system", self.instructions)]
        history += [_message(("user", "assistant")[turn % 2], self.prose(words)) for turn in range(turns)]
        question, order = history[-1], f"ORD-{self.draw.randrange(10**8)}"
        for step in range(self.workload.steps):
            call = {"id": f"call_{self.draw.randbytes(10).hex()}", "name": _TOOLS[step % 3]["name"]}
            call["arguments"] = {"order_id": order}
            asked = {"role": "assistant", "parts": [{"type": "tool_call", **call}]}
            result = {"order_id": order, "ref": self.draw.randbytes(16).hex(), "notes": self.prose(55)}
            result["amount"] = self.draw.randrange(500, 50000) / 100
            self.model_span(history, asked, "tool_call")
            self.tool_span(call, result)
            response = {"type": "tool_call_response", "id": call["id"], "response": result}
            history += [asked, {"role": "tool", "parts": [response]}]
        answer = _message("assistant", self.prose(70))
        self.model_span(history, answer, "stop")
        self.other_spans()
        self.root_span(question, answer)

    def prose(self, words):
        text, number = _text(self.draw, words * self.workload.text_scale), self.draw.randrange(10_000)
        if self.workload.personal_data:
            text += f" from pat{number}@example.com, on +1 415 555 {number:04}, with 4111 1111 1111 1111"
        return text

    def span(self, name, milliseconds, attributes):
        start, self.clock = self.clock + 10**5, self.clock + milliseconds * 10**6
        ids = {"trace_id": self.trace_id, "span_id": self.draw.randbytes(8), "parent_span_id": self.root_id}
        span = self.spans.add(name=name, start_time_unix_nano=start, end_time_unix_nano=self.clock, **ids)
        _set(span, attributes)
        return span

    def model_span(self, history, reply, why):
        read, written = 700 + self.draw.randrange(900), self.draw.randrange(20, 120)
        if self.flat:
            attributes = {
                "openinference.span.kind": "LLM",
                "llm.system": "openai",
                "llm.provider": "openai",
                "llm.model_name": "gpt-4o-mini",
                "llm.invocation_parameters": _json({"temperature": 0.2}),
                "session.id": self.conversation,
                "llm.token_count.prompt": read,
                "llm.token_count.completion": written,
                "llm.token_count.total": read + written,
                **{f"llm.tools.{index}.tool.json_schema": _json(tool) for index, tool in enumerate(self.tools)},
                **_flatten("llm.input_messages", history),
                **_flatten("llm.output_messages", [reply]),
            }
        else:
            attributes = {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": "openai",
                "gen_ai.request.model": "gpt-4o-mini",
                "gen_ai.response.model": "gpt-4o-mini-2024-07-18",
                "gen_ai.response.id": f"chatcmpl-{self.draw.randbytes(12).hex()}",
                "gen_ai.request.temperature": 0.2,
                "gen_ai.conversation.id": self.conversation,
                "gen_ai.response.finish_reasons": [why],
                "gen_ai.usage.input_tokens": read,
                "gen_ai.usage.output_tokens": written,
                "gen_ai.tool.definitions": _json(self.tools),
                "gen_ai.input.messages": _json(history),
                "gen_ai.output.messages": _json([{**reply, "finish_reason": why}]),
            }
        self.span("chat gpt-4o-mini", self.draw.randrange(300, 1500), attributes)

    def tool_span(self, call, result):
        if self.flat:
            attributes = {"openinference.span.kind": "TOOL", "tool.name": call["name"], "tool.id": call["id"]}
            attributes |= {"input.value": _json(call["arguments"]), "input.mime_type": "application/json"}
            attributes |= {"output.value": _json(result), "output.mime_type": "application/json"}
            attributes |= {"session.id": self.conversation}
        else:
            own = {"name": call["name"], "type": "function", "call.id": call["id"]}
            own |= {"call.arguments": _json(call["arguments"]), "call.result": _json(result)}
            attributes = {"gen_ai.operation.name": "execute_tool"} | {f"gen_ai.tool.{k}": v for k, v in own.items()}
        self.span(f"execute_tool {call['name']}", self.draw.randrange(10, 200), attributes)

    def other_spans(self):
        for index in range(self.workload.other_spans):
            attributes = {"http.request.method": "GET", "url.full": f"https://shop.example/orders/{index}"}
            attributes |= {"server.address": "shop.example", "server.port": 443, "http.response.status_code": 200}
            span = self.span("GET", 1, attributes)
            if index >= self.workload.other_spans // 2:
                if index % 4 == 0:
                    request_id, handler_id = _STAMP + self.draw.randbytes(8), span.span_id
                span.trace_id, span.parent_span_id = request_id, b"" if index % 4 == 0 else handler_id

    def root_span(self, question, answer):
        if self.flat:
            attributes = {"openinference.span.kind": "AGENT", "agent.name": "support", "session.id": self.conversation}
            attributes |= {"input.value": question["parts"][0]["content"]}
            attributes |= {"output.value": answer["parts"][0]["content"]}
        else:
            attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.provider.name": "openai"}
            attributes |= {"gen_ai.agent.name": "support", "gen_ai.conversation.id": self.conversation}
            attributes |= {"gen_ai.input.messages": _json([question])}
            attributes |= {"gen_ai.output.messages": _json([{**answer, "finish_reason": "stop"}])}
        root = self.span("invoke_agent support", 1, attributes)
        root.span_id, root.parent_span_id, root.start_time_unix_nano = self.root_id, b"", self.started


def _message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def _flatten(prefix, messages):
    flat = {}
    for index, message in enumerate(messages):
        part = message["parts"][0]
        if part["type"] == "text":
            own = {"contents.0.message_content.type": "text", "contents.0.message_content.text": part["content"]}
        elif part["type"] == "tool_call":
            own = {"id": part["id"], "function.name": part["name"], "function.arguments": _json(part["arguments"])}
            own = {f"tool_calls.0.tool_call.{key}": value for key, value in own.items()}
        else:
            own = {"tool_call_id": part["id"], "content": _json(part["response"])}
        flat |= {f"{prefix}.{index}.message.{key}": value for key, value in ({"role": message["role"]} | own).items()}
    return flat


def _set(holder, attributes):
    for key, value in attributes.items():
        if isinstance(value, list):
            holder.attributes.add(key=key).value.array_value.values.add(string_value=value[0])
        else:
            kind = {str: "string_value", int: "int_value", float: "double_value"}[type(value)]
            setattr(holder.attributes.add(key=key).value, kind, value)
