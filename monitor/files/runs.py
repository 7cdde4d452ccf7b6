"""Run files: a run as a chat's messages, or as a list of calls."""

import difflib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import TypeVar, get_args

import msgspec
from msgspec import Struct, structs

from monitor.dialects import Reading, attributes, definitions, shapes
from monitor.dialects.values import mapping, sequence, text, tidy
from monitor.errors import InputError
from monitor.rebuild import transcript, with_inner_tools
from monitor.trajectory import (
    Answer,
    Call,
    Context,
    ExpectedCall,
    Feedback,
    Gap,
    Json,
    Message,
    Review,
    Status,
    Tool,
    Trajectory,
    timestamp,
)

DEFAULT_AGENT = "agent"

_Name = str | int | None
_Kind = TypeVar("_Kind")
_PLAIN = Reading()


def _hidden_calls(message: str, fix: str) -> Gap:
    return Gap(kind="unreadable_span", message=message, fix=fix, disables=("ungrounded_argument",), hides_calls=True)


_UNREAD_CALLS = _hidden_calls(
    'The calls were read from "messages", but "calls" lists more.',
    fix='Put every call in "messages", or leave them all to "calls".',
)
_UNASKED_RESULT = _hidden_calls(
    "The messages hold a tool's result, but not the call that it answers.",
    fix="Keep the assistant's message that made the call.",
)


class _Run(Struct):
    """The keys that are read. Those after `labels` are for a run that Toolwatch exported."""

    id: _Name = None
    agent: _Name = None
    version: str | int | float | None = None
    environment: _Name = None
    attributes: dict[str, Json] | None = None
    model: _Name = None
    started: str | float | None = None
    task: _Name = None
    messages: list[dict[str, Json]] | None = None
    calls: list[dict[str, Json]] | None = None
    tools: list[Json] | None = None
    reference: list[dict[str, Json]] | None = None
    success: bool | float | str | None = None
    state: Json = None
    labels: dict[str, Answer] | None = None
    feedback: tuple[Feedback, ...] = ()

    trace_ids: tuple[str, ...] = ()
    span_id: str | None = None
    duration_seconds: float | None = None
    conversation_id: _Name = None
    user_id: _Name = None
    instructions: str | None = None
    context: Context = Context()
    user_messages: tuple[str, ...] = ()
    timeline: tuple[Message, ...] | None = None
    answer: Json = None
    error: Json = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    gaps: tuple[Gap, ...] = ()
    review: Json = None


_KEYS = frozenset(_Run.__struct_fields__)
_NAMES = ("version", "environment", "model", "task", "conversation_id", "user_id")
_AS_THEY_ARE = (
    *("labels", "feedback", "trace_ids", "span_id", "duration_seconds", "context"),
    *("input_tokens", "output_tokens", "gaps"),
)


def is_run(document: dict[str, Json], *, beyond_doubt: bool = False) -> bool:
    """Much other JSON has a key named `calls`. Beyond doubt, most of its keys are a run's too."""
    if "messages" in document or "calls" not in document:
        return "messages" in document
    return not beyond_doubt or 2 * len(document.keys() & _KEYS) >= len(document)


def to_document(trajectory: Trajectory) -> dict[str, Json]:
    """A run of a run file, which loads back the same. Findings and verdicts are left out, to be made anew."""
    record = msgspec.json.decode(msgspec.json.encode(trajectory))
    record["timeline"] = record.pop("messages")
    return {key: value for key, value in record.items() if key in _KEYS and value is not None}


def from_document(document: dict[str, Json], run_id: str = "run", reading: Reading = _PLAIN) -> Trajectory:
    """`run_id` is for a run that has no id of its own."""
    messages = sequence(document.get("messages"))
    if "calls" in document and messages and "kind" in mapping(messages[0]):  # A record from the API or `eval --json`.
        document = {**document, "messages": None, "timeline": messages}
    elif messages and (choices := sequence(document.get("choices"))):  # A chat request, with its response beside it.
        document = {**document, "messages": [*messages, *_response(choices, after=messages[-1])]}
    _refuse_misspelt(document)
    run = _convert({key: value for key, value in document.items() if value is not None}, _Run)
    agent = _name(run.agent) or DEFAULT_AGENT
    extras = shapes.Extras()
    items = list(_read_messages(run.messages or [], extras))
    timeline, calls = _timeline_and_calls(run, items, agent, reading)
    if not calls and any(isinstance(call, dict) for call in sequence(document.get("tool_calls"))):
        raise InputError('"tool_calls" is read only inside a message; list the run\'s own under "calls"')
    if len(run.calls or ()) > len(calls):
        run = structs.replace(run, gaps=(*run.gaps, _UNREAD_CALLS))
    if not run.calls and _has_unasked_result(items):
        run = structs.replace(run, gaps=(*run.gaps, _UNASKED_RESULT))
    if not (_points_within(timeline, calls) and _points_within(run.context.messages, run.context.calls)):
        raise InputError("the run's timeline points at a call that it does not have")
    given: dict[str, Json] = {key: getattr(run, key) for key in _AS_THEY_ARE}
    given |= {key: _name(getattr(run, key)) for key in _NAMES}
    record = Trajectory(
        id=_name(run.id) or run_id,
        agent=agent,
        attributes=attributes.capped((run.attributes or {}).items()),
        started=_started(run.started),
        instructions=run.instructions or _instructions(items),
        tools=None if run.tools is None else _tools(run.tools),
        user_messages=run.user_messages or tuple(line.text for line in timeline if line.kind == "user" and line.text),
        messages=timeline,
        calls=calls,
        answer=_answer(timeline) if run.answer is None and run.timeline is None else _words(run.answer),
        error=_words(run.error),
        review=_review(run.review),
        success=_truth(run.success),
        state=tidy(run.state),
        reference=None if run.reference is None else expected_calls(run.reference, "reference"),
        **given,
    )
    return with_inner_tools(_with_hosted_tools(record, run, items, extras), reading)


def expected_calls(calls: list[dict[str, Json]], place: str) -> tuple[ExpectedCall, ...]:
    expected = []
    for index, call in enumerate(calls):
        tool, args, malformed = _head(call, f"{place}[{index}]", absent=None)
        if malformed is not None:
            raise InputError(f"the args of {place}[{index}] are text that is not JSON")
        expected.append(ExpectedCall(tool=tool, args=args))
    return tuple(expected)


def _response(choices: Sequence[Json], *, after: Json) -> list[Json]:
    """The first choice's message, unless whoever saved the run had already appended it."""
    message = mapping(mapping(choices[0]).get("message"))
    is_appended = all(mapping(after).get(key) == message.get(key) for key in ("role", "content", "tool_calls"))
    return [{"role": "assistant", **message}] if message and not is_appended else []


def _has_unasked_result(items: list[shapes.Item]) -> bool:
    asked = [item.id for item in items if isinstance(item, shapes.Request)]
    answered = [item.id for item in items if isinstance(item, shapes.Reply)]
    return len(answered) > len(asked) and not set(answered) <= set(asked)


def _refuse_misspelt(document: dict[str, Json]) -> None:
    """Unknown keys are ignored, but a run that has lost one of these two would pass for it."""
    for wanted in sorted({"reference", "success"} - document.keys()):
        alike = {key.strip().lower(): key for key in document if key not in _KEYS}
        if alike and (near := difflib.get_close_matches(wanted, alike, n=1, cutoff=0.88)):
            raise InputError(f"the key {alike[near[0]]!a} is not read; did you mean {wanted!r}?")


def _convert(value: Json, kind: type[_Kind], place: str = "") -> _Kind:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InputError(
            f"not a valid run: {str(error).replace('`$', f'`{place}').replace('`.', '`')[:300]}"
        ) from error


def _timeline_and_calls(
    run: _Run, items: list[shapes.Item], agent: str, reading: Reading
) -> tuple[tuple[Message, ...], tuple[Call, ...]]:
    timeline: tuple[Message, ...] = ()
    if run.messages is not None:
        timeline, calls = transcript(items, reading, agent)
        if calls or not run.calls:
            return timeline, calls
    elif run.calls is None:
        raise InputError('a run needs a list under "messages" or "calls"')
    calls = tuple(_call(call, index, agent, reading) for index, call in enumerate(run.calls or ()))
    if run.timeline is not None:
        return run.timeline, calls
    timeline = timeline or tuple(Message(kind="user", text=words) for words in run.user_messages)
    lines = (Message(kind="call", call=index, agent=call.agent) for index, call in enumerate(calls))
    before_answer = len(timeline) - (_answer(timeline) is not None)
    return (*timeline[:before_answer], *lines, *timeline[before_answer:]), calls


def _read_messages(messages: list[Json], extras: shapes.Extras) -> Iterator[shapes.Item]:
    """Traces are read leniently. Here, what would be passed over is a mistake that its author can mend."""
    for index, message in enumerate(messages):
        items, is_typed = shapes.read(message, extras), "type" in message and "role" not in message
        if not (items or is_typed or shapes.read({**message, "parts": None, "content": "?"})):
            role = text(message.get("role"))[:40]
            raise InputError(f"messages[{index}].role is {role!a}; use system, user, assistant or tool")
        if listed := message.get("tool_calls"):
            requests = sum(isinstance(item, shapes.Request) for item in items)
            if not isinstance(listed, list) or requests < len(listed):
                raise InputError(f"messages[{index}].tool_calls must be a list of calls, each with a function's name")
        yield from items


def _head(call: dict[str, Json], place: str, *, absent: Json) -> tuple[str, Json, str | None]:
    tool = call.get("tool", call.get("name"))
    if not (tool and isinstance(tool, str)):
        raise InputError(f'{place} names no tool; a call is {{"tool": "check_order", "args": {{"order_id": "A17"}}}}')
    if "args" not in call and "arguments" not in call:
        objects = [key for key, value in call.items() if isinstance(value, dict) and key not in ("result", "error")]
        if objects:
            raise InputError(f'{place} has no "args"; rename {objects[0][:40]!a} if it holds them, or else add "args"')
    return tool, *shapes.arguments(call.get("args", call.get("arguments", absent)))


def _call(values: dict[str, Json], index: int, agent: str, reading: Reading) -> Call:
    place = f"calls[{index}]"
    tool, args, malformed = _head(values, place, absent={})
    reply = shapes.result(values.get("result"))
    failed = reply.failed or values.get("error") or reading.reports_failure(reply.value)
    status = text(values.get("status") or ("error" if failed else "ok" if "result" in values else "unknown"))
    if (status := status.strip().lower()) not in get_args(Status):
        raise InputError(f"{place}.status is {status[:40]!r}; use one of {', '.join(get_args(Status))}")
    # An exported call has its step, and a result that was parsed when it was first read.
    read = {"tool": tool, "args": args, "result": tidy(values.get("result")) if "step" in values else reply.value}
    read |= {"status": "error" if status == "ok" and reading.reports_failure(reply.value) else status}
    read |= {"id": _name(values.get("id")), "error": _words(values.get("error"))}
    call = _convert({"agent": agent, "step": index, "malformed_args": malformed, **values, **read}, Call, place)
    return structs.replace(call, error=call.error or _words(call.result)) if call.status == "error" else call


def _points_within(timeline: tuple[Message, ...], calls: tuple[Call, ...]) -> bool:
    places = range(len(calls))
    lines_fit = all(line.call in places if line.kind == "call" else line.call is None for line in timeline)
    return lines_fit and all(call.parent is None or call.parent in places[:at] for at, call in enumerate(calls))


def _with_hosted_tools(record: Trajectory, run: _Run, items: list[shapes.Item], extras: shapes.Extras) -> Trajectory:
    """Adds the tools that only the messages show to be on offer, and a gap for what cannot be known."""
    gaps = [_unread_part(extras.unread[0])] if extras.unread else []
    if record.tools is None:
        return structs.replace(record, gaps=(*record.gaps, *gaps))
    names = {tool.name for tool in record.tools}
    hosted = (item.tool for item in items if isinstance(item, shapes.Request) and item.hosted)
    more = {name: Tool(name=name) for name in (definitions.offered_name(tool, names) for tool in hosted)}
    more |= {tool.name: tool for tool in definitions.read(extras.definitions).tools}
    tools = (*record.tools, *(tool for name, tool in more.items() if name not in names))
    calls = tuple(structs.replace(call, tool=definitions.offered_name(call.tool, names)) for call in record.calls)
    if {call.tool for call in calls} - names - more.keys() and definitions.read(run.tools).open_ended:
        message = "Some tools are offered as a set, such as an MCP server's, which the run does not list."
        gaps.append(Gap(kind="no_tool_definitions", message=message, disables=("unknown_tool",)))
    return structs.replace(record, tools=tools, calls=calls, gaps=(*record.gaps, *gaps))


def _tools(offered: list[Json]) -> tuple[Tool, ...]:
    """Most runs offer the same tools as the run before, so those are read once."""
    try:
        encoded = msgspec.json.encode(offered)
    except (ValueError, RecursionError):
        return _read_tools(offered)
    return _cached_tools(encoded) if len(encoded) <= definitions.LONGEST_CACHED else _read_tools(offered)


@lru_cache(8)
def _cached_tools(encoded: bytes) -> tuple[Tool, ...]:
    return _read_tools(msgspec.json.decode(encoded))


def _read_tools(offered: list[Json]) -> tuple[Tool, ...]:
    tools: list[Tool] = []
    for index, item in enumerate(offered):
        read, _, unreadable = definitions.read([{"name": item} if isinstance(item, str) else item])
        if unreadable:
            raise InputError(f"tools[{index}] has no name")
        tools += (structs.replace(tool, agent=_name(mapping(item).get("agent"))) for tool in read)
    return tuple(tools)


def _unread_part(kind: str) -> Gap:
    return _hidden_calls(
        f"A message has a part that may hold a call, marked {kind[:60]!r}.",
        fix="Write the call in a provider's own form, or remove the part.",
    )


def _instructions(items: list[shapes.Item]) -> str | None:
    return "\n".join(item.text for item in items if isinstance(item, shapes.Text) and item.role == "system") or None


def _answer(timeline: tuple[Message, ...]) -> str | None:
    """The agent's last words, unless it went on to a call."""
    return next((line.text for line in reversed(timeline) if line.kind != "user"), None)


def _started(value: str | float | None) -> str | None:
    if value is None or value == "":
        return None
    try:
        if not isinstance(value, str):
            return timestamp(value / 1000 if value > 1e11 else value)  # pandas and JavaScript count milliseconds.
        moment = datetime.fromisoformat(value.strip().upper().removesuffix(" UTC"))
        return timestamp(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError, OSError) as error:
        raise InputError(f"started is {str(value)[:40]!r}; write it as 2024-05-15T15:00:00Z") from error


def _review(value: Json) -> Review | None:
    """In a file that Toolwatch did not export, this key may mean anything."""
    try:
        return None if value is None else msgspec.convert(value, Review)
    except msgspec.ValidationError:
        return None


def _truth(value: bool | float | str | None) -> bool | None:
    spelled = value.strip().lower() if isinstance(value, str) else value
    if spelled not in (None, "", 1, "1", "true", 0, "0", "false"):
        raise InputError(f"success is {str(value)[:40]!r}; use true or false")
    return None if spelled in (None, "") else spelled in (1, "1", "true")


def _name(value: Json) -> str | None:
    return None if value in (None, "") else text(value)


def _words(value: Json) -> str | None:
    return None if value is None or value is False or value == "" else text(value)
