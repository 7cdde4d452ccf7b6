"""Finds other mentions of a sensitive value in a run, such as in the user's words or a validator's message."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

_TOKEN = re.compile(r"\\[nrt]|[A-Za-z0-9]+|\S")
_WORD_CHARACTERS = re.compile("[A-Za-z0-9]{2}")
_SHORTEST = 3  # A shorter value is too likely to be something else, unless it stands in quotes.
_ELLIPSIS = re.compile(r"…|\.\.\.")
_SHORTEST_PREFIX, _LONGEST_PREFIX = 8, 200

# Default passwords and plain answers. Replacing these throughout a run would hide much and protect nothing.
_COMMON_WORD = re.compile(
    r"(?i)y(?:es)?|no?|ok|o(?:n|ff)|true|false|none|null|unknown|test(?:ing)?|demo|example|default|admin|root|user"
    r"|guest|pass(?:word)?|pwd?|secret|token|key|postgres|mysql|redis|mongo|grafana|rabbitmq|elastic|local(?:host)?"
    r"|changed|updated|reset|expired|(?:in)?valid|(?:in)?correct|wrong|missing|hidden|hashed|encrypted|provided|done"
    r"|pending|success|failed|always|never"
)
SHORT_NUMBER = re.compile(r"\d{1,4}")
_QUANTITY = (
    r"(?:amount|total|price|cost|fee|balance|sum|quantity|qty|count|limit|size|length|status|port|page|line|row|id"
    r"|refund|pay|paid|charge|transfer|usd|eur|gbp)(?:s|d|ed)?"
)
_CAMEL_BREAK = r"(?-i:(?<=[a-z])(?=[A-Z]))"  # unit|Price
QUANTITY_NAME = re.compile(rf"(?i)(?:(?<![a-z])|{_CAMEL_BREAK}){_QUANTITY}(?:(?![a-z])|{_CAMEL_BREAK})")
_QUANTITY_BEFORE = re.compile(
    rf"""(?i)(?:[$€£¥₹#] ?|\d[.,:]|(?<![a-z]){_QUANTITY}(?: (?:is|of|me))?[\\"':= ]{{1,6}})$"""
)
_QUANTITY_AFTER = re.compile(
    r"(?i)[.,:]\d| ?(?:[%$€£]|(?:usd|eur|gbp|dollars|euros|pounds|cents|items|units|rows|files|days|ms|[kmg]i?b)\b)"
)


def is_worth_searching(value: str) -> bool:
    """Whether a value that is sensitive in one place should be replaced wherever else the run mentions it."""
    return not _COMMON_WORD.fullmatch(value.strip())


class Mentions:
    """Looks values up by their first word, so that the cost does not grow with their number."""

    def __init__(self, placeholders: dict[str, str]) -> None:
        self._placeholders = {
            spelling: placeholder for value, placeholder in placeholders.items() for spelling in _spellings(value)
        }
        self._longest: dict[str, int] = {}  # For each first word, the length of the longest spelling.
        for spelling in self._placeholders:
            if first := _TOKEN.match(spelling):
                self._longest[first[0]] = max(len(spelling), self._longest.get(first[0], 0))
        self._sorted = sorted(self._placeholders)

    def may_be_in(self, text: str) -> bool:
        """A quick test that errs towards True. `text` may be JSON, where control characters are escaped."""
        return len(self._longest) > 32 or any(word[:_SHORTEST_PREFIX] in text or word < " " for word in self._longest)

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        if not self.may_be_in(text):
            return
        end = 0
        for token in _TOKEN.finditer(text):
            if token[0] in self._longest and token.start() >= end and (found := self._at(text, token)):
                end = found[1]
                if not _is_quantity(text, found[0], end):
                    yield found
        yield from self._truncated(text)

    def _truncated(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Error messages often quote only the start of a long value, followed by an ellipsis."""
        previous = 0
        for cut in _ELLIPSIS.finditer(text):
            for token in _TOKEN.finditer(text, max(previous, cut.start() - _LONGEST_PREFIX), cut.start()):
                prefix = text[token.start() : cut.start()]
                nearest = self._sorted[min(bisect_left(self._sorted, prefix), len(self._sorted) - 1)]
                if len(prefix) >= _SHORTEST_PREFIX and nearest.startswith(prefix):
                    yield token.start(), cut.start(), self._placeholders[nearest]
                    break
            previous = cut.end()

    def _at(self, text: str, token: re.Match[str]) -> tuple[int, int, str] | None:
        """The longest spelling that starts at this token and ends at the end of a word.

        A binary search finds the last spelling that sorts at or before the text ahead. Any spelling that matches is
        a prefix of that one, so on a miss the search is repeated with the part that the two have in common.
        """
        start = token.start()
        ahead = text[start : start + self._longest[token[0]]]
        while len(ahead) >= _SHORTEST and (place := bisect_right(self._sorted, ahead)):
            spelling = self._sorted[place - 1]
            if not ahead.startswith(spelling):
                ahead = _common_prefix(ahead, spelling)
            elif _WORD_CHARACTERS.match(text, start + len(spelling) - 1):
                ahead = spelling[:-1]
            else:
                return start, start + len(spelling), self._placeholders[spelling]
        return None


def _is_quantity(text: str, start: int, end: int) -> bool:
    """A CVV of 100 must not hide `amount: 100` or `$100`."""
    if not SHORT_NUMBER.fullmatch(text[start:end].strip("\"'")):
        return False
    return bool(_QUANTITY_BEFORE.search(text, max(0, start - 30), start) or _QUANTITY_AFTER.match(text, end))


def _common_prefix(one: str, other: str) -> str:
    length = bisect_left(range(len(one) + 1), True, key=lambda size: not other.startswith(one[:size])) - 1
    return one[:length]


def _spellings(value: str) -> set[str]:
    """The value as JSON, Python and a URL write it."""
    value = value.strip()
    if len(value) < _SHORTEST:
        return {f'"{value}"', f"'{value}'"}
    escaped = {json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], repr(value)[1:-1]}
    return {value, *escaped, quote(value, safe="", errors="replace"), quote_plus(value, errors="replace")}
