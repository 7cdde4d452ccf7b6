"""JSON values: when two are equal, where they differ, and how a message quotes one."""

import json
import string
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass

from monitor.dialects.values import is_cut
from monitor.trajectory import Json

Redact = Callable[[Json], Json]
Place = tuple[str | int, ...]

ABSENT: Json = object()
_to_json = json.JSONEncoder(ensure_ascii=False).encode
_LONGEST_QUOTE = 160
_WORD = string.ascii_letters + string.digits + "_-+/=.@"


def is_whole(value: Json) -> bool:
    """Whether a result or a message was recorded, and not cut short on the way."""
    return value is not None and not is_cut(value)


def canonical(value: Json, ignore_keys: Collection[str] = ()) -> Hashable:
    """Equal for equal JSON: 40 is 40.0, true is not 1, and the order of keys does not count."""
    if type(value) is str:
        return (value,)
    tokens: list[Hashable] = []
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            keys = sorted((key for key in item if key not in ignore_keys), key=str)
            tokens.append((dict, *keys))
            waiting += [item[key] for key in keys]
        elif isinstance(item, list | tuple):
            tokens.append((list, len(item)))
            waiting += item
        else:
            tokens.append((bool, item) if isinstance(item, bool) else item)
    return tuple(tokens)


def first_difference(got: Json, wanted: Json, ignore_keys: Collection[str] = ()) -> tuple[Place, Json, Json] | None:
    """The first place at which two values differ, and what each has there. A missing key is ABSENT."""
    waiting: list[tuple[Place, Json, Json]] = [((), got, wanted)]
    while waiting:
        place, left, right = waiting.pop()
        if isinstance(left, dict) and isinstance(right, dict):
            keys = [key for key in right | left if key not in ignore_keys]
            waiting += [((*place, key), left.get(key, ABSENT), right.get(key, ABSENT)) for key in reversed(keys)]
        elif isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
            waiting += [((*place, at), left[at], right[at]) for at in reversed(range(len(left)))]
        elif canonical(left, ignore_keys) != canonical(right, ignore_keys):
            return place, left, right
    return None


def spell(place: Sequence[str | int]) -> str:
    """A place as people write it: flights[0].date."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).removeprefix(".")


@dataclass(frozen=True)
class Quoter:
    """Quotes values in messages. It redacts first, since a secret is harder to find once cut or without its key."""

    redact: Redact | None = None

    def text(self, text: str) -> str:
        return _shorten(self.redact(text) if self.redact else text)

    def value(self, value: Json, place: Place = ()) -> str:
        if value is ABSENT:
            return "absent"
        try:
            return _shorten(_to_json(self._redacted(value, place)))
        except RecursionError:
            return "a deeply nested value"

    def _redacted(self, value: Json, place: Place) -> Json:
        if self.redact is None:
            return value
        keys = [part for part in place if isinstance(part, str)]
        for key in reversed(keys):
            value = {key: value}
        value = self.redact(value)
        for _ in keys:
            if isinstance(value, dict):
                (value,) = value.values()
        return value


def _shorten(text: str) -> str:
    """Cuts between words, since the later redaction of the whole run would not recognise half a secret."""
    if len(text) <= _LONGEST_QUOTE:
        return text
    return text[:_LONGEST_QUOTE].rstrip(_WORD) + "…"
