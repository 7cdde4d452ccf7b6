"""Replaces secrets and personal data with keyed placeholders, such as <email:3fa9c1d07b>."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

from msgspec import structs

from monitor import codec
from monitor.redact.mentions import Mentions
from monitor.redact.names import Names
from monitor.redact.scanner import PLACEHOLDER, Scanner
from monitor.redact.walker import Walker
from monitor.settings import Settings
from monitor.trajectory import Json, Trajectory

__all__ = ["Redactor"]

_Node = TypeVar("_Node")
_LARGEST_CACHED_PROMPT = 2**17


class Redactor:
    """Under one key, equal values get equal placeholders. Redacting twice changes nothing. Safe across threads."""

    def __init__(self, key: bytes, *, patterns: Sequence[str] = (), key_names: Sequence[str] = ()) -> None:
        self._names = Names(key_names)
        self._scanner = Scanner(key, patterns, self._names)
        self._known_prompt = lru_cache(maxsize=64)(self._redact_prompt)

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
        prompt = codec.prompt_of(trajectory)
        redact_prompt = self._known_prompt if prompt.size <= _LARGEST_CACHED_PROMPT else self._redact_prompt
        changed, in_prompt = redact_prompt(prompt)
        instructions, tools = changed or (trajectory.instructions, trajectory.tools)
        walker = Walker(self._scanner, self._names)
        redacted: Trajectory = walker.record(structs.replace(trajectory, instructions=None, tools=None))
        if by_context := in_prompt | walker.by_context:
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

    def _redact_prompt(self, prompt: codec.Prompt) -> tuple[tuple[Json, Json] | None, dict[str, str]]:
        walker, original = Walker(self._scanner, self._names), codec.values_of(prompt)
        redacted = walker.record(original)
        return None if redacted == original else redacted, walker.by_context

    def _with_mentions(self, original: _Node, by_context: dict[str, str]) -> _Node:
        """Redacts the original again, not the first pass's copy, in which part of a mention may be replaced."""
        redacted: _Node = Walker(self._scanner, self._names, Mentions(by_context)).record(original)
        return redacted


class _Off(Redactor):
    def value(self, value: Json) -> Json:
        return value

    def trajectory(self, trajectory: Trajectory) -> Trajectory:
        return trajectory
