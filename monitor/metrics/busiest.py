"""A cap on names that come from traces, under which the busiest names win."""

from collections.abc import Container
from heapq import nlargest

from msgspec import Struct

_MOST_WAITING = 1000
_MARGIN = 2  # So that two names with much the same traffic do not keep trading a place.


class BusiestNames(Struct):
    """Counts runs by name, and halves the counts as they age. This is a stored format."""

    most: int
    half_life_seconds: float
    held: dict[str, float] = {}
    waiting: dict[str, float] = {}
    aged_at: float = 0

    def claim(self, name: str, runs: float, now: float, protected: Container[str] = ()) -> str | None:
        """Counts a name's runs. It has a place if it is in `held` afterwards. Returns the name that lost its own."""
        self._age(now)
        if name in self.held:
            self.held[name] += runs
            return None
        runs, loser = runs + self.waiting.pop(name, 0), None
        if len(self.held) >= self.most:
            loser = min((other for other in self.held if other not in protected), key=self._runs, default=None)
            if loser is None or runs <= _MARGIN * self.held[loser]:
                self._wait(name, runs)
                return None
            del self.held[loser]
        self.held[name] = runs
        return loser

    def _runs(self, name: str) -> float:
        return self.held[name]

    def _wait(self, name: str, runs: float) -> None:
        if len(self.waiting) >= _MOST_WAITING:
            self.waiting = dict(nlargest(_MOST_WAITING // 2, reversed(self.waiting.items()), key=lambda item: item[1]))
        self.waiting[name] = runs

    def _age(self, now: float) -> None:
        if (half_lives := (now - self.aged_at) / self.half_life_seconds) > 0.1:
            if self.aged_at:
                self.held = {name: runs * 0.5**half_lives for name, runs in self.held.items()}
                self.waiting = {name: runs * 0.5**half_lives for name, runs in self.waiting.items()}
            self.aged_at = now
