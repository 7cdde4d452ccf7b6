"""LangSmith's OpenTelemetry export: every run's input in `gen_ai.prompt`, and its output in `gen_ai.completion`."""

from monitor.dialects import genai
from monitor.dialects.step import Kind, Step, agent_name, prefixed, with_langchain_metadata
from monitor.dialects.values import first, label, loosely, mapping
from monitor.span import Span

KEYS = ("langsmith.span.kind",)

_KINDS: dict[str | None, Kind] = {"llm": "model", "tool": "tool", "chain": "chain"}


def read(span: Span) -> Step | None:
    values = span.attributes
    kind = _KINDS.get((label(values["langsmith.span.kind"]) or "").lower())
    if kind is None:
        return None
    step = genai.read_as(kind, span)
    if kind == "tool" and step.args is None:
        step.called_with(first(values, "gen_ai.prompt"))
        returned = loosely(first(values, "gen_ai.completion"))
        if returned != {}:  # A failed call's output is {}.
            step.returned(returned["output"] if mapping(returned).keys() == {"output"} else returned)
    elif kind == "chain":
        step.name = agent_name(span.name)
    return with_langchain_metadata(step, prefixed(span, "langsmith.metadata."))
