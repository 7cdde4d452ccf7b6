"""Decompression for the small values that Toolwatch stores."""

import threading

import zstandard


class _PerThread(threading.local):
    """A context takes as long to make as a run does to decompress, and two threads may not share one."""

    def __init__(self) -> None:
        self.context = zstandard.ZstdDecompressor()


_own = _PerThread()


def decompress(data: bytes) -> bytes:
    return _own.context.decompress(data)
