"""Traces the identifiers in a tool's arguments to the places in earlier results that they are copied from."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from monitor.trajectory import Json, Trajectory

KeyPath = tuple[str, ...]  # The keys that lead to a value, with EACH for a step through a list.
EACH = "[]"  # Any item of a list, or any key of a map, as CEL's `in` and `exists` treat them.
FEWEST_VALUES = 5  # With fewer, an argument is a choice from a menu, and matches results by chance.

_MOST_SOURCES = 3
_DEEPEST = 5
_KEY = re.compile(r"[A-Za-z_]{1,40}\d?")  # A key with more digits is data, such as an id in a map.
_ID_KEY = re.compile(r"(?i:(^|_)(id|number)s?)$|[a-z]Ids?$")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class ResultField(NamedTuple):
    tool: str
    path: KeyPath


def is_identifier(key: str, value: Json) -> bool:
    if isinstance(value, str):
        return 0 < len(value) <= 100 and " " not in value and not _DATE.match(value)
    return type(value) is int and names_an_id(key)


def names_an_id(key: str) -> bool:
    return _ID_KEY.search(key) is not None


def last_key(path: KeyPath) -> str:
    return next((key for key in reversed(path) if key != EACH), "")


def sources(tool: str, runs: Sequence[Trajectory], lowest_share: float) -> dict[KeyPath, list[ResultField]]:
    """For each argument, the few places that between them supply at least that share of its values."""
    # For each value passed in an argument, the result fields that had shown it.
    origins: defaultdict[KeyPath, list[frozenset[ResultField]]] = defaultdict(list)
    values: defaultdict[KeyPath, set[Json]] = defaultdict(set)
    for run in runs:
        shown: defaultdict[Json, set[ResultField]] = defaultdict(set)
        for at, call in enumerate((*run.context.calls, *run.calls)):
            if call.tool == tool and at >= len(run.context.calls) and isinstance(call.args, dict):
                for path, value in _identifiers(call.args, ()):
                    # A plain word, such as a surname, may as well come from the user.
                    if path != (EACH,) and (names_an_id(last_key(path)) or not str(value).isalpha()):
                        origins[path].append(frozenset(shown[value]))
                        values[path].add(value)
            if call.status == "ok" and call.tool != tool:
                for path, value in _identifiers(call.result, ()):
                    shown[value].add(ResultField(call.tool, path))
    covers = {path: _cover(origins[path], lowest_share) for path in origins if len(values[path]) >= FEWEST_VALUES}
    return {path: cover for path, cover in covers.items() if cover}


def condition(argument: KeyPath, sources: Sequence[ResultField]) -> str:
    """As CEL: every value at `argument` is at one of the sources."""
    value, opened = "args", ""
    for depth, key in enumerate(argument):
        if key == EACH:
            opened, value = f"{opened}{value}.all(a{depth}, ", f"a{depth}"
        else:
            value += f".{key}"
    places = " || ".join(f"c.tool == {json.dumps(tool)} && {_holds('c.result', path, value)}" for tool, path in sources)
    return f"{opened}earlier.exists(c, {places}){')' * argument.count(EACH)}"


def _holds(holder: str, path: KeyPath, value: str) -> str:
    if not path:
        return f"{holder} == {value}"
    if path == (EACH,):
        return f"{value} in {holder}"
    if path[0] == EACH:
        item = f"r{len(path)}"
        return f"{holder}.exists({item}, {_holds(item, path[1:], value)})"
    return _holds(f"{holder}.{path[0]}", path[1:], value)


def _identifiers(value: Json, path: KeyPath) -> Iterator[tuple[KeyPath, Json]]:
    if len(path) > _DEEPEST:
        return
    if isinstance(value, list):
        for item in value:
            yield from _identifiers(item, (*path, EACH))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _identifiers(item, (*path, key)) if _KEY.fullmatch(key) else [((*path, EACH), key)]
    elif is_identifier(last_key(path), value):
        yield path, value


def _cover(origins: list[frozenset[ResultField]], lowest_share: float) -> list[ResultField]:
    """Greedily, the source that explains most of what is left. One that explains a single value is chance."""
    chosen: list[ResultField] = []
    left = origins
    while len(chosen) < _MOST_SOURCES and (counts := Counter(source for origin in left for source in origin)):
        best = min(counts, key=lambda source: (-counts[source], len(source.path), source))
        if counts[best] < 2:
            break
        chosen.append(best)
        left = [origin for origin in left if best not in origin]
    return chosen if len(left) <= (1 - lowest_share) * len(origins) else []
