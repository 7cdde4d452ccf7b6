"""The tools that each agent of a run was offered."""

from msgspec import structs

from monitor.dialects.definitions import offered_name
from monitor.dialects.values import mapping, tidy
from monitor.rebuild.runs import Node
from monitor.rebuild.story import Story
from monitor.rebuild.timeline import Draft
from monitor.trajectory import Tool

_ByAgent = dict[str | None, dict[str, Tool]]


def offered(nodes: list[Node], story: Story, fallback_agent: str) -> tuple[tuple[Tool, ...] | None, bool]:
    """All the definitions on the wire, and whether they settle for each call whether its tool was offered.

    Calls of hosted tools take the names under which those were offered.
    """
    by_agent, listed = _definitions(nodes)
    names = {name for tools in by_agent.values() for name in tools}
    for line in (*story.context, *story.lines):
        if isinstance(line, Draft):
            line.tool = offered_name(line.tool, names)

    drafts = [line for line in story.lines if isinstance(line, Draft) and line.handoff is None]
    in_part = by_agent.keys() - listed
    for draft in drafts:
        own = by_agent.get(draft.agent, {}).get(draft.tool)
        if draft.ran and draft.ran.schema and not (own and own.parameters):
            own = structs.replace(own or Tool(name=draft.tool), parameters=tidy(mapping(draft.ran.schema)) or None)
            by_agent.setdefault(draft.agent, {})[draft.tool] = own
        draft.schema = own and own.parameters
        if own is None and (draft.agent in listed or draft.agent in in_part) and _needs_no_listing(draft, story):
            by_agent[draft.agent][draft.tool] = Tool(name=draft.tool)
    complete = all(
        draft.agent in listed or (draft.agent in in_part and draft.tool in by_agent[draft.agent]) for draft in drafts
    )

    if len(by_agent) < 2:
        return next((tuple(tools.values()) for tools in by_agent.values()), None), complete
    each = ((agent or fallback_agent, tool) for agent, tools in by_agent.items() for tool in tools.values())
    return tuple(structs.replace(tool, agent=agent) for agent, tool in each), complete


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


def _needs_no_listing(draft: Draft, story: Story) -> bool:
    """A hosted tool, a sub-agent, or a tool that code ran with no model asking."""
    if draft.request and draft.request.hosted:
        return True
    if draft.ran is None:
        return False
    from_code = draft.request is None and story.models and not story.unheard and not draft.ran.span.failed
    return bool(from_code) or draft.ran.kind == "agent"
