"""PydanticAI: GenAI spans, with the answer and, in older releases, the tools' content under keys of its own."""

from functools import lru_cache

from monitor.dialects import definitions, genai
from monitor.dialects.step import Step
from monitor.dialects.values import first, loosely, mapping, sequence, text
from monitor.span import Span
from monitor.trajectory import Tool

KEYS = ("agent_name",)
SCOPE = "pydantic-ai"


def read(span: Span) -> Step | None:
    """Releases of 2025 give the agent's span no operation."""
    older = span.scope == SCOPE and "gen_ai.operation.name" not in span.attributes
    return genai.read_as("agent", span) if older else None


def refine(step: Step) -> Step:
    values = step.span.attributes
    if step.kind == "agent" and (answer := values.get("final_result")) is not None:
        step.paused = {"calls", "approvals"} <= mapping(loosely(answer)).keys()  # A DeferredToolRequests.
        step.outputs = None if step.paused else [{"role": "assistant", "content": text(answer)}]
    elif step.kind == "tool" and "tool_arguments" in values:
        step.called_with(values["tool_arguments"])
        step.returned(first(values, "tool_response"))
    elif step.kind == "model" and isinstance(parameters := values.get("model_request_parameters"), str):
        read_tools = _tools if len(parameters) <= definitions.LONGEST_CACHED else _tools.__wrapped__
        tools, step.answer_tools = read_tools(parameters)
        step.tools = step.tools or tools
    return step


@lru_cache(64)
def _tools(source: str) -> tuple[tuple[Tool, ...] | None, tuple[str, ...]]:
    parameters = mapping(loosely(source))
    offered = definitions.read(parameters.get("function_tools"))
    if offered.unreadable:
        return None, ("final_result",)  # The framework's default.
    return offered.tools, tuple(tool.name for tool in definitions.read(sequence(parameters.get("output_tools"))).tools)
