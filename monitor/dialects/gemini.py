"""The tools that Gemini runs itself. Its Python SDK writes keys in snake case, and its REST API in camel case."""

import re
from typing import Any

from monitor.dialects.items import Item, Reply, Request
from monitor.dialects.values import first, label, mapping, sequence, text, tidy
from monitor.trajectory import Json

_PARTS = frozenset(
    {"executable_code", "code_execution_result", "tool_call", "tool_response"}
    | {"executableCode", "codeExecutionResult", "toolCall", "toolResponse"}
)
# The tool that each kind of grounding chunk comes from.
_GROUNDED_BY = {
    "web": "google_search",
    "image": "google_search",
    "maps": "google_maps",
    "retrieved_context": "file_search",
}


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def _fields(value: Json) -> dict[str, Any]:
    return {snake_case(text(key)): item for key, item in mapping(value).items() if item is not None}


def hosted(part: dict[str, Any]) -> list[Item]:
    """The call or result in a part, if it is a hosted tool's."""
    if _PARTS.isdisjoint(part):
        return []
    fields = _fields(part)
    if code := _fields(fields.get("executable_code")):
        call_id = label(code.pop("id", None))
        return [Request("code_execution", call_id, tidy(code), hosted=True)]
    if ran := _fields(fields.get("code_execution_result")):
        failed = text(ran.get("outcome")).endswith(("FAILED", "EXCEEDED"))
        return [Reply(label(ran.get("id")), tidy(ran.get("output", "")), failed, "code_execution")]
    body = _fields(first(fields, "tool_call", "tool_response"))
    if not (kind := label(body.get("tool_type"))):
        return []
    tool = "google_search" if kind.startswith("GOOGLE_SEARCH") else kind.lower()
    if "tool_call" in fields:
        return [Request(tool, label(body.get("id")), tidy(body.get("args", {})), hosted=True)]
    return [Reply(label(body.get("id")), tidy(body.get("response")), False, tool)]


def with_grounding(message: dict[str, Any], candidate: dict[str, Any]) -> dict[str, Any]:
    """The message, with parts for the searches and fetches that only its candidate's metadata shows."""
    fields, parts = _fields(candidate), sequence(message.get("parts"))
    grounding = _fields(fields.get("grounding_metadata"))
    pages = sequence(_fields(fields.get("url_context_metadata")).get("url_metadata"))
    queries = first(grounding, "web_search_queries", "image_search_queries")
    calls: dict[str, Json] = {"google_search": {"queries": queries}} if queries else {}
    if pages:
        calls["url_context"] = {"urls": [_fields(page).get("retrieved_url") for page in pages]}
    for chunk in sequence(grounding.get("grounding_chunks")):
        for source in _fields(chunk).keys() & _GROUNDED_BY.keys():
            if source != "web" or not pages:
                asked = grounding.get("retrieval_queries")
                calls.setdefault(_GROUNDED_BY[source], {"queries": asked} if asked else {})
    shown = {item.tool for part in parts for item in hosted(mapping(part)) if isinstance(item, Request)}
    # The metadata has only the sources that were cited, not what the model read, so the result stays unknown.
    added = [
        part
        for tool, args in calls.items()
        if tool not in shown
        for part in ({"tool_call": {"tool_type": tool, "args": args}}, {"tool_response": {"tool_type": tool}})
    ]
    return {"role": "model", **message, "parts": [*added, *parts]} if added else message
