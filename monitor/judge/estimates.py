"""What a weighted sample and a few audit labels say about all traffic.

The correction is prediction-powered inference with a tuned coefficient (PPI++, arXiv:2311.01453), in its
survey-sampling form: the regression estimator of a two-phase sample. Below, w is a run's weight, and y is 1 for a pass.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct

from monitor.trajectory import Answer, Record

OVERALL = "(all)"  # Passed every criterion. No criterion can have this name.
FEWEST_LABELS = 20
_Z = 1.959964
_AUDIT_AGEING_SECONDS = 3 * 86400


class Interval(Record):
    """A rate and its 95% interval."""

    rate: float
    low: float
    high: float


class WeightSums(Struct):
    """Sums over the judged runs with one verdict. A run's weight is 1 / its chance of being sampled."""

    runs: float = 0
    weight: float = 0
    squares: float = 0


class Pair(NamedTuple):
    """Whether an audited run passed, by the reviewer and by the judge."""

    reviewer: bool
    judge: bool
    weight: float


class Ticket(Record):
    """A judged run's place in the audit queue: lowest `rank` first. `lot` is a uniform random number.

        rank = log(lot / w) - time judged / 3 days

    This is priority sampling. It undoes the sampler's bias, so that audits are a random sample of all traffic and not
    of the judged runs. The second term favours newer runs, whatever their verdicts.
    """

    lot: float
    rank: float
    judged_at: float

    @classmethod
    def issue(cls, lot: float, chance: float, now: float) -> "Ticket":
        return cls(lot, math.log(lot * chance) - now / _AUDIT_AGEING_SECONDS, now)


def with_overall(answers: Mapping[str, Answer]) -> dict[str, Answer]:
    worst_first: tuple[Answer, ...] = ("fail", "unknown", "pass")
    overall = next((answer for answer in worst_first if answer in answers.values()), None)
    return {**answers, OVERALL: overall or "not_applicable"}


def decided(reviewer: Mapping[str, Answer], judge: Mapping[str, Answer]) -> dict[str, tuple[bool, bool]]:
    """By criterion, whether each passed the run, where both said pass or fail."""
    if reviewer.keys() >= judge.keys():  # A label from before a criterion was added cannot give an overall answer.
        reviewer, judge = with_overall({name: reviewer[name] for name in judge}), with_overall(judge)
    answers = {name: (reviewer.get(name), verdict) for name, verdict in judge.items()}
    return {name: (a == "pass", b == "pass") for name, (a, b) in answers.items() if {a, b} <= {"pass", "fail"}}


def audit_weights(audits: Sequence[tuple[Ticket, float]]) -> list[float]:
    """The weight of each label from one audit queue, given its ticket and the time at which it was labelled.

        weight = max(1, lot * exp(highest rank audited since the run was judged - its own rank))

    That is 1, unless reviewers got so far down the queue that the run would have been audited with any lot. It must
    then stand for some of the runs that the judge never sampled.
    """
    events = sorted(
        [(at, True, index) for index, (_, at) in enumerate(audits)]
        + [(min(ticket.judged_at, at), False, index) for index, (ticket, at) in enumerate(audits)],
        reverse=True,
    )
    ranks = (audits[index][0].rank if labelled else -math.inf for _, labelled, index in events)
    reached = {event[2]: rank for event, rank in zip(events, accumulate(ranks, max), strict=True) if not event[1]}
    return [max(1, t.lot * math.exp(min(reached[index] - t.rank, 50))) for index, (t, _) in enumerate(audits)]


def judged_rate(passed: WeightSums, failed: WeightSums) -> Interval:
    """The share of all traffic that the judge would pass: rate = weight of the passes / weight of all verdicts.

    When only flagged runs fail, which weigh little, a small sample's variance is far too low: it may just have missed
    the heavy failures. So the interval also holds each rate + d that runs of the typical weight could account for:
    d² ≤ z²·(variance + (d·(1 - 2·rate) - d²) / size), where size = (Σ weight)² / Σ weight².
    With equal weights, both intervals are Wilson's.
    """
    rate, variance = _rate_and_variance(passed, failed)
    size = (passed.weight + failed.weight) ** 2 / (passed.squares + failed.squares)
    seen, pull = _wilson(rate, variance, size), _Z**2 / size
    lean = pull * (0.5 - rate)
    reach = math.sqrt(lean**2 + (1 + pull) * _Z**2 * variance)
    low, high = (rate + (lean + sign * reach) / (1 + pull) for sign in (-1, 1))
    return Interval(rate, max(0, min(seen.low, low)), min(1, max(seen.high, high)))


def corrected_rate(passed: WeightSums, failed: WeightSums, pairs: Sequence[Pair]) -> Interval | None:
    """The share of all traffic that reviewers would pass.

        rate = mean(reviewer) + slope * (the judge's rate on all traffic - mean(judge))
        slope = cov(reviewer, judge) / var(judge), kept between 0 and 1
        variance = var(mean(reviewer - slope * judge)) + slope² * var(the judge's rate on all traffic)

    Means are over the audited runs. A judge that is unrelated to the labels has slope 0, which leaves their own rate.
    """
    if len(pairs) < FEWEST_LABELS:
        return None
    judged, judged_variance = _rate_and_variance(passed, failed)
    reviewer, judge = _mean(pairs, (p.reviewer for p in pairs)), _mean(pairs, (p.judge for p in pairs))
    covariance = _mean(pairs, (p.reviewer and p.judge for p in pairs)) - reviewer * judge
    slope = min(1, max(0, covariance / spread)) if (spread := judge * (1 - judge)) > 1e-9 else 0
    rate = min(1, max(0, reviewer + slope * (judged - judge)))
    total = sum(p.weight for p in pairs)
    labels = total**2 / sum(p.weight**2 for p in pairs)
    errors = sum((p.weight * (p.reviewer - reviewer - slope * (p.judge - judge))) ** 2 for p in pairs) / total**2
    # Labels that all agree with the judge do not prove it perfect: allow for one disagreement not yet seen.
    variance = errors * len(pairs) / (len(pairs) - 2) + slope**2 * (judged_variance + 1 / labels**2)
    return _wilson(rate, variance, labels)


def agreement(pairs: Sequence[Pair]) -> tuple[float, float | None]:
    """The share of agreement, and Cohen's kappa: (agreed - by chance) / (1 - by chance), or None if that is 0 / 0."""
    agreed = _mean(pairs, (p.reviewer == p.judge for p in pairs))
    reviewer, judge = _mean(pairs, (p.reviewer for p in pairs)), _mean(pairs, (p.judge for p in pairs))
    by_chance = reviewer * judge + (1 - reviewer) * (1 - judge)
    return agreed, (agreed - by_chance) / (1 - by_chance) if by_chance < 1 - 1e-9 else None


def _mean(pairs: Sequence[Pair], values: Iterable[bool]) -> float:
    return sum(p.weight for p, value in zip(pairs, values, strict=True) if value) / sum(p.weight for p in pairs)


def _rate_and_variance(passed: WeightSums, failed: WeightSums) -> tuple[float, float]:
    """Hájek's estimator: rate = Σ w·y / Σ w, and variance = Σ w²·(y - rate)² / (Σ w)²."""
    total = passed.weight + failed.weight
    rate = passed.weight / total
    return rate, (passed.squares * (1 - rate) ** 2 + failed.squares * rate**2) / total**2


def _wilson(rate: float, variance: float, size_if_unanimous: float) -> Interval:
    """Wilson's interval, for a simple random sample that is as precise: n = rate·(1 - rate) / variance.

    That is undefined when every answer is the same, so the caller gives Kish's effective size, (Σ w)² / Σ w².
    """
    spread = rate * (1 - rate)
    pull = _Z**2 * (variance / spread if spread > 1e-9 and variance > 0 else 1 / size_if_unanimous)
    centre, half = (rate + pull / 2) / (1 + pull), math.sqrt(pull * spread + pull**2 / 4) / (1 + pull)
    return Interval(rate, max(0, min(rate, centre - half)), min(1, max(rate, centre + half)))
