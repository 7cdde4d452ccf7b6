"""MLflow Tracing, which writes every attribute as JSON."""

from collections.abc import Mapping

from monitor.dialects.step import Kind, Step, agent_name, with_langchain_metadata
from monitor.dialects.values import count, first, label, loosely, mapping
from monitor.span import Span

KEYS = ("mlflow.spanType",)

_CODEX_TURN = "codex_conversation"
_KINDS: dict[str | None, Kind] = {
    **dict.fromkeys(("CHAT_MODEL", "LLM"), "model"),
    **dict.fromkeys(("CHAIN", "WORKFLOW"), "chain"),
    "AGENT": "agent",
    "TOOL": "tool",
}


def read(span: Span) -> Step | None:
    values = span.attributes
    kind = _KINDS.get(label(loosely(values["mlflow.spanType"])))
    if kind is None:
        return None
    step = Step(span, kind)
    given, returned = first(values, "mlflow.spanInputs"), first(values, "mlflow.spanOutputs")
    if kind == "tool":
        step.name = label(loosely(values.get("tool_name"))) or label(span.name)
        step.call_id = label(loosely(first(values, "tool_call_id", "tool_id")))
        step.called_with(given)
        step.returned(returned)
    else:
        step.inputs, step.outputs = given, returned
    if kind == "model" or span.name == _CODEX_TURN:
        usage = mapping(loosely(values.get("mlflow.chat.tokenUsage")))
        step.model = label(loosely(first(values, "mlflow.llm.model", "model")))
        step.input_tokens, step.output_tokens = count(usage.get("input_tokens")), count(usage.get("output_tokens"))
        step.offer(first(values, "mlflow.chat.tools"))
    elif kind == "agent":
        step.agent = agent_name(span.name)
    elif kind == "chain":
        step.name = agent_name(span.name)
    return with_langchain_metadata(step, loosely(values.get("metadata")))


def gather(steps: Mapping[str, Step], spans: Mapping[str, Span]) -> None:
    """Ignores MLflow's model spans for Codex: replies with only calls have none, and the turn's span has it all."""
    for step in steps.values():
        if step.kind == "model" and (parent := spans.get(step.span.parent_id or "")) and parent.name == _CODEX_TURN:
            step.kind, step.inputs, step.outputs = "chain", None, None
