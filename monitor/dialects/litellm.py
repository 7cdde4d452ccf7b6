"""LiteLLM's `otel` callback, in its SDK and its proxy: GenAI spans, whose operation may be `acompletion` or such."""

import re

from monitor.dialects import genai, shapes
from monitor.dialects.step import Step
from monitor.dialects.values import Unreadable, first, label, rows
from monitor.span import Span

KEYS = ("litellm.call_id",)

_MODEL_CALL = re.compile(r"chat|anthropic_messages|a?((text_)?completion|responses|generate_content(_stream)?)")
_CALL = ("function_call.name", "function_call.arguments")


def read(span: Span) -> Step | None:
    values = span.attributes
    if not _MODEL_CALL.fullmatch(label(first(values, "gen_ai.operation.name", "llm.request.type")) or ""):
        return None
    step = genai.read_as("model", span)
    if span.scope != "litellm" and span.name != "litellm_request":
        step.problem = "LiteLLM wrote each model call over the last; set USE_OTEL_LITELLM_REQUEST_SPAN=true"
        step.hides_calls = True
    elif calls := rows(values, "gen_ai.completion.", _CALL):
        _add_calls(step, calls)
    return step


def _add_calls(step: Step, calls: list[dict[str, object]]) -> None:
    """The first version of the callback leaves calls out of the output message, and lists them beside it."""
    try:
        messages = shapes.messages(step.outputs or [], "assistant")
    except Unreadable:
        return
    if not any(type(item) is shapes.Request for message in messages for item in shapes.read(message)):
        step.outputs = [*messages, {"role": "assistant", "tool_calls": calls}]
