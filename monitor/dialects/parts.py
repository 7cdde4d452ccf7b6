"""The parts of a message, and the items of OpenAI's Responses API, which have the same forms.

Providers keep adding types, and name them regularly: `*_call` and `*tool_use` ask, `*_output` and `*_result` answer.
A part of any type that is not known to be harmless is reported as unread, since it may hold a call.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, Literal

from monitor.dialects import gemini
from monitor.dialects.items import Extras, Item, Reply, Request, Role, Text
from monitor.dialects.results import result, unblocked
from monitor.dialects.values import (
    WITHHELD,
    Unreadable,
    first,
    is_cut,
    label,
    mapping,
    parse,
    sequence,
    text,
    tidy,
)
from monitor.trajectory import Json

ENCRYPTED = "[encrypted]"  # Replaces text that the provider encrypts.

_Part = dict[str, Any]
_Category = Literal["text", "request", "provider_call", "reply", "definitions", "summary", "ignored", "media"]

# By a part's type, in snake case. The first that fits is used.
_CATEGORIES: dict[_Category, str] = {
    "text": r"((input|output|incomplete)_)?text|refusal",
    "request": r"function|(function|(custom_|server_|invalid_)?tool)_call|(\w+_)?tool_use|tool_request",
    "provider_call": r"\w+_call|program|mcp_approval_request",
    "reply": r"\w+_call_(output|response)|(\w+_)?tool_(result|response|error)|function_response|(?!search)\w+_result"
    r"|program_output|tool_search_output",
    "definitions": r"mcp_list_tools|mcp_tool_listing|additional_tools|tool_addition",
    "summary": r"compaction",
    "ignored": r"\w*(reasoning|thinking|thought|citation)\w*|cache_point|item_reference|compaction_trigger|fallback"
    r"|(mcp|tool)_approval_response|tool_approval_request|tool_removal|source|step_start|input_json_delta"
    r"|(server_)?tool_call_chunk|configuration_update|current_time_reminder|container_upload",
    "media": r"((input|output)_)?(image|audio|video|file|document)(_url|_data)?|blob|uri|binary|media|inline_data"
    r"|data|text_plain|search_result|guard_content",
}
_CALL_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "ref")
_IDS = (*_CALL_IDS, "id")
_NAMES = ("name", "toolName", "tool_name")
_ARGUMENTS = ("arguments", "args", "input")
_RESULTS = ("response", "result", "content", "output", "server_tool_call_response", "tools")
_PROVIDER_MARKS = ("builtin", "providerExecuted", "toolset_name")
_HOSTED_TYPES = ("server_tool_use", "server_tool_call", "mcp_tool_use")
_HOSTED_ARGUMENTS = frozenset(("action", "queries", "code", "server_tool_call", "tool_type"))
_HOSTED_RESULTS = ("output", "outputs", "results", "result")
_NOT_ARGUMENTS = frozenset(
    (*_IDS, *_HOSTED_RESULTS, "type", "name", "status", "error", "caller", "created_by", "execution", "index")
) | {"signature", "container_id", "environment", "fingerprint", "pending_safety_checks"}
_PICTURES = ("image_generation_call", "computer_call_output")  # Their results are megabytes of base64.
_NO_CALL_KEYS = frozenset(("role", "index", "id", "thought", "signature", "cache_control"))


@lru_cache(1024)
def _category(kind: str) -> _Category | None:
    name = gemini.snake_case(kind)
    return next((category for category, pattern in _CATEGORIES.items() if re.fullmatch(pattern, name)), None)


def _category_of(kind: Json) -> _Category | None:
    return _category(kind) if type(kind) is str and len(kind) < 80 else None


def is_item(value: _Part) -> bool:
    """Whether this stands in a list of messages by itself, with no role."""
    if "type" in value and ("call_id" in value or {"name", "arguments"} <= value.keys()):
        return True
    return _category_of(value.get("type")) not in (None, "text", "media")


def read(parts: list[Any], role: Role, extras: Extras) -> list[Item]:
    items: list[Item] = []
    for part in parts:
        items += _part(part, role, extras) if type(part) is dict else _said(role, part)
    if len(items) < 2:
        return items
    joined: list[Item] = []
    for is_text, run in groupby(items, key=lambda item: type(item) is Text and item.role == role):
        if is_text:
            joined.append(Text(role, "\n".join(item.text for item in run if type(item) is Text)))
        else:
            joined += run
    return joined


def _part(part: _Part, role: Role, extras: Extras) -> Sequence[Item]:
    kind = part.get("type")
    if kind is None:
        return _untyped(part, role, extras)
    found = _typed(_category_of(kind), part, role, extras)
    # What a user or the system sends can answer a call, but never make one.
    if found is None and (role == "assistant" or first(part, *_CALL_IDS) or "response" in part):
        extras.unread.append(text(kind))
    return found or ()


def _untyped(part: _Part, role: Role, extras: Extras) -> Sequence[Item]:
    """Gemini, Bedrock, Genkit and Haystack name a part by its one key that is set."""
    if not part.get("text") and (found := gemini.hosted(part)):
        return found
    for key, inner in part.items():
        if isinstance(inner, dict) and (category := _category_of(key)):
            if category == "ignored" and not _is_like_a_call(inner):
                return _cited(role, inner)
            if (items := _typed(category, inner, role, extras, key)) is not None:
                return items
            extras.unread.append(key)
            return ()
    if part.get("text") or part.get("content"):
        return () if part.get("thought") else _said(role, part.get("text") or part["content"])
    keys = [key for key, inner in part.items() if inner and key not in _NO_CALL_KEYS]
    if role == "assistant" and keys and not any(_category_of(key) in ("ignored", "media") for key in keys):
        extras.unread.append(text(keys[0]))
    return ()


def _typed(category: _Category | None, part: _Part, role: Role, extras: Extras, key: str = "") -> Sequence[Item] | None:
    """The items in a part of this category, or None if the part does not have that category's shape."""
    if category == "text" and (words := part.get("content") or part.get("text") or part.get("refusal")):
        return () if part.get("thought") else _said(role, words)
    if category == "request":
        return [asked] if (asked := request(part)) else None
    if category == "provider_call":
        return _provider_call(key or part["type"], part)
    if category is None or _is_like_a_call(part) or (category == "reply" and not _is_like_a_result(part)):
        return None
    if category in ("reply", "definitions"):
        extras.definitions += sequence(part.get("tools")) or filter(None, [part.get("tool")])
    if category == "reply":
        return [reply(part)]
    if category == "summary":
        return [Text("summary", text(first(part, "content", "summary", "text") or ENCRYPTED))]
    return [Text(role, f"[{key or part['type']}]")] if category == "media" else ()


def _is_like_a_call(part: _Part) -> bool:
    """Whether the part has a call's fields, whatever its type says."""
    if not part.keys().isdisjoint(_HOSTED_ARGUMENTS):
        return True
    named = "function" in part or (first(part, *_NAMES) and not part.keys().isdisjoint(_ARGUMENTS))
    # A result may repeat its call's name and arguments, and then has that call's id.
    answers = first(part, *_CALL_IDS) and not part.keys().isdisjoint((*_RESULTS, "error"))
    return bool(named and not answers)


def _is_like_a_result(part: _Part) -> bool:
    return bool(label(first(part, *_IDS))) or not part.keys().isdisjoint((*_RESULTS, "error"))


def _said(role: Role, words: Json) -> Sequence[Item]:
    return [Text(role, text(words))] if words and words not in WITHHELD else ()


def _cited(role: Role, block: _Part) -> Sequence[Item]:
    """Bedrock puts words that cite a source inside the citation."""
    return [item for part in sequence(block.get("content")) for item in _said(role, mapping(part).get("text"))]


def request(call: _Part) -> Request | None:
    kind = call.get("type")
    body = mapping(call.get("function")) or mapping(call.get("custom")) or call
    tool = label(first(body, *_NAMES))
    if tool is None:
        return None
    given = first(body, *_ARGUMENTS)
    if kind == "custom_tool_call" or "custom" in call:  # It takes free text, which need not be JSON.
        given = {"input": given} if isinstance(given, str) and not is_cut(given) else given
    elif not given and "server_tool_call" in call:
        given = _server_tool_arguments(call)
    elif given == {} and call.get("partial_json"):  # LangChain leaves streamed arguments there.
        given = call["partial_json"]
    hosted = kind in _HOSTED_TYPES or any(map(call.get, _PROVIDER_MARKS))
    return Request(tool, label(first(call, *_IDS)), *arguments(given), hosted=hosted)


def _provider_call(kind: str, item: _Part) -> list[Item]:
    """A call of a provider's tool. With a `call_id` the application runs it; otherwise the item holds the result."""
    tool = label(item.get("name")) or ("programmatic_tool_calling" if kind == "program" else kind.removesuffix("_call"))
    call_id = label(first(item, "approval_request_id", *_IDS))
    pending = kind == "mcp_approval_request"
    asked = Request(tool, call_id, *arguments(_provider_arguments(kind, item)), hosted=True, needs_approval=pending)
    status, error = item.get("status"), item.get("error")
    value = None if kind in _PICTURES else first(item, *_HOSTED_RESULTS)
    if item.get("call_id") or not (error or value is not None or status in ("completed", "failed")):
        return [asked]
    answer = result(error or value)
    return [asked, Reply(call_id, answer.value, bool(error or answer.failed or status == "failed"))]


def _provider_arguments(kind: str, item: _Part) -> Json:
    """Most types keep their arguments under one key. The rest, such as a file search, have them as their own fields."""
    if kind not in _PICTURES:
        if (given := first(item, "arguments", "action", "operation")) is not None:
            return given
        if isinstance(given := first(item, *_ARGUMENTS), dict):
            return given
        if "server_tool_call" in item:
            return _server_tool_arguments(item)
    return {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS and value is not None}


def _server_tool_arguments(call: _Part) -> Json:
    details = _without_type(call["server_tool_call"])
    return details["arguments"] if "arguments" in mapping(details) else details


def reply(part: _Part) -> Reply:
    kind, value = part.get("type"), first(part, *_RESULTS)
    flag = first(part, "is_error", "isError", "error")
    failed = flag if isinstance(flag, bool) else None
    if part.get("status") in ("error", "failed", "success"):
        failed = part["status"] != "success"
    if kind == "tool-result" and isinstance(value, dict) and "value" in value:
        value, failed = value["value"], value.get("type") in ("error-text", "error-json")
    elif kind == "tool-error":
        value, failed = flag, True
    elif kind in _PICTURES:
        value, failed = None, bool(failed)
    elif _is_from_provider(part):
        failed = failed or _says_error(value)
        value = _readable(_without_type(value) if "server_tool_call_response" in part else value)
    call_id = first(part, *_IDS) or mapping(part.get("origin")).get("id")
    answer = result(unblocked(value) if type(value) is list else value)
    return Reply(label(call_id), answer.value, answer.failed or failed)


def _is_from_provider(part: _Part) -> bool:
    kind = part.get("type")
    typed = isinstance(kind, str) and kind.endswith(("_tool_result", "server_tool_call_response"))
    return typed or bool(part.get("builtin"))


def _says_error(value: Json) -> bool:
    """A hosted tool's failure is a result of another type, or has a status."""
    fields = mapping(value)
    inner = mapping(fields.get("content")) or fields
    failed = text(first(inner, "status", "outcome")).lower() in ("error", "failed", "outcome_failed")
    return failed or text(inner.get("type")).endswith("_error") or bool(inner.get("error") or inner.get("error_code"))


def _readable(value: Json) -> Json:
    """Anthropic sends the pages that a search found as kilobytes of ciphertext."""

    def block(fields: Json) -> Json:
        hidden = [key for key, item in mapping(fields).items() if item and text(key).startswith("encrypted_")]
        return fields | dict.fromkeys(hidden, ENCRYPTED) if hidden else fields

    return list(map(block, value)) if isinstance(value, list) else block(value)


def _without_type(value: Json) -> Json:
    return {key: item for key, item in value.items() if key != "type"} if isinstance(value, dict) else value


def arguments(value: Json) -> tuple[Json, str | None]:
    """Returns (arguments, None), or (None, text) if the model's text is not JSON, or (None, None) if it was cut."""
    if not isinstance(value, str):
        return tidy(value), None
    if is_cut(value):
        return None, None
    try:
        return tidy(parse(value)) if value.strip() else {}, None
    except Unreadable:
        return None, text(value)
