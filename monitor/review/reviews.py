"""The review queue: flagged runs that wait under their causes, and what people decide about them."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec import structs

from monitor.store import indexes
from monitor.store.database import Database
from monitor.store.indexes import CAUSE, REVIEWED, WAITING, Cause, Selection
from monitor.store.runs import Runs, Stored
from monitor.store.transaction import Transaction
from monitor.trajectory import Record, Review

HOLDER = "review"  # Of the pin on a run that someone reviewed by itself.
_BATCH = 200


class Group(Record):
    cause: Cause
    waiting: int


class Reviews:
    def __init__(self, database: Database) -> None:
        self._database, self._runs = database, Runs(database)

    async def groups(self, selection: Selection, wanted: Callable[[Cause], bool] = lambda _: True) -> list[Group]:
        """The causes under which selected runs wait, the largest first."""
        named = await self._database.redis.hvals(self._runs.indexes.causes)
        causes = list(filter(wanted, (msgspec.json.decode(value, type=Cause) for value in named)))
        counts = await self._runs.indexes.count_each(selection, [CAUSE + cause.id for cause in causes])
        groups = [Group(cause, count) for cause, count in zip(causes, counts, strict=True) if count]
        return sorted(groups, key=lambda group: (-group.waiting, group.cause.id))

    async def record(self, run_id: str, review: Review) -> bool:
        """A decision takes the run out of the queue, and any review keeps it from retention. False if it is gone."""
        if (stored := await self._runs.read(run_id)) is None:
            return False
        step = self._database.transaction()
        self._runs.expect_stored(step, run_id, stored)
        self.add(step, run_id, stored, [review], leave=[WAITING, *_causes(stored)] if review.decision else [])
        self._runs.pin(step, run_id, HOLDER)
        return not await step.commit()

    async def resolve(self, cause_id: str, selection: Selection, review: Review) -> int:
        """Decides every selected run that waits under a cause, and says how many there were.

        Dismissing one fault says nothing of another, so a run that also waits under another cause stays there.
        """
        group, resolved = CAUSE + cause_id, 0
        run_ids = await self._runs.indexes.ids(selection.within(group))
        for start in range(0, len(run_ids), _BATCH):
            while True:
                step, batch = self._database.transaction(), await self._runs.read_many(run_ids[start : start + _BATCH])
                for run_id, stored in batch.items():
                    await self._resolve_one(step, run_id, stored, group, review)
                if not await step.commit():  # Else retention took a run meanwhile.
                    break
            resolved += len(batch)
        return resolved

    def add(
        self, step: Transaction, run_id: str, stored: Stored, reviews: Sequence[Review], *, leave: Sequence[str]
    ) -> None:
        fields = {f"review:{review.at}": msgspec.json.encode(review) for review in reviews}
        self._runs.write(step, run_id, stored, fields, join=[REVIEWED] if reviews else [], leave=leave)

    async def _resolve_one(self, step: Transaction, run_id: str, stored: Stored, group: str, review: Review) -> None:
        causes = _causes(stored)
        self._runs.expect_stored(step, run_id, stored)
        others = [name for name in causes if name != group] if review.decision == "dismissed" else []
        if any([await self._runs.is_in(name, run_id) for name in others]):
            note = " ".join(filter(None, ("Dismissed for one of its causes.", review.note)))
            self.add(step, run_id, stored, [structs.replace(review, decision=None, note=note)], leave=[group])
        else:
            self.add(step, run_id, stored, [review], leave=[WAITING, *causes])


def _causes(stored: Stored) -> list[str]:
    return [CAUSE + cause.id for cause in indexes.causes_of(stored.trajectory())]
