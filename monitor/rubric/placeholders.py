"""What can be known about a text in which redaction has left placeholders, such as <email:3fa9c1d07b>.

Each function answers true, false, or None where the answer depends on what a placeholder hides.
"""

import re
from collections.abc import Callable, Iterable, Iterator

from monitor.trajectory import Json

# Whether a redacted text was made from a value. Only the redactor that made its placeholders can say.
StandsFor = Callable[[str, str], bool]

PLACEHOLDER = re.compile(r"<[a-z_]{1,20}:[0-9a-f]{10}>")
_ALTERED = "<altered:0000000000>"  # A hidden value that a function has changed: not known to equal anything.


def is_redacted(value: Json) -> bool:
    return isinstance(value, str) and "<" in value and PLACEHOLDER.search(value) is not None


def redacted_texts(value: Json) -> Iterator[str]:
    """The texts that hold a placeholder, at any depth."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict | list | tuple):
            waiting += item.values() if isinstance(item, dict) else item
        elif is_redacted(item):
            yield item


def any_of(answers: Iterable[bool | None]) -> bool | None:
    seen = set(answers)
    return True if True in seen else None if None in seen else False


def equal(left: Json, right: Json, stands_for: StandsFor | None) -> bool | None:
    if isinstance(left, dict) and isinstance(right, dict):
        if left.keys() != right.keys():
            return None if any(map(is_redacted, left.keys() ^ right.keys())) else False
        left, right = list(left.values()), [right[key] for key in left]
    if isinstance(left, list) and isinstance(right, list):
        if len(left) != len(right):
            return False
        answers = {equal(one, other, stands_for) for one, other in zip(left, right, strict=True)}
        return False if False in answers else None if None in answers else True
    if is_redacted(left):
        return _equals_redacted(left, right, stands_for)
    if is_redacted(right):
        return _equals_redacted(right, left, stands_for)
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _equals_redacted(text: str, other: Json, stands_for: StandsFor | None) -> bool | None:
    if type(other) not in (str, int, float):
        return False
    other = str(other)
    if _ALTERED in text or _ALTERED in other:
        return None
    if text == other:
        return True
    pieces = PLACEHOLDER.split(text)
    if is_redacted(other):
        return False if pieces == PLACEHOLDER.split(other) else None
    if not other.startswith(pieces[0]) or not other.endswith(pieces[-1]):
        return False
    if stands_for is None:
        return False if not other or ("<email:" in text and "@" not in other and "%40" not in other) else None
    # A longer text may have lost a value for a reason that lay elsewhere in its run, so a mismatch proves nothing.
    return stands_for(text, other) or (False if pieces == ["", ""] else None)


def contains(text: str, part: str, stands_for: StandsFor | None) -> bool | None:
    if is_redacted(part):
        return (part in text and _ALTERED not in part) or None
    if any(part in piece for piece in PLACEHOLDER.split(text)):
        return True
    return any(equal(placeholder, part, stands_for) for placeholder in PLACEHOLDER.findall(text)) or None


def starts_with(text: str, part: str) -> bool | None:
    shown, wanted = PLACEHOLDER.split(text)[0], PLACEHOLDER.split(part)[0]
    if shown.startswith(part) or (is_redacted(part) and _ALTERED not in part and text.startswith(part)):
        return True
    return None if wanted.startswith(shown) or shown.startswith(wanted) else False


def ends_with(text: str, part: str) -> bool | None:
    shown, wanted = PLACEHOLDER.split(text)[-1], PLACEHOLDER.split(part)[-1]
    if shown.endswith(part) or (is_redacted(part) and _ALTERED not in part and text.endswith(part)):
        return True
    return None if wanted.endswith(shown) or shown.endswith(wanted) else False


def matches(text: str, pattern: str, is_in: Callable[[str, str], bool]) -> bool | None:
    """True if the pattern is found between the placeholders."""
    if is_redacted(pattern):
        return None
    pieces = PLACEHOLDER.split(text)
    for at, piece in enumerate(pieces):
        # A space stands for each neighbouring placeholder. The match must leave it over, so `^` and `$` fail there.
        before, after = at > 0, at < len(pieces) - 1
        wrapped = f"{'(?s:.)' * before}(?:{pattern}){'(?s:.)' * after}"
        if piece and is_in(wrapped, " " * before + piece + " " * after):
            return True
    return None


def change_case(text: str, change: Callable[[str], str]) -> str:
    """An address has one placeholder in any case, so that of a lower-cased address stays."""
    kept = [
        placeholder if placeholder.startswith(change("<email:")) else _ALTERED
        for placeholder in PLACEHOLDER.findall(text)
    ]
    return "".join(change(piece) + after for piece, after in zip(PLACEHOLDER.split(text), [*kept, ""], strict=True))
