"""Finds files, and turns each into a stream of protobuf messages or JSON values, each with its line."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from monitor.errors import InputError
from monitor.files import archive
from monitor.settings import MIB
from monitor.trajectory import Json

MOST_RECORD_BYTES = 256 * MIB
MOST_NESTING = 100
MOST_INFLATION = 200  # Traces shrink about 30 times under gzip, and a bomb 1,000 times.

_DECODER = json.JSONDecoder(parse_constant=str)  # Python writes NaN, which is no JSON value.
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff\x1a\x1e]*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_TOO_DEEP = f"the JSON is nested more than {MOST_NESTING} levels deep"


@dataclass(frozen=True)
class InputFile:
    path: Path
    named: bool  # By the user, as against found in a folder, where it may be anything.
    size: int


@dataclass(frozen=True)
class Piece:
    """A protobuf message as `bytes`, a JSON value, or the `InputError` that says why it is neither."""

    line: int | None
    content: Json


def find(paths: Sequence[Path]) -> list[InputFile]:
    """The named files and those in the named folders, each once."""
    found: dict[Path, InputFile] = {}
    for path in map(Path, paths):
        try:
            named = not path.is_dir()
            for file in [path] if named else _files_in(path):
                found.setdefault(file.resolve(), InputFile(file, named, file.stat().st_size))
        except OSError as error:
            raise InputError(f"{error.filename or path} cannot be read: {error.strerror}") from error
    return list(found.values())


def _files_in(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise error

    files: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(filter(Path.is_file, files), key=_natural_order)


def _natural_order(path: Path) -> list[str]:
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts]


def pieces(file: io.BufferedReader) -> Iterator[Piece]:
    """What a file holds, known by its content. A fault that hides the rest of the file is the last piece."""
    try:
        stream = io.BufferedReader(_Inflated(file), MIB) if file.peek(2).startswith(b"\x1f\x8b") else file
        head = stream.peek(4096)[:4096]
        # Any OTLP message opens with field 1 and soon has a field 2, whose tag is a byte that JSON forbids.
        if head[:1] == b"\n" and b"\x12" in head:
            yield Piece(None, _within_limit(stream.read(MOST_RECORD_BYTES + 1)))
        elif head[:1] < b"\x10" and head[4:5] == b"\n" and b"\x12" in head:
            yield from _length_prefixed(stream)
        elif head.startswith(b"PK\x03\x04"):
            yield from _inspect_archive(file)
        elif head.startswith((b"\x28\xb5\x2f\xfd", b"BZh", b"\xfd7zXZ")):
            raise InputError("the file is packed with something other than gzip; unpack it first")
        else:
            yield from _json(io.TextIOWrapper(stream, json.detect_encoding(head), errors="surrogateescape"))
    except InputError as error:
        yield Piece(None, error)
    except (OSError, UnicodeError) as error:
        yield Piece(None, InputError(f"the file cannot be read to its end: {error}"))


def _inspect_archive(file: BinaryIO) -> Iterator[Piece]:
    """Each sample as a log of its own, so that only one is in memory."""
    members = archive.members(file, most_each=MOST_RECORD_BYTES, most_in_all=_most_unpacked(file))
    values = (piece.content for member in members for piece in _values(member.decode(), line=1))
    header = next(values, None)
    if not isinstance(header, dict):
        raise InputError("the Inspect log's header is damaged")
    first = next(values, None)
    if first is None:
        yield Piece(None, header)
        return
    for sample in chain([first], values):
        yield Piece(None, sample if isinstance(sample, InputError) else {**header, "samples": [sample]})


def _most_unpacked(packed: BinaryIO) -> int:
    return max(MOST_RECORD_BYTES, MOST_INFLATION * os.fstat(packed.fileno()).st_size)


class _Inflated(io.RawIOBase):
    """Unpacks gzip in small steps, so that all that comes before a fault is still read."""

    def __init__(self, packed: BinaryIO) -> None:
        self._file = gzip.GzipFile(fileobj=packed)
        self._room = _most_unpacked(packed)
        self._limited = packed.seekable()  # A pipe has no size to compare with.

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Json) -> int:
        try:
            count = self._file.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"the gzip data is damaged or cut short: {error}") from error
        self._room -= count
        if self._room < 0 and self._limited:
            raise InputError(f"the file unpacks to over {MOST_INFLATION} times its size; if it is sound, gunzip it")
        return count


def _within_limit(record: Json) -> Json:
    if len(record) > MOST_RECORD_BYTES:
        raise InputError(f"a record is over {MOST_RECORD_BYTES // MIB} MiB; save it as JSON Lines, in smaller records")
    return record


def _length_prefixed(stream: io.BufferedIOBase) -> Iterator[Piece]:
    """The protobuf form of the Collector's file exporter."""
    while prefix := stream.read(4):
        size = int.from_bytes(prefix)
        message = _within_limit(stream.read(min(size, MOST_RECORD_BYTES + 1)))
        if len(prefix) < 4 or len(message) < size:
            raise InputError("the last protobuf message is cut short")
        yield Piece(None, message)


def _json(text: io.TextIOWrapper) -> Iterator[Piece]:
    """JSON Lines are streamed, so they have no limit of length; anything else is read whole."""
    lines = iter(lambda: _within_limit(text.readline(MOST_RECORD_BYTES + 1)), "")
    head: list[str] = []
    for line in lines:
        head.append(line)
        if head[0].lstrip().startswith("[") or len(head) > 3:
            break
        if line.startswith("{") and line.rstrip().endswith("}"):
            yield from _json_lines(chain(head, lines))
            return
    yield from _values(_within_limit("".join(head) + text.read(MOST_RECORD_BYTES + 1)), line=1)


def _json_lines(lines: Iterable[str]) -> Iterator[Piece]:
    for number, line in enumerate(lines, 1):
        if not line.isspace():
            yield from _values(line.rstrip(), number)


def _values(text: str, line: int) -> Iterator[Piece]:
    """Values that follow each other or stand in an array. After a broken one, resumes at a line that opens with {."""
    at = counted = 0
    in_array = False
    while (at := _skip(text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        if text[at] == "[]"[in_array]:
            at, in_array = at + 1, not in_array
            continue
        try:
            value, end = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            yield _broken(error, text, at, line)
            if not (following := _resume(text, at)):
                return
            at = following
        else:
            yield from (Piece(line, record) for record in _records(_checked(value, text[at:end])))
            at = end
    if in_array:
        yield Piece(line, InputError("the array is never closed, so the file may be cut short"))


def _skip(text: str, at: int) -> int:
    return gap.end() if (gap := _BETWEEN_RECORDS.match(text, at)) else at


def _resume(text: str, at: int) -> int | None:
    """The next line that opens an object with the broken one's indentation."""
    indentation = text[text.rfind("\n", 0, at) + 1 : at]
    opening = f"\n{indentation}{{" if indentation.isspace() else "\n{"
    return found + 1 if (found := text.find(opening, at)) >= 0 else None


def _broken(error: Exception, text: str, at: int, line: int) -> Piece:
    if not isinstance(error, json.JSONDecodeError):
        return Piece(line, InputError(_TOO_DEEP if isinstance(error, RecursionError) else "a number is too long"))
    seen = text[error.pos : error.pos + 20].partition("\n")[0]
    place = f"column {error.colno} ({seen!a})" if error.pos < len(text) else "the end, so it may be cut short"
    cause = InputError(f"not JSON: {error.msg.removesuffix(' at')} at {place}")
    return Piece(line + text.count("\n", at, error.pos), cause)


def _records(value: Json) -> list[Json]:
    """The runs that a reply of the API lists under a key, or else the value itself."""
    listed = value.get("trajectories", value.get("runs")) if isinstance(value, dict) else None
    return listed if isinstance(listed, list) and not value.keys() & {"messages", "calls"} else [value]


def _checked(value: Json, text: str) -> Json:
    if not text.isascii() and _UNDECODED_BYTE.search(text):
        return InputError("the text is not UTF-8; save the file as UTF-8")
    if _too_deep(value):
        return InputError(_TOO_DEEP)
    if _SURROGATE_ESCAPE.search(text):  # Half an emoji, which JavaScript leaves when it cuts a string.
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


def _too_deep(value: Json) -> bool:
    level = [value]
    for _ in range(MOST_NESTING + 1):
        holders = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not holders:
            return False
        level = list(chain.from_iterable(holders))
    return True
