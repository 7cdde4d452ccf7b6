"""The runs whose failing verdicts wait to be grouped into problems. Redis holds each run for as long as it waits."""

from collections import defaultdict
from collections.abc import Sequence

from monitor.store.database import Database, digest
from monitor.store.runs import Runs, hold_field
from monitor.store.transaction import Transaction
from monitor.trajectory import Record, Trajectory

MOST_WAITING = 2000
_LONGEST_WAIT_SECONDS = 86400


class Entry(Record):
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

    def add(self, step: Transaction, run: Trajectory, rubric: str, now: float) -> None:
        """Past the cap, the oldest give way, and their verdicts stay under their criteria."""
        step.add("ZADD", self._key, now, Entry(digest(run.agent), run.id, rubric).member)
        step.add("ZREMRANGEBYRANK", self._key, 0, -MOST_WAITING - 1)
        step.add("ZREMRANGEBYSCORE", self._key, "-inf", now - _LONGEST_WAIT_SECONDS)
        step.add("EXPIRE", self._key, _LONGEST_WAIT_SECONDS)
        self._runs.amend(step, run.id, hold_field(_holder(rubric), now + _LONGEST_WAIT_SECONDS))

    def remove(self, step: Transaction, entry: Entry) -> None:
        step.add("ZREM", self._key, entry.member)
        self._runs.release(step, entry.run_id, _holder(entry.rubric))

    async def postpone(self, batch: Sequence[Entry], seconds: float) -> None:
        """Lets other agents and rubrics go first."""
        step, until = self._database.transaction(), await self._database.now() + seconds
        step.add("HSET", self._postponed, _line(batch[0]), until)
        step.add("EXPIRE", self._postponed, int(seconds) + 1)
        await step.commit()

    async def count(self) -> int:
        return int(await self._database.redis.zcard(self._key))

    async def by_agent_and_rubric(self, now: float) -> list[list[Entry]]:
        """Oldest first, without those that are postponed."""
        reads = self._database.redis.pipeline(transaction=False)
        members, postponed = await reads.zrange(self._key, 0, -1, withscores=True).hgetall(self._postponed).execute()
        lines = defaultdict(list)
        for member, since in members:
            agent, run_id, rubric = member.decode().split(" ", 2)
            entry = Entry(agent, run_id, rubric, since)
            lines[_line(entry)].append(entry)
        return [line for name, line in lines.items() if float(postponed.get(name.encode(), 0)) <= now]


def _line(entry: Entry) -> str:
    return f"{entry.agent} {entry.rubric}"


def _holder(rubric: str) -> str:
    return f"grouping {rubric}"
