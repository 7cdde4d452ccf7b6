"""Merges two accounts of a conversation's earlier turns: Toolwatch's memory, and the history in a run's trace."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from monitor.rubric.placeholders import equal, redacted_texts
from monitor.trajectory import Call, Context, Json, Message

_MOST_COMPARED = 50  # Remembered lines that are tried for each line with no exact copy.

Line = Message | Call


class Merged(NamedTuple):
    lines: list[Line]
    history_has_all: bool  # Of the user's messages in `lines`.
    memory_has_all: bool


def merge(remembered: Sequence[Line], history: Context) -> Merged:
    """Remembered lines, and between them those that only the history has, as from a turn whose trace was lost."""
    shown, best = as_lines(history.messages, history.calls), list(remembered)
    places = _match(shown, remembered)
    before: dict[int, list[Line]] = {}  # Lines that memory lacks, by the remembered line that follows them.
    place = len(best)
    for at in reversed(range(len(shown))):
        if at in places:
            place = places[at]
            best[place] = _best_of(best[place], shown[at])
        else:
            before.setdefault(place, []).insert(0, shown[at])
    lines = [line for at, own in enumerate(best) for line in (*before.get(at, ()), own)]
    lines += before.get(len(best), ())
    total = count_user_messages(lines)
    return Merged(lines, count_user_messages(shown) == total, count_user_messages(remembered) == total)


def count_user_messages(lines: Iterable[Line]) -> int:
    return sum(isinstance(line, Message) and line.kind == "user" for line in lines)


def as_lines(messages: Sequence[Message], calls: Sequence[Call]) -> list[Line]:
    return [message if message.call is None else calls[message.call] for message in messages]


def as_context(lines: Sequence[Line], context: Context, *, complete: bool) -> Context:
    """`context` with these lines in place of its own."""
    messages: list[Message] = []
    calls: list[Call] = []
    for line in lines:
        if isinstance(line, Call):
            messages.append(Message(kind="call", call=len(calls), agent=line.agent))
            calls.append(line)
        else:
            messages.append(line)
    return replace(context, messages=tuple(messages), calls=tuple(calls), complete=complete)


def _match(shown: Sequence[Line], remembered: Sequence[Line]) -> dict[int, int]:
    """For each line of the history, the remembered line that it repeats. A trimmed history keeps the latest lines."""
    places: dict[int, int] = {}
    free = dict(enumerate(remembered))

    def match_by(key: Callable[[Line], Hashable], fits: Callable[[Line, Line], bool]) -> None:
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


def _identity(line: Line) -> Hashable:
    return (line.kind, line.text) if isinstance(line, Message) else (line.tool, line.id, None)


def _resembles(remembered: Line, shown: Line) -> bool:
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


def _best_of(remembered: Line, shown: Line) -> Line:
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
