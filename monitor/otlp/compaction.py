"""Holds a long trace with each repeated value once, in Redis and in memory. Nothing is lost.

Each model call repeats the history before it, so a run's spans grow with the square of its length. Here every
distinct value gets a number, and a history becomes a list of its messages' numbers. Read back, it is a list of
shared objects where the span had JSON text; the dialects take either.
"""

import re
import sys
from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from monitor.span import Attributes, Event, LogRecord, Span, SpanOrLog
from monitor.trajectory import Json

SHORTEST_SPLIT = 8192  # Shorter JSON is kept whole.
_MOST_LEVELS = 8
# A key with a number in it is one field of a flattened message, which is repeated whole.
_MAY_HOLD_HISTORY = re.compile(r"(?!.*\.\d+\.).*(input|output|prompt|messages|request$)").match
_RECORD_BYTES, _ATTRIBUTE_BYTES, _ITEM_BYTES = 500, 40, 8  # What each takes in memory, roughly.

# An entry of the table is one of these bytes, and then JSON text, the numbers of items, or those of members.
_TEXT, _LIST, _OBJECT = b"t", b"l", b"o"

_split = msgspec.json.Decoder(list[Raw] | dict[str, Raw]).decode


class _Packed(Struct, array_like=True, gc=False):
    entries: dict[int, bytes]  # By number. Each comes after those that it refers to.
    records: list[tuple[bool, Raw]]  # Whether it is a span, and the record with numbers in place of its values.


class Compactor:
    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}  # By entry.
        self._values: dict[int, Json] = {}
        self._last_number = 0

    def add(self, record: SpanOrLog) -> SpanOrLog:
        """The same record, sharing its values with those before it."""
        if isinstance(record, LogRecord):
            record = replace(record, digest=record.identity)
        return _with_values(record, lambda key, value: self._values[self._number(key, value)])

    def load(self, packed: bytes) -> list[SpanOrLog]:
        """The records that `pack` was given. A compactor loads once, before anything is added."""
        trace = msgspec.msgpack.decode(packed, type=_Packed)
        for number, entry in trace.entries.items():
            self._enter(entry, number)
        numbered = (msgspec.msgpack.decode(raw, type=Span if is_span else LogRecord) for is_span, raw in trace.records)
        return [_with_values(record, lambda _, number: self._values[number]) for record in numbered]

    def pack(self, records: Iterable[SpanOrLog]) -> tuple[bytes, int]:
        """Some of the records from `add` and `load`, and about how many bytes of memory they take."""
        numbers, used, size = {id(value): number for number, value in self._values.items()}, set[int](), 0

        def number_of(_: str, value: Json) -> int:
            nonlocal size
            size += _ATTRIBUTE_BYTES
            used.add(number := numbers[id(value)])
            return number

        encoded = [(type(it) is Span, Raw(msgspec.msgpack.encode(_with_values(it, number_of)))) for it in records]
        entries = {}
        for entry, number in reversed(self._numbers.items()):
            if number in used:
                entries[number] = entry
                used.update(parts := _parts(entry))
                size += len(entry) if entry.startswith(_TEXT) else len(parts) * _ITEM_BYTES
        packed = msgspec.msgpack.encode(_Packed(dict(reversed(entries.items())), encoded))
        return packed, size + len(encoded) * _RECORD_BYTES

    def _number(self, key: str, value: Json) -> int:
        is_text = type(value) is str
        if is_text and len(value) >= SHORTEST_SPLIT and value.startswith(("[", "{")) and _MAY_HOLD_HISTORY(key):
            with suppress(ValueError, RecursionError):  # It was cut short, or is no JSON.
                return self._number_parts(value.encode(), _MOST_LEVELS)
        return self._number_parts(msgspec.json.encode(value), 0 if is_text else _MOST_LEVELS)

    def _number_parts(self, text: bytes, levels: int) -> int:
        """Splits the envelopes around a list of messages, and that list, but not the messages."""
        if not levels or len(text) < SHORTEST_SPLIT or not text.startswith((b"[", b"{")):
            return self._number_entry(_TEXT + text)
        parts = _split(text)
        if isinstance(parts, dict):
            members = {name: self._number_parts(bytes(part), levels - 1) for name, part in parts.items()}
            return self._number_entry(_OBJECT + msgspec.json.encode(members))
        if len(parts) <= 2:
            items = [self._number_parts(bytes(part), levels - 1) for part in parts]
        else:
            items = [self._number_entry(_TEXT + part) for part in parts]
        return self._number_entry(_LIST + array("I", items).tobytes())

    def _number_entry(self, entry: bytes) -> int:
        return self._numbers.get(entry) or self._enter(entry, self._last_number + 1)

    def _enter(self, entry: bytes, number: int) -> int:
        value: Json
        if entry.startswith(_LIST):
            value = list(map(self._values.__getitem__, _parts(entry)))
        else:
            value = msgspec.json.decode(entry[1:])
            if entry.startswith(_OBJECT):
                value = {name: self._values[member] for name, member in value.items()}
        self._numbers[entry], self._values[number], self._last_number = number, value, number
        return number


def _parts(entry: bytes) -> "array[int]":
    """The numbers of the entries that this one is made of."""
    if entry.startswith(_OBJECT):
        return array("I", msgspec.json.decode(entry[1:]).values())
    return array("I", entry[1:] if entry.startswith(_LIST) else b"")


def _with_values(record: SpanOrLog, change: Callable[[str, Any], Any]) -> SpanOrLog:
    """A copy in which `change(key, value)` replaces each value, wherever the record holds one."""

    def attributes(values: Attributes) -> Attributes:
        return {sys.intern(key): change(key, value) for key, value in values.items()}

    def event(own: Event) -> Event:
        return replace(own, attributes=attributes(own.attributes), body=change("", own.body))

    if isinstance(record, LogRecord):
        return replace(record, event=event(record.event))
    events = tuple(map(event, record.events))
    return replace(
        record, attributes=attributes(record.attributes), events=events, resource=attributes(record.resource)
    )
