"""The review queue: the runs that wait for a decision, grouped by cause."""

import asyncio
from collections.abc import Callable, Sequence

from sqlalchemy import ColumnElement, func, select

from monitor.faults import Cause
from monitor.history import WAITING, History, Selection, facet, queries, rows, tables
from monitor.store.runs import Stored
from monitor.trajectory import Record

_fault = tables.faults.c


class Group(Record):
    cause: Cause
    waiting: int
    latest: int  # The `at` of its newest run.


class Groups:
    def __init__(self, history: History) -> None:
        self._history = history

    async def waiting(self, selection: Selection, wanted: Callable[[Cause], bool] = lambda _: True) -> list[Group]:
        """The causes under which selected runs wait, the largest first."""
        counted = select(_fault.cause, func.count().label("waiting"), func.max(_fault.at).label("latest"))
        each = counted.where(*self._waiting_in(selection)).group_by(_fault.cause).subquery()
        named = select(each, *(_fault[name] for name in Cause.__struct_fields__)).join(
            tables.faults, (_fault.at == each.c.latest) & (_fault.cause == each.c.cause)
        )
        found = await self._history.query(lambda connection: connection.execute(named).all())
        groups = [
            Group(Cause(**{name: row._mapping[name] for name in Cause.__struct_fields__}), row.waiting, row.latest)
            for row in sorted(found, key=lambda row: (-row.waiting, row.cause))
        ]
        return [group for group in groups if wanted(group.cause)]

    async def count_runs(self, selection: Selection, groups: list[Group]) -> int:
        """The selected runs that wait in any of these groups."""
        among = _fault.cause.in_([group.cause.id for group in groups])
        each_run = select(_fault.at).where(among, *self._waiting_in(selection)).distinct()
        counted = select(func.count()).select_from(each_run.subquery())
        return await self._history.query(lambda connection: connection.execute(counted).scalar_one())

    async def count_by_agent(self, agents: Sequence[str]) -> list[int]:
        """How many runs of each agent wait."""
        if len(agents) == 1 or self._history.sql.engine.dialect.name == "sqlite":
            selections = (Selection((facet("agent", agent), WAITING)) for agent in agents)
            return await asyncio.gather(*map(self._history.count, selections))
        # PostgreSQL reads a row for each match of its inverted index, so one pass over the faults is quicker.
        each_run = select(_fault.at, _fault.agent).where(_fault.decision.is_(None)).distinct().subquery()
        counted = select(each_run.c.agent, func.count()).group_by(each_run.c.agent)
        counts = dict(await self._history.query(lambda connection: connection.execute(counted).all()))
        return [counts.get(rows.storable(agent) or "", 0) for agent in agents]

    async def latest(self, groups: list[Group]) -> dict[int, Stored]:
        """The newest run of each group, by its `at`."""
        among = tables.runs.c.at.in_({group.latest for group in groups})
        return {stored.at: stored for stored in await self._history.query(lambda sql: rows.read(sql, among))}

    def _waiting_in(self, selection: Selection) -> list[ColumnElement[bool]]:
        conditions = [_fault.decision.is_(None), *queries.in_range(_fault.at, selection)]
        if selection.facets or selection.words:
            conditions.append(_fault.at.in_(self._history.matching(selection.within(WAITING))))
        return conditions
