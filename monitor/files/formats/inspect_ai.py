"""Inspect's evaluation logs. Each epoch of each sample is a run."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from monitor.dialects.values import mapping, sequence
from monitor.errors import InputError
from monitor.files.formats import fields
from monitor.trajectory import Json

NAME = "Inspect log"

_ATTACHMENT = "attachment://"


class _Error(Struct):
    message: str = ""


class _Call(Struct):
    function: str
    id: str | None = None
    arguments: Json = None
    parse_error: str | None = None


class _Message(Struct):
    role: str
    content: Json = None
    source: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: Json = None
    error: _Error | None = None


class _Event(Struct):
    event: str
    id: Json = None
    tools: list[dict[str, Json]] | None = None


class _Score(Struct):
    value: Json = None


class _Usage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0


class _Sample(Struct):
    id: str | int
    messages: list[_Message]
    epoch: int = 1
    events: list[_Event] = []
    scores: dict[str, _Score] | None = None
    metadata: dict[str, Json] | None = None
    model_usage: dict[str, _Usage] = {}
    started_at: str | None = None
    total_time: float | None = None
    error: _Error | None = None


class _Eval(Struct):
    task: str
    model: str | None = None


class _Log(Struct):
    eval: _Eval
    samples: list[dict[str, Json]] | None = None


def matches(document: dict[str, Json]) -> bool:
    return "task" in mapping(document.get("eval")) and "messages" not in document


def runs(document: dict[str, Json]) -> Iterator[dict[str, Json] | InputError]:
    log = msgspec.convert(document, _Log)
    if not log.samples:
        yield InputError("the Inspect log has no samples; was it written with --no-log-samples?")
    for sample in log.samples or ():
        try:
            yield _run(log.eval, msgspec.convert(_resolved(sample, mapping(sample.get("attachments"))), _Sample))
        except msgspec.ValidationError as error:
            yield InputError(f"the Inspect sample {str(sample.get('id'))[:40]!a} is not valid: {str(error)[:300]}")


def _resolved(value: Json, attachments: dict[str, Json]) -> Json:
    """Inspect stores a long text once, and refers to it by its hash."""
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    refers = isinstance(value, str) and value.startswith(_ATTACHMENT)
    return attachments.get(value.removeprefix(_ATTACHMENT), value) if refers else value


def _run(evaluation: _Eval, sample: _Sample) -> dict[str, Json]:
    earlier, own = _split(sample.messages)
    offers = [event.tools for event in sample.events if event.event == "model" and event.tools is not None]
    listed = [call.id for message in own for call in message.tool_calls or ()]
    unlisted = any(event.event == "tool" and event.id not in listed for event in sample.events)
    usage = sample.model_usage.values()
    return {
        "id": f"{evaluation.task}/{sample.id}/{sample.epoch}",
        "task": f"{evaluation.task}/{sample.id}",
        "agent": evaluation.task,
        "model": evaluation.model,
        "attributes": sample.metadata,
        "started": sample.started_at,
        "duration_seconds": sample.total_time,
        "tools": list({str(tool.get("name")): tool for tools in offers for tool in tools}.values()) if offers else None,
        "messages": list(map(_message, own)),
        "context": fields.context(list(map(_message, earlier)), complete=True),
        "success": _success(sample.scores or {}),
        "error": sample.error and sample.error.message,
        "input_tokens": sum(model.input_tokens for model in usage) if usage else None,
        "output_tokens": sum(model.output_tokens for model in usage) if usage else None,
        "gaps": [fields.hidden_calls("The sample's events show calls that its messages do not.")] if unlisted else [],
    }


def _split(messages: list[_Message]) -> tuple[list[_Message], list[_Message]]:
    """A sample's input may hold earlier turns, or worked examples, that the agent under test did not make."""
    given = [at for at, message in enumerate(messages) if message.source == "input" and message.role != "user"]
    start = given[-1] + 1 if given else 0
    instructions = [message for message in messages[:start] if message.role == "system"]
    return messages[:start], instructions + messages[start:]


def _message(message: _Message) -> dict[str, Json]:
    if message.role == "tool":
        content = message.error.message if message.error else message.content
        return {
            "role": "tool",
            "tool_call_id": message.tool_call_id,
            "content": content,
            "is_error": bool(message.error),
        }
    parts = [inner for part in sequence(message.content) for inner in _parts(part)]
    # Of arguments that were not JSON, the log keeps only Inspect's account, which quotes them.
    calls = [{"id": c.id, "name": c.function, "args": c.parse_error or c.arguments} for c in message.tool_calls or ()]
    return {"role": message.role, "content": parts or message.content, "tool_calls": calls}


def _parts(part: Json) -> list[Json]:
    """A tool that the provider ran is one part, with its result."""
    if mapping(part).get("type") != "tool_use":
        return [part]
    error = part.get("error")
    call = {"type": "server_tool_use", "id": part.get("id"), "name": part.get("name"), "input": part.get("arguments")}
    result = {
        "type": "tool_result",
        "id": part.get("id"),
        "content": error or part.get("result"),
        "is_error": bool(error),
    }
    return [call, result]


def _success(scores: dict[str, _Score]) -> bool | None:
    """Only when every scorer says correct, or every one incorrect. A number may be any measure."""
    values = [score.value for score in scores.values()]
    for outcome, letter in ((True, "C"), (False, "I")):
        if values and all(value is outcome or value == letter for value in values):
            return outcome
    return None
