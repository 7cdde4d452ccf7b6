"""An agent loop, traced by the OpenTelemetry SDK in the GenAI conventions. A script stands in for its model."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, use_span

from monitor.trajectory import Json

MODEL = "demo-model"


class ToolError(Exception):
    """The model is told, and the run goes on."""


class ProviderError(Exception):
    """Ends the run."""


@dataclass(frozen=True)
class Use:
    """A call that the model asks for, and what comes of it: a value, a ToolError, or a function to run."""

    tool: str
    args: Json
    outcome: Json | ToolError | Callable[[], Json]


@dataclass
class Clock:
    """Spans get lifelike durations without anyone waiting for them."""

    random: Random
    now_ns: int

    def wait(self, low_seconds: float, high_seconds: float) -> None:
        self.now_ns += int(self.random.uniform(low_seconds, high_seconds) * 1e9)


@dataclass(kw_only=True)
class TracedAgent:
    name: str
    instructions: str
    tools: Sequence[Json]
    tracer: Tracer
    clock: Clock
    attributes: dict[str, Json] = field(default_factory=dict)
    _history: list[Json] = field(default_factory=list)

    @contextmanager
    def turn(self, question: str) -> Iterator[Span]:
        """One run: from the user's message to the answer."""
        self._history.append({"role": "user", "parts": [{"type": "text", "content": question}]})
        with self._span("invoke_agent", self.name, {"gen_ai.agent.name": self.name, **self.attributes}) as span:
            yield span

    def call(self, *uses: Use, saying: str | None = None) -> None:
        """One model step. Its calls run side by side."""
        ids = [f"call_{self.clock.random.randbytes(6).hex()}" for _ in uses]
        asked = [
            {"type": "tool_call", "id": call_id, "name": use.tool, "arguments": use.args}
            for call_id, use in zip(ids, uses, strict=True)
        ]
        self._chat([{"type": "text", "content": saying}, *asked] if saying else asked, "tool_call")
        start = end = self.clock.now_ns
        for call_id, use in zip(ids, uses, strict=True):
            self.clock.now_ns = start
            response = {"type": "tool_call_response", "id": call_id, "response": self._execute(call_id, use)}
            self._history.append({"role": "tool", "parts": [response]})
            end = max(end, self.clock.now_ns)
        self.clock.now_ns = end

    def answer(self, text: str) -> str:
        self._chat([{"type": "text", "content": text}], "stop")
        return text

    def fail(self, error: ProviderError) -> None:
        with self._model_span():
            raise error

    def _chat(self, parts: list[Json], finish_reason: str) -> None:
        reply = {"role": "assistant", "parts": parts}
        with self._model_span() as span:
            output = json.dumps([{**reply, "finish_reason": finish_reason}])
            span.set_attributes({"gen_ai.output.messages": output, "gen_ai.usage.output_tokens": len(output) // 4})
        self._history.append(reply)

    @contextmanager
    def _model_span(self) -> Iterator[Span]:
        prompt = {
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": self.instructions}]),
            "gen_ai.tool.definitions": json.dumps(self.tools),
            "gen_ai.input.messages": json.dumps(self._history),
        }
        usage = {"gen_ai.usage.input_tokens": sum(map(len, prompt.values())) // 4}
        with self._span("chat", MODEL, {"gen_ai.request.model": MODEL, **prompt, **usage}, SpanKind.CLIENT) as span:
            self.clock.wait(0.3, 1.2)
            yield span

    def _execute(self, call_id: str, use: Use) -> Json:
        attributes = {
            "gen_ai.tool.name": use.tool,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": json.dumps(use.args),
        }
        try:
            with self._span("execute_tool", use.tool, attributes) as span:
                self.clock.wait(0.02, 0.3)
                if isinstance(use.outcome, ToolError):
                    raise use.outcome
                result = use.outcome() if callable(use.outcome) else use.outcome
                span.set_attribute("gen_ai.tool.call.result", result if isinstance(result, str) else json.dumps(result))
        except ToolError as error:
            return f"Error: {error}"
        return result

    @contextmanager
    def _span(
        self, operation: str, subject: str, attributes: dict[str, Json], kind: SpanKind = SpanKind.INTERNAL
    ) -> Iterator[Span]:
        attributes = {"gen_ai.operation.name": operation, **attributes}
        self.clock.wait(0.0005, 0.002)
        span = self.tracer.start_span(
            f"{operation} {subject}", kind=kind, attributes=attributes, start_time=self.clock.now_ns
        )
        try:
            with use_span(span, record_exception=False, set_status_on_exception=False):
                yield span
        except (ToolError, ProviderError) as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR, str(error))
            raise
        finally:
            span.end(self.clock.now_ns)
