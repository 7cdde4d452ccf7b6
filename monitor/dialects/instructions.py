"""Parses a list of messages that opens with the instructions, which an agent repeats in every run, without them."""

import json
import re
from threading import Lock

from cachetools import LRUCache

from monitor.dialects.values import parse
from monitor.trajectory import Json

CACHE_CHARACTERS = 2**21

_OPENS_WITH_INSTRUCTIONS = re.compile(r'\[\{"role": ?"(?:system|developer)"').match
_KEY_CHARACTERS = 256
_decode_first = json.JSONDecoder().raw_decode

# By how a list begins: its text to the end of the first message, and that message.
_seen = LRUCache[str, tuple[str, Json]](CACHE_CHARACTERS, getsizeof=lambda entry: len(entry[0]))
_lock = Lock()


def parse_messages(source: str) -> Json:
    """Gives what `parse` gives, but shares the first message with other callers."""
    if not _OPENS_WITH_INSTRUCTIONS(source):
        return parse(source)
    with _lock:
        opening, first = _seen.get(key := source[:_KEY_CHARACTERS], ("", None))
    if not (opening and source.startswith(opening)):
        try:
            first, end = _decode_first(source, 1)
        except (ValueError, RecursionError):
            return parse(source)
        opening = source[:end]
        if _KEY_CHARACTERS <= end <= CACHE_CHARACTERS // 8:
            with _lock:
                _seen[key] = opening, first
    return [first, *parse("[{}" + source[len(opening) :])[1:]]
