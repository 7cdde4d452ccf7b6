"""OpenLLMetry (Traceloop): GenAI attributes where it has them, and envelopes of its own around tools and workflows."""

from monitor.dialects import genai
from monitor.dialects.step import Kind, Step, agent_name, prefixed, with_langchain_metadata
from monitor.dialects.values import first, label, loosely, mapping
from monitor.span import Span

KEYS = ("traceloop.span.kind", "llm.request.type")

_KINDS: dict[str | None, Kind] = {
    **dict.fromkeys(("workflow", "agent"), "agent"),
    **dict.fromkeys(("chat", "completion", "acompletion"), "model"),
    "task": "chain",
    "tool": "tool",
}


def read(span: Span) -> Step | None:
    values = span.attributes
    kind = _KINDS.get(label(first(values, "llm.request.type", "traceloop.span.kind")))
    if kind is None and "gen_ai.completion.0.role" in values:
        kind = "model"  # The type of request is unknown, but a model answered it.
    if kind is None:
        return None
    step = genai.read_as(kind, span)
    name = values.get("traceloop.entity.name")
    given, returned = first(values, "traceloop.entity.input"), first(values, "traceloop.entity.output")
    if kind == "model":
        step.partial_tools |= bool(span.dropped_attributes)
    elif kind == "tool":
        step.name = label(values.get("gen_ai.tool.name")) or label(name) or step.name
        if given is not None:
            step.called_with(given)
            _unwrap_arguments(step)
        if returned is not None:
            envelope = mapping(loosely(returned))
            step.returned(envelope["output"] if envelope.keys() == {"output", "kwargs"} else returned)
    else:
        step.inputs, step.outputs = step.inputs or given, step.outputs or returned
        if kind == "agent":
            step.agent = step.agent or agent_name(name)
        else:
            step.name = agent_name(name)
    return with_langchain_metadata(step, prefixed(span, "traceloop.association.properties."))


def _unwrap_arguments(step: Step) -> None:
    envelope = mapping(step.args)
    if {"input_str", "tags", "metadata"} <= envelope.keys():  # From LangChain's callback.
        step.called_with(first(envelope, "inputs", "input_str"))
    elif envelope.keys() == {"args", "kwargs"}:  # From the @tool decorator; positional arguments have no names.
        step.args = None if envelope["args"] else envelope["kwargs"]
