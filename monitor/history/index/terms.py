"""Facets and words as the numbers that an index holds.

Numbers take a third of the space of the words, and both databases match them alike, whatever their locale.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import filterfalse
from typing import Any, Protocol
from zlib import crc32

from sqlalchemy import ColumnElement, Connection, Select

from monitor.history.facets import Selection, split
from monitor.trajectory import Record


class Terms(Record):
    facets: list[int]  # Of 64 bits, signed.
    words: list[int]  # Of 32 bits, signed.

    @classmethod
    def of(cls, facets: Iterable[str], words: Iterable[bytes]) -> "Terms":
        return cls(sorted(map(_facet_term, facets)), _word_terms(words))

    @property
    def size(self) -> int:
        return 8 * len(self.facets) + 4 * len(self.words)


class Index(Protocol):
    def add(self, connection: Connection, terms: Mapping[int, Terms]) -> None:
        """Indexes runs, by their keys."""

    def remove(self, connection: Connection, keys: Sequence[int]) -> None: ...

    def matching(self, selection: Selection) -> Select[Any]:
        """Selects the keys of the runs that a selection with a facet or a word names, whatever their time."""

    def purge(self, connection: Connection) -> bool:
        """Overwrites what removed runs left in the database's files. False if it must be tried again."""


def hash64(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def wanted_facets(selection: Selection) -> list[list[int]]:
    """A run must have one term of each list."""
    return [list(map(_facet_term, _alternatives(facet))) for facet in dict.fromkeys(selection.facets)]


def wanted_words(selection: Selection) -> list[list[int]]:
    """A run must have every term of one list, if there is any."""
    return [terms for text in _alternatives(selection.words) if (terms := _word_terms(split(text)))]


def key_of(keys: Select[Any]) -> ColumnElement[int]:
    return keys.selected_columns[0]


def _alternatives(given: str | tuple[str, ...]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else given


@lru_cache(maxsize=4096)
def _facet_term(facet: str) -> int:
    return hash64(facet.encode())


def _word_terms(words: Iterable[bytes]) -> list[int]:
    """Ids are so many that two would share a checksum, so a word with a digit gets a second one."""
    words = list(words)
    words += [word[::-1] + b"#" for word in filterfalse(bytes.isalpha, words)]
    return [checksum - 2**31 for checksum in sorted(set(map(crc32, words)))]
