"""Request bodies to protobuf messages: OTLP's two encodings."""

import base64
import re
from typing import Any, TypeVar

import msgspec
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

from monitor.errors import InputError
from monitor.otlp.typed_json import READERS

MOST_BODY_BYTES = 64 * 2**20  # After decompression.

_ID_FIELDS = ("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id")
# The lists that lead from a request to the messages with ids.
_ID_HOLDERS = {
    *("resourceSpans", "scopeSpans", "spans", "links", "resourceLogs", "scopeLogs", "logRecords"),
    *("resource_spans", "scope_spans", "resource_logs", "scope_logs", "log_records"),
}
_INVALID_ID = base64.b64encode(b"?").decode()
_SURROGATES = re.compile(rb"(?i)\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(?P<lone>ud[89a-f][0-9a-f]{2}))")
_WRAPPER = re.compile(r"Failed to parse (?P<field>\w+) field: ")
_MOST_DEPTH = 100  # Messages within messages, as in binary protobuf.

_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw] | None).decode

_Message = TypeVar("_Message", bound=Message)


class TooLarge(InputError):
    def __init__(self, limit: str = f"{MOST_BODY_BYTES >> 20} MiB, uncompressed") -> None:
        super().__init__(f"the request is over {limit}; send smaller batches")


def from_protobuf(body: bytes, kind: type[_Message]) -> _Message:
    try:
        return kind.FromString(body)
    except DecodeError as error:
        raise InputError(f"not OTLP protobuf: {error}") from error


def from_json(body: bytes, kind: type[_Message]) -> _Message:
    try:
        try:
            return _merge_text(body, kind(), _MOST_DEPTH)
        except msgspec.ValidationError:
            raise  # It is a DecodeError too, but mending surrogates cannot fix a wrong shape.
        except msgspec.DecodeError:
            # JavaScript cuts strings between the halves of an emoji, and that must not cost the whole batch.
            mended = _SURROGATES.sub(lambda it: rb"\ufffd" if it["lone"] else it[0], body)
            return _merge_text(mended, kind(), _MOST_DEPTH)
    except msgspec.ValidationError as error:
        raise InputError(f"not OTLP JSON: {error}") from error
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InputError(f"not JSON: {error}") from error


def from_document(document: Any, kind: type[_Message]) -> _Message:
    """Reads parsed OTLP/JSON, which it changes in place."""
    return _merge(document, kind(), _MOST_DEPTH)


def _merge_text(text: bytes | msgspec.Raw, message: _Message, depth: int) -> _Message:
    """Reads one span or log record at a time: as Python objects, a whole request would take four times its size."""
    if read := READERS.get(type(message)):
        try:
            read(text, message)
        except (msgspec.ValidationError, ValueError):
            message.Clear()  # It may still be valid, such as with a field from a newer protocol.
            _merge(msgspec.json.decode(text), message, depth)
        return message
    members = _members(text, message, depth)
    for field in message.DESCRIPTOR.fields:
        for name in members.keys() & {field.name, field.json_name} & _ID_HOLDERS:
            add = getattr(message, field.name).add
            for child in _items(members.pop(name), name):
                _merge_text(child, add(), depth - 1)
    return _merge({name: msgspec.json.decode(value) for name, value in members.items()}, message, depth)


def _members(text: bytes | msgspec.Raw, message: Message, depth: int) -> dict[str, msgspec.Raw]:
    try:
        return _decode_members(text)
    except msgspec.ValidationError:
        raise _not_an_object(message, depth) from None


def _items(text: msgspec.Raw, name: str) -> list[msgspec.Raw]:
    try:
        return _decode_items(text) or []
    except msgspec.ValidationError:
        raise InputError(f"not OTLP JSON: {name} is not an array") from None


def _not_an_object(message: Message, depth: int) -> InputError:
    place = "the top level" if depth == _MOST_DEPTH else f"a {message.DESCRIPTOR.name}"
    return InputError(f"not OTLP JSON: {place} is not an object")


def _merge(document: Any, message: _Message, depth: int) -> _Message:
    if not isinstance(document, dict):
        raise _not_an_object(message, depth)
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
