"""Deciding faults, for one run or for a whole group, and undoing that.

A review is only ever added to a run. `monitor.faults` works out which decisions stand.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from msgspec import structs
from sqlalchemy import ColumnElement, func, or_, select

from monitor import faults
from monitor.errors import Conflict
from monitor.history import History, Selection, queries, tables
from monitor.store.database import Database
from monitor.store.runs import Runs, Stored, review_field
from monitor.store.transaction import Transaction
from monitor.trajectory import Decision, Record, Review, Trajectory, timestamp

HOLDER = "review"  # Pins a run that was reviewed singly. A whole group's decision pins none.
_fault = tables.faults.c


class GroupResult(Record):
    decided: int
    still_waiting: int  # How many of the decided runs have another fault that waits.
    preempted: Counter[tuple[str, Decision | None]]  # Runs that someone had just decided, by who and how.


class Decisions:
    def __init__(self, database: Database, history: History) -> None:
        self._runs, self._history = Runs(database), history

    async def add_note(self, run_id: str, review: Review) -> bool:
        """False if the run is gone."""
        return bool(await self._history.amend([run_id], lambda _: review_field(review), self._pin))

    async def decide(self, run_id: str, review: Review, replaces: Collection[str] | None = None) -> Review | None:
        """Decides the review's `causes`, or else every fault. With no decision, it puts them back to waiting.

        `replaces` gives the times of the decisions that the reviewer has seen. Overruling any other raises Conflict.
        Returns the review as it was stored, or None if the run is gone.
        """
        recorded = review

        def change(stored: Stored) -> dict[str, bytes]:
            nonlocal recorded
            run = stored.trajectory()
            recorded = structs.replace(review, causes=_causes_to_decide(run, review))
            for cause in recorded.causes or ():
                if replaces is not None and (other := run.decisions.get(cause)) and other.at not in replaces:
                    raise Conflict(f"{other.by} {other.decision} this after you opened it.")
            return review_field(recorded)

        return recorded if await self._history.amend([run_id], change, self._pin) else None

    async def decide_group(
        self, group: ColumnElement[bool], selection: Selection, review: Review, seen: float
    ) -> GroupResult:
        """Decides the selected runs' faults that meet the condition `group`, and were waiting at the time `seen`."""
        conditions = [group, _fault.flagged_at <= round(seen * 1e6), *queries.in_range(_fault.at, selection)]
        # Faults that were decided after `seen` are fetched too, to report who decided them.
        conditions.append(or_(_fault.decision.is_(None), _fault.decided_at > timestamp(seen)))
        if selection.facets or selection.words:
            conditions.append(_fault.at.in_(self._history.matching(selection)))
        wanted = await self._faults(*conditions)
        has_others: dict[str, bool] = {}
        preempted: dict[str, Review] = {}

        def change(stored: Stored) -> dict[str, bytes]:
            run = stored.trajectory()
            waiting = {cause.id for cause in faults.waiting(run)}
            if causes := tuple(sorted(waiting & wanted[run.id])):
                has_others[run.id] = len(waiting) > len(causes)
                return review_field(structs.replace(review, causes=causes))
            preempted.update((run.id, run.decisions[cause]) for cause in wanted[run.id] if cause in run.decisions)
            return {}

        decided = await self._history.amend(list(wanted), change)
        others = Counter((other.by, other.decision) for other in preempted.values())
        return GroupResult(len(decided), sum(has_others[run_id] for run_id in decided), others)

    async def undo(self, decided_at: str, review: Review) -> int:
        """Puts back to waiting each fault on which that decision still stands, and counts their runs."""

        def change(stored: Stored) -> dict[str, bytes]:
            decisions = stored.trajectory().decisions
            causes = tuple(cause for cause, standing in decisions.items() if standing.at == decided_at)
            return review_field(structs.replace(review, causes=causes)) if causes else {}

        return len(await self._history.amend(list(await self._faults(_fault.decided_at == decided_at)), change))

    async def reach(self, decided_at: Sequence[str]) -> dict[str, int]:
        """The number of runs on which each of these decisions still stands. Empty while history is away."""
        if not decided_at or self._history.sql.failure:
            return {}
        counted = select(_fault.decided_at, func.count(_fault.at.distinct())).where(_fault.decided_at.in_(decided_at))
        rows = await self._history.query(lambda sql: sql.execute(counted.group_by(_fault.decided_at)).all())
        return {row[0]: row[1] for row in rows}

    async def _faults(self, *conditions: ColumnElement[bool]) -> dict[str, set[str]]:
        """Cause ids, by run id."""
        query = select(tables.runs.c.id, _fault.cause).join(tables.faults, _fault.at == tables.runs.c.at)
        found = defaultdict(set)
        for run_id, cause in await self._history.query(lambda sql: sql.execute(query.where(*conditions)).all()):
            found[run_id].add(cause)
        return found

    def _pin(self, transaction: Transaction, stored: Stored) -> None:
        self._runs.pin(transaction, stored.id, HOLDER)


def _causes_to_decide(run: Trajectory, review: Review) -> tuple[str, ...]:
    present = [cause.id for cause in faults.causes_of(run)]
    if not review.causes:
        return tuple(dict.fromkeys([*present, *run.decisions])) or (faults.WHOLE_RUN,)
    if unknown := [cause for cause in review.causes if cause not in (*present, faults.WHOLE_RUN)]:
        raise Conflict(f"This run has no fault with the cause {unknown[0][:40]!r}. A new verdict may have cleared it.")
    return tuple(dict.fromkeys(review.causes))
