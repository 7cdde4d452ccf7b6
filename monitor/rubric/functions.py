"""The functions that a condition calls: those that CEL's library lacks, and those that know about placeholders."""

import logging
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any, NoReturn

from cel.stdlib import STDLIB_FUNCTIONS

from monitor.rubric import placeholders
from monitor.rubric.limits import LONGEST_LIST, OPAQUE, CannotDecide, WorkLimit
from monitor.rubric.placeholders import StandsFor, is_redacted, redacted_texts
from monitor.rubric.regex import compile_regex
from monitor.trajectory import Json

# The library logs each error of a function, with the unredacted value that caused it.
logging.getLogger("cel").setLevel(logging.CRITICAL)

_CHARACTERS_A_UNIT = 100  # Of work.
_PATTERN_BYTES_A_UNIT = 50


class Functions:
    """Serves one evaluation of a condition, which may take several passes.

    A test on a redacted value, such as `endsWith`, may have no known answer. It then gets a guess, and `next_guesses`
    sets up another pass until every combination has been tried. The condition is decided if all passes agree.
    """

    def __init__(self, limit: WorkLimit, stands_for: StandsFor | None, literals: Collection[str], loops: int) -> None:
        self._limit, self._stands_for, self._literals, self._loops = limit, stands_for, literals, loops
        self._guesses: dict[Hashable, bool] = {}  # In the order in which they were first needed.
        self.refusal: CannotDecide | None = None  # Kept here, since the library replaces an exception with its text.

    def next_guesses(self) -> bool:
        while self._guesses:
            question, guess = self._guesses.popitem()
            if not guess:
                self._guesses[question] = True
                return True
        return False

    def named(self, name: str) -> Callable[..., Any]:
        own = getattr(self, name, None) if name.startswith("_") else None
        return partial(self._call, own or partial(self._library, name))

    def _call(self, function: Callable[..., Any], *values: Json) -> Json:
        try:
            self._limit.spend(sum(len(value) for value in values if isinstance(value, str)) // _CHARACTERS_A_UNIT)
            return function(*values)
        except CannotDecide as refusal:
            self.refusal = refusal
            raise

    def _library(self, name: str, *values: Json) -> Json:
        function = STDLIB_FUNCTIONS[name]
        if name in ("lowerAscii", "upperAscii"):
            return placeholders.change_case(values[0], function)
        if name != "trim" and any(redacted_texts(values)):
            self._refuse()
        # These two can square the length of a text, so the work is charged before it is done.
        if name == "replace":
            self._limit.spend(values[0].count(values[1]) * len(values[2]) // 10)
        elif name == "join" and len(values) > 1:
            self._limit.spend(len(values[0]) * len(values[1]) // 10)
        result = function(*values)
        if name == "split" and self._loops:
            if len(result) > LONGEST_LIST:
                raise CannotDecide(f"a list has more than {LONGEST_LIST:,} items")
            self._limit.spend(len(result) ** self._loops)
        return result

    def _refuse(self) -> NoReturn:
        raise CannotDecide(OPAQUE)

    def _or_guess(self, answer: bool | None, *question: Json) -> bool:
        return self._guesses.setdefault(repr(question), False) if answer is None else answer

    def _is_in(self, pattern: str, text: str) -> bool:
        regex = compile_regex(pattern, "engine")
        if pattern not in self._literals:
            self._limit.spend_once(pattern, regex.size // _PATTERN_BYTES_A_UNIT)
        return regex.is_in(text)

    # The rest are called by name from a rewritten source. See `syntax.py`.

    def _shown(self, value: Json) -> Json:
        return self._refuse() if is_redacted(value) else value

    def _equal(self, left: Json, right: Json) -> bool:
        return self._or_guess(placeholders.equal(left, right, self._stands_for), "==", left, right)

    def _within(self, item: Json, items: Json) -> bool:
        if not isinstance(items, list | dict):
            raise TypeError
        self._limit.spend(len(items))
        found = placeholders.any_of(placeholders.equal(item, other, self._stands_for) for other in items)
        return self._or_guess(found, "in", item, items)

    def _contains(self, text: str, part: str) -> bool:
        if not _any_redacted(text, part):
            return part in text
        return self._or_guess(placeholders.contains(text, part, self._stands_for), "contains", text, part)

    def _startsWith(self, text: str, part: str) -> bool:
        if not _any_redacted(text, part):
            return text.startswith(part)
        return self._or_guess(placeholders.starts_with(text, part), "startsWith", text, part)

    def _endsWith(self, text: str, part: str) -> bool:
        if not _any_redacted(text, part):
            return text.endswith(part)
        return self._or_guess(placeholders.ends_with(text, part), "endsWith", text, part)

    def _matches(self, text: str, pattern: str) -> bool:
        if not _any_redacted(text, pattern):
            return self._is_in(pattern, text)
        return self._or_guess(placeholders.matches(text, pattern, self._is_in), "matches", text, pattern)


def _any_redacted(text: Json, part: Json) -> bool:
    if not isinstance(text, str) or not isinstance(part, str):
        raise TypeError
    return is_redacted(text) or is_redacted(part)
