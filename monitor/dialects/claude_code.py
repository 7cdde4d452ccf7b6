"""Claude Code's own tracing, which the Claude Agent SDK shares. Most content is in log records on the turn's span."""

from collections.abc import Mapping

from msgspec import structs

from monitor.dialects import genai
from monitor.dialects.step import Step
from monitor.dialects.values import count, first, label, text
from monitor.span import Attributes, Span

SCOPE = "com.anthropic.claude_code"
KEYS = ("user_prompt",)
LOGS = ("tool_result", "assistant_response")


def read(span: Span) -> Step | None:
    values = span.attributes
    if span.name == "claude_code.interaction":
        return Step(span, "agent", request=_words(values, "user_prompt"))
    if span.name == "claude_code.llm_request":
        step = genai.read_as("model", span)
        step.input_tokens, step.output_tokens = count(values.get("input_tokens")), count(values.get("output_tokens"))
        step.partial_tools = True  # MCP servers' tools are loaded on demand, and are not in the list.
        if step.outputs is None and values.get("stop_reason") == "end_turn":
            step.outputs = []  # It asked for no call.
        return step
    return _tool(span) if span.name == "claude_code.tool" else None


def _tool(span: Span) -> Step:
    values = span.attributes
    step = genai.read_as("tool", span)
    step.name = label(values.get("tool_name")) or step.name  # Only this one names an MCP tool's server.
    step.call_id = step.call_id or label(values.get("tool_use_id"))
    if step.args is None and (command := first(values, "full_command")):
        step.args = {"command": text(command)}
    for event in span.events:
        if event.name == "tool.output":
            step.returned(first(event.attributes, "output", *(("content",) if step.name == "Read" else ())))
    return step


def gather(steps: Mapping[str, Step], spans: Mapping[str, Span]) -> None:
    """Gives each call the outcome from the spans beneath it, and its arguments from the turn's log records."""
    calls = {step.call_id: step for step in steps.values() if step.kind == "tool" and step.call_id}
    for span in spans.values():
        if (parent := steps.get(span.parent_id or "")) and parent.kind == "tool":
            _take_outcome(parent, span)
        for event in span.events:
            values = event.attributes
            if event.name == "tool_result" and "tool_input" in values:
                if call := calls.get(label(values.get("tool_use_id")) or ""):
                    call.called_with(values["tool_input"])
            elif event.name == "assistant_response" and span.span_id in steps and (words := _words(values, "response")):
                steps[span.span_id].outputs = [{"role": "assistant", "content": words}]


def _words(values: Attributes, key: str) -> str | None:
    words = label(values.get(key))
    return None if words == "<REDACTED>" else words


def _take_outcome(call: Step, part: Span) -> None:
    values = part.attributes
    if part.name == "claude_code.tool.execution" and part.failed:
        call.span = structs.replace(call.span, failed=True, status_message=part.status_message)
    elif part.name == "claude_code.tool.blocked_on_user":
        decision = values.get("decision")
        if text(values.get("source")).startswith("user") and decision in ("accept", "reject"):
            call.approval = "approved" if decision == "accept" else "rejected"
        elif decision == "reject":
            call.span = structs.replace(call.span, failed=True, status_message="The permission settings denied it.")
