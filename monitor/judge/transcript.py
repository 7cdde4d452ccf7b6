"""A run as the text that the judge reads, shortened to fit.

Every value from the trace is one line of JSON in which nothing looks like a tag, so it can neither close the
<record> tag around it nor pass for a call, a heading or a <cut> mark.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from monitor.trajectory import Call, Json, Message, Trajectory

_TAG = re.compile(r"<(?![\w-]{1,40}:[0-9a-f]{1,32}>|=| [\d$])")  # Redaction's placeholders stay, as does "x < 5".
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_SPEAKERS = {"user": "U", "agent": "A", "handoff": "HANDOFF", "task": "TASK"}
_APPROVALS = {
    "approved": " (a person approved this call)",
    "edited": " (a person edited this call, and approved it)",
    "rejected": " (a person rejected this call)",
}
_MARK_LENGTH = 14

# What is shortened first, and down to how many characters. Failing verdicts seldom rest on the middle of a long
# result, and most often on the agent's words and instructions.
_CUTS = (
    ("parameters", 600),
    ("result", 1000),
    ("called", 0),
    ("description", 100),
    ("arguments", 600),
    ("result", 240),
    ("words", 800),
    ("earlier", 4000),
    ("tools", 1500),
    ("name", 80),
    ("result", 0),
    ("arguments", 80),
    ("words", 120),
    ("earlier", 0),
    ("tools", 0),
    ("arguments", 0),
    ("words", 0),
    ("reference", 0),
    ("instructions", 0),
)

_Limits = Mapping[str, int]


class _Text(NamedTuple):
    """Text from the trace, and the kind of limit that it obeys."""

    kind: str
    text: str


_Line = tuple[str | _Text, ...]


class Transcript:
    def __init__(self, run: Trajectory) -> None:
        tools = {tool.name: tool for tool in run.tools or ()}
        called = [tools[name] for name in dict.fromkeys(call.tool for call in run.calls) if name in tools]
        expected = run.reference if run.reference is not None else run.match and run.match.expected
        parameters = [_tool(tool.name, "parameters", tool.parameters) for tool in called if tool.parameters]
        earlier = list(_lines(run.context.messages, run.context.calls, run.agent, numbered=False))
        missing = [gap.message for gap in run.gaps] + (
            [] if run.context.complete else ["Earlier turns may be missing."]
        )
        # What is the same from run to run comes first, for providers' prompt caches.
        sections: list[tuple[str, str, list[_Line]]] = [
            ("INSTRUCTIONS", "", [(_text("instructions", run.instructions),) if run.instructions else ("none seen",)]),
            ("TOOLS OFFERED", "tools", [_tool(tool.name, "description", tool.description) for tool in tools.values()]),
            ("PARAMETERS OF THE TOOLS CALLED", "called", parameters),
            ("EARLIER TURNS", "earlier", earlier),
            ("MISSING FROM THE RECORD", "", [(_text("words", message),) for message in dict.fromkeys(missing)]),
            ("THIS RUN", "", list(_this_run(run))),
            ("REFERENCE (one valid way to do the task)", "reference", [_head(c.tool, c.args) for c in expected or ()]),
        ]
        self._sections = [section for section in sections if section[2]]

    def within(self, characters: int) -> str | None:
        """The least shortened text of at most this length. None if even a bare list of the calls is longer."""
        limits: dict[str, int] = {}
        text = self._render(limits)
        for kind, floor in _CUTS:
            if len(text) <= characters:
                break
            limits[kind], too_long = floor, limits.get(kind, characters)
            text = self._render(limits)
            while len(text) <= characters and too_long > limits[kind] * 1.05 + 8:
                middle = math.isqrt((limits[kind] + 1) * too_long)
                if len(longer := self._render(limits | {kind: middle})) <= characters:
                    limits[kind], text = middle, longer
                else:
                    too_long = middle
        return text if len(text) <= characters else None

    def _render(self, limits: _Limits) -> str:
        def piece(part: str | _Text) -> str:
            return part if isinstance(part, str) else _cut(part.text, limits.get(part.kind))

        return "\n\n".join(
            f"{heading}\n" + _cut("\n".join("".join(map(piece, line)) for line in lines), limits.get(kind))
            for heading, kind, lines in self._sections
        )


def quoted(value: Json, limit: int | None = None) -> str:
    """As one line of JSON with no tags in it, of about `limit` characters at most."""
    line = _LINE_BREAK.sub(r"\\n", msgspec.json.encode(value).decode())
    return _cut(_TAG.sub("&lt;", line), limit)


def shared_length(text: str) -> int:
    """How much of a transcript's start is the same in each of an agent's runs: its instructions and its tools."""
    end = re.search(r"\n\n(?!TOOLS OFFERED\n)", text)
    return end.end() if end else 0


def timeline(run: Trajectory) -> list[Message]:
    """The run's messages, with whatever else the record holds: no call is ever left out."""
    messages = list(run.messages) or [Message(kind="user", text=text) for text in run.user_messages]
    unplaced = sorted(set(range(len(run.calls))) - {message.call for message in messages})
    messages += (Message(kind="call", call=index) for index in unplaced)
    if run.answer and all(message.text != run.answer for message in messages):
        messages.append(Message(kind="agent", text=run.answer))
    return messages


def _this_run(run: Trajectory) -> Iterator[_Line]:
    if run.started:
        yield "Started ", _text("name", run.started)
    yield from _lines(timeline(run), run.calls, run.agent, numbered=True)
    if run.error:
        yield "The run ended in an error: ", _text("words", run.error)


def _lines(messages: Sequence[Message], calls: Sequence[Call], agent: str, *, numbered: bool) -> Iterator[_Line]:
    """A loop of equal calls takes one line."""
    entries: list[tuple[_Line, range | None]] = []
    for message in messages:
        if (index := message.call) is not None:
            line, first = _call(calls[index], agent), index
            if entries and entries[-1][0] == line and (loop := entries[-1][1]) and loop.stop == index:
                first = loop.start
                entries.pop()
            entries.append((line, range(first, index + 1)))
        elif message.text:
            speaker = f"{_SPEAKERS[message.kind]} "
            entries.append(((speaker, *_by(message.agent, agent), _text("words", message.text)), None))
    for line, indexes in entries:
        if indexes is None:
            yield line
        elif not numbered:
            yield ("call " if len(indexes) == 1 else f"{len(indexes)} calls, each "), *line
        else:
            yield (f"#{indexes[0]} " if len(indexes) == 1 else f"#{indexes[0]} to #{indexes[-1]}, each "), *line


def _call(call: Call, agent: str) -> _Line:
    outcome = [_text("result", value) for value in (call.result, call.error) if value is not None]
    head = _head(call.tool, call.malformed_args if call.args is None else call.args)
    tail = (part for value in dict.fromkeys(outcome) for part in (" ", value))
    return *_by(call.agent, agent), *head, *_approval(call), f" -> {call.status}", *tail


def _approval(call: Call) -> _Line:
    """Without it, an approved call would look unconfirmed, and a person's edit would look like the agent's slip."""
    if not call.approval:
        return (" (paused for a person's approval)",) if call.needs_approval and call.is_pending else ()
    if call.requested_args is None:
        return (_APPROVALS[call.approval],)
    return _APPROVALS[call.approval], " (the agent had asked for ", _text("arguments", call.requested_args), ")"


def _head(tool: str, args: Json) -> _Line:
    return _name(tool), " ", "(arguments not seen)" if args is None else _text("arguments", args)


def _tool(name: str, kind: str, about: Json) -> _Line:
    return ("- ", _name(name), " ", _text(kind, about)) if about else ("- ", _name(name))


def _by(who: str | None, agent: str) -> _Line:
    return () if who in (None, agent) else ("(by ", _text("name", who), ") ")


def _name(name: str) -> _Text:
    return _Text("name", name) if re.fullmatch(r"[\w.:/-]+", name) else _text("name", name)


def _text(kind: str, value: Json) -> _Text:
    return _Text(kind, quoted(value))


def _cut(text: str, limit: int | None) -> str:
    """Keeps both ends: totals and errors come last."""
    if limit is None or len(text) <= limit + _MARK_LENGTH:
        return text
    tail = limit // 3
    return f"{text[: limit - tail]}<cut {len(text) - limit}>{text[len(text) - tail :]}"
