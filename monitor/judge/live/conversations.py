"""Conversations that wait to go quiet, for rubrics that judge them whole."""

from monitor.store.database import Database, digest
from monitor.store.runs import Runs
from monitor.store.transaction import Transaction
from monitor.trajectory import Record, Trajectory

MOST_OPEN = 100_000
MOST_TURNS = 500  # Of a longer conversation, the latest are judged.
_KEEP_SECONDS = 7 * 86400


class IdleConversation(Record):
    name: str
    rubric: str
    run_ids: tuple[str, ...]


class Conversations:
    def __init__(self, database: Database) -> None:
        self._database, self._index = database, database.key("conversations")

    def add_turn(self, transaction: Transaction, run: Trajectory, rubric: str, now: float) -> None:
        name = digest(run.agent, run.conversation_id, rubric)
        transaction.add("RPUSH", self._key(name), run.id)
        transaction.add("LTRIM", self._key(name), -MOST_TURNS, -1)
        transaction.add("EXPIRE", self._key(name), _KEEP_SECONDS)
        transaction.add("ZADD", self._index, now, f"{name} {rubric}")
        Runs(self._database).hold_while_listed(transaction, run.id, f"conversation {rubric}", self._key(name))

    async def count(self) -> int:
        return int(await self._database.redis.zcard(self._index))

    async def idle_since(self, moment: float, *, most: int) -> list[IdleConversation]:
        redis = self._database.redis
        members = await redis.zrangebyscore(self._index, "-inf", moment, 0, most)
        names, reads = [member.decode().split(" ", 1) for member in members], redis.pipeline(transaction=False)
        for member, (name, _) in zip(members, names, strict=True):
            # The time is read after the turns, so that a turn that arrives in between shows as activity.
            reads.lrange(self._key(name), 0, -1).zscore(self._index, member)
        replies = await reads.execute()
        return [
            IdleConversation(name, rubric, tuple(run_id.decode() for run_id in ids))
            for (name, rubric), ids, last in zip(names, replies[::2], replies[1::2], strict=True)
            if last is not None and last <= moment
        ]

    def close(self, transaction: Transaction, idle: IdleConversation) -> None:
        """The transaction fails if a turn has come since, or if another replica has closed the conversation."""
        transaction.expect("LINDEX", self._key(idle.name), -1, reply=idle.run_ids[-1] if idle.run_ids else None)
        transaction.add("DEL", self._key(idle.name))
        transaction.add("ZREM", self._index, f"{idle.name} {idle.rubric}")

    async def postpone(self, idle: IdleConversation, now: float) -> None:
        """Lets it go quiet once more, unless another replica has closed it."""
        transaction = self._database.transaction()
        transaction.add("ZADD", self._index, "XX", now, f"{idle.name} {idle.rubric}")
        transaction.add("EXPIRE", self._key(idle.name), _KEEP_SECONDS)
        await transaction.commit()

    async def forget(self, run: Trajectory) -> None:
        for rubric in (judging.rubric for judging in run.judging if judging.reason == "conversation_open"):
            name, transaction = digest(run.agent, run.conversation_id, rubric), self._database.transaction()
            transaction.add("LREM", self._key(name), 0, run.id)
            await transaction.commit()
            self.close(
                transaction := self._database.transaction(), IdleConversation(name, rubric or "", ())
            )  # If no turn is left.
            await transaction.commit()

    def _key(self, name: str) -> str:
        return self._database.key("conversation", name)
