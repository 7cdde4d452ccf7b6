"""Request bodies to protobuf messages: OTLP's two encodings."""

import base64
import re
from typing import Any, TypeVar

import msgspec
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

from monitor.errors import InputError
from monitor.otlp import outline
from monitor.otlp.typed_json import READERS

MOST_BODY_BYTES = 64 * 2**20  # After decompression.

_ID_FIELDS = ("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id")
_ID_HOLDERS = {*outline.LISTS, "links"}  # The lists that lead from a request to the messages with ids.
_INVALID_ID = base64.b64encode(b"?").decode()
_SURROGATES = re.compile(rb"(?i)\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(?P<lone>ud[89a-f][0-9a-f]{2}))")
_WRAPPER = re.compile(r"Failed to parse (?P<field>\w+) field: ")
_TOO_MANY = f"{outline.MOST_RECORDS:,} spans, log records, scopes or resources"
_MOST_DEPTH = 100  # Messages within messages, as in binary protobuf.

_Message = TypeVar("_Message", bound=Message)


class TooLarge(InputError):
    def __init__(self, limit: str = f"{MOST_BODY_BYTES >> 20} MiB, uncompressed") -> None:
        super().__init__(f"the request is over {limit}; send smaller batches")


def from_limited_protobuf(body: bytes, kind: type[_Message]) -> _Message:
    """A request from a sender. A file may hold more, and goes to `from_protobuf`."""
    if outline.is_too_long_as_protobuf(body):
        raise TooLarge(_TOO_MANY)
    return from_protobuf(body, kind)


def from_protobuf(body: bytes, kind: type[_Message]) -> _Message:
    try:
        return kind.FromString(body)
    except DecodeError as error:
        raise InputError(f"not OTLP protobuf: {error}") from error


def from_json(body: bytes, kind: type[_Message]) -> _Message:
    try:
        try:
            return _read_json(body, kind)
        except msgspec.ValidationError:
            raise  # It is a DecodeError too, but mending surrogates cannot fix a wrong shape.
        except msgspec.DecodeError:
            # JavaScript cuts strings between the halves of an emoji, and that must not cost the whole batch.
            mended = _SURROGATES.sub(lambda it: rb"\ufffd" if it["lone"] else it[0], body)
            return _read_json(mended, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"not OTLP JSON: {error}") from error
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InputError(f"not JSON: {error}") from error


def from_document(document: Any, kind: type[_Message]) -> _Message:
    """Reads parsed OTLP/JSON, which it changes in place."""
    return _merge(document, kind(), _MOST_DEPTH)


def _read_json(body: bytes, kind: type[_Message]) -> _Message:
    if outline.is_too_long(request := outline.of_json(body, kind)):
        raise TooLarge(_TOO_MANY)
    return _merge_part(request, kind(), _MOST_DEPTH)


def _merge_part(part: Any, message: _Message, depth: int) -> _Message:
    """Reads one span or log record at a time: as Python objects, a whole request would take four times its size."""
    if read := READERS.get(type(message)):
        try:
            read(part, message)
        except (msgspec.ValidationError, ValueError):
            message.Clear()  # It may still be valid, such as with a field from a newer protocol.
            _merge(msgspec.json.decode(part), message, depth)
        return message
    others = {}
    for field in message.DESCRIPTOR.fields:
        for name in dict.fromkeys((field.name, field.json_name)):
            if isinstance(value := getattr(part, name), list):
                add = getattr(message, field.name).add
                for child in value:
                    _merge_part(child, add(), depth - 1)
            elif value is not None:
                others[name] = msgspec.json.decode(value)
    return _merge(others, message, depth)


def _merge(document: Any, message: _Message, depth: int) -> _Message:
    if not isinstance(document, dict):
        place = "the top level" if depth == _MOST_DEPTH else f"a {message.DESCRIPTOR.name}"
        raise InputError(f"not OTLP JSON: {place} is not an object")
    try:
        _ids_to_base64(document)
        return json_format.ParseDict(document, message, ignore_unknown_fields=True, max_recursion_depth=depth)
    except (json_format.ParseError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"not OTLP JSON: {_explain(error)}") from error


def _explain(error: BaseException) -> str:
    """Protobuf wraps an error once for each enclosing field. This gives the cause, and then the fields as a path."""
    fields = []
    while error.__cause__ and (wrapper := _WRAPPER.match(str(error))):
        fields.append(wrapper["field"])
        error = error.__cause__
    place = f", in {'.'.join(fields)[-200:]}" if fields else ""
    return f"{str(error)[:300]}{place}"


def _ids_to_base64(node: dict[str, Any]) -> None:
    """OTLP writes ids as hex, where protobuf's own JSON has base64. A bad id rejects only its own span."""
    for name in node.keys() & _ID_FIELDS:
        try:
            node[name] = base64.b64encode(bytes.fromhex(node[name] or "")).decode()
        except (TypeError, ValueError):
            node[name] = _INVALID_ID
    for name in node.keys() & _ID_HOLDERS:
        for child in node[name] if isinstance(node[name], list) else ():
            if isinstance(child, dict):
                _ids_to_base64(child)
