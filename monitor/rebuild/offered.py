"""The tools that each agent of a run was offered."""

from msgspec import structs

from monitor.dialects.definitions import offered_name
from monitor.dialects.values import mapping, tidy
from monitor.rebuild.calls import PartialCall
from monitor.rebuild.runs import Node
from monitor.rebuild.timeline import Timeline
from monitor.trajectory import Tool

_ByAgent = dict[str | None, dict[str, Tool]]


def offered(nodes: list[Node], timeline: Timeline, fallback_agent: str) -> tuple[tuple[Tool, ...] | None, bool]:
    """All the definitions in the spans, and whether they show for every call if its tool was offered.

    This also gives each call its schema, and renames calls of hosted tools to the names that were offered.
    """
    by_agent, listed = _definitions(nodes)
    names = {name for tools in by_agent.values() for name in tools}
    for line in (*timeline.context, *timeline.lines):
        if isinstance(line, PartialCall):
            line.tool = offered_name(line.tool, names)

    calls = [line for line in timeline.lines if isinstance(line, PartialCall) and line.handoff is None]
    listed_in_part = by_agent.keys() - listed
    with_a_list = set(by_agent)
    for call in calls:
        tool = _definition_for(call, by_agent)
        call.schema = tool and tool.parameters
        if tool is None and call.agent in with_a_list and _needs_no_listing(call, timeline):
            by_agent[call.agent][call.tool] = Tool(name=call.tool)
    complete = all(
        call.agent in listed or (call.agent in listed_in_part and call.tool in by_agent[call.agent]) for call in calls
    )
    return _flattened(by_agent, fallback_agent), complete


def _definition_for(call: PartialCall, by_agent: _ByAgent) -> Tool | None:
    """Its tool's definition. If that has no schema and the call's span has one, `by_agent` gets it too."""
    tool = by_agent.get(call.agent, {}).get(call.tool)
    if call.ran and call.ran.schema and not (tool and tool.parameters):
        tool = structs.replace(tool or Tool(name=call.tool), parameters=tidy(mapping(call.ran.schema)) or None)
        by_agent.setdefault(call.agent, {})[call.tool] = tool
    return tool


def _flattened(by_agent: _ByAgent, fallback_agent: str) -> tuple[Tool, ...] | None:
    """Tools name their agent only in a run that has several."""
    if len(by_agent) < 2:
        return next((tuple(tools.values()) for tools in by_agent.values()), None)
    each = ((agent or fallback_agent, tool) for agent, tools in by_agent.items() for tool in tools.values())
    return tuple(structs.replace(tool, agent=agent) for agent, tool in each)


def _definitions(nodes: list[Node]) -> tuple[_ByAgent, set[str | None]]:
    """Each agent's tools by name, and the agents whose lists are whole."""
    by_agent: _ByAgent = {}
    partial: set[str | None] = set()
    last = None
    for node in nodes:
        step, agent = node.step, node.agent
        if step.partial_tools:
            partial.add(agent)
        if step.tools is not None and (step.tools, agent) != last:
            last = step.tools, agent
            known = by_agent.setdefault(agent, {})
            for tool in step.tools:
                if tool.parameters is not None or tool.name not in known:
                    known[tool.name] = tool
    return by_agent, by_agent.keys() - partial


def _needs_no_listing(call: PartialCall, timeline: Timeline) -> bool:
    """A hosted tool, a sub-agent, or a tool that code ran with no model asking."""
    if call.request and call.request.hosted:
        return True
    if call.ran is None:
        return False
    from_code = call.request is None and timeline.models and not timeline.without_output and not call.ran.span.failed
    return bool(from_code) or call.ran.kind == "agent"
