"""Walks a record, a JSON value or a text, and builds its redacted copy."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import msgspec
from msgspec import Struct, structs

from monitor.redact.mentions import QUANTITY_NAME, SHORT_NUMBER, Mentions, is_worth_searching
from monitor.redact.names import AUTH_SCHEME, Names, is_sensitive
from monitor.redact.recognizer import looks_random
from monitor.redact.scanner import ANSI_CODE, PLACEHOLDER, Scanner
from monitor.trajectory import Json, Judging, Tool, Trajectory

# Fields that Toolwatch or a rubric writes and code reads. Any other field is redacted, new ones included.
_KEPT = frozenset(
    {"trace_ids", "span_id", "started", "kind", "status", "check", "severity", "disables", "mode", "labels"}
    | {"rubric", "rubric_version", "criterion", "verdict", "call_grades", "decision", "at"}
)
_KEPT_IN = {(Trajectory, "id"), (Judging, "state"), (Judging, "reason")}
# Mentions are not replaced in these fields: a customer whose password is "support" must not rename the agent.
_LABELS = frozenset({"agent", "version", "model", "environment", "task", "tool", "name"})
_JSON_FIELDS = frozenset({"args", "result", "state"})

_NAME = re.compile(r"[\w-]+")
# Keys of an object such as {"name": "DB_PASSWORD", "value": …}, in lower case.
_NAME_KEYS = frozenset({"name", "key", "field", "header", "parameterkey", "parametername", "optionname"})
_VALUE_KEYS = frozenset({"value", "values", "parametervalue"})
# Keys of a query's result, such as {"columns": […], "rows": [[…]]}.
_HEADER_KEYS, _ROW_KEYS = ("columns", "headers", "header", "fields"), frozenset({"rows", "data", "values"})
# Under "credentials", these are redacted, but a status of "valid" is not searched for in the rest of the run.
_DESCRIPTIVE_KEYS = frozenset({"type", "kind", "status", "state", "method", "provider", "scheme", "scope", "role"})
_DEEPEST = 120  # Anything nested deeper is replaced whole, unread.
_MOST_ROUNDS = 3
_encode = msgspec.json.Encoder(enc_hook=str).encode

_Replacement = tuple[int, int, str]  # The start and end of a value in a text, and its placeholder.


class Walker:
    """One pass over one run or value. A second pass, with `mentions`, replaces what the first put in `by_context`."""

    def __init__(self, scanner: Scanner, names: Names, mentions: Mentions | None = None) -> None:
        self._scanner, self._names, self._mentions = scanner, names, mentions
        self._texts: dict[str, str] = {}
        self.by_context: dict[str, str] = {}  # Placeholders of the values that are known only by name or place.

    def record(self, node: Json, *, by_name: bool = True) -> Json:
        """Skips each part whose JSON matches no prefilter, which is far cheaper than scanning its texts in turn."""
        if not self._may_change(node):
            return node
        if isinstance(node, tuple):
            return tuple(map(self.record, node))
        if not isinstance(node, Struct):
            return self._value(node, None, 0, by_name)
        changes = {}
        for name, value in zip(node.__struct_fields__, structs.astuple(node), strict=True):
            if not value or name in _KEPT or (type(node), name) in _KEPT_IN:
                continue
            if isinstance(value, str):
                changes[name] = self._text(value, None) if name in _LABELS else self._string(value, 0)
            elif name in _JSON_FIELDS or not isinstance(value, int | float):
                # A schema names a parameter "password" without holding one.
                changes[name] = self.record(value, by_name=not isinstance(node, Tool))
        return structs.replace(node, **changes)

    def _may_change(self, node: Json) -> bool:
        try:
            encoded = _encode(node)
        except (UnicodeError, RecursionError, TypeError, ValueError):
            return True
        return self._scanner.may_be_in(encoded) or bool(self._mentions and self._mentions.may_be_in(encoded.decode()))

    def _value(self, value: Json, kind: str | None, depth: int, by_name: bool = True) -> Json:
        """`kind` is the kind of sensitive value that its key marks, if any."""
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict | list | tuple):
            if depth > _DEEPEST:
                return self._scanner.placeholder("secret", "")
            if isinstance(value, dict):
                return self._object(value, kind, depth + 1, by_name)
            if by_name and kind is None and value and (rows := self._rows(value[0], value[1:], depth + 1)):
                return [self._value(value[0], None, depth + 1), *rows]
            kinds = self._kinds_in(value) if by_name and kind is None else [kind] * len(value)
            return [self._value(item, own, depth + 1, by_name) for item, own in zip(value, kinds, strict=False)]
        text = str(value)
        if kind and is_sensitive(kind, text):
            return self._named_value(text, kind)
        is_small_number = not isinstance(value, str) and SHORT_NUMBER.fullmatch(text)  # Not a mention of a CVV.
        redacted = self._text(text, None) if is_small_number else self._string(text, depth)
        return value if redacted == text else redacted

    def _kinds_in(self, items: Sequence[Json]) -> Iterator[str | None]:
        """An item may be named by the one before it: a flag in a command's words, or the first of a header's pair."""
        yield None
        for name, item in pairwise(items):
            texts = isinstance(name, str) and isinstance(item, str) and not item.startswith("-")
            named = texts and (name.startswith("--") or (len(items) == 2 and looks_random(item)))
            yield self._names.kind_of(name) if named and _NAME.fullmatch(name) else None

    def _rows(self, header: Json, rows: Json, depth: int) -> list[Json] | None:
        """Redacts the rows of a table by their headings. None if this is no table, or no heading is sensitive."""
        if not isinstance(header, list) or not isinstance(rows, list):
            return None
        kinds = [self._names.kind_of(name.get("name") if isinstance(name, dict) else name) for name in header]
        if not any(kinds) or not all(isinstance(row, list) and len(row) == len(kinds) for row in rows):
            return None
        is_pair = len(header) == 2 and kinds[0] and looks_random(str(header[1]))  # ["Authorization", "Basic …"]
        if is_pair or any(str(name).startswith("-") for name in header):
            return None
        return [
            [
                self._value(cell, own or named, depth + 1)
                for cell, own, named in zip(row, kinds, own_kinds, strict=False)
            ]
            for row, own_kinds in zip(rows, map(self._kinds_in, rows), strict=True)
        ]

    def _object(self, members: dict[Json, Json], kind: str | None, depth: int, by_name: bool) -> Json:
        redacted: dict[Json, Json] = {}
        for key, value in members.items():
            lower = str(key).lower()
            own = self._names.kind_of(key) or (self._kind_of_entry(members) if lower in _VALUE_KEYS else None)
            shown = key if not isinstance(key, str) else self._text(key, None) if own else self._string(key, depth)
            inherited = None if not by_name else "custom" if kind == "custom" else own or kind
            if by_name and not inherited and lower in _ROW_KEYS:
                header = next((members[name] for name in _HEADER_KEYS if name in members), None)
                if rows := self._rows(header, value, depth):
                    redacted[shown] = rows
                    continue
            if not isinstance(value, str):
                redacted[shown] = self._value(value, inherited, depth, by_name)
            elif inherited and not own and lower in _DESCRIPTIVE_KEYS and is_sensitive(inherited, value):
                redacted[shown] = self._named_value(value, inherited, search=inherited == "custom")
            elif not inherited and SHORT_NUMBER.fullmatch(value) and QUANTITY_NAME.search(str(key)):
                redacted[shown] = self._text(value, None)
            else:
                redacted[shown] = self._value(value, inherited, depth, by_name)
        return redacted

    def _kind_of_entry(self, members: dict[Json, Json]) -> str | None:
        """Headers and environments are often lists of {"name": …, "value": …}."""
        names = (name for key, name in members.items() if str(key).lower() in _NAME_KEYS)
        return next(filter(None, map(self._names.kind_of, names)), None)

    def _named_value(self, text: str, kind: str, *, search: bool = True) -> str:
        """A value of a known format, such as an email address, gets that format's placeholder under any name."""
        scheme = found[0] if (found := AUTH_SCHEME.match(text)) else ""
        text = text.removeprefix(scheme)
        if PLACEHOLDER.fullmatch(by_format := self._text(text, None, with_fallbacks=False)):
            return scheme + by_format
        placeholder = self._scanner.placeholder(kind, text)
        if search and is_worth_searching(text):
            placeholder = self.by_context.setdefault(text, placeholder)
        return scheme + placeholder

    def _string(self, text: str, depth: int) -> str:
        if (redacted := self._texts.get(text)) is None:
            redacted = self._texts[text] = self._as_json(text, depth) or self._text(text, self._mentions)
        return redacted

    def _as_json(self, text: str, depth: int) -> str | None:
        """JSON text is redacted as a value, so that escapes hide nothing and it is still JSON afterwards."""
        if text.lstrip()[:1] not in ("{", "[", '"') or not self._may_change(text):
            return None
        try:
            value = msgspec.json.decode(text)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        redacted = self._value(value, None, depth + 1)
        return None if redacted == value else self._text(_encode(redacted).decode(), None)

    def _text(self, text: str, mentions: Mentions | None, *, with_fallbacks: bool = True) -> str:
        # A placeholder ends the word beside it, and what follows may then match, so the text is scanned again.
        for _ in range(_MOST_ROUNDS):
            if ("[" in text or "\x1b" in text) and len(pieces := ANSI_CODE.split(text)) > 1:
                replacements = self._find_in_colour(pieces, mentions, with_fallbacks)
            else:
                replacements = self._find(text, mentions, with_fallbacks)
            if not replacements:
                break
            text = _replace(text, replacements)
        return text

    def _find_in_colour(self, pieces: list[str], mentions: Mentions | None, with_fallbacks: bool) -> list[_Replacement]:
        """`pieces` alternate between text and ANSI codes. A code may split a value, or stand for a space."""
        visible = pieces[::2]
        starts = list(accumulate(map(len, pieces), initial=0))[::2]  # Of each visible piece, in the whole text.
        replacements = []
        for joiner in ("", " "):
            offsets = list(accumulate((len(piece) + len(joiner) for piece in visible[:-1]), initial=0))
            for start, end, placeholder in self._find(joiner.join(visible), mentions, with_fallbacks):
                first, last = bisect_right(offsets, start) - 1, bisect_left(offsets, end) - 1
                end = min(end - offsets[last], len(visible[last]))
                replacements.append((starts[first] + start - offsets[first], starts[last] + end, placeholder))
        return replacements

    def _find(self, text: str, mentions: Mentions | None, with_fallbacks: bool) -> list[_Replacement]:
        """In order of precedence, and outside the placeholders that the text already has."""
        detections, fallbacks = self._scanner.scan(text)
        mentioned = list(mentions.find(text)) if mentions else []
        if not detections and not fallbacks and not mentioned:
            return []
        edges = [edge for placeholder in PLACEHOLDER.finditer(text) for edge in placeholder.span()]
        replacements, by_format = [], {(found.start, found.end) for found in detections if not found.by_context}
        for found in detections:
            if not edges or _is_outside(edges, found.start, found.end):
                value = text[found.start : found.end]
                replacements.append(
                    (found.start, found.end, placeholder := self._scanner.placeholder(found.kind, value))
                )
                if found.by_context and (found.start, found.end) not in by_format and is_worth_searching(value):
                    self.by_context.setdefault(value, placeholder)
        for found in fallbacks if with_fallbacks else ():
            mentioned.append(
                (found.start, found.end, self._scanner.placeholder(found.kind, text[found.start : found.end]))
            )
        return replacements + [other for other in mentioned if _is_outside(edges, other[0], other[1])]


def _is_outside(edges: list[int], start: int, end: int) -> bool:
    """Whether a part of a text overlaps no placeholder. `edges` holds the start and end of each, in order."""
    following = bisect_right(edges, start)
    return following % 2 == 0 and (following == len(edges) or end <= edges[following])


def _replace(text: str, replacements: list[_Replacement]) -> str:
    """Replacements that overlap are merged, and take the first one's placeholder."""
    pieces, at = [], 0
    for start, end, placeholder in sorted(replacements, key=lambda one: (one[0], -one[1])):
        if start >= at:
            pieces += [text[at:start], placeholder]
        at = max(at, end)
    return "".join([*pieces, text[at:]])
