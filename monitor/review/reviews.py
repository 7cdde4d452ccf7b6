"""The review queue: flagged runs that wait under their causes, and what people decide about them."""

from collections.abc import Callable

from msgspec import structs
from sqlalchemy import func, select

from monitor import faults
from monitor.faults import Cause
from monitor.history import WAITING, History, Selection, facet, queries, rows, tables
from monitor.store.database import Database
from monitor.store.runs import Runs, Stored, review_field
from monitor.trajectory import Record, Review

HOLDER = "review"  # Of the pin on a run that someone reviewed by itself.


class Group(Record):
    cause: Cause
    waiting: int
    latest: int  # The `at` of its newest run.


class Reviews:
    def __init__(self, database: Database, history: History) -> None:
        self._runs, self._history = Runs(database), history

    async def groups(self, selection: Selection, wanted: Callable[[Cause], bool] = lambda _: True) -> list[Group]:
        """The causes under which selected runs wait, the largest first."""
        fault = tables.faults.c
        counted = select(fault.cause, func.count().label("waiting"), func.max(fault.at).label("latest"))
        counted = counted.where(fault.decision.is_(None), *queries.in_range(fault.at, selection))
        if selection.facets or selection.words:
            counted = counted.where(fault.at.in_(self._history.matching(selection.within(WAITING))))
        each = counted.group_by(fault.cause).subquery()
        named = select(each, *(fault[name] for name in Cause.__struct_fields__)).join(
            tables.faults, (fault.at == each.c.latest) & (fault.cause == each.c.cause)
        )
        found = await self._history.query(lambda connection: connection.execute(named).all())
        groups = [
            Group(Cause(**{name: row._mapping[name] for name in Cause.__struct_fields__}), row.waiting, row.latest)
            for row in sorted(found, key=lambda row: (-row.waiting, row.cause))
        ]
        return [group for group in groups if wanted(group.cause)]

    async def latest(self, groups: list[Group]) -> dict[int, Stored]:
        """The newest run of each group, by its `at`."""
        among = tables.runs.c.at.in_({group.latest for group in groups})
        return {stored.at: stored for stored in await self._history.query(lambda sql: rows.read(sql, among))}

    async def record(self, run_id: str, review: Review) -> bool:
        """A decision covers the run's present faults. Any review keeps it from retention. False if it is gone."""

        def change(stored: Stored) -> dict[str, bytes]:
            causes = tuple(cause.id for cause in faults.causes_of(stored.trajectory())) or (faults.WHOLE_RUN,)
            return review_field(structs.replace(review, causes=causes) if review.decision else review)

        return bool(await self._history.amend([run_id], change, lambda step, _: self._runs.pin(step, run_id, HOLDER)))

    async def resolve(self, cause_id: str, selection: Selection, review: Review) -> int:
        """Decides one fault of every selected run in which it waits, and says how many there were."""
        decided = review_field(structs.replace(review, causes=(cause_id,)))

        def change(stored: Stored) -> dict[str, bytes]:
            return decided if any(cause.id == cause_id for cause in faults.waiting(stored.trajectory())) else {}

        return len(
            await self._history.amend(await self._history.ids(selection.within(facet("cause", cause_id))), change)
        )
