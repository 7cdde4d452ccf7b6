"""Finds spans that look like calls and attributes that look like content, but went unread, so a gap can name them."""

import re
from typing import NamedTuple

from monitor.dialects import adk, shapes
from monitor.dialects.step import Step
from monitor.dialects.values import WITHHELD, Unreadable, first, label, loosely, text
from monitor.span import Span

# Names that hand-written spans and smaller frameworks give a tool. They are not enough to say that it ran.
KEYS = ("tool.name", "tool_name", "toolName", "tool_call.name", "tool.call.name", "tool_call.function.name")

_NAMES = ("gen_ai.tool.name", *KEYS)
_KINDS = (
    *("gen_ai.operation.name", "openinference.span.kind", "langsmith.span.kind", "langfuse.observation.type"),
    *("mlflow.spanType", "traceloop.span.kind", "ai.operationId"),
)
_TOOL_KIND = re.compile(r"(^|[\W_])(tool|function)([\W_]?(call|use|execution))?$", re.IGNORECASE)
_INPUT = re.compile(r"(^|[._:])(inputs?|args|arguments|params|prompt|(?<!output.)messages|request)$")
_OUTPUT = re.compile(r"(^|[._:])(outputs?|output.messages|result|completion|response|tool_calls)$")


class PossibleCall(NamedTuple):
    span: Span
    tool: str
    attribute: str  # The one that suggests it.


def possible_calls(span: Span) -> list[PossibleCall]:
    """The calls that a span of no known kind seems to record."""
    values = span.attributes
    for key in _NAMES:
        if tool := label(loosely(values.get(key))):
            return [] if tool in adk.MERGED_CALLS else [PossibleCall(span, tool, key)]
    for key in _KINDS:
        if _TOOL_KIND.search((label(loosely(values.get(key))) or "")[-40:]):
            return [PossibleCall(span, text(span.name).rpartition(" ")[2], key)]
    try:
        messages = shapes.messages(first(values, "gen_ai.output.messages") or [], "assistant")
    except Unreadable:
        return []
    said = (item for message in messages for item in shapes.read(message))
    return [PossibleCall(span, item.tool, "gen_ai.output.messages") for item in said if type(item) is shapes.Request]


def unread_content(step: Step) -> list[str]:
    """The attributes that seem to hold the input or output which this step lacks."""
    given, returned = (step.args, step.result) if step.kind == "tool" else (step.inputs, step.outputs)
    lacking = [pattern for pattern, value in ((_INPUT, given), (_OUTPUT, returned)) if value is None]
    return [
        key
        for key, value in step.span.attributes.items()
        if isinstance(value, str | list | dict) and value not in (*WITHHELD, "", "{}", "[]", "null", [], {})
        if any(pattern.search(key) for pattern in lacking)
    ]
