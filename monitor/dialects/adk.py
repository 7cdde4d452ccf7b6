"""Google's Agent Development Kit: GenAI spans, with Gemini requests under keys of its own in the legacy schema."""

from monitor.dialects import genai, shapes
from monitor.dialects.step import Step
from monitor.dialects.values import Unreadable, first, label, loosely, mapping, sequence
from monitor.span import Span
from monitor.trajectory import Json

KEYS = ("gcp.vertex.agent.llm_request",)
SCOPE = "gcp.vertex.agent"
MERGED_CALLS = ("(merged tools)", "(merged)")  # Names of a span that sums up parallel calls, which have their own.


def read(span: Span) -> Step | None:
    values = span.attributes
    if "gen_ai.tool.name" in values or "gcp.vertex.agent.tool_call_args" in values:
        step = genai.read_as("tool", span)
        # With content off, every one of these keys holds "{}".
        if (response := values.get("gcp.vertex.agent.tool_response")) != "{}":
            step.returned(response)
        if (args := values.get("gcp.vertex.agent.tool_call_args")) != "{}" or step.result is not None:
            step.called_with(args)
        return step
    step = genai.read_as("model", span)
    request, response = (first(values, f"gcp.vertex.agent.llm_{part}") for part in ("request", "response"))
    if request not in (None, "{}"):
        step.inputs = loosely(request)
        config = mapping(mapping(step.inputs).get("config"))
        step.instructions = config.get("system_instruction")
        step.offer(config.get("tools"))
    if response not in (None, "{}"):
        step.outputs = response
    return step


def encloses_run(parent: Span, step: Step) -> bool:
    """The legacy schema's run is a span with no attributes, under which agents hand over to one another."""
    return parent.name == "invocation" and step.kind == "agent" and step.span.scope == SCOPE


def refine(step: Step) -> Step | None:
    if step.kind == "model" and step.inputs is not None:
        _clean_history(step)
    elif step.kind == "tool":
        if step.name in MERGED_CALLS:
            return None
        if step.name == "transfer_to_agent":
            step.kind, step.agent = "handoff", label(mapping(step.args).get("agent_name"))
        else:
            step.returned(_bare(step.result))
    return step


def _bare(result: Json) -> Json:
    """ADK wraps a result that is not a dict."""
    return result["result"] if mapping(result).keys() == {"result"} else result


def _clean_history(step: Step) -> None:
    try:
        messages = shapes.messages(step.inputs, "user")
    except Unreadable:
        return
    step.inputs = [_with_bare_results(message) for message in messages if not _is_quoted(message)]
    step.partial_history |= len(step.inputs) < len(messages)


def _with_bare_results(message: Json) -> Json:
    parts = [mapping(part) for part in sequence(mapping(message).get("parts"))]
    replies = [mapping(first(part, "function_response", "functionResponse")) or part for part in parts]
    if not replies or not all("response" in reply for reply in replies):
        return message
    bare = [{**reply, "type": "tool_call_response", "response": _bare(reply["response"])} for reply in replies]
    return {"role": "tool", "parts": bare}


def _is_quoted(message: Json) -> bool:
    """After a transfer, ADK quotes other agents' turns in a user message that begins "For context:"."""
    parts = mapping(message).get("parts")
    opening = first(mapping(parts[0]), "text", "content") if isinstance(parts, list) and len(parts) > 1 else None
    return isinstance(opening, str) and opening.startswith("For context:")
