"""Messages in the shapes that conventions share: GenAI parts, OpenAI, Anthropic, Gemini, Bedrock, LangChain..."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

from monitor.dialects import gemini, parts
from monitor.dialects.instructions import parse_messages
from monitor.dialects.items import Extras, Item, Reply, Request, Role, Text
from monitor.dialects.parts import arguments
from monitor.dialects.results import result, unblocked, unwrapped
from monitor.dialects.values import Lazy, Unreadable, label, looks_like_json, loosely, mapping, sequence
from monitor.trajectory import Json

__all__ = [
    "Extras",
    "Item",
    "Reply",
    "Request",
    "Role",
    "Text",
    "arguments",
    "messages",
    "read",
    "result",
    "structured_answer",
    "unblocked",
]

_ROLES: dict[str, Role | Literal["tool"]] = {
    **dict.fromkeys(("system", "developer", "SystemMessage"), "system"),
    **dict.fromkeys(("user", "human", "HumanMessage"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "AIMessage", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("tool", "function", "ToolMessage"), "tool"),
}
_ENVELOPES = (
    *("messages", "contents", "choices", "candidates", "generations", "replies", "message", "update"),
    *("inputs", "outputs", "input", "output", "prompt"),
)
_LISTS_OF_CALLS = ("tool_calls", "invalid_tool_calls", "function_call")
_USUAL_KEYS = frozenset(("role", "parts", "content", "finish_reason", *_LISTS_OF_CALLS))
_NAMED_LIKE_CALLS = re.compile(r"(tool|function)_(call|use|request|invocation|output)s?|executed_tools")


def messages(value: Json, role: Role) -> Sequence[Any]:
    """The messages in a list, a provider's request or response, or a framework's state. Bare text is `role`'s."""
    if type(value) is Lazy:
        return value
    if isinstance(value, str) and looks_like_json(value):
        value = parse_messages(value)
    found = _unpack(value, role, 8)
    if not found and value not in ([], {}, ""):
        raise Unreadable("holds no messages of a known shape")
    return found


def _unpack(value: Json, role: Role, depth: int) -> list[Any]:
    if isinstance(value, str):
        return [{"role": role, "content": value}] if value else []
    if depth == 0:
        return []
    if isinstance(value, list):
        if value and isinstance(value[0], dict) and "role" in value[0]:
            return value
        each = [(item, _unpack(item, role, depth - 1)) for item in value if not isinstance(item, str)]
        if not any(found for _, found in each):
            return []
        # Beside messages, an item of an unknown type is one too, which `read` reports.
        return [message for item, found in each for message in found or ([item] if "type" in mapping(item) else [])]
    if not isinstance(value, dict):
        return []
    if "role" in value or _role(unwrapped(value)) or parts.is_item(value):
        return [value]
    for key in _ENVELOPES:
        if inner := value.get(key):
            alternatives = key in ("choices", "candidates") and isinstance(inner, list)
            found = _unpack(inner[:1] if alternatives else inner, role, depth - 1)
            system = value.get("system")
            return [{"role": "system", "content": system}, *found] if system else found
    content = value.get("content")
    if isinstance(content, dict):
        return [gemini.with_grounding(content, value)]
    return _unpack(value.get("text"), role, depth - 1)


def structured_answer(state: Json) -> dict[str, Any]:
    """What a LangChain agent made of the call by which its model gave a structured answer."""
    state = mapping(loosely(state))
    return mapping((mapping(state.get("outputs")) or state).get("structured_response"))


def _role(message: dict[str, Any]) -> Role | Literal["tool"] | None:
    name = message.get("role") or message.get("type")
    if not isinstance(name, str):
        return None
    # People type roles in run files and datasets, as "User" too.
    return _ROLES.get(name) or (_ROLES.get(name.strip().lower()) if "role" in message else None)


def read(message: Json, extras: Extras | None = None) -> list[Item]:
    """What one message says, asks for and answers, in order. Whatever else it holds is added to `extras`."""
    if not isinstance(message, dict):
        return []
    extras = extras or Extras()
    if "role" not in message:
        message = unwrapped(message)
    role = _role(message)
    if role is None or message.get("type") == "additional_tools":
        if "type" in message and message["type"] not in ("message", "remove", "RemoveMessage"):
            return parts.read([message], "assistant", extras)  # An item of OpenAI's Responses API.
        if not message.keys().isdisjoint(("parts", "content", "tool_calls")):
            extras.unread.append(label(message.get("role")) or "message")
        return []
    content = message.get("parts") or message.get("content")
    if role == "tool":
        # Any other part is a piece of the result, and so is read with it.
        found = parts.read(sequence(content), "user", Extras())
        replies: list[Item] = [item for item in found if type(item) is Reply]
        return replies or [parts.reply({**message, "content": content})]
    items = parts.read(content if type(content) is list else [content or message.get("refusal")], role, extras)
    if not message.keys().isdisjoint(_LISTS_OF_CALLS):
        items = _with_listed_calls(items, message, extras)
    if role == "assistant":
        if "parts" in message and "content" in message and _calls_in(sequence(message["content"])) - _tools_of(items):
            extras.unread.append("content")
        if not _USUAL_KEYS.issuperset(message):
            extras.unread += _unread_keys(message, has_calls=Request in map(type, items))
    return items


def _calls_in(content: list[Json]) -> set[str]:
    return _tools_of(parts.read(content, "assistant", Extras()))


def _tools_of(items: list[Item]) -> set[str]:
    return {item.tool for item in items if type(item) is Request}


def _unread_keys(message: dict[str, Any], *, has_calls: bool) -> list[str]:
    """The keys that seem to hold calls in a place that is not read, such as `toolCalls`."""
    own = [key for key, value in message.items() if value and key not in _LISTS_OF_CALLS]
    # LangChain keeps the provider's own fields here, among them a copy of the calls that it has parsed.
    raw = mapping(message.get("additional_kwargs"))
    own += [key for key, value in raw.items() if value and not (has_calls and key in _LISTS_OF_CALLS)]
    return [key for key in own if type(key) is str and len(key) < 30 and _is_named_like_calls(key)]


@lru_cache(256)
def _is_named_like_calls(key: str) -> bool:
    return bool(_NAMED_LIKE_CALLS.fullmatch(gemini.snake_case(key)))


def _with_listed_calls(items: list[Item], message: dict[str, Any], extras: Extras) -> list[Item]:
    """Some messages have their calls among the content as well, but the provider's own calls only there."""
    listed = [message.get(key) for key in _LISTS_OF_CALLS]
    entries = [entry for value in listed if value for entry in (value if isinstance(value, list) else [value])]
    calls = [request for entry in entries if (request := parts.request(mapping(entry)))]
    if len(calls) < len(entries):
        extras.unread.append("tool_calls")
    if not calls:
        return items
    ids, tools = {call.id for call in calls}, {call.tool for call in calls}

    def is_listed(item: Item) -> bool:
        return type(item) is Request and (item.id in ids or (not item.hosted and item.tool in tools))

    return [*(item for item in items if not is_listed(item)), *calls]
