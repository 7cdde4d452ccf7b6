"""One pass of redaction over a record, a JSON value or a text."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec
from msgspec import Struct, structs

from monitor.redact.echoes import Echoes
from monitor.redact.names import SCHEME, Names, is_sensitive
from monitor.redact.scanner import PLACEHOLDER, Scanner
from monitor.redact.shapes import looks_random
from monitor.trajectory import Json, Judging, Tool, Trajectory

# Written by Toolwatch or by a rubric, and read by code. Any other field is redacted, new ones included.
_OURS = frozenset(
    {"trace_ids", "span_id", "started", "kind", "status", "check", "severity", "disables", "mode", "labels"}
    | {"rubric", "rubric_version", "criterion", "verdict", "call_grades", "decision", "at"}
)
_OURS_IN = {(Trajectory, "id"), (Judging, "state"), (Judging, "reason")}
# A customer whose password is "support" must not rename the agent.
_LABELS = frozenset({"agent", "version", "model", "environment", "task", "tool", "name"})
_JSON = frozenset({"args", "result", "state"})

_NAME = re.compile(r"[\w-]+")
_DEEPEST = 120  # What lies deeper is withheld unread.
_MOST_ROUNDS = 3
_encode = msgspec.json.Encoder(enc_hook=str).encode


class Sweep:
    def __init__(self, scanner: Scanner, names: Names, echoes: Echoes | None = None) -> None:
        self._scanner, self._names, self._echoes = scanner, names, echoes
        self._texts: dict[str, str] = {}
        self.named: dict[str, str] = {}  # Values that only their name or place gave away, with their placeholders.

    def record(self, node: Json, *, by_name: bool = True) -> Json:
        """Skips each part whose JSON holds no cue, which is far cheaper than looking at its texts one by one."""
        if not self._may_change(node):
            return node
        if isinstance(node, tuple):
            return tuple(map(self.record, node))
        if not isinstance(node, Struct):
            return self._value(node, None, 0, by_name)
        changes = {}
        for name, value in zip(node.__struct_fields__, structs.astuple(node), strict=True):
            if not value or name in _OURS or (type(node), name) in _OURS_IN:
                continue
            if isinstance(value, str):
                changes[name] = self._plain(value, None) if name in _LABELS else self._string(value, 0)
            elif name in _JSON or not isinstance(value, int | float):
                # A schema names a parameter "password" without holding one.
                changes[name] = self.record(value, by_name=not isinstance(node, Tool))
        return structs.replace(node, **changes)

    def _may_change(self, node: Json) -> bool:
        try:
            encoded = _encode(node)
        except (UnicodeError, RecursionError, TypeError, ValueError):
            return True
        return self._scanner.may_be_in(encoded) or bool(self._echoes and self._echoes.may_be_in(encoded.decode()))

    def _value(self, value: Json, kind: str | None, depth: int, by_name: bool = True) -> Json:
        """`kind` is what the name above this value says of it."""
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict | list | tuple):
            if depth > _DEEPEST:
                return self._scanner.placeholder("secret", "")
            if isinstance(value, dict):
                return self._object(value, kind, depth + 1, by_name)
            kinds = self._kinds_in(value) if by_name and kind is None else [kind] * len(value)
            return [self._value(item, own, depth + 1, by_name) for item, own in zip(value, kinds, strict=False)]
        text = str(value)
        if kind and is_sensitive(kind, text):
            return self._named_value(text, kind)
        redacted = self._string(text, depth)
        return value if redacted == text else redacted

    def _kinds_in(self, items: Sequence[Json]) -> Iterator[str | None]:
        """An item may be named by the one before it: a flag in a command's words, or the first of a header's pair."""
        yield None
        for name, item in pairwise(items):
            texts = isinstance(name, str) and isinstance(item, str) and not item.startswith("-")
            named = texts and (name.startswith("--") or (len(items) == 2 and looks_random(item)))
            yield self._names.kind_of(name) if named and _NAME.fullmatch(name) else None

    def _object(self, members: dict[Json, Json], kind: str | None, depth: int, by_name: bool) -> Json:
        redacted = {}
        for key, value in members.items():
            # Headers and environments are often lists of {"name": …, "value": …}.
            name = members.get("name", members.get("key")) if key == "value" else key
            own = self._names.kind_of(name)
            shown = key if not isinstance(key, str) else self._plain(key, None) if own else self._string(key, depth)
            inherited = "custom" if kind == "custom" else own or kind
            redacted[shown] = self._value(value, inherited if by_name else None, depth, by_name)
        return redacted

    def _named_value(self, text: str, kind: str) -> str:
        scheme = found[0] if (found := SCHEME.match(text)) else ""
        text = text.removeprefix(scheme)
        if PLACEHOLDER.fullmatch(by_shape := self._plain(text, None)):
            return scheme + by_shape
        return scheme + self.named.setdefault(text, self._scanner.placeholder(kind, text))

    def _string(self, text: str, depth: int) -> str:
        if (redacted := self._texts.get(text)) is None:
            redacted = self._texts[text] = self._as_json(text, depth) or self._plain(text, self._echoes)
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
        return None if redacted == value else self._plain(_encode(redacted).decode(), None)

    def _plain(self, text: str, echoes: Echoes | None) -> str:
        # A placeholder gives its neighbours a new edge, at which they may now match.
        for _ in range(_MOST_ROUNDS):
            if not (spans := self._spans(text, echoes)):
                break
            text = _replace(text, spans)
        return text

    def _spans(self, text: str, echoes: Echoes | None) -> list[tuple[int, int, str]]:
        hits, echoed = list(self._scanner.hits(text)), list(echoes.find(text)) if echoes else []
        if not hits and not echoed:
            return []
        edges = [edge for placeholder in PLACEHOLDER.finditer(text) for edge in placeholder.span()]
        spans, by_shape = [], {(hit.start, hit.end) for hit in hits if not hit.by_context}
        for hit in hits:
            if not edges or _is_clear(edges, hit.start, hit.end):
                value = text[hit.start : hit.end]
                spans.append((hit.start, hit.end, placeholder := self._scanner.placeholder(hit.kind, value)))
                if hit.by_context and (hit.start, hit.end) not in by_shape:
                    self.named.setdefault(value, placeholder)
        return spans + [span for span in echoed if _is_clear(edges, span[0], span[1])]


def _is_clear(edges: list[int], start: int, end: int) -> bool:
    """Whether a span keeps off the placeholders that begin and end at these edges."""
    following = bisect_right(edges, start)
    return following % 2 == 0 and (following == len(edges) or end <= edges[following])


def _replace(text: str, spans: list[tuple[int, int, str]]) -> str:
    """Spans that overlap go as one, under the first one's placeholder."""
    pieces, at = [], 0
    for start, end, placeholder in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= at:
            pieces += [text[at:start], placeholder]
        at = max(at, end)
    return "".join([*pieces, text[at:]])
