"""Estimates the share of all traffic that has a problem, from checks that see every run and a judge that sees few."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from monitor.judge.estimates import Interval, WeightSums, judged_rate


class Cell(NamedTuple):
    """Runs of one version of an agent, in one period of the trend."""

    agent: str
    version: str | None
    period: int
    rubric: str | None  # That they were judged against. None where every run counts, each for itself.
    tally: WeightSums


class Population:
    """What a share is taken of: all runs, in cells with no rubric, and the judge's sample of them."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self.runs = 0
        # Each of these is keyed by agent and rubric, or by agent and version.
        self._seen = defaultdict[tuple[str, str | None], WeightSums](WeightSums)
        self._versions = defaultdict[tuple[str, str | None], set[str | None]](set)
        self._version_runs = defaultdict[tuple[str, str | None], float](float)
        for cell in cells:
            _add(self._seen[cell.agent, cell.rubric], cell.tally)
            self._versions[cell.agent, cell.rubric].add(cell.version)
            if cell.rubric is None:
                self._version_runs[cell.agent, cell.version] += cell.tally.runs
                self.runs += int(cell.tally.runs)

    def share(self, hits: Sequence[Cell], agent: str, rubrics: Iterable[str | None]) -> Interval | None:
        """None if nothing looked for the problem. A run that a check caught must not be among the judge's `hits`.

            share = the checks' part + the largest of the rubrics' parts

        Two rubrics that find the same problem estimate the same runs, so their parts are not added.
        """
        parts = {rubric: part for rubric in rubrics if (part := self._part(hits, agent, rubric))}
        checked, judged = parts.pop(None, None), max(parts.values(), key=lambda part: part.rate, default=None)
        if not (checked and judged):
            return checked or judged
        sums = checked.rate + judged.rate, checked.low + judged.low, checked.high + judged.high
        return Interval(*(min(1, each) for each in sums))

    def _part(self, hits: Sequence[Cell], agent: str, rubric: str | None) -> Interval | None:
        """part = (weight of the hits / weight of all that was looked at) * (runs of those versions / all runs)"""
        if not (seen := self._seen.get((agent, rubric))) or not self.runs:
            return None
        found = WeightSums()
        for cell in hits:
            if cell.rubric == rubric:
                _add(found, cell.tally)
        others = WeightSums(
            seen.runs - found.runs, max(0, seen.weight - found.weight), max(0, seen.squares - found.squares)
        )
        scale = sum(self._version_runs[agent, version] for version in self._versions[agent, rubric]) / self.runs
        rate = judged_rate(found, others)
        return Interval(rate.rate * scale, rate.low * scale, rate.high * scale)


def split(cells: Iterable[Cell], *fields: str) -> defaultdict[Any, list[Cell]]:
    """By the value of one field, or by a tuple of several."""
    found, key = defaultdict(list), attrgetter(*fields)
    for cell in cells:
        found[key(cell)].append(cell)
    return found


def _add(total: WeightSums, more: WeightSums) -> None:
    total.runs += more.runs
    total.weight += more.weight
    total.squares += more.squares
