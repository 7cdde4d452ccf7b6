"""The sequential test: Page's CUSUM of each feature, for a small, a large and a huge change in its odds.

For odds R, a rate of at most p, and k hits in n runs: score = max(0, score + k·ln R - n·ln(1 - p + p·R)).
"""

from itertools import chain
from math import log
from typing import NamedTuple

from monitor.drift.baseline import Baseline
from monitor.drift.features import Counts, tested

THRESHOLD = 12.0  # In log-likelihood. bench/drift.py measures what it costs in false episodes and in delay.

_ODDS = (2, 5, 20)
_SMALL, _LARGE, _HUGE = map(log, _ODDS)
_NO_EVIDENCE = (0.0, 0.0, 0.0)
_MOST_SCORES = 1000

Scores = dict[str, tuple[float, float, float]]  # The evidence so far, for the features that have any.


class _Limit(NamedTuple):
    """Each run of `population` adds log(odds) to a score if it is a hit, and always takes the cost from it."""

    population: str
    costs: tuple[float, ...]


class Cusum:
    """Holds a baseline's expected ranges in the form that the test needs. Make another when they change."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._ceilings: dict[str, _Limit | None] = {}
        self._floors: dict[str, _Limit] = {}
        for feature in chain(baseline.counts, baseline.kept):
            self._prepare(feature)

    def add(self, bucket: Counts, rises: Scores, falls: Scores) -> list[str]:
        """Adds a bucket to the scores. Returns the features that pass the threshold, the highest first."""
        count = bucket.get
        for feature in bucket | rises:
            if feature not in self._ceilings:
                self._prepare(feature)
            if limit := self._ceilings[feature]:
                _step(rises, feature, count(feature, 0), count(limit.population, 0), limit.costs)
        for feature, (population, costs) in self._floors.items():
            if runs := count(population):
                _step(falls, feature, runs - count(feature, 0), runs, costs)
        for scores in (rises, falls):
            if len(scores) > _MOST_SCORES:
                for feature in sorted(scores, key=lambda key: max(scores[key]))[:-_MOST_SCORES]:
                    del scores[feature]
        enough = THRESHOLD * self._baseline.dispersion
        scored = [(max(score), feature) for feature, score in chain(rises.items(), falls.items())]
        return [feature for _, feature in sorted((item for item in scored if item[0] > enough), reverse=True)]

    def _prepare(self, feature: str) -> None:
        self._ceilings[feature] = None
        if test := tested(feature):
            kind, population = test
            low, high = self._baseline.expected(feature)
            if kind.rises and high < 1:
                self._ceilings[feature] = _limit(population, high)
            if kind.falls and low:
                self._floors[feature] = _limit(population, 1 - low)  # A fall in hits is a rise in misses.


def set_back(feature: str, rises: Scores, falls: Scores, to: float) -> None:
    """Lowers a feature's scores, so that it takes fresh evidence to pass the threshold again."""
    for scores in (rises, falls):
        if feature in scores:
            small, large, huge = scores[feature]
            scores[feature] = min(small, to), min(large, to), min(huge, to)


def _limit(population: str, rate: float) -> _Limit:
    return _Limit(population, tuple([log(1 - rate + rate * odds) for odds in _ODDS]))


def _step(scores: Scores, feature: str, hits: int, runs: int, costs: tuple[float, ...]) -> None:
    gain = hits * _SMALL - runs * costs[0]
    if gain <= 0 and feature not in scores:  # What is no evidence of a small change is none of a larger one.
        return
    small, large, huge = scores.get(feature, _NO_EVIDENCE)
    small += gain
    large += hits * _LARGE - runs * costs[1]
    huge += hits * _HUGE - runs * costs[2]
    if small > 0 or large > 0 or huge > 0:
        scores[feature] = (small if small > 0 else 0.0, large if large > 0 else 0.0, huge if huge > 0 else 0.0)
    else:
        scores.pop(feature, None)
