"""Attribute values as instrumentations write them: JSON, Python reprs, flattened keys, cut short or withheld."""

import ast
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from monitor.span import Attributes
from monitor.trajectory import Json

CUT = " [cut short]"  # Appended to a value that the SDK's length limit has cut.
WITHHELD = ("__REDACTED__", "<elided>")  # What stands in for content when it is switched off.
MOST_DEPTH = 48
LONGEST_REPR = 200_000

_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode
looks_like_json = re.compile(r'\s*[{["]').match
_BYTES = re.compile(r"""b(?<=[ (\[{]b)['"]""")
QUOTED = re.compile(r"""('(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")""")  # A string in a Python repr.
_KEYWORD = re.compile(r"\b(\w{1,40})=" + QUOTED.pattern)


class Unreadable(ValueError):
    """A value is not of the form that its attribute calls for."""


def parse(value: Json) -> Json:
    """Parses JSON text. A value that is not text is already parsed."""
    if type(value) is not str:
        return value
    try:
        try:
            return _decode(value)
        except ValueError:
            return json.loads(value)  # It also takes NaN and half a surrogate pair, which SDKs do write.
    except (ValueError, RecursionError):
        raise Unreadable("is not valid JSON") from None


def loosely(value: Json) -> Json:
    """Text that is a JSON or Python collection or string, parsed. Anything else stays as it is."""
    if not isinstance(value, str) or not looks_like_json(value):
        return value
    try:
        return parse(value)
    except Unreadable:
        return _literal(value) if value.startswith(("{'", "[{'", "['")) else value


def structured(value: Json) -> Json:
    """`tidy(loosely(value))`, in one step for the usual case: a small JSON object."""
    if type(value) is str and value[:1] == "{" and value.count("{") + value.count("[") <= MOST_DEPTH:
        try:
            return _decode(value)
        except ValueError:
            pass
    return tidy(loosely(value))


def _literal(source: str) -> Json:
    try:
        if len(source) > LONGEST_REPR:
            return source
        tree = ast.parse(source, mode="eval")
        # As JSON, bytes would be base64, in which neither a reader nor redaction sees what they say.
        for node in ast.walk(tree) if _BYTES.search(source) else ():
            if isinstance(node, ast.Constant) and isinstance(node.value, bytes):
                node.value = node.value.decode(errors="replace")
        return ast.literal_eval(tree)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError, OverflowError):
        return source


def keywords(source: str) -> dict[str, str]:
    """The text fields of a repr such as `Call(name='x', id='1')`."""
    return {key: _literal(literal) for key, literal in _KEYWORD.findall(source)}


def tidy(value: Json) -> Json:
    """A copy that any JSON library can write, read back and recurse into."""
    if value is None or (type(value) is str and value.isascii()):
        return value
    try:
        encoded = _encode(value)
        if encoded.count(b"{") + encoded.count(b"[") <= MOST_DEPTH:
            return _decode(encoded)
    except (ValueError, TypeError, RecursionError, OverflowError):
        pass
    return _mended(value, MOST_DEPTH)


def _mended(value: Json, depth: int) -> Json:
    """Replaces what JSON libraries reject: lone surrogates, deep nesting, huge integers and NaN."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, dict | list | tuple):
        if depth == 0:
            return "[nested too deeply]"
        if isinstance(value, dict):
            return {text(key): _mended(item, depth - 1) for key, item in value.items()}
        return [_mended(item, depth - 1) for item in value]
    if isinstance(value, int):
        return value if value.bit_length() < 10_000 else "[too many digits]"
    return value if isinstance(value, float) and math.isfinite(value) else None


def text(value: Json) -> str:
    """Text as it is, and anything else as JSON."""
    if type(value) is str and value.isascii():
        return value
    value = tidy(value)
    return value if isinstance(value, str) else _encode(value).decode()


def label(value: Json) -> str | None:
    """A name or an id, if the value can be one."""
    if type(value) is str and value.isascii():
        return value or None
    return text(value) if type(value) in (str, int) else None


def count(value: Json) -> int | None:
    if isinstance(value, str) and value.isdecimal() and len(value) < 13:
        return int(value)
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value < 10**12 else None


def mapping(value: Json) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def sequence(value: Json) -> list[Any]:
    return value if isinstance(value, list) else []


def first(values: Attributes, *keys: str) -> Json:
    """The value of the first key that has one."""
    for key in keys:
        if key in values and (value := values[key]) is not None and value not in WITHHELD:
            return value
    return None


def is_cut(value: Json) -> bool:
    return isinstance(value, str) and value.endswith(CUT)


class Lazy(Sequence[Json]):
    """A list whose items are built when they are asked for."""

    def __init__(self, length: int, build: Callable[[int], Json]) -> None:
        self._indexes, self._build = range(length), build

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, index: Any) -> Json:
        return self._build(self._indexes[index])

    def __iter__(self) -> Iterator[Json]:
        return map(self._build, self._indexes)

    def __reversed__(self) -> Iterator[Json]:
        return map(self._build, reversed(self._indexes))


def entries(attributes: Attributes, prefix: str, fields: tuple[str, ...]) -> int:
    """The length of a flattened list: `prefix0.`, `prefix1.` and on, for as long as each has one of these fields."""
    length, present = 0, attributes.keys()
    while not present.isdisjoint(_keys(prefix, length, fields)):
        length += 1
    return length


def rows(attributes: Attributes, prefix: str, fields: tuple[str, ...]) -> list[dict[str, Json]]:
    """A flattened list's entries, with each field under the last word of its name."""
    found: list[dict[str, Json]] = []
    while not attributes.keys().isdisjoint(keys := _keys(prefix, len(found), fields)):
        found.append({name: attributes.get(key) for key, name in keys.items()})
    return found


@lru_cache(4096)
def _keys(prefix: str, index: int, fields: tuple[str, ...]) -> dict[str, str]:
    """Cached, since building and hashing keys is most of the cost of reading a flattened list."""
    return {f"{prefix}{index}.{field}": field.rpartition(".")[2] for field in fields}
