"""Codex's own tracing. Spans give a turn's shape, and log records on spans beneath them give its content."""

from collections.abc import Mapping

from monitor.dialects.step import Step
from monitor.dialects.values import count, first, label, loosely, text
from monitor.span import Attributes, Span

KEYS = ("codex.turn.reasoning_effort", "codex.turn.phase", "codex.tool.phase")
LOGS = ("codex.user_prompt", "codex.tool_result")

_MOST_LEVELS = 8  # Between a log record's span and the step that it is about.


def read(span: Span) -> Step | None:
    values = span.attributes
    if values.get("codex.tool.phase") == "dispatch":
        step = Step(span, "tool", name=label(values.get("tool_name")), call_id=label(values.get("call_id")))
        step.outcome_known = False  # The span ends well even if the tool failed.
        return step
    if values.get("codex.turn.phase") == "sampling":
        return Step(span, "model")
    return Step(span, "agent", model=label(values.get("model"))) if span.name == "session_task.turn" else None


def gather(steps: Mapping[str, Step], spans: Mapping[str, Span]) -> None:
    """Gives each log record to the nearest step above it, and a turn's tokens to one of its model calls."""
    last_models: dict[str, Step] = {}
    for span in spans.values():
        if (step := steps.get(span.span_id)) and step.kind == "model":
            last_models[text(span.attributes.get("turn.id"))] = step
        for event in span.events:
            if event.name in LOGS and (owner := _nearest_step(span, steps, spans)):
                _take_log(owner, event.attributes)
    for turn in steps.values():
        values = turn.span.attributes
        if turn.kind == "agent" and (model := last_models.get(text(values.get("turn.id")))):
            model.input_tokens = count(values.get("codex.turn.token_usage.input_tokens"))
            model.output_tokens = count(values.get("codex.turn.token_usage.output_tokens"))


def _nearest_step(span: Span, steps: Mapping[str, Step], spans: Mapping[str, Span]) -> Step | None:
    for _ in range(_MOST_LEVELS):
        if span.span_id in steps or not (parent := spans.get(span.parent_id or "")):
            break
        span = parent
    return steps.get(span.span_id)


def _take_log(step: Step, values: Attributes) -> None:
    if step.kind == "agent" and (prompt := label(values.get("prompt"))) not in (None, "[REDACTED]"):
        step.request = step.request or prompt
    elif step.kind == "tool" and label(values.get("call_id")) == step.call_id:
        given = first(values, "arguments")
        is_free_text = given and not isinstance(loosely(given), dict)  # As `apply_patch` takes.
        step.called_with({"input": given} if is_free_text else given)
        step.returned(first(values, "output"))
        step.failed, step.outcome_known = text(values.get("success")) == "false", True
