"""A request to OpenAI's Responses API or to Gemini, with the response's own keys beside it if it was kept."""

from collections.abc import Iterable, Iterator

from monitor.dialects import shapes
from monitor.dialects.values import Unreadable, first, mapping, sequence
from monitor.errors import InputError
from monitor.files.formats import fields
from monitor.trajectory import Json

NAME = "request"

# Each refers to earlier turns, or to instructions, that the provider keeps.
_STORED = ("previous_response_id", "conversation", "cachedContent", "cached_content")
_FINISH = {"finishReason", "finish_reason"}  # All that a candidate holds when a filter has blocked it.


def matches(document: dict[str, Json]) -> bool:
    return document.keys().isdisjoint(("messages", "calls")) and (_is_responses(document) or _is_gemini(document))


def _is_responses(document: dict[str, Json]) -> bool:
    has_items = any(isinstance(document.get(key), list) for key in ("input", "output", "tools"))
    return "model" in document and isinstance(document.get("input"), str | list) and has_items


def _is_gemini(document: dict[str, Json]) -> bool:
    if isinstance(document.get("contents"), str):  # The SDK's short form of one message from the user.
        return "model" in document or "candidates" in document
    return any("parts" in mapping(content) for content in sequence(document.get("contents")))


def runs(document: dict[str, Json]) -> Iterator[dict[str, Json] | InputError]:
    """The document's other keys are kept, so a request can carry a run's `id`, `task` or `success`."""
    settings = mapping(document.get("config")) | document  # Gemini's SDK keeps the tools and instructions in `config`.
    try:
        messages = _gemini(settings) if _is_gemini(document) else _responses(document)
    except Unreadable as error:
        yield InputError(f"the request's response {error}")
        return
    run = {**document, "messages": messages, "tools": settings.get("tools")}
    if first(settings, *_STORED):
        run["context"] = fields.context([], complete=False)
        run["gaps"] = [fields.hidden_prompt("The request continues a conversation that the provider keeps.")]
    yield run


def _responses(request: dict[str, Json]) -> list[Json]:
    given = request["input"]
    return [
        *([{"role": "user", "content": given}] if isinstance(given, str) else given),
        *sequence(request.get("output")),
    ]


def _gemini(request: dict[str, Json]) -> list[Json]:
    system = first(request, "systemInstruction", "system_instruction")
    instructions = [{"role": "system", "content": mapping(system).get("parts", system)}] if system else []
    # When the SDK runs the functions itself, the response repeats the contents, followed by those calls.
    history = sequence(first(request, "automatic_function_calling_history", "automaticFunctionCallingHistory"))
    given = request["contents"]
    contents = max([{"parts": [{"text": given}]}] if isinstance(given, str) else given, history, key=len)
    candidates = request.get("candidates")
    is_blocked = any(set(mapping(one)) & _FINISH and "content" not in one for one in sequence(candidates)[:1])
    replies = shapes.messages({"candidates": candidates}, "assistant") if candidates and not is_blocked else ()
    return [*instructions, *_with_role(contents, "user"), *_with_role(replies, "model")]


def _with_role(contents: Iterable[Json], default: str) -> list[Json]:
    return [{**mapping(content), "role": mapping(content).get("role") or default} for content in contents]
