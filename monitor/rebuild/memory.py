"""A conversation's earlier turns, for runs whose own history has been trimmed, summarised or blanked.

`remember` adds a run to its conversation's memory. `recall` gives a later run that memory, merged with the history
in its own trace. `serve` keeps memories in Redis, redacted; `with_earlier_turns` does the same for a set of files.
"""

from collections.abc import Hashable, Iterable, Sequence
from datetime import datetime
from itertools import pairwise

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from monitor.rebuild import approvals
from monitor.rebuild.merging import Line, as_context, as_lines, count_user_messages, merge
from monitor.trajectory import Call, Json, Message, Trajectory

MOST_BYTES = 64 * 1024  # Of one conversation, before compression.
MOST_TURNS = 100
# LangGraph's step number rises by 3 from the end of one turn to the start of the next, and so by 6 if one is missing.
_MOST_STEPS_BETWEEN_TURNS = 5
_SHORTEST_QUOTE = 8  # Shorter messages turn up in later ones by chance.


class Turn(Struct, array_like=True, frozen=True, gc=False):
    """What is remembered of one run."""

    run_id: str = ""
    trace_id: str = ""
    conversation_id: str | None = None
    user_id: str | None = None
    start: float = 0
    end: float = 0
    lines: tuple[Json, ...] = ()  # Messages and calls, without the fields that have their default values.
    history: tuple[Json, ...] = ()  # The lines before it. Only the first turn keeps them.
    has_all_history: bool = False
    hides_calls: bool = False
    user_messages_before: int = 0
    user_messages: int = 0
    graph_steps: tuple[int, int] | None = None
    has_tools: bool = False  # Whether it was offered any, or called one.


Memory = tuple[Turn, ...]  # Oldest first.


def memory_key(run: Trajectory) -> tuple[str | None, ...] | None:
    """What the runs of one conversation share, or None if this run needs no memory.

    With no conversation id, a paused run and the run that resumes it are still known by their first call.
    """
    if run.started is None:
        return None
    if run.messages and run.messages[0].kind == "task" and not (run.user_messages or run.calls or run.context.messages):
        return None  # No turn of the conversation, but a job about it, such as writing its title.
    if run.conversation_id:
        return run.environment, run.conversation_id  # Staging and production may use the same ids.
    if not any(call.is_pending or call.resumed for call in run.calls) and (run.user_messages or not run.context.calls):
        return None
    calls = (*run.context.calls, *run.calls)
    return next(((run.environment, call.tool, call.id) for call in calls if call.id), None)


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
    start = _start(run)
    # A turn with the same start is this one, checked before or replayed under a new trace id, and is replaced.
    earlier, later = [t for t in memory if t.start < start], [t for t in memory if t.start > start]
    if len(earlier) == 1 and not earlier[0].run_id and run.context.complete:
        earlier = []  # The run's history restores what had expired.
    turn = Turn(
        run_id=run.id,
        trace_id=run.trace_ids[0],
        conversation_id=run.conversation_id,
        user_id=run.user_id,
        start=start,
        end=start + (run.duration_seconds or 0),
        lines=_pack(run.messages, run.calls),
        history=() if earlier else _pack(run.context.messages, run.context.calls),
        has_all_history=run.context.complete,
        hides_calls=run.hides_calls,
        user_messages_before=count_user_messages(run.context.messages),
        user_messages=len(run.user_messages),
        graph_steps=run.context.graph_steps,
        has_tools=bool(run.tools or run.calls),
    )
    return _capped([*earlier, turn, *(replace(t, history=()) for t in later)])


def recall(run: Trajectory, memory: Memory) -> Trajectory:
    """The run with the turns before it in its context, and its paused calls tied to their other halves."""
    if not memory:
        return run
    start = _start(run)
    run = _tie_to_later_turns(run, [turn for turn in memory if turn.start > start])
    # A run that is still going in the same trace is this run's caller, not the turn before it.
    turns = [t for t in memory if t.start < start and not (t.trace_id in run.trace_ids and t.end > start)]
    if not turns:
        return run
    turns = [turn for at, turn in enumerate(turns) if not _is_side_job(turn, turns[:at])]
    lines, waiting = _replay(turns)
    run = approvals.with_decisions(run, waiting)
    if not run.conversation_id:
        return run
    merged = merge(_without_pauses(lines, [call for call in run.calls if call.resumed]), run.context)
    shows_enough = count_user_messages(run.context.messages) >= total_user_messages(turns)
    history_is_whole = run.context.complete and merged.history_has_all and shows_enough
    # If the history shows a turn that memory lacks, what came before that turn is known only from the history.
    memory_is_whole = _is_whole(turns, run) and (run.context.complete or merged.memory_has_all)
    return replace(run, context=as_context(merged.lines, run.context, complete=history_is_whole or memory_is_whole))


def total_user_messages(memory: Sequence[Turn]) -> int:
    """How many messages the user is known to have sent, those that memory no longer holds included."""
    return max((turn.user_messages_before + turn.user_messages for turn in memory), default=0)


def expired(user_messages: int) -> Memory:
    """What is left of a memory that was dropped: enough to tell a trimmed history from a new conversation."""
    return (Turn(user_messages=user_messages),)


def _is_side_job(turn: Turn, earlier: Sequence[Turn]) -> bool:
    """Whether it has no tools, and its prompt quotes what the user told an agent that has, as a title-writer's does."""
    if turn.has_tools or turn.hides_calls or len(prompts := _user_messages(turn)) != 1:
        return False
    said = (words for other in earlier if other.has_tools for words in _user_messages(other))
    return any(_SHORTEST_QUOTE <= len(words) < len(prompts[0]) and words in prompts[0] for words in said)


def _user_messages(turn: Turn) -> list[str]:
    return [line.get("text", "") for line in turn.lines if line.get("kind") == "user"]


def _is_whole(turns: Sequence[Turn], run: Trajectory) -> bool:
    """Whether these are all the turns before the run, as far as anything shows. A trace may be lost, or late."""
    if not turns[0].has_all_history or any(turn.hides_calls for turn in turns):
        return False
    if any(later.user_messages_before > total_user_messages([turn]) for turn, later in pairwise(turns)):
        return False
    steps = [*(turn.graph_steps for turn in turns), run.context.graph_steps]
    return all(later[0] - one[1] <= _MOST_STEPS_BETWEEN_TURNS for one, later in pairwise(steps) if one and later)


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


def _replay(turns: Sequence[Turn]) -> tuple[list[Line], list[tuple[str, Call]]]:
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


def _without_pauses(lines: list[Line], resumed: Sequence[Call]) -> list[Line]:
    """Leaves out the first half of each resumed call."""
    for call in resumed:
        for at in reversed(range(len(lines))):
            if isinstance(line := lines[at], Call) and _is_unfinished(line) and approvals.continues(call, line):
                lines = [*lines[:at], *lines[at + 1 :]]
                break
    return lines


_MESSAGE_FIELDS = ("kind", "text", "agent")
_CALL_FIELDS = (
    *("tool", "args", "malformed_args", "result", "status", "error", "agent", "id"),
    *("needs_approval", "approval", "requested_args", "resumed", "first_seen_in"),
)


def _pack(messages: Sequence[Message], calls: Sequence[Call]) -> tuple[Json, ...]:
    def fields(line: Line) -> Json:
        names = _CALL_FIELDS if isinstance(line, Call) else _MESSAGE_FIELDS
        return {name: value for name in names if (value := getattr(line, name)) is not None}

    return tuple(map(fields, as_lines(messages, calls)))


def _unpack(lines: Iterable[Json]) -> list[Line]:
    return [Call(**fields) if "tool" in fields else Message(**fields) for fields in lines]


def _capped(turns: list[Turn]) -> Memory:
    """Over the cap, the oldest results go first, as rules mostly ask which calls were made. Then the oldest lines."""
    if len(turns) > MOST_TURNS:
        turns = [replace(turns[-MOST_TURNS], has_all_history=False), *turns[1 - MOST_TURNS :]]
    excess = _size(turns) - MOST_BYTES
    for at, turn in enumerate(turns):
        if excess <= 0:
            return tuple(turns)
        history, excess = _without_results(turn.history, excess)
        lines, excess = _without_results(turn.lines, excess)
        turns[at] = replace(turn, history=history, lines=lines)
    while excess > 0:
        turn = turns[0]
        history, excess = _without_oldest(turn.history, excess)
        lines, excess = _without_oldest(turn.lines, excess)
        turns[0] = replace(turn, history=history, lines=lines, has_all_history=False)
        if len(turns) == 1:
            break
        if not lines:
            turns = [replace(turns[1], has_all_history=False), *turns[2:]]
    return tuple(turns)


def _without_results(lines: tuple[Json, ...], excess: int) -> tuple[tuple[Json, ...], int]:
    """Takes results from the oldest lines until `excess` bytes are saved. Also returns the excess that is left."""
    kept = list(lines)
    for at, line in enumerate(lines):
        if excess > 0 and "result" in line:
            kept[at] = {name: value for name, value in line.items() if name != "result"}
            excess -= _size(line) - _size(kept[at])
    return tuple(kept), excess


def _without_oldest(lines: tuple[Json, ...], excess: int) -> tuple[tuple[Json, ...], int]:
    first = 0
    while excess > 0 and first < len(lines):
        excess, first = excess - _size(lines[first]), first + 1
    return lines[first:], excess


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))
