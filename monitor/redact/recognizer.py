"""A recognizer finds one kind of sensitive value in a text. Here are its types, and the patterns that all share."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct

# The start of a word. Quoted text keeps its escapes, so a word may also start after `\n` or `%20`.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
WORD_START_RE2 = r"(?:^|[^A-Za-z0-9]|\\[nrtbf]|%[0-9A-F]{2})"  # RE2 has no look-behind.

_NOT_DIGITS = bytes(byte for byte in range(256) if byte not in b"0123456789")


class Detection(Struct, frozen=True, gc=False):
    """Where a sensitive value stands in a text."""

    start: int
    end: int
    kind: str
    by_context: bool = False  # Known only by its name or place, so its other mentions must be searched for.


class Recognizer(NamedTuple):
    """`find` runs only on texts that match `prefilter`, a cheap RE2 pattern.

    The prefilter must match every text in which `find` finds something, and also that text encoded as JSON.
    """

    prefilter: str
    find: Callable[[str], Iterator[Detection]]


def digits(text: str) -> str:
    return text.encode(errors="replace").translate(None, _NOT_DIGITS).decode()


def looks_random(text: str) -> bool:
    """Tells a credential from a word such as "approved", which may stand in the same place."""
    return len(text) >= 24 or (len(text) >= 8 and not text.replace("_", "").replace("-", "").isalpha())
