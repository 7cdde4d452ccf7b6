"""Conversations that wait to go quiet, for rubrics that judge them whole."""

from monitor.store.database import Database, digest
from monitor.store.runs import Runs
from monitor.store.transaction import Transaction
from monitor.trajectory import Record, Trajectory

MOST_OPEN = 100_000
MOST_TURNS = 500  # The latest.
_KEEP_SECONDS = 7 * 86400


class Quiet(Record):
    name: str
    rubric: str
    run_ids: tuple[str, ...]


class Conversations:
    def __init__(self, database: Database) -> None:
        self._database, self._index = database, database.key("conversations")

    def add_turn(self, step: Transaction, run: Trajectory, rubric: str, now: float) -> None:
        name = digest(run.agent, run.conversation_id, rubric)
        step.add("RPUSH", self._key(name), run.id)
        step.add("LTRIM", self._key(name), -MOST_TURNS, -1)
        step.add("EXPIRE", self._key(name), _KEEP_SECONDS)
        step.add("ZADD", self._index, now, f"{name} {rubric}")
        Runs(self._database).hold_while_listed(step, run.id, rubric, self._key(name))

    async def count(self) -> int:
        return int(await self._database.redis.zcard(self._index))

    async def quiet_since(self, moment: float, *, most: int) -> list[Quiet]:
        redis = self._database.redis
        members = await redis.zrangebyscore(self._index, "-inf", moment, 0, most)
        names, reads = [member.decode().split(" ", 1) for member in members], redis.pipeline(transaction=False)
        for member, (name, _) in zip(members, names, strict=True):
            # In this order: a turn may just have come.
            reads.lrange(self._key(name), 0, -1).zscore(self._index, member)
        replies = await reads.execute()
        return [
            Quiet(name, rubric, tuple(run_id.decode() for run_id in ids))
            for (name, rubric), ids, last in zip(names, replies[::2], replies[1::2], strict=True)
            if last is not None and last <= moment
        ]

    def close(self, step: Transaction, quiet: Quiet) -> None:
        """Breaks the step if a turn has come since, or another replica has closed it."""
        step.expect("LINDEX", self._key(quiet.name), -1, reply=quiet.run_ids[-1] if quiet.run_ids else None)
        step.add("DEL", self._key(quiet.name))
        step.add("ZREM", self._index, f"{quiet.name} {quiet.rubric}")

    async def forget(self, run: Trajectory) -> None:
        for rubric in (judging.rubric for judging in run.judging if judging.reason == "conversation_open"):
            name, step = digest(run.agent, run.conversation_id, rubric), self._database.transaction()
            step.add("LREM", self._key(name), 0, run.id)
            await step.commit()
            self.close(step := self._database.transaction(), Quiet(name, rubric or "", ()))  # If no turn is left.
            await step.commit()

    def _key(self, name: str) -> str:
        return self._database.key("conversation", name)
