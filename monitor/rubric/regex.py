"""The regular expressions of conditions and tool schemas: linear in time, compiled once, and cached by size.

The engine is the one inside the schema validator. A short pattern can be large: `\\w{1,100}` compiles to 6 MB.
"""

from threading import Lock
from typing import Literal, NamedTuple

import jsonschema_rs
from cachetools import LRUCache, cached

CACHE_BYTES = 96 * 2**20

# The engine reports no size, so a pattern is charged the first of these limits under which it compiles.
_LIMITS = (2**15, 2**18, 2**21, 10 * 2**20)
_LARGEST_SEARCH_CACHE = 2**21


class Regex(NamedTuple):
    validator: jsonschema_rs.Validator | None  # None when the pattern is invalid, backtracks or is too large.
    size: int  # In bytes, at most.

    def is_in(self, text: str) -> bool:
        if self.validator is None:
            raise ValueError("the pattern is not valid")
        return self.validator.is_valid(text)


@cached(LRUCache(CACHE_BYTES, getsizeof=lambda regex: regex.size), lock=Lock())
def compile_regex(pattern: str, syntax: Literal["engine", "ecma262"]) -> Regex:
    """Schemas are written in `ecma262`, in which `\\w` and `\\d` are ASCII."""
    for limit in _LIMITS:
        search_cache = min(limit, _LARGEST_SEARCH_CACHE)
        options = jsonschema_rs.RegexOptions(size_limit=limit, dfa_size_limit=search_cache, syntax=syntax)
        try:
            validator = jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options)
        except ValueError:
            continue
        return Regex(validator, limit + search_cache + len(pattern))
    # Callers limit their work by size, and a refusal may have taken as long as compiling the largest pattern.
    return Regex(None, _LIMITS[-1] + len(pattern))
