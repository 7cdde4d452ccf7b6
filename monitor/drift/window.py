"""Asks of a stretch of runs whether the agent has changed, or only the requests that it gets."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import exp, log, sqrt

from msgspec import field

from monitor.drift import requests
from monitor.drift.baseline import Baseline
from monitor.drift.cusum import THRESHOLD
from monitor.drift.features import RUN, Counts, Feature, share, tested, total
from monitor.drift.rates import shifted, surprise
from monitor.trajectory import Record

CONFIRMED = THRESHOLD / 2  # The evidence that must be left once requests are allowed for.

_SHORT_WINDOWS = (4, 12)  # In buckets.
_STRETCH = 1.25  # Some requests are put in the wrong kind, which understates what a shift explains by about this.
_MOST_LEEWAY = 5
_MISJUDGED_MARGIN = 2.5  # In multiples of the typical error for the other tools.
_CLEARLY_FEWER = 3  # Evidence that a tool is called less often overall.


class Bucket(Record, array_like=True):
    """This is a stored format: add fields at the end, with defaults."""

    first_run: str
    began: float
    ended: float
    counts: Counts
    mix: dict[int, int] = field(default_factory=dict)  # The runs of each kind of request, as in `counts`.


class Window:
    """Some of a version's latest buckets, against its baseline."""

    def __init__(self, baseline: Baseline, buckets: Sequence[Bucket]) -> None:
        self.baseline, self.buckets = baseline, buckets
        self._mix: dict[int, int] = {}
        for bucket in buckets:
            for kind, runs in bucket.mix.items():
                self._mix[kind] = self._mix.get(kind, 0) + runs

    @cached_property
    def counts(self) -> Counts:
        return total(bucket.counts for bucket in self.buckets)

    def share(self, feature: str) -> tuple[int, int]:
        return share(feature, *(bucket.counts for bucket in self.buckets))

    def allowing_for_requests(self, feature: str, low: float, high: float) -> tuple[float, float]:
        """Widens a range of the baseline's to what these requests can account for."""
        if not self._mix or not self._usual_mix:
            return low, high
        odds = self._odds_ratio(feature) ** _STRETCH
        leeway = 1 if feature.startswith("served\t") else self._leeway
        return shifted(low, min(odds, 1 / leeway)), shifted(high, max(odds, leeway))

    def evidence(self, feature: str, expected: tuple[float, float]) -> float:
        """That the feature has left a range, in a direction that matters, by more than requests account for."""
        test, (low, high) = tested(feature), self.allowing_for_requests(feature, *expected)
        if not test or (feature.startswith("served\t") and not self._is_called_less(Feature.of(feature).tool)):
            return 0
        evidence = surprise(*self.share(feature), low * test[0].falls, high if test[0].rises else 1)
        return evidence / self.baseline.dispersion

    @cached_property
    def changes(self) -> dict[str, float]:
        """The evidence for each feature that has moved."""
        moved = (feature for feature, evidence in self.baseline.surprises(self.counts).items() if evidence > 1)
        return {key: evidence for key in moved if (evidence := self.evidence(key, self.baseline.bounds(key)))}

    @cached_property
    def _usual_mix(self) -> dict[int, int]:
        return requests.mix(self.baseline.counts)

    def _odds_ratio(self, feature: str) -> float:
        """The feature's odds had the baseline's agent got these requests, over its odds on its own."""
        now, usual = self._standardised(feature, self._mix), self._standardised(feature, self._usual_mix)
        return now / (1 - now) * (1 - usual) / usual

    def _standardised(self, feature: str, mix: dict[int, int]) -> float:
        """Direct standardisation: the rate of each kind of request, weighted by that kind's share of the mix."""
        test, learned = tested(feature), self.baseline.requests
        if not test or not learned:
            return 0.5
        sizes, scale = learned.counts[RUN], learned.runs / sum(mix.values())
        hits, runs = (
            scale * sum(runs * mix.get(kind, 0) / sizes[kind] for kind, runs in learned.counts.get(key, {}).items())
            for key in (feature, test[1])
        )
        return (min(hits, runs) + 0.5) / (runs + 1)

    @cached_property
    def _leeway(self) -> float:
        """The odds by which a change of this size in the mix can move a feature that the kinds do not predict.

        The size is the chi-squared divergence D, less its sampling noise. When the requests fall into two halves,
        their odds have changed by exp(2·√D).
        """
        now, usual = self._mix, self._usual_mix
        runs, usual_runs = sum(now.values()), sum(usual.values())
        pooled = {kind: (now.get(kind, 0) + usual.get(kind, 0)) / (runs + usual_runs) for kind in {*now, *usual}}
        divergence = sum((now.get(k, 0) / runs - usual.get(k, 0) / usual_runs) ** 2 / p for k, p in pooled.items())
        noise = self.baseline.dispersion * (1 / runs + 1 / usual_runs)
        excess = divergence - noise * (len(pooled) - 1)
        return min(exp(2 * sqrt(excess)), _MOST_LEEWAY) if excess > 2 * noise * sqrt(2 * len(pooled)) else 1

    def _is_called_less(self, tool: str) -> bool:
        """Reworded requests can seem to need a tool that they do not. But then its overall use does not fall.

        Where the kinds misjudge the other tools too, this one must have fallen by more than that.
        """
        used = Feature("used", tool).key
        odds = min(1, self._odds_ratio(used))
        if self._leeway > 1:
            odds /= exp(_MISJUDGED_MARGIN * self._misjudged(but=used))
        return (
            surprise(*self.share(used), shifted(self.baseline.rate(used), odds), 1)
            > _CLEARLY_FEWER * self.baseline.dispersion
        )

    def _misjudged(self, but: str) -> float:
        """How far the other tools' use is from what was expected: the root mean square, in log-odds, less noise."""
        tools = [key for key in self.baseline.squares if key != but and 0.05 < self.baseline.rate(key) < 0.95]
        errors: list[list[float]] = [[], []]
        for key in tools:
            (hits, runs), rate = self.share(key), self.baseline.rate(key)
            observed = (hits + 0.5) / (runs - hits + 0.5) * (1 - rate) / rate
            noise = self.baseline.dispersion / (rate * (1 - rate)) / max(runs, 1)
            for own, expected in zip(errors, (1, self._odds_ratio(key)), strict=True):
                own.append(log(observed / expected) ** 2 - noise)
        return sqrt(max(0, min(map(sum, errors))) / len(tools)) if tools else 0


class Windows:
    """The windows that end with a version's latest bucket. Each is made once."""

    def __init__(self, baseline: Baseline, recent: Sequence[Bucket]) -> None:
        self._baseline, self._recent = baseline, recent
        self._made: dict[int, Window] = {}

    def last(self, buckets: int) -> Window:
        if buckets not in self._made:
            self._made[buckets] = Window(self._baseline, self._recent[-buckets:])
        return self._made[buckets]

    def confirming(self, feature: str) -> Window | None:
        """The runs since the feature changed. None if the requests account for that change."""
        normal, usual = self._baseline.bounds(feature), self._baseline.usual(feature)
        since = max(suffixes(feature, self._recent), key=lambda suffix: surprise(suffix[1], suffix[2], *normal))[0]
        window = self.last(since)
        if not any(bucket.mix for bucket in window.buckets) or window.evidence(feature, usual) > CONFIRMED:
            return window
        # A change in the agent may have followed the one in requests.
        shorter = (self.last(length) for length in _SHORT_WINDOWS if length < since)
        return next((window for window in shorter if window.evidence(feature, usual) > THRESHOLD), None)


def suffixes(feature: str, buckets: Sequence[Bucket]) -> Iterator[tuple[int, int, int]]:
    """The length, hits and runs of the last bucket, of the last two, and so on."""
    hits = runs = 0
    among = test[1] if (test := tested(feature)) else RUN
    for length, bucket in enumerate(reversed(buckets), 1):
        hits, runs = hits + bucket.counts.get(feature, 0), runs + bucket.counts.get(among, 0)
        yield length, hits, runs
