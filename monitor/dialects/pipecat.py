"""Pipecat's voice pipelines. No tool has a span, and a model span's output is only its words.

A whole conversation is one run: a call shows only in the next model call's input, which may be in the next turn.
"""

from monitor.dialects import genai
from monitor.dialects.step import Step
from monitor.dialects.values import first, label, loosely
from monitor.span import Span

SCOPE = "pipecat"

# Speech-to-speech services have a span for each response, which names its calls under one of these keys.
_CALL_NAMES = ("tool.all_function_names", "function_calls.all_names")


def read(span: Span) -> Step | None:
    values = span.attributes
    if listed := label(first(values, *_CALL_NAMES)):
        calls = [{"name": name} for name in listed.split(",")]
        if isinstance(loosely(values.get("tool.arguments")), dict):  # The first call's, unless Pipecat cut them.
            calls[0]["arguments"] = values["tool.arguments"]
        step = genai.read_as("model", span)
        step.outputs = [{"role": "assistant", "tool_calls": calls}]
        return step
    if values.get("gen_ai.operation.name") != "chat":
        return genai.read(span)
    step = genai.read_as("model", span)
    step.inputs = first(values, "input")
    step.offer(first(values, "tools"))
    if words := first(values, "output"):
        step.outputs = [{"role": "assistant", "content": words}]
    return step
