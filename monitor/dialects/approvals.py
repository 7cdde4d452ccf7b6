"""How frameworks show that a call waits for a person, and what that person decided."""

import re

from monitor.dialects.items import Reply, Request
from monitor.dialects.step import Step, failure
from monitor.dialects.values import label, loosely, mapping, sequence
from monitor.trajectory import Approval, Json

ATTRIBUTE = "toolwatch.approval"  # On a tool's span, from an application that asks for approval in its own way.

_DECISIONS: dict[str, Approval] = {
    **dict.fromkeys(("true", "yes", "y", "approve", "approved", "accept", "continue"), "approved"),
    **dict.fromkeys(("edit", "edited", "update"), "edited"),
    **dict.fromkeys(("false", "no", "n", "reject", "rejected", "deny", "denied", "ignore"), "rejected"),
}
# What LangChain, PydanticAI and the OpenAI Agents SDK tell the model in place of a result.
_REJECTED = re.compile(
    r"User rejected the tool call for `|The tool call was denied\.$|Tool execution was not approved\.$"
)
_EDITED = "Note: a human reviewer replaced this tool call"


def in_reply(reply: Reply) -> Approval | None:
    if not isinstance(reply.value, str):
        return None
    return "rejected" if _REJECTED.match(reply.value) else "edited" if reply.value.startswith(_EDITED) else None


def on_span(tool: Step) -> Approval | None:
    stated = tool.span.attributes.get(ATTRIBUTE)
    return tool.approval if stated is None else _decision(stated)


def resumed_with(top: Step) -> list[Approval | None]:
    """The decisions in LangGraph's `Command(resume=...)`, in the order of the calls that waited."""
    if isinstance(top.inputs, str) and '"resume"' not in top.inputs:
        return []
    given = mapping(loosely(top.inputs))
    value = (mapping(given.get("inputs") or given.get("input")) or given).get("resume")
    if value is None:
        return []
    answers = sequence(mapping(value).get("decisions")) or sequence(value) or [value]
    return [_decision(answer) for answer in answers]


def _decision(answer: Json) -> Approval | None:
    if isinstance(answer, dict):
        answer = next((answer[key] for key in ("type", "action", "approved", "decision") if key in answer), None)
    return _DECISIONS.get(str(answer).strip().lower()) if isinstance(answer, str | bool) else None


def tool_awaits_approval(tool: Step) -> bool:
    """Whether a paused tool will run only if a person approves it.

    A tool that calls LangGraph's `interrupt()` may be asking anything, and runs again whatever the answer is.
    """
    problem = failure(tool.span)
    return problem.kind.endswith("ApprovalRequired") if problem else tool.paused


def awaits_approval(paused: Step, request: Request, *, only_request: bool) -> bool:
    """Whether this request is one that a paused run put to a person. Others of its step may only be held up."""
    deferred = mapping(loosely(paused.span.attributes.get("final_result")))
    if "approvals" in deferred:  # PydanticAI
        return request.id in {label(mapping(call).get("tool_call_id")) for call in sequence(deferred["approvals"])}
    problem = failure(paused.span)
    question = (problem and problem.message) or ""
    if "'action_requests'" in question:  # LangChain's HumanInTheLoopMiddleware
        return f"'action_name': {request.tool!r}" in question
    return only_request and paused.kind != "tool"


def pauses_unmarked(top: Step) -> bool:
    """LangGraph's `interrupt_before` leaves no mark, nor does any pause under some instrumentations.

    Such a graph ends without an error, on calls that never ran.
    """
    is_graph = top.conversation is not None or "langchain" in top.span.scope
    return is_graph and top.kind in ("agent", "chain") and failure(top.span) is None
