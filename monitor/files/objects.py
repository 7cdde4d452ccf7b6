"""Runs as a Python program holds them, turned into the plain JSON of a run file."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from monitor.errors import InputError
from monitor.trajectory import Json

_PYDANTIC_AI_ROLES = {"system-prompt": "system", "user-prompt": "user", "text": "assistant"}


def to_document(run: Mapping[str, Any] | Sequence[Any]) -> dict[str, Json]:
    """From a dict, or a bare list of calls or messages. Messages may be LangChain's or PydanticAI's objects."""
    if isinstance(run, list | tuple):
        run = _chat_messages(run)
    elif isinstance(run, Mapping) and isinstance(run.get("messages"), list | tuple):
        run = {**run, "messages": _chat_messages(run["messages"])}
    plain = to_json(run)
    if isinstance(plain, dict) and plain.keys() == {"output"}:  # How LangSmith wraps a target's list.
        plain = plain["output"]
    if isinstance(plain, dict):
        return plain
    if not isinstance(plain, list):
        raise InputError("a run is a Trajectory, a dict with `messages` or `calls`, or a list of either")
    are_calls = all(isinstance(item, dict) and ("tool" in item or "args" in item) for item in plain)
    return {"calls" if are_calls else "messages": plain}


def to_json(value: Any) -> Json:
    try:
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_dump))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the run is not JSON: {error}") from error


def _dump(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.model_dump()


def _chat_messages(messages: Sequence[Any]) -> list[Any]:
    converted: list[Any] = []
    for message in messages:
        converted += _from_pydantic_ai(message) if type(message).__module__ == "pydantic_ai.messages" else [message]
    return converted


def _from_pydantic_ai(message: Any) -> Iterator[Json]:
    """Its own OpenTelemetry form would do, but does not say which calls failed."""
    calls = []
    for part in message.parts:
        if part.part_kind == "tool-call":
            calls.append({"id": part.tool_call_id, "name": part.tool_name, "args": part.args or {}})
        elif part.part_kind in ("tool-return", "retry-prompt") and part.tool_name:
            status = "success" if getattr(part, "outcome", None) == "success" else "error"
            yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": part.content, "status": status}
        elif role := _PYDANTIC_AI_ROLES.get(part.part_kind):
            pieces = [part.content] if isinstance(part.content, str) else part.content
            yield {"role": role, "content": "\n".join(piece for piece in pieces if isinstance(piece, str))}
    if calls:
        yield {"role": "assistant", "tool_calls": calls}
