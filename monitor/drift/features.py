"""The detector sees a run as a set of yes-or-no features, each written "kind<tab>tool<tab>detail[<tab>value]".

A feature's rate is taken among the runs that have another feature, its population: `failed` among `answered`, for
example. So a tool that is called less often moves its `used` feature, and leaves its errors and arguments alone.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

# What users see: an episode's label in metrics, alerts and the API. `episode.severity` says which signals page.
Signal = Literal["usage", "errors", "order", "arguments", "volume", "values", "latency", "tokens"]
# Which changes share an episode. "path" is which tools are called, how often and in what order. "faults" are changes
# that nobody intends, so an announcement never covers them, and a shift in requests never makes them usual.
Topic = Literal["path", "faults", "arguments", "values", "latency", "tokens"]
Counts = dict[str, int]  # For each feature, the runs that have it.

RUN = "run\t\t"


@dataclass(frozen=True)
class Kind:
    """How one kind of feature is tested and put into words. Kinds that are not in `KINDS` are only counted."""

    signal: Signal
    topic: Topic  # Features of one topic and tool move together, so they share an episode.
    # These two make the sentence "AGENT {behaviour} in 40% of {among}". Both are metric labels, so hold no values.
    behaviour: str
    among: str
    population: str  # The feature of the runs that the rate is taken among.
    rises: bool = True  # Whether a rise in the rate opens an episode.
    falls: bool = True  # Whether a fall does.
    slack: float = 1.3  # A change in the odds by up to this factor is too small to matter.
    negligible: float = 0  # A rate that is too low to matter, whatever it was before.
    weight: float = 1  # Its priority as the lead, the feature that names an episode. Side effects weigh less.


_CALL_IT, _PASS_IT = "runs that call it", "runs that pass it"
_USED, _VISIBLE, _NUMBER = "used\t{tool}\t", "visible\t{tool}\t", "number\t{tool}\t{detail}"

# fmt: off
KINDS = {
    "used": Kind("usage", "path", "calls {tool}", "runs", RUN, slack=1.1),
    "with": Kind("usage", "path", "calls {tool}", "runs that call {detail}", "used\t{detail}\t", rises=False),
    "served": Kind("usage", "path", "calls {tool}", "runs whose request usually needs it", "needed\t{tool}\t",
                   rises=False),
    "repeats": Kind("volume", "path", "calls {tool} {detail} or more times", _CALL_IT, _USED, weight=0.7),
    "calls": Kind("volume", "path", "makes {detail} or more tool calls", "runs", RUN, weight=0.4),
    "before": Kind("order", "path", "calls {tool} before {detail}", "runs that call both", "with\t{tool}\t{detail}",
                   falls=False, weight=0.5),
    "again": Kind("order", "path", "goes back to {tool} after {detail}", "runs that call both in turn",
                  "before\t{tool}\t{detail}", weight=0.2),
    "unknown": Kind("usage", "faults", "calls a tool that it was not offered", "runs", RUN, falls=False, weight=0.5),
    "failed": Kind("errors", "faults", "gets an error from {tool}", _CALL_IT, "answered\t{tool}\t",
                   falls=False, weight=1.1),
    "invalid": Kind("arguments", "faults", "gives {tool} invalid arguments", _CALL_IT, _VISIBLE,
                    falls=False, weight=1.3),
    "passed": Kind("arguments", "arguments", "passes {detail} to {tool}", _CALL_IT, _VISIBLE, weight=0.8),
    "value": Kind("values", "values", "passes one particular {detail} to {tool}", _PASS_IT, "value\t{tool}\t{detail}",
                  slack=5, negligible=0.02, weight=0.8),
    "larger": Kind("values", "values", "passes a far larger {detail} than usual to {tool}", _PASS_IT, _NUMBER,
                   falls=False, slack=2, negligible=0.05, weight=0.8),
    "smaller": Kind("values", "values", "passes a far smaller {detail} than usual to {tool}", _PASS_IT, _NUMBER,
                    falls=False, slack=2, negligible=0.05, weight=0.8),
    "slower": Kind("latency", "latency", "waits far longer than usual for {tool}", _CALL_IT, "seconds\t{tool}\t",
                   falls=False, slack=2, negligible=0.1),
    "longer": Kind("latency", "latency", "takes far longer than usual", "runs", "seconds\t\t",
                   falls=False, slack=2, negligible=0.1, weight=0.1),
    "costlier": Kind("tokens", "tokens", "uses far more {detail} tokens than usual", "runs", "tokens\t\t{detail}",
                     falls=False, slack=2, negligible=0.1),
}
# fmt: on
_PAIRS = ("with", "before", "again")  # Their `detail` is a second tool.


class Feature(NamedTuple):
    kind: str
    tool: str = ""
    detail: str = ""
    value: str = ""

    @property
    def key(self) -> str:
        return "\t".join(self if self.value else self[:3])

    @property
    def tools(self) -> set[str]:
        return {self.tool, self.detail} if self.kind in _PAIRS else {self.tool} - {""}

    @staticmethod
    @lru_cache(maxsize=16384)
    def of(key: str) -> "Feature":
        return Feature(*key.split("\t"))

    def fill(self, template: str) -> str:
        return template.format(tool=self.tool, detail=self.detail)


@lru_cache(maxsize=16384)
def tested(feature: str) -> tuple[Kind, str] | None:
    """A feature's kind and its population. None for a feature that is only counted."""
    parts = Feature.of(feature)
    kind = KINDS.get(parts.kind)
    return (kind, population) if kind and (population := parts.fill(kind.population)) != feature else None


def topic(feature: str) -> Topic | None:
    return test[0].topic if (test := tested(feature)) else None


def follows_from(feature: str, lead: str) -> bool:
    """Whether a change in `feature` is part of a change in `lead`, or is a side effect of it."""
    own, leading, topics = Feature.of(feature), Feature.of(lead), (topic(feature), topic(lead))
    if topics == ("path", "path"):
        return not own.tool or leading.tool in own.tools
    if topics == ("path", "faults"):  # A call that fails is often tried again.
        return own.kind == "calls" or (own.kind in ("repeats", "again") and leading.tool in own.tools)
    if topics == ("values", "values"):
        return (own.tool, own.detail) == (leading.tool, leading.detail)
    return topics[0] == topics[1] and (own.tool == leading.tool or own.kind == "longer")


def share(feature: str, *parts: Counts) -> tuple[int, int]:
    """The runs that have a feature, and the runs of its population."""
    test = tested(feature)
    population, hits, runs = test[1] if test else RUN, 0, 0
    for counts in parts:
        hits, runs = hits + counts.get(feature, 0), runs + counts.get(population, 0)
    return hits, runs


def total(parts: Iterable[Counts], onto: Counts | None = None) -> Counts:
    counts = dict(onto or {})
    for part in parts:
        for feature, count in part.items():
            counts[feature] = counts.get(feature, 0) + count
    return counts


def trimmed(counts: Counts, most: int) -> Counts:
    """The commonest features. Invented names would otherwise add new ones for ever."""
    return counts if len(counts) <= most else dict(sorted(counts.items(), key=lambda item: -item[1])[:most])
