"""A request's three levels: resources, their scopes, and their spans or log records, none of them parsed yet.

Parsed, a span takes 170 bytes however little it holds, so a request with too many must be refused before that.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

import msgspec
from google.protobuf.message import Message

MOST_RECORDS = 100_000  # In one request, and as many resources and scopes.

# The lists that lead from a request to its records, in both of JSON's spellings.
LISTS = {
    *("resourceSpans", "scopeSpans", "spans", "resourceLogs", "scopeLogs", "logRecords"),
    *("resource_spans", "scope_spans", "resource_logs", "scope_logs", "log_records"),
}
_TAGS = (0x0A, 0x12, 0x12)  # The same lists in protobuf, for both signals: field 1, then 2, then 2.
_MOST_FIELDS = 3 * MOST_RECORDS  # A resource or scope has two more fields beside its list.
_VARINT, _FIXED_64, _LENGTH, _FIXED_32 = 0, 1, 2, 5  # Protobuf's wire types.


def of_json(body: bytes, kind: type[Message]) -> msgspec.Struct:
    """Each level has its message's members under both spellings. All but `LISTS` are left as JSON text."""
    outline: msgspec.Struct = msgspec.json.decode(body, type=_type(kind.DESCRIPTOR))
    return outline


def is_too_long(outline: msgspec.Struct) -> bool:
    level = [outline]
    while level and isinstance(level[0], msgspec.Struct):
        lists = [value for part in level for value in msgspec.structs.astuple(part) if isinstance(value, list)]
        if sum(map(len, lists)) > MOST_RECORDS:
            return True
        level = [part for parts in lists for part in parts]
    return False


def is_too_long_as_protobuf(body: bytes) -> bool:
    """Counting stops where the bytes are not protobuf, so that the parser can name that cause."""
    level = [(0, len(body))]
    for wanted in _TAGS:
        fields = list(islice((field for start, end in level for field in _fields(body, start, end)), _MOST_FIELDS + 1))
        level = [(start, end) for tag, start, end in fields if tag == wanted]
        if len(level) > MOST_RECORDS or len(fields) > _MOST_FIELDS:
            return True
    return False


@cache
def _type(descriptor: Any) -> Any:
    members: dict[str, tuple[str, Any, Any]] = {}
    for field in descriptor.fields:
        kind = list[_type(field.message_type)] | None if field.name in LISTS else msgspec.Raw  # type: ignore[misc]
        members |= {name: (name, kind, None) for name in (field.name, field.json_name)}
    return msgspec.Raw if LISTS.isdisjoint(members) else msgspec.defstruct(descriptor.name, members.values(), gc=False)


def _fields(body: bytes, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The tag of each field in a message, and where its content starts and ends."""
    while at < end:
        tag, at = _varint(body, at)
        if tag < 8 or tag & 7 > _FIXED_32:
            return
        if tag & 7 == _LENGTH:
            size, at = _varint(body, at)
        elif tag & 7 == _VARINT:
            size = _varint(body, at)[1] - at
        else:
            size = {_FIXED_64: 8, _FIXED_32: 4}.get(tag & 7, 0)
        if at + size <= end:
            yield tag, at, at + size
        at += size


def _varint(body: bytes, at: int) -> tuple[int, int]:
    """The number that starts here, and where it ends."""
    number = 0
    for place, byte in enumerate(body[at : at + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, at + place + 1
    return 0, len(body) + 1
