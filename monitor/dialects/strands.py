"""Strands Agents: GenAI spans whose events, on a tool's span, hold its arguments and result."""

from monitor.dialects import definitions, genai, shapes
from monitor.dialects.step import Step
from monitor.dialects.values import first, loosely

SCOPE = "strands"


def refine(step: Step) -> Step:
    values = step.span.attributes
    if step.kind == "tool":
        events = {event.name: event.attributes for event in step.span.events}
        if step.args is None:
            step.called_with(first(events.get("gen_ai.tool.message", {}), "content"))
        blocks = step.result or loosely(first(events.get(genai.CHOICE, {}), "message"))
        step.returned(shapes.unblocked(blocks))
        step.failed |= first(values, "gen_ai.tool.status", "tool.status") == "error"
        step.schema = loosely(values.get("gen_ai.tool.json_schema"))
    elif step.kind == "agent":
        step.instructions = step.instructions or first(values, "system_prompt")
        if step.tools is None:
            step.offer(definitions.from_names(values.get("gen_ai.agent.tools")))
    return step
