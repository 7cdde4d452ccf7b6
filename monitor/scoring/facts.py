"""What the rules of a run need to know about it, worked out once for all of them."""

from collections.abc import Hashable
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from monitor.rubric.placeholders import is_redacted
from monitor.rubric.records import Texts, fits
from monitor.scoring.values import is_whole
from monitor.trajectory import Call, Json, Message, Trajectory

_CONTAINERS = (dict, list)  # Quicker to test for than `dict | list`, which is built at each use.


class Size(NamedTuple):
    """How large a value is, which says how much work a condition does on it."""

    values: int = 0  # At every depth. A text counts one more for each 100 characters.
    longest: int = 0  # Items in its longest list or map.
    depth: int = 0
    redacted: bool = False  # Whether it holds a placeholder.

    def plus(self, other: "Size") -> "Size":
        longest, depth = max(self.longest, other.longest), max(self.depth, other.depth)
        return Size(self.values + other.values, longest, depth, self.redacted or other.redacted)

    @classmethod
    def of(cls, value: Json) -> "Size":
        values = longest = depth = 0
        level, texts = [value], []
        while level:
            values, depth = values + len(level), depth + 1
            below: list[Json] = []
            for item in level:
                if isinstance(item, str):
                    texts.append(item)
                elif isinstance(item, _CONTAINERS):
                    below += item.values() if isinstance(item, dict) else item
                    if len(item) > longest:
                        longest = len(item)
            level = below
        text = "\n".join(texts)
        return cls(values + len(text) // 100, longest, depth, is_redacted(text))


class SizedList:
    """A list that a condition reads, and its size, as the walk through a run adds to it."""

    def __init__(self) -> None:
        self.items: list[Json] = []
        self.size = Size()

    def add(self, item: Json, size: Size) -> None:
        self.items.append(item)
        self.size = self.size.plus(size).plus(Size(longest=len(self.items)))


class Facts:
    def __init__(self, run: Trajectory) -> None:
        self.run = run
        self._names = {call.tool for call in (*run.context.calls, *run.calls)}
        self._tools: dict[Texts, set[str]] = {(): set()}
        self._sizes: dict[int, Size] = {}  # By the identity of the value, as the next is by that of the call.
        self._calls: dict[int, dict[str, Json]] = {}
        self.gap = run.disables("rules")  # A gap in the trace that leaves conditions undecided.
        self.may_lack_calls = self.gap is not None or run.hides_calls or not run.context.complete

    def tools(self, patterns: Texts) -> set[str]:
        """The tools called in the run or its earlier turns that fit these patterns."""
        if patterns not in self._tools:
            self._tools[patterns] = {name for name in self._names if fits(patterns, name)}
        return self._tools[patterns]

    @cached_property
    def is_paused(self) -> bool:
        return any(call.is_pending for call in self.run.calls)

    @cached_property
    def steps(self) -> list[list[tuple[int, Call]]]:
        """Calls that the model asked for together: none of them could see another's result."""
        return [list(step) for _, step in groupby(enumerate(self.run.calls), lambda pair: self._step(*pair))]

    @cached_property
    def last_steps(self) -> dict[str, int]:
        """For each tool, the index of the last step that calls it."""
        return {call.tool: number for number, step in enumerate(self.steps) for _, call in step}

    @staticmethod
    def _step(at: int, call: Call) -> Hashable:
        return at if call.step is None else (call.step, call.parent)

    def size(self, value: Json) -> Size:
        """Cached by `id`, which is safe only for values that the run keeps alive."""
        if id(value) not in self._sizes:
            self._sizes[id(value)] = Size.of(value)
        return self._sizes[id(value)]

    def size_of_call(self, call: Call) -> Size:
        return Size(values=3).plus(self.size(call.args)).plus(self.size(call.result))

    def value_of(self, call: Call) -> dict[str, Json]:
        """A call as a condition sees it. What is not recorded is left out, so that reading it is undecided."""
        if known := self._calls.get(id(call)):
            return known
        status = None if call.status == "unknown" else call.status
        fields = {"tool": call.tool, "args": call.args, "result": call.result, "status": status}
        value = {name: field for name, field in fields.items() if is_whole(field)}
        # A paused call awaits its decision, and that of a resumed one may lie in a turn that is not recorded.
        if call.approval or not (call.is_pending or call.resumed or self.may_lack_calls):
            value["approval"] = call.approval
        self._calls[id(call)] = value
        return value

    @cached_property
    def _dialogue(self) -> tuple[list[Message], list[int]]:
        """What the user and the agent said, earlier turns included, and how much of it came before each call."""
        run = self.run
        said = [message for message in run.context.messages if message.kind in ("user", "agent")]
        if not any(message.kind == "user" for message in run.messages):
            said += [Message(kind="user", text=text) for text in run.user_messages]
        before: dict[int, int] = {}
        for message in run.messages:
            if message.kind in ("user", "agent"):
                said.append(message)
            elif message.call is not None:
                before[message.call] = len(said)
        return said, [before.get(at, len(said)) for at in range(len(run.calls))]

    def _said_before(self, at: int | None) -> int:
        said, before = self._dialogue
        return len(said) if at is None else before[at]

    def user_message(self, at: int | None) -> str | None:
        """The last thing that the user said before a call, or before the run's end."""
        said = self._dialogue[0]
        return next((said[n].text for n in reversed(range(self._said_before(at))) if said[n].kind == "user"), None)

    @cached_property
    def _messages(self) -> tuple[list[Json], list[Size]]:
        """Each message as a condition sees it, and the size of the list at each length."""
        values, sizes = SizedList(), [Size()]
        latest: dict[str, str | None] = {"user": "", "agent": ""}
        for message in self._dialogue[0]:
            previous = latest["agent" if message.kind == "user" else "user"]
            fields = {"role": message.kind, "text": message.text, "previous": previous}
            value = {name: field for name, field in fields.items() if is_whole(field)}
            values.add(value, Size.of(value))
            sizes.append(values.size)
            latest[message.kind] = message.text
        return values.items, sizes

    def messages(self, at: int | None) -> tuple[list[Json], Size] | None:
        """Those before a call, or before the run's end. None unless all of them are recorded."""
        if not self.run.context.complete or self.user_message(at) is None:
            return None
        (items, sizes), count = self._messages, self._said_before(at)
        return items[:count], sizes[count]

    @cached_property
    def whole_run(self) -> dict[str, Json]:
        run = self.run
        fields: dict[str, Json] = {"answer": run.answer}
        if not run.hides_calls:  # Otherwise each of these may fall short.
            fields |= {
                "calls": [self.value_of(call) for call in run.calls],
                "input_tokens": run.input_tokens,
                "output_tokens": run.output_tokens,
                "duration_seconds": run.duration_seconds,
            }
        return {name: field for name, field in fields.items() if is_whole(field)}

    def time_of(self, call: Call | None) -> datetime | None:
        """Of a call, or of the run's end."""
        seconds = call.offset_seconds if call else self.run.duration_seconds
        try:
            return datetime.fromisoformat(self.run.started or "") + timedelta(seconds=seconds or 0)
        except (ValueError, OverflowError):
            return None
