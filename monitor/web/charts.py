"""The geometry of the charts, as SVG paths in a 100 by 100 box that the stylesheet stretches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from monitor.drift.episode import Episode, Point

_MOST_POINTS = 32  # More would show sampling noise rather than the change.

_Values = Sequence[float | None]


def bars(values: Sequence[float], top: float) -> str:
    """A bar for each count. Any count above zero gets a least height, so that it stays visible."""
    width = 100 / (len(values) or 1)
    return "".join(
        f"M{(index + 0.12) * width:.2f} 100v{-max(4, 100 * value / top):.1f}h{0.76 * width:.2f}V100z"
        for index, value in enumerate(values)
        if value
    )


def line(values: _Values, low: float, high: float, *, first: int = 0, places: int = 0) -> str:
    """A line that breaks where a value is unknown. The x axis has `places` slots, and the values start at `first`."""
    width, path, joined = 100 / (places or len(values) or 1), [], False
    for index, value in enumerate(values, first):
        if value is not None:
            path.append(f"{'L' if joined else 'M'}{(index + 0.5) * width:.2f} {height(value, low, high):.1f}h0")
        joined = value is not None
    return "".join(path)


def height(value: float, low: float, high: float) -> float:
    return 100 - 100 * (value - low) / (high - low)


def ceiling(values: _Values) -> float:
    """A round top for an axis of shares that starts at 0."""
    most = max((value for value in values if value is not None), default=0)
    return next((top for top in (0.1, 0.2, 0.4, 0.6, 0.8) if most <= top * 0.95), max(1, math.ceil(most)))


def floor(values: _Values) -> float:
    """Likewise, a round bottom for an axis that ends at 1."""
    return 1 - ceiling([1 - value for value in values if value is not None])


class Change(NamedTuple):
    top: float
    change: float  # Where the runs from after begin.
    end: float  # Where the episode ends. Any runs beyond have recovered.
    before: str
    after: str
    level_before: float
    level_after: float


def before_and_after(episode: Episode) -> Change:
    joined = math.ceil(len(episode.series) / _MOST_POINTS) or 1
    before, after = (_rates([p for p in episode.series if p.period == side], joined) for side in ("before", "after"))
    places, top = len(before) + len(after), ceiling([*before, *after, episode.before, episode.after])
    change, since = 100 * len(before) / (places or 1), sum(p.runs for p in episode.series if p.period == "after")
    lasted = episode.runs / since if episode.ending == "recovered" and since else 1
    return Change(
        top=top,
        change=round(change, 2),
        end=round(change + (100 - change) * min(1, lasted), 2),
        before=line(before, 0, top, places=places),
        after=line(after, 0, top, first=len(before), places=places),
        level_before=round(height(episode.before, 0, top), 1),
        level_after=round(height(episode.after, 0, top), 1),
    )


def _rates(points: Sequence[Point], joined: int) -> list[float | None]:
    groups = [points[start : start + joined] for start in range(0, len(points), joined)]
    return [sum(p.hits for p in group) / runs for group in groups if (runs := sum(p.runs for p in group))]
