"""Feedback that waits in Redis for its run, which may not be stored yet."""

from collections.abc import Callable, Sequence
from typing import Literal

import msgspec
from prometheus_client import Counter

from monitor.store.database import Database
from monitor.store.transaction import Transaction
from monitor.trajectory import Feedback, Record

LONGEST_NAME = 100
LONGEST_ID = 500
LONGEST_COMMENT = 4000
MOST_WAITING = 20_000
PATIENCE_SECONDS = 86400

DROPPED = Counter("toolwatch_feedback_dropped", "Feedback that was attached to no run.", ["reason"])
for _reason in ("invalid", "inbox_full", "no_run", "too_many"):
    DROPPED.labels(_reason)


class Submission(Record, kw_only=True):
    """Feedback as it came, not yet redacted, and what it is about."""

    feedback: Feedback
    kind: Literal["run_id", "trace_id", "conversation_id"]
    target: str
    span_id: str | None = None  # Picks among the runs of one trace.
    received: float = 0


class Inbox:
    """A sorted set of submissions, by when each is next tried."""

    def __init__(self, database: Database) -> None:
        self._database, self._key = database, database.key("feedback")

    async def add(self, submissions: Sequence[Submission], now: float) -> int:
        """Returns how many found no room. Replicas that add at once may each pass the cap by one request."""
        taken = submissions[: max(0, MOST_WAITING - await self.size())]
        step = self._database.transaction()
        for order, submission in enumerate(taken):
            # A microsecond apart, so that the later of two values from one source wins.
            self.put(step, msgspec.structs.replace(submission, received=now + order / 1e6), due=now)
        await step.commit()
        DROPPED.labels("inbox_full").inc(len(submissions) - len(taken))
        return len(submissions) - len(taken)

    def put(self, step: Transaction, submission: Submission, *, due: float) -> None:
        step.add("ZADD", self._key, due, msgspec.json.encode(submission))
        step.add("EXPIRE", self._key, 2 * PATIENCE_SECONDS)  # In case no `web` role is there to empty it.

    async def remove(self, submission: Submission) -> bool:
        """False if another replica did so first."""
        return bool(await self._database.redis.zrem(self._key, msgspec.json.encode(submission)))

    async def postpone(self, submission: Submission, due: float) -> None:
        await self._database.redis.zadd(self._key, {msgspec.json.encode(submission): due}, xx=True)

    async def due(self, now: float, most: int) -> list[Submission]:
        members = await self._database.redis.zrangebyscore(self._key, "-inf", now, start=0, num=most)
        return [msgspec.json.decode(member, type=Submission) for member in members]

    async def forget(self, is_theirs: Callable[[Submission], bool]) -> None:
        async for member, _ in self._database.redis.zscan_iter(self._key, count=1000):
            if is_theirs(msgspec.json.decode(member, type=Submission)):
                await self._database.redis.zrem(self._key, member)

    async def size(self) -> int:
        return int(await self._database.redis.zcard(self._key))
