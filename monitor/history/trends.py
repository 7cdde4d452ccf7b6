"""Counts of each agent's runs over time, for the overview. They outlive the runs that they count."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal

from sqlalchemy import Connection, case, delete, select

from monitor.history.index.terms import hash64
from monitor.history.sql import upsert
from monitor.history.tables import agents, trends
from monitor.scoring import call_grades
from monitor.store.runs import Stored
from monitor.trajectory import Record

Period = Literal["5m", "1h", "24h", "7d"]
# A period's length and the width of its buckets, in seconds.
PERIODS: dict[Period, tuple[int, int]] = {"5m": (300, 5), "1h": (3600, 60), "24h": (86400, 1800), "7d": (604800, 14400)}
LONGEST = max(length for length, _ in PERIODS.values())
MOST_AGENTS = 1000

_FINEST = min(width for _, width in PERIODS.values())


class Trend(Record):
    """Buckets from oldest to newest. Each counts `runs`, `flagged`, `pass` and `fail` (calls), and `gap:KIND`."""

    start: int
    step: int
    buckets: list[Counter[str]]

    def add(self, counts: Counter[tuple[int, str]]) -> None:
        """Takes counts by the bucket's number since 1970 and by name, and ignores those outside the period."""
        for (bucket, name), count in counts.items():
            if 0 <= (index := bucket - self.start // self.step) < len(self.buckets):
                self.buckets[index][name] += count


def add(connection: Connection, new: Sequence[Stored]) -> None:
    if not new:
        return
    counted, seen = defaultdict[tuple[str, int], list[str]](list), dict[str, int]()
    for stored in new:
        run, second = stored.record, stored.at // 10**6
        names = counted[run.agent, second - second % _FINEST]
        names += ("runs", *call_grades(run)["checks"], *{f"gap:{gap.kind}" for gap in run.gaps})
        if run.flagged:
            names.append("flagged")
        seen[run.agent] = max(stored.at, seen.get(run.agent, 0))
    counts, keys, latest = Counter[tuple[int, int, int, str]](), {name: _key(name) for name in seen}, max(seen.values())
    for (agent, second), names in counted.items():
        for name, count in Counter(names).items():
            for length, width in PERIODS.values():
                if second + length + width > latest / 1e6:
                    counts[width, keys[agent], second // width, name] += count

    counting = upsert(connection, trends)
    total = {"count": trends.c.count + counting.excluded.count}
    rows = [dict(zip(trends.c.keys(), (*key, count), strict=True)) for key, count in counts.items()]
    connection.execute(counting.on_conflict_do_update(index_elements=trends.primary_key, set_=total), rows)
    seeing = upsert(connection, agents)
    before, now = agents.c.last_seen, seeing.excluded.last_seen
    connection.execute(
        seeing.on_conflict_do_update(index_elements=["key"], set_={before: case((now > before, now), else_=before)}),
        [{"key": keys[name], "name": name.encode(), "last_seen": at} for name, at in seen.items()],
    )


def trim(connection: Connection, now: float) -> None:
    """Drops old buckets, the agents that have been silent for a week, and the longest silent beyond the limit."""
    surplus = select(agents.c.last_seen).order_by(agents.c.last_seen.desc()).offset(MOST_AGENTS).limit(1)
    silent_since = max(connection.scalar(surplus) or 0, int((now - LONGEST) * 1e6))
    if connection.execute(delete(agents).where(agents.c.last_seen <= silent_since)).rowcount:
        connection.execute(delete(trends).where(trends.c.agent.not_in(select(agents.c.key))))
    for length, width in PERIODS.values():
        connection.execute(delete(trends).where(trends.c.width == width, trends.c.bucket < int(now - length) // width))


def last_seen(connection: Connection) -> dict[str, float]:
    """The agents of the last week, with the time of each one's latest run, the most recent first."""
    seen = select(agents.c.name, agents.c.last_seen).order_by(agents.c.last_seen.desc()).limit(MOST_AGENTS)
    return {name.decode(): at / 1e6 for name, at in connection.execute(seen)}


def read(connection: Connection, names: Sequence[str], period: Period, now: float) -> list[Trend]:
    length, width = PERIODS[period]
    size = length // width
    first = int(now // width) - size + 1
    buckets = {_key(name): [Counter[str]() for _ in range(size)] for name in names}
    for agent, bucket, name, count in connection.execute(
        select(trends.c.agent, trends.c.bucket, trends.c.name, trends.c.count).where(
            trends.c.width == width, trends.c.agent.in_(buckets), trends.c.bucket.between(first, first + size - 1)
        )
    ):
        buckets[agent][bucket - first][name] = count
    return [Trend(first * width, width, each) for each in buckets.values()]


def _key(agent: str) -> int:
    return hash64(agent.encode())
