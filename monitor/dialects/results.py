"""A tool's result as a value, unwrapped from any message or content blocks around it."""

import re
from typing import Any

from monitor.dialects.items import Reply
from monitor.dialects.values import (
    QUOTED,
    Unreadable,
    first,
    label,
    loosely,
    mapping,
    parse,
    sequence,
    structured,
    text,
    tidy,
)
from monitor.trajectory import Json

_BLOCK_KEYS = {"type", "text", "content", "id", "annotations", "meta", "_meta", "cache_control"}
_MCP_REPR = re.compile(r"(\w*ToolResult\()?(_?meta=|content=\[)")
_ERROR_FIELD = re.compile(r"\b(isError|is_error)=True\b")


def result(value: Json) -> Reply:
    """A tool's result as a value, out of the LangChain message or MCP content that may hold it."""
    value = structured(value)
    if type(value) is dict and value.keys().isdisjoint(("type", "tool_call_id", "isError", "is_error")):
        return Reply(None, value)
    call_id = failed = None
    message = unwrapped(mapping(value))
    if "tool_call_id" in message and "content" in message:
        call_id, value = label(message["tool_call_id"]), loosely(message["content"])
        failed = message.get("status") == "error"
    if isinstance(flag := _mcp_error_flag(value), bool):
        failed = failed or flag
        value = value["content"] if _are_text_blocks(mapping(value).get("content")) else value
    if _are_text_blocks(blocks := value if isinstance(value, list) else [value]):
        value = loosely(unblocked(blocks))
    return Reply(call_id, _scalar(value) if isinstance(value, str) and len(value) < 10 else tidy(value), failed)


def _mcp_error_flag(value: Json) -> Json:
    """From an MCP result as JSON, or as the repr of one of the Python SDKs' objects."""
    if isinstance(value, str):
        is_repr = "rror=True" in value and _MCP_REPR.match(value)
        return bool(_ERROR_FIELD.search(QUOTED.sub("", value))) if is_repr else None
    fields = mapping(value)
    return fields.get("isError", fields.get("is_error") if sequence(fields.get("content")) else None)


def _scalar(short: str) -> Json:
    """A short number or truth value. Longer runs of digits are ids, and stay text, as does "007"."""
    try:
        value = parse(short)
    except Unreadable:
        return text(short)
    return value if isinstance(value, int | float) and text(value) == short else text(short)


def _are_text_blocks(value: Json) -> bool:
    return bool(sequence(value)) and all(
        isinstance(block, dict) and block.get("type") == "text" and block.keys() <= _BLOCK_KEYS for block in value
    )


def unblocked(value: Json) -> Json:
    """The text or JSON in a list of content blocks. Any other value stays as it is."""
    blocks = sequence(value)
    untyped = blocks and all(isinstance(block, dict) and block.keys() in ({"text"}, {"json"}) for block in blocks)
    if not untyped and not _are_text_blocks(blocks):
        return value
    inner = [first(block, "text", "content", "json") for block in blocks]
    return inner[0] if len(inner) == 1 else [loosely(item) for item in inner]


def unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    """LangChain serialises a message as its constructor's arguments, or as a type beside its data."""
    if message.get("type") == "constructor" and (path := sequence(message.get("id"))):
        return {**mapping(message.get("kwargs")), "type": path[-1]}
    data = message.get("data")
    return {"type": message.get("type"), **data} if isinstance(data, dict) and "content" in data else message
