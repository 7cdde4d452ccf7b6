"""OpenInference, and what its instrumentors for LangChain, LlamaIndex and CrewAI each do differently."""

from collections.abc import Sequence
from typing import Any

from monitor.dialects.step import Kind, Step, agent_name, with_langchain_metadata
from monitor.dialects.values import (
    Lazy,
    count,
    entries,
    first,
    is_cut,
    keywords,
    label,
    loosely,
    mapping,
    rows,
    sequence,
    text,
)
from monitor.span import Span
from monitor.trajectory import Json

KEYS = ("openinference.span.kind",)

_KINDS: dict[str | None, Kind] = {"AGENT": "agent", "CHAIN": "chain", "LLM": "model", "TOOL": "tool"}
_PART = ("message_content.type", "message_content.text")
_CALL = ("tool_call.id", "tool_call.function.name", "tool_call.function.arguments")


def read(span: Span) -> Step | None:
    values = span.attributes
    kind = _KINDS.get(label(values["openinference.span.kind"]))
    if kind is None or span.name.endswith("._prepare_chat_with_tools"):  # LlamaIndex marks that one as a model call.
        return None
    framework = span.scope.rpartition(".")[2]
    given, returned = first(values, "input.value"), first(values, "output.value")
    # LangChain's instrumentor gives the kind AGENT to anything with "agent" in its name.
    if kind == "tool" or (kind == "agent" and "tool.name" in values):
        step = _tool(span, framework, given, returned)
    elif kind == "model":
        step = _model(span, given, returned)
    else:
        step = _group(Step(span, kind, inputs=given, outputs=returned), framework)
    if framework == "langchain":
        metadata = mapping(loosely(values.get("metadata")))
        if step.kind == "agent" and metadata.get("langgraph_node") == span.name:
            step.kind, step.agent = "chain", None
        with_langchain_metadata(step, metadata)
    return step


def _tool(span: Span, framework: str, given: Json, returned: Json) -> Step:
    values = span.attributes
    if "tool.name" not in values and span.name.startswith("handoff"):
        return Step(span, "handoff", agent=label(span.name.partition("handoff to ")[2]))
    step = Step(span, "tool", name=label(values.get("tool.name")) or label(span.name))
    step.call_id = label(first(values, "tool.id", "tool_call.id"))
    step.called_with(given)
    step.returned(returned)
    if framework == "llama_index" and "kwargs" in mapping(step.args):
        positional = sequence(step.args.get("args"))
        step.args = step.args["kwargs"] or (positional[0] if len(positional) == 1 else None if positional else {})
    if framework == "llama_index" and "raw_output" in mapping(output := step.result):
        step.failed = output.get("is_error") is True
        step.returned(output["raw_output"])
    schema = mapping(loosely(values.get("tool.parameters")))
    if schema.get("type") == "object" and schema != step.args:  # Agno puts the arguments there.
        step.schema = schema
    return step


def _model(span: Span, request: Json, response: Json) -> Step:
    values = span.attributes
    step = Step(span, "model", model=label(values.get("llm.model_name")))
    step.input_tokens = count(values.get("llm.token_count.prompt"))
    step.output_tokens = count(values.get("llm.token_count.completion"))

    # The provider's own request has error flags that the flattened copy lacks, and outlasts the attribute limit.
    given = loosely(request)
    body = mapping(given)
    if _is_whole_request(given):
        step.inputs = given
        step.instructions = _instructions(body)
    else:
        step.inputs = _messages(span, "llm.input_messages.") or request
        step.partial_history = bool(span.dropped_attributes)
    step.partial_history |= bool(body.get("previous_response_id"))

    flattened = _messages(span, "llm.output_messages.")
    step.outputs = response if not flattened or (span.dropped_attributes and not is_cut(response)) else flattened
    if _is_whole_response(returned := loosely(response)):
        step.outputs = returned
    if span.dropped_attributes and not response:
        step.outputs = None  # An incomplete output may lack calls.

    if span.dropped_attributes and body.get("tools"):
        step.offer(body["tools"])
    elif offered := rows(values, "llm.tools.", ("tool.json_schema",)):
        step.offer([tool["json_schema"] for tool in offered])
        step.partial_tools |= bool(span.dropped_attributes)
    return step


def _is_whole_request(given: Json) -> bool:
    """Whether `input.value` is the provider's own request. For Bedrock it is only the list of messages."""
    body = mapping(given)
    if "model" in body and isinstance(body.get("input"), str):
        return True
    listed = sequence(first(body, "messages", "input", "contents"))
    if isinstance(given, list):
        return any("toolResult" in mapping(part) for each in given for part in sequence(mapping(each).get("content")))
    return bool(listed) and isinstance(listed[0], dict | list)


def _instructions(body: dict[str, Json]) -> Json:
    return body.get("instructions") or mapping(body.get("config")).get("system_instruction")


def _is_whole_response(returned: Json) -> bool:
    """Whether `output.value` is the provider's own response, which has hosted calls that the flattened copy lacks."""
    body = mapping(returned)
    if body.get("object") == "response":
        return bool(sequence(body.get("output")))
    return bool(sequence(body.get("candidates")) or (body.get("role") and sequence(body.get("content"))))


def _messages(span: Span, prefix: str) -> Lazy:
    """An item of the Responses API that is not flattened, such as reasoning, leaves a hole in the numbering."""
    values, fields = span.attributes, ("message.role", "message.content")
    length = entries(values, prefix, fields)
    indexes: Sequence[int] = range(length)
    if not length or any(f"{prefix}{length + ahead}.message.role" in values for ahead in (1, 2, 3)):
        numbers = (key[len(prefix) :].partition(".")[0] for key in values if key.startswith(prefix))
        indexes = sorted({index for index in map(count, numbers) if index is not None})
    return Lazy(len(indexes), lambda at: _message(span, f"{prefix}{indexes[at]}.message."))


def _message(span: Span, at: str) -> dict[str, Any]:
    """A flattened message, in OpenAI's shape."""
    values = span.attributes
    role = values.get(at + "role")
    content = values.get(at + "content")
    if content is None:
        # The contents give only a call's type. The call itself is under `tool_calls`.
        listed = at + "tool_calls.0.tool_call.function.name" in values
        content = [
            part for part in rows(values, at + "contents.", _PART) if not (listed and part["type"] == "tool_use")
        ]
    if at + "tool_call_id" in values or role in ("tool", "tool-response"):
        return {"role": "tool", "content": content, "tool_call_id": values.get(at + "tool_call_id")}
    if role == "tool-call":
        return {"role": "assistant", "tool_calls": _calls_in_prose(content)}
    calls = rows(values, at + "tool_calls.", _CALL)
    for call in calls:
        if call["arguments"] is None and not span.dropped_attributes:
            call["arguments"] = {}  # Empty arguments are left out.
    return {"role": role, "content": content, "tool_calls": calls} if calls else {"role": role, "content": content}


def _calls_in_prose(content: Json) -> Json:
    """smolagents retells earlier calls as "Calling tools:" and a repr."""
    words = mapping(content[0]).get("text") if sequence(content) else content
    calls = loosely(text(words).partition("\n")[2])
    return [call for call in calls if not _is_code_step(call)] if isinstance(calls, list) else calls


def _is_code_step(call: Json) -> bool:
    """A `CodeAgent` retells its own code as a call. The tools that the code called have spans."""
    function = mapping(mapping(call).get("function"))
    return function.get("name") == "python_interpreter" and isinstance(function.get("arguments"), str)


def _group(step: Step, framework: str) -> Step:
    span, values = step.span, step.span.attributes
    if step.kind == "agent":
        named = first(values, "agent.name", "graph.node.name", "graph.node.id")
        step.agent = agent_name(named or span.name.removesuffix(".run"))
    elif framework == "langchain":
        step.name = agent_name(span.name)
    if framework == "crewai" and (tasks := sequence(loosely(values.get("crew_tasks")))):
        step.request = "\n\n".join(filter(None, (label(mapping(task).get("description")) for task in tasks))) or None
    if framework == "llama_index":
        _, found, name = text(step.inputs).rpartition("current_agent_name=")
        step.agent = step.agent or agent_name(keywords(f"name={name}").get("name") if found else None)
        step.inputs = step.outputs = None  # Reprs of workflow events, cut short.
    return step
