"""A conversation's earlier turns, for runs whose own history has been trimmed, summarised or blanked.

`remember` adds a run to its conversation's memory. `recall` gives a later run that memory, merged with the history
in its own trace. `serve` keeps memories in Redis, redacted; `with_earlier_turns` does the same for a set of files.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from monitor.rebuild import approvals
from monitor.rubric.placeholders import equal, redacted_texts
from monitor.trajectory import Call, Context, Json, Message, Trajectory

MOST_BYTES = 128 * 1024  # Of one conversation, before compression.
MOST_TURNS = 100
_MOST_COMPARED = 50  # Remembered lines that are tried for each line with no exact copy.

_Line = Message | Call


class Turn(Struct, array_like=True, frozen=True, gc=False):
    run_id: str
    trace_id: str
    user_id: str | None
    environment: str | None  # Staging and production may use the same conversation ids.
    start: float
    end: float
    lines: tuple[Json, ...]  # Each is its fields without their defaults, which take most of a record's bytes.
    history: tuple[Json, ...] = ()  # Lines from before it. Only the first turn keeps them.
    has_all_history: bool = True
    hides_calls: bool = False


Memory = tuple[Turn, ...]  # Oldest first.


def memory_key(run: Trajectory) -> tuple[str, ...] | None:
    """What the runs of one conversation share, or None if this run needs no memory.

    With no conversation id, a paused run and the run that resumes it are still known by their first call.
    """
    if run.started is None:
        return None
    if run.conversation_id:
        return (run.conversation_id,)
    if not any(call.is_pending or call.resumed for call in run.calls) and (run.user_messages or not run.context.calls):
        return None
    return next(((call.tool, call.id) for call in (*run.context.calls, *run.calls) if call.id), None)


def with_earlier_turns(runs: Iterable[Trajectory]) -> list[Trajectory]:
    """`runs` are in order of their start."""
    runs = list(runs)
    keys = [memory_key(run) for run in runs]
    last = {key: at for at, key in enumerate(keys)}
    memories: dict[Hashable, Memory] = {}
    for at, key in enumerate(keys):
        if key is not None:
            runs[at] = recall(runs[at], memory := memories.pop(key, ()))
            if at < last[key]:
                memories[key] = remember(memory, runs[at])
    return runs


def remember(memory: Memory, run: Trajectory) -> Memory:
    """The memory with this run in it, within its caps."""
    if run.has_content and not (run.user_messages or run.calls or run.context.messages):
        return memory  # No turn of the conversation, but a job about it, such as writing its title.
    start = _start(run)
    # The same start is the same turn, replayed under a new trace id.
    earlier, later = [t for t in memory if t.start < start], [t for t in memory if t.start > start]
    turn = Turn(
        run.id,
        run.trace_ids[0],
        run.user_id,
        run.environment,
        start,
        start + (run.duration_seconds or 0),
        _pack(run.messages, run.calls),
        () if earlier else _pack(run.context.messages, run.context.calls),
        run.context.complete,
        run.hides_calls,
    )
    return _capped([*earlier, turn, *(replace(t, history=()) for t in later)])


def recall(run: Trajectory, memory: Memory) -> Trajectory:
    """The run with the turns before it in its context, and its paused calls tied to their other halves."""
    if not (memory := tuple(turn for turn in memory if turn.environment == run.environment)):
        return run
    start = _start(run)
    run = _tie_to_later_turns(run, [turn for turn in memory if turn.start > start])
    # A run that is still going in the same trace is this run's caller, not the turn before it.
    turns = [t for t in memory if t.start < start and not (t.trace_id in run.trace_ids and t.end > start)]
    if not turns:
        return run
    lines, waiting = _replay(turns)
    run = approvals.with_decisions(run, waiting)
    if not run.conversation_id:
        return run
    lines = _without_pauses(lines, [call for call in run.calls if call.resumed])
    whole = turns[0].has_all_history and not any(turn.hides_calls for turn in turns)
    return replace(run, context=_merge(lines, whole, run.context))


def _start(run: Trajectory) -> float:
    return datetime.fromisoformat(run.started or "").timestamp()


def _tie_to_later_turns(run: Trajectory, later: Sequence[Turn]) -> Trajectory:
    """A pause that arrives after the run that resumed it leaves the call's findings to that run."""
    if not later or not any(call.is_pending for call in run.calls):
        return run
    resumed = [line for line in _unpack(later[0].lines) if isinstance(line, Call) and line.resumed]
    resumed = [call for call in resumed if call.first_seen_in is None]

    def is_resumed(call: Call) -> bool:
        return call.is_pending and any(approvals.continues(other, call) for other in resumed)

    calls = (replace(call, first_seen_in=later[0].run_id) if is_resumed(call) else call for call in run.calls)
    return replace(run, calls=tuple(calls))


def _replay(turns: Sequence[Turn]) -> tuple[list[_Line], list[tuple[str, Call]]]:
    """The lines of these turns, with each call once, and the calls that still wait, each with its run's id."""
    lines, asked_in = _unpack(turns[0].history), dict[int, str]()
    for turn in turns:
        own = _unpack(turn.lines)
        calls = [line for line in own if isinstance(line, Call)]
        lines = [*_without_pauses(lines, [call for call in calls if call.resumed]), *own]
        asked_in |= {id(call): turn.run_id for call in calls if _is_unfinished(call)}
    return lines, [(asked_in[id(line)], line) for line in lines if isinstance(line, Call) and id(line) in asked_in]


def _is_unfinished(call: Call) -> bool:
    return call.is_pending or (call.status == "unknown" and call.result is None and call.id is not None)


def _without_pauses(lines: list[_Line], resumed: Sequence[Call]) -> list[_Line]:
    """Leaves out the first half of each resumed call."""
    for call in resumed:
        for at in reversed(range(len(lines))):
            if isinstance(line := lines[at], Call) and _is_unfinished(line) and approvals.continues(call, line):
                lines = [*lines[:at], *lines[at + 1 :]]
                break
    return lines


def _merge(remembered: list[_Line], whole: bool, history: Context) -> Context:
    """Remembered lines, and between them those that only the history has, as from a turn whose trace was lost."""
    shown = _lines(history.messages, history.calls)
    places = _match(shown, remembered)
    before: dict[int, list[_Line]] = {}
    place = len(remembered)
    for at in reversed(range(len(shown))):
        if at in places:
            remembered[place := places[at]] = _best_of(remembered[places[at]], shown[at])
        else:
            before.setdefault(place, []).insert(0, shown[at])
    lines = [line for at, own in enumerate(remembered) for line in (*before.get(at, ()), own)]
    lines += before.get(len(remembered), ())

    matched = set(places.values())
    shows_all = all(at in matched for at, line in enumerate(remembered) if _is_from_user(line))
    missed_a_turn = any(at not in places for at, line in enumerate(shown) if _is_from_user(line))
    complete = (shows_all and history.complete) or (whole and (history.complete or not missed_a_turn))
    return _context(lines, complete)


def _is_from_user(line: _Line) -> bool:
    return isinstance(line, Message) and line.kind == "user"


def _match(shown: Sequence[_Line], remembered: Sequence[_Line]) -> dict[int, int]:
    """For each line of the history, the remembered line that it repeats. A trimmed history keeps the latest lines."""
    places: dict[int, int] = {}
    free = dict(enumerate(remembered))

    def match_by(key: Callable[[_Line], Hashable], fits: Callable[[_Line, _Line], bool]) -> None:
        unmatched = [at for at in reversed(range(len(shown))) if at not in places]
        candidates: dict[Hashable, list[int]] = {}
        for place, line in free.items() if unmatched else ():
            candidates.setdefault(key(line), []).append(place)
        for at in unmatched:
            own = candidates.get(key(shown[at]), [])
            found = next((it for it in reversed(own[-_MOST_COMPARED:]) if fits(free[it], shown[at])), None)
            if found is not None:
                own.remove(found)
                del free[found]
                places[at] = found

    match_by(_identity, lambda one, other: isinstance(one, Message) or one.id is not None or _resembles(one, other))
    match_by(lambda line: (line.kind,) if isinstance(line, Message) else line.tool, _resembles)
    return places


def _identity(line: _Line) -> Hashable:
    return (line.kind, line.text) if isinstance(line, Message) else (line.tool, line.id, None)


def _resembles(remembered: _Line, shown: _Line) -> bool:
    """Histories lose ids and drop the prompt around a message, and memory holds placeholders."""
    if isinstance(remembered, Call) and isinstance(shown, Call):
        asked = remembered.args if remembered.requested_args is None else remembered.requested_args
        return asked is None or shown.args is None or _may_equal(asked, shown.args)
    if isinstance(remembered, Message) and isinstance(shown, Message):
        one, other = remembered.text or "", shown.text or ""
        return one in other or other in one or _may_equal(one, other)
    return False


def _may_equal(remembered: Json, shown: Json) -> bool:
    return equal(remembered, shown, None) is not False


def _best_of(remembered: _Line, shown: _Line) -> _Line:
    """Memory knows how a call really ended. The history has the real values where memory has placeholders."""
    if isinstance(remembered, Message) or isinstance(shown, Message):
        return shown
    if remembered.status == "unknown" or (remembered.is_pending and shown.result is not None):
        remembered = replace(remembered, status=shown.status, approval=shown.approval, error=shown.error)
    args, result = _best_value(remembered.args, shown.args), _best_value(remembered.result, shown.result)
    return replace(remembered, args=args, result=result)


def _best_value(remembered: Json, shown: Json) -> Json:
    if remembered is None or remembered == shown:
        return shown
    return shown if any(redacted_texts(remembered)) and _may_equal(remembered, shown) else remembered


def _lines(messages: Sequence[Message], calls: Sequence[Call]) -> list[_Line]:
    return [message if message.call is None else calls[message.call] for message in messages]


def _context(lines: Sequence[_Line], complete: bool) -> Context:
    messages: list[Message] = []
    calls: list[Call] = []
    for line in lines:
        if isinstance(line, Call):
            messages.append(Message(kind="call", call=len(calls), agent=line.agent))
            calls.append(line)
        else:
            messages.append(line)
    return Context(messages=tuple(messages), calls=tuple(calls), complete=complete)


_MESSAGE_FIELDS = ("kind", "text", "agent")
_CALL_FIELDS = (
    *("tool", "args", "malformed_args", "result", "status", "error", "agent", "id"),
    *("needs_approval", "approval", "requested_args", "resumed", "first_seen_in"),
)


def _pack(messages: Sequence[Message], calls: Sequence[Call]) -> tuple[Json, ...]:
    def fields(line: _Line) -> Json:
        names = _CALL_FIELDS if isinstance(line, Call) else _MESSAGE_FIELDS
        return {name: value for name in names if (value := getattr(line, name)) is not None}

    return tuple(map(fields, _lines(messages, calls)))


def _unpack(lines: Iterable[Json]) -> list[_Line]:
    return [Call(**fields) if "tool" in fields else Message(**fields) for fields in lines]


def _capped(turns: list[Turn]) -> Memory:
    """Over the cap, the oldest results go first, as rules mostly ask which calls were made. Then the oldest lines."""
    if len(turns) > MOST_TURNS:
        turns = [replace(turns[-MOST_TURNS], has_all_history=False), *turns[1 - MOST_TURNS :]]
    excess = _size(turns) - MOST_BYTES
    if excess <= 0:
        return tuple(turns)
    lines = [[*turn.history, *turn.lines] for turn in turns]
    for own in lines:
        for at, line in enumerate(own):
            if excess > 0 and "result" in line:
                own[at] = {name: value for name, value in line.items() if name != "result"}
                excess -= _size(line) - _size(own[at])
    kept: list[Turn] = []
    for turn, own in zip(turns, lines, strict=True):
        first = 0
        while excess > 0 and first < len(own):
            excess, first = excess - _size(own[first]), first + 1
        if first < len(own) or turn is turns[-1]:
            start = max(first, len(turn.history))
            whole = turn.has_all_history and not first and (bool(kept) or turn is turns[0])
            kept.append(replace(turn, history=tuple(own[first:start]), lines=tuple(own[start:]), has_all_history=whole))
    return tuple(kept)


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))
