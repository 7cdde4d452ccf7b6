"""OpenTelemetry's GenAI conventions, old and new: content in attributes, span events or log records."""

from typing import Any

from monitor.dialects import shapes
from monitor.dialects.step import Kind, Step, agent_name
from monitor.dialects.values import Lazy, count, entries, first, label, loosely, mapping, rows
from monitor.span import Attributes, Event, Span

KEYS = ("gen_ai.operation.name", "gen_ai.tool.name", "gen_ai.request.model")

DETAILS = "gen_ai.client.inference.operation.details"
CHOICE = "gen_ai.choice"
MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}

_KINDS: dict[str | None, Kind] = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "call_llm"), "model"),
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "invoke_workflow": "chain",
    "agent_handoff": "handoff",
}


def read(span: Span) -> Step | None:
    values = span.attributes
    if operation := label(values.get("gen_ai.operation.name")):
        kind = _KINDS.get(operation)
    elif "gen_ai.tool.name" in values:
        kind = "tool"
    else:
        kind = None if "embed" in span.name.lower() else "model"
    return read_as(kind, span) if kind else None


def read_as(kind: Kind, span: Span) -> Step:
    """Reads the GenAI attributes of a span whose kind the caller has decided."""
    values = _with_details(span) if span.events else span.attributes
    step = Step(span, kind, agent=agent_name(values.get("gen_ai.agent.name")))
    if kind == "handoff":
        step.agent = label(values.get("gen_ai.handoff.to_agent"))
    elif kind == "tool":
        step.name = label(values.get("gen_ai.tool.name")) or label(span.name.removeprefix("execute_tool").strip())
        step.call_id = label(values.get("gen_ai.tool.call.id"))
        step.called_with(first(values, "gen_ai.tool.call.arguments"))
        step.returned(first(values, "gen_ai.tool.call.result"))
    else:
        _read_exchange(step, values)
    return step


def _read_exchange(step: Step, values: Attributes) -> None:
    step.inputs = first(values, "gen_ai.input.messages", "gen_ai.prompt")
    step.outputs = first(values, "gen_ai.output.messages", "gen_ai.completion")
    step.instructions = first(values, "gen_ai.system_instructions")
    step.offer(first(values, "gen_ai.tool.definitions"))
    if step.tools is None and step.kind == "model":
        _offer_indexed(step, values)
    if step.inputs is None:
        step.inputs = _indexed(values, "gen_ai.prompt.", "user") or _logged_inputs(step.span) or None
    if step.outputs is None:
        step.outputs = _indexed(values, "gen_ai.completion.", "assistant") or _logged_choice(step.span) or None
    if step.kind == "chain":
        step.name = agent_name(values.get("gen_ai.workflow.name"))
        return
    step.model = label(first(values, "gen_ai.request.model", "gen_ai.response.model"))
    step.input_tokens = count(first(values, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"))
    step.output_tokens = count(first(values, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"))
    previous = first(values, "gen_ai.request.previous_response.id", "gen_ai.request.previous_response_id")
    step.partial_history = bool(previous) or is_response_id(values.get("gen_ai.conversation.id"))


def _offer_indexed(step: Step, values: Attributes) -> None:
    """OpenLLMetry and LiteLLM flatten the definitions, so the limit on attributes may drop some."""
    fields = ("name", "description", "parameters")
    if offered := rows(values, "llm.request.functions.", fields) or rows(values, "gen_ai.tool.", fields):
        step.offer(offered)
        declared = count(values.get("litellm.request.tools.declared")) or 0
        step.partial_tools |= bool(step.span.dropped_attributes) or declared > len(offered)


def is_response_id(conversation: object) -> bool:
    """With history kept by OpenAI, some clients give the previous response's id as the conversation."""
    return isinstance(conversation, str) and conversation.startswith("resp_")


def _with_details(span: Span) -> Attributes:
    """The span's attributes, overridden by those of its content events, which are more complete."""
    values = dict(span.attributes)
    for event in span.events:
        if event.name in (DETAILS, "gen_ai.content.prompt", "gen_ai.content.completion"):
            details = {**mapping(event.body), **event.attributes}
            if "gen_ai.input.messages" not in details and "gen_ai.tool.definitions" in values:
                details.pop("gen_ai.tool.definitions", None)
            values |= details
    return values


def _indexed(values: Attributes, prefix: str, role: str) -> Lazy:
    """Messages as `gen_ai.prompt.0.role`, from before the conventions had JSON."""

    def message(index: int) -> dict[str, Any]:
        at = f"{prefix}{index}."
        speaker, content = values.get(at + "role", role), values.get(at + "content")
        return {
            "role": role if speaker == "unknown" else speaker,  # OpenLLMetry's role for a streamed message.
            "content": content if speaker == "tool" else _content(content),
            "tool_call_id": values.get(at + "tool_call_id"),
            "tool_calls": rows(values, at + "tool_calls.", ("id", "name", "arguments")),
        }

    return Lazy(entries(values, prefix, ("role", "content", "tool_calls.0.name")), message)


def _content(value: Any) -> Any:
    """Parses content blocks that were written as JSON text. Other JSON, such as a structured answer, stays text."""
    blocks = loosely(value) if isinstance(value, str) and value.startswith("[{") else None
    return blocks if isinstance(blocks, list) and shapes.read({"role": "user", "parts": blocks}) else value


def _logged_inputs(span: Span) -> list[dict[str, Any]]:
    return [_logged(event, MESSAGE_EVENTS[event.name]) for event in span.events if event.name in MESSAGE_EVENTS]


def _logged_choice(span: Span) -> list[dict[str, Any]]:
    return [_logged(event, "assistant") for event in span.events if event.name == CHOICE][:1]


def _logged(event: Event, role: str) -> dict[str, Any]:
    body = mapping(loosely(event.body)) or mapping(loosely(event.attributes.get("gen_ai.event.content")))
    body = body or event.attributes
    message = body.get("message", body)
    if not isinstance(message, dict):
        message = {"content": message}
    content = message.get("content")
    if isinstance(content, dict) and "parts" in content:
        return {"role": role, **content}
    if role != "tool" or event.body is None:
        content = _content(content)
    return {**message, "role": role, "content": content}
