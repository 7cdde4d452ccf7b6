"""The tools offered to a model, in any provider's form."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import structs

from monitor.dialects.gemini import snake_case
from monitor.dialects.values import Unreadable, first, label, loosely, mapping, parse, sequence, text, tidy
from monitor.trajectory import Json, Tool

LONGEST_CACHED = 100_000
ANY_ARGUMENTS = {"type": "object"}  # The schema of a tool that the provider defines, and checks the arguments of.

_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}}
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")
_BODIES = ("function", "custom", "toolSpec", "systemTool", "definition", "data")
_DATED = re.compile(r"_20\d{6}$")  # The type of one of Anthropic's own tools.
_GEMINI_TOOLS = re.compile(r"\w*(search|retrieval)|code_execution|url_context|google_maps|computer_use")
# For each hosted tool's name in a call, the other names under which it can be offered.
_OFFERED_AS = {
    "web_search": r"web_search_(preview|20)\w*",
    "computer": r"computer_use\w*",
    "google_search": r"google_search_retrieval|enterprise_web_search|\w+_ai_search",
    "file_search": r"retrieval",
    "bash_code_execution": r"code_execution",
    "text_editor_code_execution": r"code_execution",
}


class ToolList(NamedTuple):
    tools: tuple[Tool, ...]
    open_ended: bool = False  # An entry stands for tools that it does not name, such as an MCP server's.
    unreadable: int = 0  # How many entries could not be read.


def read(value: Json) -> ToolList:
    """Reads a definition or a list of them, as values or JSON text. An unreadable entry is counted and skipped."""
    if isinstance(value, str):
        return _from_known_text(value, len(value))
    if isinstance(value, list) and set(map(type, value)) == {str}:
        return _from_known_text(tuple(value), sum(map(len, value)) + _ENTRY_LENGTH * len(value))
    return _from_entries(_listed(value))


def _from_entries(entries: Iterable[Json]) -> ToolList:
    listings = [read(item) if isinstance(item, str) else _entry(item) for item in entries]
    found = [tool for listing in listings for tool in listing.tools]
    by_name = {tool.name: tool for tool in found}
    if len(by_name) < len(found):
        # Two namespaces can each have a tool of one name. If their schemas differ, neither can validate a call.
        by_name |= {tool.name: tool for tool in found if tool.parameters}
        unsure = {tool.name for tool in found if tool.parameters not in (None, by_name[tool.name].parameters)}
        by_name |= {name: structs.replace(by_name[name], parameters=None) for name in unsure}
    open_ended = any(listing.open_ended for listing in listings)
    return ToolList(tuple(by_name.values()), open_ended, sum(listing.unreadable for listing in listings))


def from_names(value: Json) -> list[Json] | None:
    """Definitions for a list that has only the tools' names."""
    return [{"name": name} for name in sequence(loosely(value))] or None


def offered_name(called: str, offered: Collection[str]) -> str:
    """The name under which a hosted tool was offered, where its calls have another."""
    if called in offered:
        return called
    bare = called.removesuffix("_call")  # Some instrumentations name the call after its item's type.
    if bare in offered and (bare in _OFFERED_AS or bare in ("code_interpreter", "image_generation")):
        return bare
    pattern = _OFFERED_AS.get(bare)
    return next((name for name in offered if re.fullmatch(pattern, name)), called) if pattern else called


def _listed(value: Json) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _from_known_text(source: str | tuple[str, ...], length: int) -> ToolList:
    if length > LONGEST_CACHED:
        return _from_text(source)
    return _from_short_text(source) if length <= _SHORT else _from_long_text(source)


def _from_text(source: str | tuple[str, ...]) -> ToolList:
    if isinstance(source, tuple):
        return _from_entries(source)
    try:
        value = parse(source)
    except Unreadable:
        return ToolList((), unreadable=1)
    return read(value if isinstance(value, list) else [mapping(value)])


# Every model call of every run repeats the same text. Two caches bound the text that is kept, to about 7 MB.
_SHORT, _ENTRY_LENGTH = 4000, 64
_from_short_text, _from_long_text = lru_cache(1024)(_from_text), lru_cache(32)(_from_text)


def _entry(value: Json) -> ToolList:
    entry = mapping(value)
    kind = label(entry.get("type")) or ""
    if kind == "namespace":
        return ToolList(tuple(filter(None, map(_tool, sequence(entry.get("tools"))))), not entry.get("tools"))
    if kind == "mcp" or "toolset" in kind:
        return ToolList((), open_ended=True)
    if tool := _tool(entry):
        return ToolList((tool,), open_ended=kind in ("tool_search", "computer_use"))
    fields = {snake_case(text(key)): item for key, item in entry.items() if item is not None}
    if "cache_point" in fields:
        return ToolList(())
    found = list(_gemini_tools(fields))
    open_ended = "mcp_servers" in fields or "computer_use" in fields  # Each stands for unnamed functions.
    return ToolList(tuple(filter(None, found)), open_ended, found.count(None) if found or open_ended else 1)


def _gemini_tools(fields: dict[str, Any]) -> Iterator[Tool | None]:
    """One entry holds any number of functions, and a key for each of Gemini's own tools."""
    for key, item in fields.items():
        if key == "function_declarations":
            yield from map(_tool, _listed(item))
        elif _GEMINI_TOOLS.fullmatch(key):
            yield Tool(name=key, parameters=ANY_ARGUMENTS)


def _tool(value: Json) -> Tool | None:
    entry = mapping(value)
    body = mapping(first(entry, *_BODIES)) or entry
    kind = label(entry.get("type"))
    name = label(body.get("name")) or (None if kind in ("function", "custom") else kind)
    if name is None:
        return None
    schema = mapping(loosely(first(body, *_SCHEMAS)))
    schema = tidy(mapping(schema["json"]) if schema.keys() == {"json"} else schema)
    if not schema and kind == "custom":
        schema = _FREE_TEXT
    elif not schema and (name == kind or "systemTool" in entry or _DATED.search(kind or "")):
        schema = ANY_ARGUMENTS
    description = body.get("description")
    return Tool(
        name=name,
        description=text(description) if description else None,
        parameters=(_from_gemini(schema) if schema.get("type") == "OBJECT" else schema) or None,
    )


def _from_gemini(schema: Json) -> Json:
    """Gemini writes types in capitals, unset keywords as null, and allows null by a keyword of its own."""
    if isinstance(schema, list):
        return [_from_gemini(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    converted = {key: _from_gemini(item) for key, item in schema.items() if item is not None}
    if isinstance(kind := schema.get("type"), str):
        converted["type"] = [kind.lower(), "null"] if schema.get("nullable") is True else kind.lower()
    return converted
