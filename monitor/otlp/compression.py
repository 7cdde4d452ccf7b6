"""Decompresses an HTTP body as it arrives, in pieces small enough that a bomb is refused before it fills memory."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import zstandard

from monitor.errors import InputError
from monitor.otlp.wire import MOST_BODY_BYTES


def _zstd() -> Any:
    return zstandard.ZstdDecompressor(max_window_size=MOST_BODY_BYTES).decompressobj()


# For each Content-Encoding, a new stream, and how many bytes to feed it at a time. Deflate expands a thousandfold at
# most, and zstd 32,768-fold, so a piece is at most about 4 MiB.
_CODECS: dict[str, tuple[Callable[[], Any], int]] = {
    "gzip": (partial(zlib.decompressobj, 16 + zlib.MAX_WBITS), 4096),
    "deflate": (zlib.decompressobj, 4096),
    "zlib": (zlib.decompressobj, 4096),  # The Collector's other name for deflate.
    "zstd": (_zstd, 128),
}


class Decompressor:
    def __init__(self, encoding: str) -> None:
        if encoding not in ("", "identity", *_CODECS):
            raise InputError(f"Content-Encoding {encoding[:40]!r} is not supported; use one of {', '.join(_CODECS)}")
        self._encoding = encoding
        self._stream: Any = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._encoding not in _CODECS:
            yield data
            return
        new_stream, step = _CODECS[self._encoding]
        at = 0
        while part := data[at : at + step]:
            if self._stream is None or self._stream.eof:  # A body may have several gzip members or zstd frames.
                self._stream = new_stream()
            try:
                yield self._stream.decompress(part)
            except (zlib.error, zstandard.ZstdError) as error:
                raise InputError(f"the body is not valid {self._encoding}: {error}") from error
            at += len(part) - len(self._stream.unused_data)

    def finish(self) -> None:
        if self._stream is not None and not self._stream.eof:
            raise InputError(f"the {self._encoding} body is cut short")
