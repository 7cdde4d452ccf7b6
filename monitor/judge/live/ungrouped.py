"""The runs whose failing verdicts wait to be grouped into problems. Redis holds each run for as long as it waits."""

from collections import defaultdict
from collections.abc import Sequence

from monitor.store.database import Database, digest
from monitor.store.runs import Runs, hold_field
from monitor.store.transaction import Transaction
from monitor.trajectory import Record, Trajectory

MOST_WAITING = 2000
_LONGEST_WAIT_SECONDS = 86400


class UngroupedRun(Record):
    agent: str  # A digest.
    run_id: str
    rubric: str
    since: float = 0

    @property
    def member(self) -> str:
        return f"{self.agent} {self.run_id} {self.rubric}"


class Ungrouped:
    def __init__(self, database: Database) -> None:
        self._database, self._runs = database, Runs(database)
        self._key, self._postponed = database.key("problems", "ungrouped"), database.key("problems", "postponed")

    def add(self, transaction: Transaction, run: Trajectory, rubric: str, now: float) -> None:
        """Past the cap, the oldest are dropped, and their verdicts stay under their criteria."""
        transaction.add("ZADD", self._key, now, UngroupedRun(digest(run.agent), run.id, rubric).member)
        transaction.add("ZREMRANGEBYRANK", self._key, 0, -MOST_WAITING - 1)
        transaction.add("ZREMRANGEBYSCORE", self._key, "-inf", now - _LONGEST_WAIT_SECONDS)
        transaction.add("EXPIRE", self._key, _LONGEST_WAIT_SECONDS)
        self._runs.amend(transaction, run.id, hold_field(_holder(rubric), now + _LONGEST_WAIT_SECONDS))

    def remove(self, transaction: Transaction, entry: UngroupedRun) -> None:
        transaction.add("ZREM", self._key, entry.member)
        self._runs.release(transaction, entry.run_id, _holder(entry.rubric))

    async def postpone(self, batch: Sequence[UngroupedRun], seconds: float) -> None:
        """Lets other agents and rubrics go first."""
        transaction, until = self._database.transaction(), await self._database.now() + seconds
        transaction.add("HSET", self._postponed, _queue_name(batch[0]), until)
        transaction.add("EXPIRE", self._postponed, int(seconds) + 1)
        await transaction.commit()

    async def count(self) -> int:
        return int(await self._database.redis.zcard(self._key))

    async def by_agent_and_rubric(self, now: float) -> list[list[UngroupedRun]]:
        """Oldest first, without those that are postponed."""
        reads = self._database.redis.pipeline(transaction=False)
        members, postponed = await reads.zrange(self._key, 0, -1, withscores=True).hgetall(self._postponed).execute()
        queues = defaultdict(list)
        for member, since in members:
            agent, run_id, rubric = member.decode().split(" ", 2)
            entry = UngroupedRun(agent, run_id, rubric, since)
            queues[_queue_name(entry)].append(entry)
        return [queue for name, queue in queues.items() if float(postponed.get(name.encode(), 0)) <= now]


def _queue_name(entry: UngroupedRun) -> str:
    return f"{entry.agent} {entry.rubric}"


def _holder(rubric: str) -> str:
    return f"grouping {rubric}"
