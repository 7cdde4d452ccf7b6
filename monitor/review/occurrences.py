"""Counts in history where problems occur, and in how much traffic. These functions block."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import structs
from sqlalchemy import BigInteger, ColumnElement, Connection, Text, case, cast, exists, func, literal, or_, select

from monitor.faults import Cause
from monitor.history import FLAGGED, JUDGED, WAITING, Selection, queries, tables
from monitor.history.index.terms import key_of
from monitor.judge.estimates import WeightSums
from monitor.judge.live.problems import Problems
from monitor.review.shares import Cell

MOST_RUNS = 50_000  # Shares are of the newest runs, so that they are current, and quick to count.
PERIODS = 12
_MOST_LOOKED_UP = 70_000
_DEFAULT_MICROSECONDS = 7 * 86400 * 10**6

Conditions = Sequence[ColumnElement[bool]]
_fault, _run, _judged = tables.faults.c, tables.runs.c, tables.judged.c


class RunRange(NamedTuple):
    """The runs that shares are taken of, by their keys.

    The trend's periods hold equal numbers of runs, so that one failure in a quiet night does not look like a spike.
    """

    starts: list[int]  # Of each period.
    last: int

    @property
    def first(self) -> int:
        return self.starts[0]

    def period(self, at: ColumnElement[int]) -> ColumnElement[int]:
        ends = [*self.starts[1:], self.last + 1]
        return case(*((at < literal(end, BigInteger), period) for period, end in enumerate(ends))).label("period")

    def narrow(self, selection: Selection) -> Selection:
        return structs.replace(selection, since=self.first / 1e6, until=(self.last + 1) / 1e6)


class Hits(NamedTuple):
    cell: Cell
    latest: int  # The key of the cell's newest run.


class Waiting(NamedTuple):
    runs: int
    latest: int


def window(connection: Connection, selection: Selection, kept_since: float) -> RunRange | None:
    """Leaves out the time from which history has dropped runs: it drops clean ones first, which would raise shares."""
    at = key_of(keys := queries.matching(connection.dialect.name, selection))
    whole_since = max(connection.execute(select(tables.state.c.cut)).scalar_one() + 1, round(kept_since * 1e6))
    newest = keys.where(at >= whole_since).order_by(at.desc()).limit(MOST_RUNS).subquery()
    # As one text, which is ten times quicker to fetch than so many rows.
    if not (joined := connection.scalar(select(func.aggregate_strings(cast(newest.c.at, Text), " ")))):
        return None
    found = sorted(map(int, joined.split()))
    if selection.since is None:
        found = found[bisect_left(found, found[-1] - _DEFAULT_MICROSECONDS) :]
    return RunRange(sorted({found[len(found) * period // PERIODS] for period in range(PERIODS)}), found[-1])


def traffic(connection: Connection, selection: Selection, within: RunRange) -> list[Cell]:
    selection = within.narrow(selection)
    keys = _run.agent, _run.version, within.period(_run.at)
    every = select(*keys, func.count()).where(*_selected(connection, _run.at, selection)).group_by(*keys)
    sampled = (
        select(*keys, _judged.rubric, *_sums(_judged.weight))
        .join_from(tables.judged, tables.runs, _run.at == _judged.at)
        .where(*_selected(connection, _judged.at, selection, JUDGED))
        .group_by(*keys, _judged.rubric)
    )
    return [
        *(
            Cell(agent, version, period, None, WeightSums(n, n, n))
            for agent, version, period, n in connection.execute(every)
        ),
        *map(_cell, connection.execute(sampled)),
    ]


def hits(
    connection: Connection, selection: Selection, within: RunRange, wanted: Conditions, merged: Mapping[str, str]
) -> dict[str, list[Hits]]:
    """By problem. A run counts once for the checks, or if none of them caught it, once for each rubric."""
    other = tables.faults.alias().c
    is_caught = exists().where(
        other.at == _fault.at, other.rubric.is_(None), _root(other, merged) == _root(_fault, merged), _stands(other)
    )
    if connection.dialect.name == "postgresql":  # It would hash every fault. SQLite would scan the range for each run.
        is_caught = is_caught.where(other.at.between(within.first, within.last))
    each_run = (
        select(_root(_fault, merged).label("root"), *_fault["at", "agent", "version", "rubric", "weight"])
        .where(*_counted(connection, selection, within), *wanted, or_(_fault.rubric.is_(None), ~is_caught))
        .distinct()
        .subquery()
        .c
    )
    keys = each_run.root, each_run.agent, each_run.version, within.period(each_run.at), each_run.rubric
    found = defaultdict(list)
    for row in connection.execute(select(*keys, *_sums(each_run.weight), func.max(each_run.at)).group_by(*keys)):
        found[row.root].append(Hits(_cell(row[1:]), row[-1]))
    return found


def causes(
    connection: Connection, selection: Selection, within: RunRange | None, wanted: Conditions, also: Sequence[int]
) -> dict[str, list[Cause]]:
    """By problem as it is stored, the most frequent first: of the window's runs, and of those with the keys `also`."""
    keys = _fault["problem", *Cause.__struct_fields__]
    scopes = [_counted(connection, selection, within)] if within else []
    found = defaultdict(list)
    for scope in (*scopes, [_fault.at.in_(also), _stands(_fault)]):
        frequent = select(*keys).where(*scope, *wanted).group_by(*keys).order_by(func.count().desc(), *keys)
        for problem, *names in connection.execute(frequent):
            found[problem].append(Cause(**dict(zip(Cause.__struct_fields__, names, strict=True))))
    return found


def waiting(
    connection: Connection, selection: Selection, wanted: Conditions, merged: Mapping[str, str]
) -> dict[str, Waiting]:
    """By problem, however old its runs are."""
    counts = select(func.count(_fault.at.distinct()), func.max(_fault.at))
    is_broad = (
        connection.dialect.name == "sqlite"
        and not wanted
        and queries.count(connection, selection.within(WAITING), _MOST_LOOKED_UP) == _MOST_LOOKED_UP
    )
    # Adding 0 makes SQLite scan the index of problems, where it would look up each run's faults and sort them.
    counts = counts.where(*_waits(connection, selection, _fault.at + 0 if is_broad else _fault.at), *wanted)
    joined = _fault.problem.in_({*merged, *merged.values()})
    # Apart, since the index gives the problems that were never merged without a sort.
    scopes = [(_fault.problem, ~joined), *([(_root(_fault, merged), joined)] if merged else [])]
    found = {}
    for key, scope in scopes:
        problem = key.label("root")
        for runs, latest, root in connection.execute(counts.add_columns(problem).where(scope).group_by(problem)):
            found[root] = Waiting(runs, latest)
    return found


def count_waiting(connection: Connection, selection: Selection, wanted: Conditions) -> int:
    """Each run once, though it may have several problems."""
    if not wanted:
        return queries.count(connection, selection.within(WAITING))
    each_run = select(_fault.at).where(*_waits(connection, selection), *wanted).distinct()
    return connection.execute(select(func.count()).select_from(each_run.subquery())).scalar_one()


def first(connection: Connection, members: Sequence[str], *conditions: ColumnElement[bool]) -> Any:
    """The row of a problem's oldest fault that was not dismissed, or None."""
    oldest = select(_fault.at, _fault.version).where(_stands(_fault), *conditions).order_by(_fault.at).limit(1)
    rows = [connection.execute(oldest.where(_fault.problem == member)).first() for member in members]
    return min(filter(None, rows), key=lambda row: row.at, default=None)


def own_check(connection: Connection, problem: str) -> Cause | None:
    """The check or rule that a problem is named after, if any, whatever the filters and decisions."""
    found = select(_fault.agent, _fault.check).where(_fault.problem == problem, _fault.check.is_not(None))
    row = connection.execute(found.limit(1)).first()
    return Cause(agent=row.agent, check=row.check) if row else None


def comebacks(connection: Connection, known: Problems, keys: Sequence[str]) -> dict[str, str | None]:
    """Those of these problems that were resolved and have come back, each with the version in which it did.

    Where runs name no version, any run since then counts.
    """
    found = {}
    for problem in filter(None, map(known.by_id.get, keys)):
        if problem.status == "resolved" and not problem.merged_into:
            is_later = or_(_fault.version.is_(None), _fault.version.not_in(problem.old_versions))
            since = _fault.at > round(problem.resolved_at * 1e6)
            if fault := first(connection, known.members(problem.id), since, is_later):
                found[problem.id] = fault.version
    return found


def versions_up_to(connection: Connection, agent: str, members: Sequence[str]) -> list[str]:
    """The agent's versions, in the order in which they first ran, up to the last one that has had the problem."""
    own = select(_run.version).where(_run.agent == agent, _run.version.is_not(None))
    ordered = list(connection.scalars(own.group_by(_run.version).order_by(func.min(_run.at))))
    affected = set(
        connection.scalars(select(_fault.version).where(_fault.problem.in_(members), _stands(_fault)).distinct())
    )
    while ordered and ordered[-1] not in affected:
        ordered.pop()
    return ordered


def _selected(connection: Connection, at: ColumnElement[int], selection: Selection, *implied: str) -> Conditions:
    """`implied` are facets that every wanted row has anyway. They shorten the list of keys that the index gives."""
    if not (selection.facets or selection.words):
        return queries.in_range(at, selection)
    keys = queries.matching(connection.dialect.name, selection.within(*implied))
    return [*queries.in_range(at, selection), at.in_(keys)]


def _counted(connection: Connection, selection: Selection, within: RunRange) -> Conditions:
    return [*_selected(connection, _fault.at, within.narrow(selection), FLAGGED), _stands(_fault)]


def _waits(connection: Connection, selection: Selection, at: ColumnElement[int] = _fault.at) -> Conditions:
    return [*_selected(connection, at, selection, WAITING), _fault.decision.is_(None)]


def _stands(fault: Any) -> ColumnElement[bool]:
    return or_(fault.decision.is_(None), fault.decision != "dismissed")


def _root(fault: Any, merged: Mapping[str, str]) -> ColumnElement[str]:
    return case(dict(merged), value=fault.problem, else_=fault.problem) if merged else fault.problem


def _sums(weight: ColumnElement[float]) -> tuple[ColumnElement[Any], ...]:
    return func.count(), func.sum(weight), func.sum(weight * weight)


def _cell(row: Sequence[Any]) -> Cell:
    agent, version, period, rubric, runs, weight, squares, *_ = row
    return Cell(agent, version, period, rubric, WeightSums(runs, weight, squares))
