"""The feed of changes that history follows, and how far each of its writers has come.

The feed is a sorted set of the runs that Redis holds, each at the position of its latest change. So it needs no cap
of its own, and a new database that reads it from the start gets every run. Removals have a list of their own, since
they must outlive the runs that they name.
"""

from collections.abc import Sequence

import msgspec

from monitor.store.database import Database
from monitor.store.transaction import Transaction
from monitor.trajectory import Record

MOST_REMOVALS = 20_000
_ALIVE_SECONDS = 60


class Removal(Record):
    """What `forget` asks of every copy of history. The command may not have seen the runs that only a copy holds."""

    run_ids: Sequence[str]
    kind: str  # Of the id that was given: user_id, conversation_id or trace_id.
    facets: Sequence[str]  # Digests of that id.
    at: float  # Later runs are not affected.


class Heads(Record):
    """How far the feed has come."""

    changes: int  # The position of the latest change.
    removals: int  # That of the latest removal.
    dropped: int  # That of the newest run that retention has dropped. A writer that is not past it has missed runs.


class WriterPositions(Record):
    """The positions up to which changes are in every live copy of history, and in at least one copy."""

    everywhere: int
    somewhere: int


class Feed:
    def __init__(self, database: Database) -> None:
        self._database, self._redis = database, database.redis
        self._changes, self._head = database.key("feed"), database.key("feed", "head")
        self._removals, self._writers = database.key("feed", "removals"), database.key("feed", "writers")

    async def heads(self) -> Heads:
        reads = self._redis.pipeline(transaction=False).mget(self._head, self._database.key("feed", "dropped"))
        (head, dropped), last = await reads.zrange(self._removals, -1, -1, withscores=True).execute()
        return Heads(int(head or 0), int(last[0][1]) if last else 0, int(dropped or 0))

    async def changes(self, after: int, most: int) -> dict[str, int]:
        """The ids of the runs that changed after this position, each with its own, oldest first."""
        entries = await self._redis.zrangebyscore(self._changes, f"({after}", "+inf", 0, most, withscores=True)
        return {run_id.decode(): int(position) for run_id, position in entries}

    async def backlog(self, after: int) -> int:
        return int(await self._redis.zcount(self._changes, f"({after}", "+inf"))

    async def lag_seconds(self, position: int) -> float:
        """The age of the oldest change after this position."""
        oldest = await self.changes(position, 1)
        return max(0, await self._database.now() - min(oldest.values()) / 1e6) if oldest else 0

    async def run_ids(self) -> list[str]:
        """Of every run that Redis holds."""
        return [run_id.decode() for run_id in await self._redis.zrange(self._changes, 0, -1)]

    def add_removal(self, transaction: Transaction, removal: Removal) -> None:
        transaction.add("APPEND", self._removals, msgspec.json.encode(removal))
        transaction.add("ZREMRANGEBYRANK", self._removals, 0, -MOST_REMOVALS - 1)

    def expect_no_removal(self, transaction: Transaction, after: int) -> None:
        transaction.expect("ZCOUNT", self._removals, f"({after}", "+inf", reply=0)

    async def removals(self, after: int, most: int) -> list[tuple[int, Removal]]:
        entries = await self._redis.zrangebyscore(self._removals, f"({after}", "+inf", 0, most, withscores=True)
        return [(int(position), msgspec.json.decode(raw, type=Removal)) for raw, position in entries]

    async def trim_removals(self, before: float) -> None:
        """A copy that missed these has dropped their runs by age."""
        transaction = self._database.transaction()
        transaction.add("ZREMRANGEBYSCORE", self._removals, "-inf", int(before * 1e6))
        await transaction.commit()

    async def report(self, writer: str, position: int) -> None:
        """Says that a writer lives, and how far it has come. Of the dead ones, only the furthest is remembered."""
        now, writers, transaction = await self._database.now(), await self._read_writers(), self._database.transaction()
        furthest = max(writers, key=writers.__getitem__, default=None)
        for name, (_, seen) in writers.items():
            if name != furthest and seen < now - _ALIVE_SECONDS:
                transaction.add("HDEL", self._writers, name)
        transaction.add("HSET", self._writers, writer, msgspec.json.encode((position, now)))
        await transaction.commit()

    async def progress(self) -> WriterPositions | None:
        """None if history was never written, as in a deployment with no `web` role."""
        now, writers = await self._database.now(), (await self._read_writers()).values()
        if not writers:
            return None
        somewhere = max(position for position, _ in writers)
        alive = [position for position, seen in writers if seen >= now - _ALIVE_SECONDS]
        return WriterPositions(min(alive, default=somewhere), somewhere)

    async def _read_writers(self) -> dict[str, tuple[int, float]]:
        stored = await self._redis.hgetall(self._writers)
        return {name.decode(): msgspec.json.decode(raw, type=tuple[int, float]) for name, raw in stored.items()}
