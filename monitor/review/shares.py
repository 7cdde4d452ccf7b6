"""Estimates the share of all traffic that has a problem, from checks that see every run and a judge that sees few."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from monitor.judge.estimates import Interval, Tally, judged_rate


class Cell(NamedTuple):
    """Runs of one version of an agent, in one period of the trend."""

    agent: str
    version: str | None
    period: int
    rubric: str | None  # That they were judged against. None where every run counts, each for itself.
    tally: Tally


def share(hits: Sequence[Cell], traffic: Sequence[Cell], agent: str, rubrics: Iterable[str | None]) -> Interval | None:
    """`hits` are the problem's runs, each once. `traffic` has every run under None, and the judged under each rubric.

    For each of `rubrics`, the rate is the weight of its hits over the weight of all that it judged. That rate is then
    taken to hold for every run of the versions that it judged:

        share = sum of (rate * runs of those versions) / all runs

    Where a merged problem has several such parts, their margins add in quadrature. None if nothing was looked at.
    """
    total = _sum(cell for cell in traffic if cell.rubric is None).runs
    own = [cell for cell in traffic if cell.agent == agent]
    parts = []
    for rubric in set(rubrics):
        if seen := [cell for cell in own if cell.rubric == rubric]:
            versions = {cell.version for cell in seen}
            covered = _sum(cell for cell in own if cell.rubric is None and cell.version in versions).runs
            found = _sum(cell for cell in hits if cell.rubric == rubric)
            parts.append((judged_rate(found, _without(_sum(seen), found)), covered / total))
    if not parts:
        return None
    rate = min(1, sum(part.rate * scale for part, scale in parts))
    below = math.hypot(*((part.rate - part.low) * scale for part, scale in parts))
    above = math.hypot(*((part.high - part.rate) * scale for part, scale in parts))
    return Interval(rate, max(0, rate - below), min(1, rate + above))


def split(cells: Iterable[Cell], field: str) -> defaultdict[object, list[Cell]]:
    found = defaultdict(list)
    for cell in cells:
        found[getattr(cell, field)].append(cell)
    return found


def _sum(cells: Iterable[Cell]) -> Tally:
    total = Tally()
    for cell in cells:
        total.runs += cell.tally.runs
        total.weight += cell.tally.weight
        total.squares += cell.tally.squares
    return total


def _without(whole: Tally, part: Tally) -> Tally:
    return Tally(
        max(0, whole.runs - part.runs), max(0, whole.weight - part.weight), max(0, whole.squares - part.squares)
    )
