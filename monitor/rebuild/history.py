"""Reads a step's messages, and only as many as needed, since each model call repeats all that came before it."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby

from monitor.dialects import Step, shapes
from monitor.dialects.definitions import LONGEST_CACHED
from monitor.dialects.shapes import Extras, Item, Reply, Request, Role, Text
from monitor.dialects.values import Unreadable, is_cut, loosely, mapping, text
from monitor.trajectory import Json

Messages = Sequence[Json]
Exchange = tuple[list[Item], list[Item]]


def inputs(step: Step) -> Messages | None:
    return _messages(step, step.inputs, "user")


def outputs(step: Step) -> Messages | None:
    return _messages(step, step.outputs, "assistant")


def _messages(step: Step, value: Json, role: Role) -> Messages | None:
    if value is None:
        return None
    try:
        return shapes.messages(value, role)
    except Unreadable as error:
        if step.kind == "model" and not is_cut(value):  # Other steps take and return whatever they like.
            step.problem = f"its {'input' if role == 'user' else 'output'} {error}"
        return None


def items(messages: Messages | None, extras: Extras | None = None) -> list[Item]:
    return [item for message in messages or () for item in shapes.read(message, extras)]


def requests(items: Iterable[Item]) -> list[Request]:
    return [item for item in items if isinstance(item, Request)]


def replies(items: Iterable[Item]) -> list[Reply]:
    return [item for item in items if isinstance(item, Reply)]


def is_user(item: Item) -> bool:
    return type(item) is Text and item.role == "user"


def tail(messages: Messages | None, extras: Extras | None = None) -> tuple[list[Item], list[Item]]:
    """The assistant's last words and calls, and all that follows them. The rest is not read."""
    output: list[Item] = []
    after: list[Item] = []
    silent = False  # Some histories keep the assistant's message but lose its calls.
    for message in reversed(messages or ()):
        said = shapes.read(message, extras)
        silent = silent or (not said and mapping(message).get("role") == "assistant")
        for item in reversed(said):
            if _is_assistant(item):
                output.append(item)
            elif output or silent:
                return output[::-1], after[::-1]
            else:
                after.append(item)
    return output[::-1], after[::-1]


def closing_words(step: Step) -> list[Item]:
    """What the assistant says or asks for at the very end of an agent's or a chain's output."""
    output, after = tail(outputs(step))
    return [] if after else output


def adds_only_results(before: Step, step: Step) -> bool:
    """Whether an input only adds one model call and its results to the one before. It compares text, for speed."""
    old, new = before.inputs, step.inputs
    if not (isinstance(old, str) and isinstance(new, str) and new.endswith("]") and new.startswith(old[:-1])):
        return False
    added = new[len(old) - 1 :]
    # "rror" finds a flag such as `is_error` or `isError`, which only parsing could tie to its call.
    return '"user"' not in added and '"human"' not in added and "rror" not in added and added.count('"assistant"') < 2


def exchanges_since(before: Step, messages: Messages) -> list[Exchange]:
    """The exchanges that these messages add to an earlier input. Empty, if they do not begin with that input."""
    old, new = items(inputs(before)), items(messages)
    return _exchanges(new[len(old) :]) if old and new[: len(old)] == old else []


def has_several_exchanges(messages: Messages, start: int) -> bool:
    return len(_exchanges(items([messages[at] for at in range(start, len(messages))]))) > 1


def _exchanges(said: list[Item]) -> list[Exchange]:
    """Each output of the assistant, with what followed it."""
    groups = [list(group) for _, group in groupby(said, key=_is_assistant)]
    start = 0 if said and _is_assistant(said[0]) else 1
    return list(zip(groups[start::2], groups[start + 1 :: 2], strict=False))


def _is_assistant(item: Item) -> bool:
    return isinstance(item, Request) or (isinstance(item, Text) and item.role == "assistant")


def after_last_user(said: list[Item]) -> int:
    """The index that follows the user's last message, or 0 if there is none."""
    return next((at for at in range(len(said), 0, -1) if is_user(said[at - 1])), 0)


def instructions(stated: Json, history: list[Item]) -> str | None:
    """The system prompt, from an attribute of its own or else from the history."""
    if not stated:
        return _system_text(history)
    return _stated_before(stated) if isinstance(stated, str) and len(stated) <= LONGEST_CACHED else _stated(stated)


def _stated(value: Json) -> str | None:
    parsed = loosely(value)
    content = mapping(parsed).get("parts") or (parsed if isinstance(parsed, list) else value)
    return _system_text(shapes.read({"role": "system", "content": content}) or [Text("system", text(value))])


_stated_before = lru_cache(32)(_stated)  # Every run of an agent repeats the same text.


def _system_text(said: list[Item]) -> str | None:
    return "\n".join([item.text for item in said if type(item) is Text and item.role == "system"]) or None
