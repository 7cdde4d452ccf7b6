"""Genkit, which records every flow, model and tool as an action with an input and an output."""

from monitor.dialects.step import Kind, Step, agent_name
from monitor.dialects.values import count, first, label, loosely, mapping
from monitor.span import Span

KEYS = ("genkit:type",)

_KINDS: dict[str | None, Kind] = {
    "flow": "chain",
    "agent": "agent",
    "model": "model",
    "tool": "tool",
    "tool.v2": "tool",
}


def read(span: Span) -> Step | None:
    values = span.attributes
    name = label(values.get("genkit:name")) or label(span.name)
    action = label(first(values, "genkit:metadata:subtype", "genkit:type"))
    if action == "util" and name == "generate":  # The tool loop, which is the whole run when no flow encloses it.
        return Step(span, "chain")
    kind = _KINDS.get(action)
    if kind is None:
        return None
    step = Step(span, kind)
    given, returned = first(values, "genkit:input"), first(values, "genkit:output")
    if kind == "tool":
        step.name, step.paused = name, "genkit:metadata:interrupt" in values
        step.failed = values.get("genkit:state") == "error"
        step.called_with(given)
        step.returned(mapping(loosely(returned)).get("output", returned) if action == "tool.v2" else returned)
    elif kind == "model":
        step.model, step.inputs, step.outputs = name, loosely(given), loosely(returned)
        step.offer(mapping(step.inputs).get("tools"))
        usage = mapping(mapping(step.outputs).get("usage"))
        step.input_tokens, step.output_tokens = count(usage.get("inputTokens")), count(usage.get("outputTokens"))
    elif kind == "agent":
        step.agent = agent_name(name)
    else:
        step.name = name
    return step
