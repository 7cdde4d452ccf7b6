"""What is normal for an agent, and how sure we are of it."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from msgspec import Struct, structs

from monitor.drift import measures, requests
from monitor.drift.features import KINDS, RUN, Counts, Feature, follows_from, share, tested, topic, total, trimmed
from monitor.drift.observation import Observation, words_in
from monitor.drift.rates import bounds, shifted, surprise
from monitor.drift.requests import RequestKinds

ARMED_RUNS = 500
FULL_RUNS = 4000  # Then it is fixed, so that no slow change can carry it along.
MOST_FEATURES = 4000

_MOST_FOLLOWED_ODDS = 1.35  # How far the expected range may follow recent traffic away from the baseline.
_BLOCK_RUNS = 250
_MOST_FREE_ARGUMENTS = 500
_NEVER_FOLLOWED = ("number\t", "seconds\t", "tokens\t", "value\t", requests.REQUEST)
_MOSTLY_SUCCEEDS = (0, 10)  # Hits and runs that are assumed for the faults of a tool that is accepted as new.


class Baseline(Struct):
    """This is a stored format: add fields with defaults only."""

    counts: Counts = {}
    forgotten: int = 0  # The most runs that a feature had when it was trimmed from `counts`.
    buckets: int = 0
    squares: dict[str, float] = {}  # For each `used` feature, the sum over buckets of hits² / runs.
    dispersion: float = 1  # The variance between buckets, as a multiple of that of independent runs.
    lately: list[Counts] = []  # The last quiet runs of all its versions, in four blocks, the oldest first.
    kept: dict[str, tuple[int, int]] = {}  # Hits and runs from before a change was accepted, for what it left out.
    edges: dict[str, int] = {}  # The bin at which each tail of a histogram begins.
    free_arguments: set[str] = set()  # Those with too many values to follow.
    requests: RequestKinds | None = None
    accepted: list[str] = []  # The changes that it was made for. Format 1 lists none, since it accepted everything.

    @property
    def runs(self) -> int:
        return self.counts.get(RUN, 0)

    @property
    def armed(self) -> bool:
        return self.runs >= ARMED_RUNS

    def learn(self, buckets: Sequence[Counts]) -> None:
        buckets = [bucket for bucket in buckets if RUN in bucket]
        self._add(total(buckets))
        self.buckets += len(buckets)
        self.squares = {
            feature: self.squares.get(feature, 0) + sum(part.get(feature, 0) ** 2 / part[RUN] for part in buckets)
            for feature in self.counts
            if feature.startswith("used\t")
        }
        if self.armed:
            self.dispersion = self._pearson()

    def learn_new_measures(self, counts: Counts) -> None:
        """Takes in only the values, latencies and tokens of which it has seen few, as after an upgrade."""
        of = measures.population
        new = {key: runs for key, runs in counts.items() if of(key) and self.counts.get(of(key) or "", 0) < ARMED_RUNS}
        if new:
            self._add(new)

    def learn_requests(self, runs: Sequence[Observation]) -> None:
        self.requests, added = requests.learn([self.with_tails(run) for run in runs])
        self._add(added)

    def replaced(self, buckets: Sequence[Counts], covers: Callable[[str], bool]) -> "Baseline":
        """A baseline that is learned from these buckets where `covers` says so, and is this one everywhere else."""
        new = Baseline(dispersion=self.dispersion, free_arguments=set(self.free_arguments), requests=self.requests)
        new.accepted = self.accepted
        new.learn(buckets)
        tools = [Feature.of(key).tool for key in (*self.counts, *new.counts) if key.startswith("used\t")]
        faults = [
            Feature("unknown").key,
            *(Feature(kind, tool).key for tool in tools for kind in ("failed", "invalid")),
        ]
        for feature in dict.fromkeys((*self.counts, *self.kept, *new.counts, *faults)):
            if measure := measures.population(feature):
                if measure in self.counts and not any(map(covers, measures.tested_in(measure))):
                    new.counts[feature] = self.counts.get(feature, 0)
            elif tested(feature) and not covers(feature):
                if (before := self.share(feature))[1]:
                    new.kept[feature] = before
                elif topic(feature) == "faults":
                    new.kept[feature] = _MOSTLY_SUCCEEDS
        new.counts = {feature: runs for feature, runs in new.counts.items() if runs}
        new.kept = dict(sorted(new.kept.items(), key=lambda item: -item[1][1])[:MOST_FEATURES])
        new._add({})
        return new

    def was_accepted(self, feature: str) -> bool:
        """For a baseline that replaced another: whether the accepted change covered this feature."""
        return not self.accepted or any(follows_from(feature, shown) for shown in self.accepted)

    def follow(self, bucket: Counts) -> bool:
        """Takes note of quiet traffic. True if that may have moved an expected range."""
        if begins_block := not self.lately or self.lately[-1].get(RUN, 0) >= _BLOCK_RUNS:
            self.lately = [*self.lately[-3:], {}]
        block = self.lately[-1]
        for feature, count in bucket.items():
            if feature in self.counts and not feature.startswith(_NEVER_FOLLOWED):
                block[feature] = block.get(feature, 0) + count
        return begins_block

    def without_free_values(self, counts: Counts) -> Counts:
        free = {value for argument, value in measures.values(counts) if argument in self.free_arguments}
        return {key: runs for key, runs in counts.items() if key not in free} if free else counts

    def without_requested_values(self, runs: list[Observation], counts: Counts) -> list[Observation]:
        """Leaves out an argument whose value is rare but was named in the request: the user chose it, not the agent."""
        rare = {
            value: (argument, words)
            for argument, value in measures.values(counts)
            if self.share(value)[1]
            and self.rate(value) < KINDS["value"].negligible
            and (words := set(words_in(Feature.of(value).value)))
        }

        def without(run: Observation) -> Observation:
            said, named = set(run.words.split()), set[str]()
            for value in rare.keys() & run.features:
                argument, words = rare[value]
                if words <= said:
                    named |= {argument, value}
            return structs.replace(run, features=tuple(key for key in run.features if key not in named))

        return list(map(without, runs)) if rare else runs

    def with_tails(self, run: Observation) -> Observation:
        tails = measures.in_tails(dict.fromkeys(run.features, 1), self.edges)
        return structs.replace(run, features=(*run.features, *tails))

    def share(self, feature: str) -> tuple[int, int]:
        """Hits and runs. No runs means that nothing is known."""
        hits, runs = self.kept.get(feature) or share(feature, self.counts)
        if (measure := measures.population(feature)) and (
            runs < measures.FEWEST_RUNS or measure in self.free_arguments
        ):
            return 0, 0
        return hits, runs

    def rate(self, feature: str) -> float:
        hits, runs = self.share(feature)
        return hits / runs if runs else 0

    def bounds(self, feature: str) -> tuple[float, float]:
        """Where the feature's true rate lay while the baseline was learned."""
        return self.usual(feature) if measures.population(feature) else self._bounds(feature, 1)

    def usual(self, feature: str) -> tuple[float, float]:
        """The bounds, widened by a change that is too small to matter."""
        kind = test[0] if (test := tested(feature)) else None
        low, high = self._bounds(feature, kind.slack if kind else 1)
        return (0 if low < kind.negligible else low, max(high, kind.negligible)) if kind else (low, high)

    def expected(self, feature: str) -> tuple[float, float]:
        """The range in which the feature's rate should be now.

        The mix of tasks wanders, so the range stretches towards the rate of a while ago. The newest blocks are
        left out, so that a sudden change is seen first, and the stretch is limited, so that a slow one is seen too.
        """
        low, high = self.usual(feature)
        hits, runs = share(feature, *self.lately[:-2])
        if not runs or low <= hits / runs <= high:
            return low, high
        lowest, highest = self.tolerated(feature)
        return max(min(low, hits / runs), lowest), min(max(high, hits / runs), highest)

    def tolerated(self, feature: str) -> tuple[float, float]:
        """The widest that a feature's expected range can be."""
        (low, high), rate = self.usual(feature), self.rate(feature)
        odds = (test[0].slack if (test := tested(feature)) else 1) * _MOST_FOLLOWED_ODDS
        return min(low, shifted(rate, 1 / odds)), max(high, shifted(rate, odds))

    def surprises(self, counts: Counts) -> dict[str, float]:
        """For each feature that has moved in a direction that matters, the evidence of that."""
        found = {}
        for feature in sorted({*self.counts, *self.kept, *counts}):
            if (test := tested(feature)) and (runs := counts.get(test[1])):
                low, high = self.bounds(feature)
                evidence = surprise(counts.get(feature, 0), runs, low * test[0].falls, high if test[0].rises else 1)
                if evidence:
                    found[feature] = evidence / self.dispersion
        return found

    def _bounds(self, feature: str, odds: float) -> tuple[float, float]:
        hits, runs = self.share(feature)
        low, high = bounds(hits or min(self.forgotten, runs), runs, self.dispersion)
        return shifted(low, 1 / odds) if hits else 0, shifted(high, odds)

    def _add(self, more: Counts) -> None:
        counts = total([more], onto=self.counts)
        for argument, values in Counter(argument for argument, _ in measures.values(counts)).items():
            if values > measures.MOST_VALUES and len(self.free_arguments) < _MOST_FREE_ARGUMENTS:
                self.free_arguments.add(argument)
        # The edges move as the histograms grow, so the tails are counted afresh.
        counts = self.without_free_values(counts)
        counts = {key: runs for key, runs in counts.items() if Feature.of(key).kind not in measures.TAILS}
        self.counts = trimmed(counts, MOST_FEATURES)
        if len(counts) > MOST_FEATURES:
            self.forgotten = max(self.forgotten, min(self.counts.values()))
        self.edges = measures.edges(self.counts)
        self.counts |= measures.in_tails(self.counts, self.edges)

    def _pearson(self) -> float:
        """The mean of Pearson's dispersion over the tools that are neither rare nor in nearly every run."""
        ratios = [
            (squares - self.runs * rate**2) / (rate * (1 - rate) * (self.buckets - 1))
            for feature, squares in self.squares.items()
            if 0.02 <= (rate := self.counts.get(feature, 0) / self.runs) <= 0.98
        ]
        return max(1, fmean(ratios or [1]))
