"""The OpenAI Agents SDK, under any of its three instrumentations."""

from monitor.dialects import shapes
from monitor.dialects.step import Step
from monitor.dialects.values import Lazy, Unreadable, keywords, loosely, mapping, sequence, text
from monitor.span import Span
from monitor.trajectory import Json

_V2 = "opentelemetry.instrumentation.openai_agents"
SCOPE = (_V2, "opentelemetry.instrumentation.genai.openai_agents", "openinference.instrumentation.openai_agents")


def refine(step: Step) -> Step:
    span = step.span
    if step.kind == "agent" and _is_trace(span):
        step.kind, step.name, step.agent = "chain", step.agent, None
    step.solo = step.kind == "agent" and step.agent is not None  # After a handoff, the next agent is a sibling.
    if step.kind == "tool" and step.name:
        step.name = _without_namespace(step.name)
    if step.kind == "tool" and step.args is not None and not span.dropped_attributes:
        # A call that needs approval gets a span too, which ends without a result.
        step.paused = "output.value" not in span.attributes and "gen_ai.tool.call.result" not in span.attributes
    elif step.kind in ("model", "agent") and step.outputs is not None and span.scope.startswith(_V2):
        _read_reprs(step)
    elif (
        step.kind == "model" and isinstance(step.inputs, Lazy) and _is_chat(given := span.attributes.get("input.value"))
    ):
        step.inputs = given  # OpenInference numbers calls across messages, so its flattened copy is hard to read.
    return step


def _is_chat(value: Json) -> bool:
    if isinstance(value, list):
        return any("tool_call_id" in mapping(message) for message in reversed(value))
    return isinstance(value, str) and value.startswith("[{") and value.endswith("}]") and '"tool_call_id"' in value


def _is_trace(span: Span) -> bool:
    """OpenInference gives the SDK's whole trace the kind AGENT, under the workflow's name."""
    keys = span.attributes.keys()
    return "openinference.span.kind" in keys and keys.isdisjoint(("agent.name", "graph.node.id"))


def _without_namespace(name: str) -> str:
    """Drops the namespace from a span's `crm.find`, as the model does. OpenAI allows no dot in a tool's own name."""
    return name.rpartition(".")[2] or name


def _read_reprs(step: Step) -> None:
    """The `-v2` instrumentation writes a model's calls as text."""
    try:
        messages = shapes.messages(step.outputs, "assistant")
    except Unreadable:
        return
    parts = [part for message in messages for part in sequence(mapping(message).get("parts"))]
    step.outputs = [message for part in parts for message in _messages(part)]
    # With the Responses API, its inputs have no calls or results.
    history = text(step.inputs) if step.kind == "model" and isinstance(step.inputs, str | list) else ""
    step.partial_history = '"assistant"' in history and '"tool_call"' not in history


def _messages(part: Json) -> list[Json]:
    words = mapping(part).get("content")
    if isinstance(words, str):
        if words.startswith("ResponseFunctionToolCall("):
            return [{**keywords(words), "type": "function_call"}]
        if words.startswith("ResponseReasoningItem("):
            return []
        reply = mapping(loosely(words)) if words.startswith("{'") else {}
        if "tool_calls" in reply:
            return [reply]
        if reply.get("object") == "response":
            return sequence(reply.get("output"))
    return [{"role": "assistant", "parts": [part]}]
