"""Compresses each run by itself, so that one can be read or removed alone.

A fifth of a small run is field names and stock sentences, which `dictionary.json` supplies. A dictionary trained on
real runs would save more, but would keep their text after `forget`. Stored runs cannot be read without the very bytes
of that file, so it must never change.
"""

from collections.abc import Callable
from importlib.resources import files

import zstandard

_DICTIONARY = files("monitor.history").joinpath("dictionary.json").read_bytes().rstrip()


def compressor() -> Callable[[bytes], bytes]:
    """For one thread."""
    return zstandard.ZstdCompressor(level=3, dict_data=_dictionary(), write_checksum=True).compress


def decompressor() -> Callable[[bytes], bytes]:
    """For one thread."""
    return zstandard.ZstdDecompressor(dict_data=_dictionary()).decompress


def _dictionary() -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(_DICTIONARY, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
