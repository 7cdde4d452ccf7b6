"""Reads as little of a step's messages as will do: each model call repeats all that came before it."""

from collections.abc import Sequence
from itertools import groupby

from monitor.dialects import Step, shapes
from monitor.dialects.shapes import Extras, Item, Request, Role, Text
from monitor.dialects.values import Unreadable, is_cut, loosely, mapping, text
from monitor.trajectory import Json

Messages = Sequence[Json]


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


def is_user(item: Item) -> bool:
    return type(item) is Text and item.role == "user"


def tail(messages: Messages | None, extras: Extras | None = None) -> tuple[list[Item], list[Item]]:
    """The assistant's last words and calls, and all that follows them. The rest is not read."""
    spoke: list[Item] = []
    after: list[Item] = []
    silent = False  # Some histories keep the assistant's message but lose its calls.
    for message in reversed(messages or ()):
        said = shapes.read(message, extras)
        silent = silent or (not said and mapping(message).get("role") == "assistant")
        for item in reversed(said):
            if _is_assistant(item):
                spoke.append(item)
            elif spoke or silent:
                return spoke[::-1], after[::-1]
            else:
                after.append(item)
    return spoke[::-1], after[::-1]


def closing_words(step: Step) -> list[Item]:
    """What the assistant says or asks for at the very end of an agent's or a chain's output."""
    spoke, after = tail(outputs(step))
    return [] if after else spoke


def adds_only_results(before: Step, step: Step) -> bool:
    """Whether an input is the one before it and one more step, with no user and no error flag. No parsing."""
    old, new = before.inputs, step.inputs
    if not (isinstance(old, str) and isinstance(new, str) and new.endswith("]") and new.startswith(old[:-1])):
        return False
    added = new[len(old) - 1 :]
    return '"user"' not in added and '"human"' not in added and "rror" not in added and added.count('"assistant"') < 2


def steps_since(before: Step, messages: Messages) -> list[tuple[list[Item], list[Item]]]:
    """What the assistant said, and what followed, each time since an earlier input that these messages extend."""
    old, new = items(inputs(before)), items(messages)
    return _steps(new[len(old) :]) if old and new[: len(old)] == old else []


def has_several_steps(messages: Messages, start: int) -> bool:
    return len(_steps(items([messages[at] for at in range(start, len(messages))]))) > 1


def _steps(said: list[Item]) -> list[tuple[list[Item], list[Item]]]:
    turns = [list(turn) for _, turn in groupby(said, key=_is_assistant)]
    start = 0 if said and _is_assistant(said[0]) else 1
    return list(zip(turns[start::2], turns[start + 1 :: 2], strict=False))


def _is_assistant(item: Item) -> bool:
    return isinstance(item, Request) or (isinstance(item, Text) and item.role == "assistant")


def after_last_user(said: list[Item]) -> int:
    return next((at for at in range(len(said), 0, -1) if is_user(said[at - 1])), 0)


def instructions(stated: Json, history: list[Item]) -> str | None:
    """The system prompt, from an attribute of its own or else from the history."""
    if stated:
        parsed = loosely(stated)
        content = mapping(parsed).get("parts") or (parsed if isinstance(parsed, list) else stated)
        history = shapes.read({"role": "system", "content": content}) or [Text("system", text(stated))]
    return "\n".join([item.text for item in history if type(item) is Text and item.role == "system"]) or None
