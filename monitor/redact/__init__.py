"""Replaces secrets and personal data with keyed placeholders, such as <email:3fa9c1d07b>."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

import msgspec
from msgspec import structs

from monitor.redact.mentions import Mentions
from monitor.redact.names import Names
from monitor.redact.scanner import PLACEHOLDER, Scanner
from monitor.redact.walker import Walker
from monitor.settings import Settings
from monitor.trajectory import Json, Tool, Trajectory

__all__ = ["Redactor"]

_Node = TypeVar("_Node")
_Setup = tuple[str | None, tuple[Tool, ...] | None]  # Instructions and tools: the same in most runs of an agent.
_LARGEST_CACHED_SETUP = 2**17


class Redactor:
    """Under one key, equal values get equal placeholders. Redacting twice changes nothing. Safe across threads."""

    def __init__(self, key: bytes, *, patterns: Sequence[str] = (), key_names: Sequence[str] = ()) -> None:
        self._names = Names(key_names)
        self._scanner = Scanner(key, patterns, self._names)
        self._known_setup = lru_cache(maxsize=64)(self._redact_setup)

    @staticmethod
    def of(settings: Settings, key: bytes) -> "Redactor":
        kind = _Off if settings.no_redact else Redactor
        return kind(key, patterns=settings.redact_pattern, key_names=settings.redact_key)

    def text(self, text: str) -> str:
        redacted: str = self.value(text)
        return redacted

    def value(self, value: Json) -> Json:
        walker = Walker(self._scanner, self._names)
        redacted = walker.record(value)
        return self._with_mentions(value, walker.by_context) if walker.by_context else redacted

    def trajectory(self, trajectory: Trajectory) -> Trajectory:
        setup = msgspec.json.encode((trajectory.instructions, trajectory.tools))
        redact_setup = self._known_setup if len(setup) <= _LARGEST_CACHED_SETUP else self._redact_setup
        redacted_setup, in_setup = redact_setup(setup)
        instructions, tools = redacted_setup or (trajectory.instructions, trajectory.tools)
        walker = Walker(self._scanner, self._names)
        redacted: Trajectory = walker.record(structs.replace(trajectory, instructions=None, tools=None))
        if by_context := in_setup | walker.by_context:
            return self._with_mentions(trajectory, by_context)
        return structs.replace(redacted, instructions=instructions, tools=tools)

    def stands_for(self, redacted: str, value: str) -> bool:
        """Whether `redacted` is what this key makes of `value`, however the value was recognised at the time."""
        if len(found := list(PLACEHOLDER.finditer(redacted))) != 1:
            return self.text(value) == redacted
        before, after = redacted[: found[0].start()], redacted[found[0].end() :]
        if not value.startswith(before) or not value[len(before) :].endswith(after):
            return False
        return self._scanner.is_placeholder_of(found[0][0], value[len(before) : len(value) - len(after)])

    def _redact_setup(self, encoded: bytes) -> tuple[_Setup | None, dict[str, str]]:
        walker, setup = Walker(self._scanner, self._names), msgspec.json.decode(encoded, type=_Setup)
        redacted = walker.record(setup)
        return None if redacted == setup else redacted, walker.by_context

    def _with_mentions(self, original: _Node, by_context: dict[str, str]) -> _Node:
        """Redacts the original again, not the first pass's copy, in which part of a mention may be replaced."""
        redacted: _Node = Walker(self._scanner, self._names, Mentions(by_context)).record(original)
        return redacted


class _Off(Redactor):
    def value(self, value: Json) -> Json:
        return value

    def trajectory(self, trajectory: Trajectory) -> Trajectory:
        return trajectory
