"""Features for argument values, latency and tokens.

A number is counted in a histogram with four bins to each doubling: "number<tab>tool<tab>argument<tab>bin". The same
key without a bin counts the whole histogram. Only the tails are tested, and the baseline says where they begin.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, islice
from math import log2
from typing import NamedTuple

from monitor.drift.features import Counts, Feature, tested
from monitor.names import short_name
from monitor.trajectory import Trajectory

Histogram = dict[int, int]  # Runs, by bin.

FEWEST_RUNS = 50  # Before a histogram or an argument's values are tested.
MOST_VALUES = 20  # An argument with more is taken for an id or free text.

_BINS_PER_DOUBLING = 4
_BINNED = ("number\t", "seconds\t", "tokens\t")
_SHORTEST_SECONDS, _LARGEST = 0.001, 1e30
_MOST_NESTED = 8

_ID_OR_TIME = re.compile(
    r"(?i:(^|[\W_])(ids?|uuid|guid|key|token|cursor|offset|page|seed|hash|sha|number|no|date|time|timestamp|at|ts))$"
    r"|[a-z](Id|ID|Ids|Key|Token|Number|Date|Time|At)$"
)
_SHORT_NAME = re.compile(r"[\w./:@+-]{1,40}( [\w-]{1,20})?")
_SERIAL = re.compile(r"\d{5}|\d[.:/-]\d|\d\D+\d+\D+\d")  # Dates, versions and hashes are replaced all the time.


class Tail(NamedTuple):
    """A tail begins `factor` times beyond the median, and leaves out at least `quantile` of the baseline."""

    factor: float
    quantile: float
    lowest: float = 0


TAILS = {
    "larger": Tail(10, 0.95),
    "smaller": Tail(1 / 10, 0.95),
    "slower": Tail(3, 0.9, lowest=0.1),
    "longer": Tail(3, 0.9, lowest=1),
    "costlier": Tail(2, 0.8),
}


def of_run(run: Trajectory) -> list[str]:
    return [
        *of_duration("", run.duration_seconds),
        *_binned("tokens\t\tinput", run.input_tokens),
        *_binned("tokens\t\toutput", run.output_tokens),
    ]


def of_duration(tool: str, seconds: float | None) -> tuple[str, ...]:
    return () if seconds is None else _binned(f"seconds\t{tool}\t", max(seconds, _SHORTEST_SECONDS))


def of_argument(tool: str, argument: str, value: object, *, nested: bool = False) -> tuple[str, ...]:
    if _is_id_or_time(argument):
        return ()
    if isinstance(value, bool):
        value = "true" if value else "false"
    if isinstance(value, str):
        if _SHORT_NAME.fullmatch(value) and not _SERIAL.search(value):
            return f"value\t{tool}\t{argument}", f"value\t{tool}\t{argument}\t{value}"
    elif isinstance(value, int | float):
        return _binned(f"number\t{tool}\t{argument}", abs(value))
    elif isinstance(value, dict) and not nested:
        fields = ((short_name(f"{argument}.{key}"), inner) for key, inner in islice(value.items(), _MOST_NESTED))
        return tuple(feature for field in fields for feature in of_argument(tool, *field, nested=True))
    return ()


def population(feature: str) -> str | None:
    """For a feature of this module, the key that counts its whole histogram or all of its argument's values."""
    if feature.startswith((*_BINNED, "value\t")):
        return "\t".join(Feature.of(feature)[:3])
    return test[1] if Feature.of(feature).kind in TAILS and (test := tested(feature)) else None


def tested_in(measure: str) -> tuple[str, ...]:
    """Features that stand for a histogram, or for an argument's values, when asking what a change covers."""
    return (f"{measure}\t*",) if measure.startswith("value\t") else _tails_of(measure)


def histograms(counts: Counts) -> dict[str, Histogram]:
    found: dict[str, Histogram] = {}
    for key, runs in counts.items():
        if parts := _bin_of(key):
            found.setdefault(parts[0], {})[parts[1]] = runs
    return found


def edges(counts: Counts) -> dict[str, int]:
    """For each tail of the histograms that have enough runs, the bin at which it begins."""
    return {
        tail: _edge(TAILS[Feature.of(tail).kind], histogram)
        for measure, histogram in histograms(counts).items()
        if sum(histogram.values()) >= FEWEST_RUNS
        for tail in _tails_of(measure)
    }


def in_tails(counts: Counts, edges: dict[str, int]) -> Counts:
    """The runs that lie in each tail."""
    found: Counts = {}
    for measure, histogram in histograms(counts).items():
        for tail in _tails_of(measure):
            if tail in edges and (runs := sum(beyond(tail, edges[tail], histogram).values())):
                found[tail] = runs
    return found


def beyond(tail: str, edge: int, histogram: Histogram) -> Histogram:
    sign = -1 if tail.startswith("smaller\t") else 1
    return {place: runs for place, runs in histogram.items() if sign * place >= sign * edge}


def median(histogram: Histogram) -> float:
    return float(2 ** (_quantile(histogram, 0.5) / _BINS_PER_DOUBLING))


def values(counts: Counts) -> Iterator[tuple[str, str]]:
    """Each feature that is one value of an argument, after that argument's key."""
    return ((key.rpartition("\t")[0], key) for key in counts if key.startswith("value\t") and Feature.of(key).value)


def _binned(measure: str, number: float | None) -> tuple[str, ...]:
    return (measure, f"{measure}\t{_bin(number)}") if number and 0 < number < _LARGEST else ()


def _bin(number: float) -> int:
    return round(_BINS_PER_DOUBLING * log2(number))


@lru_cache(maxsize=16384)
def _bin_of(key: str) -> tuple[str, int] | None:
    if key.startswith(_BINNED) and (place := Feature.of(key).value):
        return key.rpartition("\t")[0], int(place)
    return None


@lru_cache(maxsize=4096)
def _tails_of(measure: str) -> tuple[str, ...]:
    kind, tool, detail, _ = Feature.of(measure)
    kinds = {"number": ("larger", "smaller"), "seconds": ("slower" if tool else "longer",), "tokens": ("costlier",)}
    return tuple(Feature(tail, tool, detail).key for tail in kinds[kind])


@lru_cache(maxsize=4096)
def _is_id_or_time(argument: str) -> bool:
    return bool(_ID_OR_TIME.search(argument))


def _edge(tail: Tail, histogram: Histogram) -> int:
    far = _bin(max(median(histogram) * tail.factor, tail.lowest))
    if tail.factor < 1:
        return min(far, _quantile(histogram, 1 - tail.quantile) - _BINS_PER_DOUBLING)
    return max(far, _quantile(histogram, tail.quantile) + 1)


def _quantile(histogram: Histogram, share: float) -> int:
    places, wanted = sorted(histogram), share * sum(histogram.values())
    return places[bisect_left(list(accumulate(histogram[place] for place in places)), wanted)]
