"""Lets a run wait for an earlier turn of its conversation without being evaluated twice.

Usually no such turn comes, and the first result stands. This is only a cache: a trace that is not in it, as when
another replica checked it first, is evaluated again.
"""

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from cachetools import TTLCache
from msgspec.structs import replace

from monitor import codec
from monitor.roles.outcome import Outcome
from monitor.rubric import Rubric
from monitor.store.memories import MemoryUpdate
from monitor.store.spool import Claim

_MOST_BYTES = 48 * 2**20  # Of runs as JSON. As objects they take about twice that.
_BACKLOG_SECONDS = 60  # How long after it is due a trace may still be claimed, with its result kept.


class _Entry(NamedTuple):
    outcome: Outcome
    rubrics: Sequence[Rubric]
    size: int


class FirstResults:
    """The outcomes of traces that wait for their second check."""

    def __init__(self, settle: float) -> None:
        self._entries = TTLCache[str, _Entry](_MOST_BYTES, settle + _BACKLOG_SECONDS, getsizeof=attrgetter("size"))

    def keep(self, outcome: Outcome, rubrics: Sequence[Rubric]) -> None:
        """Keeps only an outcome that rests on nothing but its trace, the rubrics and one conversation's memory."""
        if outcome.claim.is_loop or outcome.call_key or len(outcome.memories) != 1:
            return
        [(key, change)] = outcome.memories.items()
        runs = *outcome.runs, *outcome.late_tops.values()
        size = sum(map(len, (*map(codec.encode, runs), outcome.state, change.after)))
        self._entries.expire()
        # When full, the newest is left out: the oldest is the next to be asked for.
        if change.after and self._entries.currsize + size <= _MOST_BYTES:
            unchanged = {key: MemoryUpdate(change.after, change.after)}
            copy = replace(outcome, claim=_fingerprint(outcome.claim), memories=unchanged)
            self._entries[outcome.claim.trace_id] = _Entry(copy, rubrics, size)

    def take(self, claims: Sequence[Claim], rubrics: Sequence[Rubric]) -> dict[str, Outcome]:
        """By trace id, the outcomes whose trace and rubrics are as they were."""
        taken = {}
        for claim in claims:
            entry = self._entries.pop(claim.trace_id, None)
            if entry and not claim.may_wait and entry.rubrics is rubrics and entry.outcome.claim == _fingerprint(claim):
                taken[claim.trace_id] = replace(entry.outcome, claim=claim)
        return taken


def outdated(kept: Collection[Outcome], stored: Mapping[str, bytes], in_batch: set[str]) -> list[Outcome]:
    """Those whose conversation has had another turn since, or has one in this batch. Both are by memory key."""
    changed = {key for outcome in kept for key, change in outcome.memories.items() if change.before != stored[key]}
    changed |= in_batch
    return [outcome for outcome in kept if not changed.isdisjoint(outcome.memories)]


def _fingerprint(claim: Claim) -> Claim:
    """Equal for two claims of an unchanged trace. The head starts with the count of claims, then describes the rest."""
    return replace(claim, claims=0, head=claim.head[1:])
