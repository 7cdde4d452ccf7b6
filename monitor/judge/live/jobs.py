"""The judge's queue: a Redis Stream with one consumer group, leases and dead letters.

A finished entry is deleted, so the stream's length is the backlog and nothing is ever trimmed. A job is *open*
until it has a result. The transaction that writes the result also closes the job, and fails if it is closed already.
So a job that is delivered twice still has one result.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from redis.exceptions import ResponseError

from monitor.store.database import Database
from monitor.store.transaction import Transaction
from monitor.trajectory import Record

LEASE_SECONDS = 15.0
MOST_DEAD_LETTERS = 10_000
CLOSED = "closed"  # The tag of the expectation that fails if another delivery has closed the job.
_GROUP = _CONSUMER = "judge"  # Leases expire by idle time, so workers share a name and no dead consumer piles up.


class Job(Record, kw_only=True):
    rubric: str
    run_ids: tuple[str, ...]  # Several for a conversation; the last gets the verdicts.
    reason: str
    chance: float | None = None  # None outside the random sample.
    queued_at: float
    failed_at: float | None = None
    strikes: int = 0  # How often its call has failed while those of other jobs were answered.

    def __post_init__(self) -> None:
        if not self.run_ids or not (self.chance is None or 0 < self.chance <= 1):
            raise ValueError("a job needs a run, and a chance above 0")

    @property
    def name(self) -> str:
        return f"{self.run_ids[-1]} {self.rubric}"


class JobDelivery(Record):
    id: bytes
    job: Job | None  # None if it cannot be decoded.
    count: int


class DeadLetter(Record):
    job: Job | None
    reason: str
    message: str


class QueueState(Record):
    waiting: int
    oldest_seconds: float
    dead: int
    paused: str | None  # Why a worker is holding back from the provider.


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database, self._redis = database, database.redis
        self.stream, self._open = database.key("jobs"), database.key("jobs", "open")
        self._dead, self._paused = database.key("jobs", "dead"), database.key("jobs", "paused")

    def add(self, transaction: Transaction, job: Job) -> None:
        transaction.add("HSET", self._open, job.name, 1)
        transaction.add("XADD", self.stream, "*", "job", msgspec.json.encode(job))

    async def is_open(self, job: Job) -> bool:
        return bool(await self._redis.hexists(self._open, job.name))

    def expect_closed(self, transaction: Transaction, job: Job) -> None:
        transaction.expect("HEXISTS", self._open, job.name, reply=0)

    async def waiting(self) -> int:
        return int(await self._redis.xlen(self.stream))

    async def take(self, most: int, *, wait_seconds: float) -> list[JobDelivery]:
        """Jobs that nobody has had yet."""
        reply = await self._in_group(
            "xreadgroup", _GROUP, _CONSUMER, {self.stream: ">"}, count=most, block=round(wait_seconds * 1000) or None
        )
        return [JobDelivery(entry_id, _decode(fields), 1) for _, entries in reply or () for entry_id, fields in entries]

    async def reclaim(self, most: int) -> list[JobDelivery]:
        """Jobs whose lease has run out. One scan looks at few entries, so the cursor is followed to the end."""
        cursor, entries = b"0-0", list[tuple[bytes, dict[bytes, bytes]]]()
        while len(entries) < most:
            asked = self.stream, _GROUP, _CONSUMER, _lease_milliseconds(), cursor, most - len(entries)
            cursor, claimed, *_ = await self._in_group("xautoclaim", *asked) or (b"0-0", [])
            entries += claimed
            if cursor == b"0-0":
                break
        counts = self._redis.pipeline(transaction=False)
        for entry_id, _ in entries:
            counts.xpending_range(self.stream, _GROUP, entry_id, entry_id, 1)
        return [
            JobDelivery(entry_id, _decode(fields), pending[0]["times_delivered"])
            for (entry_id, fields), pending in zip(entries, await counts.execute(), strict=True)
            if pending
        ]

    async def renew(self, ids: Sequence[bytes]) -> None:
        """JUSTID keeps a renewal from counting as a delivery."""
        if ids:
            await self._in_group("xclaim", self.stream, _GROUP, _CONSUMER, 0, list(ids), justid=True)

    async def hand_back(self, deliveries: Iterable[JobDelivery]) -> None:
        """Ends leases at once, as if these deliveries had not been made."""
        transaction = self._database.transaction()
        for delivery in deliveries:
            lapsed = "IDLE", _lease_milliseconds(), "RETRYCOUNT", delivery.count - 1, "JUSTID"
            transaction.add("XCLAIM", self.stream, _GROUP, _CONSUMER, 0, delivery.id, *lapsed)
        with suppress(ResponseError):  # Redis was flushed, and the jobs are gone.
            await transaction.commit()

    def close(self, transaction: Transaction, delivery: JobDelivery) -> None:
        """The transaction fails, with the tag CLOSED, if another delivery has closed the job."""
        if delivery.job:
            transaction.expect("HEXISTS", self._open, delivery.job.name, reply=1, tag=CLOSED)
            transaction.add("HDEL", self._open, delivery.job.name)
        self.discard(transaction, delivery)

    def discard(self, transaction: Transaction, delivery: JobDelivery) -> None:
        transaction.add("XACK", self.stream, _GROUP, delivery.id)
        transaction.add("XDEL", self.stream, delivery.id)

    def add_dead_letter(self, transaction: Transaction, letter: DeadLetter) -> None:
        transaction.add("RPUSH", self._dead, msgspec.json.encode(letter))
        transaction.add("LTRIM", self._dead, -MOST_DEAD_LETTERS, -1)

    async def dead_letters(self, most: int = MOST_DEAD_LETTERS) -> list[DeadLetter]:
        """Oldest first."""
        return [msgspec.json.decode(raw, type=DeadLetter) for raw in await self._redis.lrange(self._dead, 0, most - 1)]

    def remove_dead_letter(self, transaction: Transaction, oldest: DeadLetter) -> None:
        transaction.expect("LINDEX", self._dead, 0, reply=msgspec.json.encode(oldest))
        transaction.add("LPOP", self._dead)

    async def forget(self, run_ids: Iterable[str]) -> None:
        """Removes the jobs and dead letters that name these runs. A conversation's other turns stay queued."""
        gone = set(run_ids)
        for entry_id, fields in await self._redis.xrange(self.stream):
            if (job := _decode(fields)) and gone.intersection(job.run_ids):
                transaction = self._database.transaction()
                self.close(transaction, JobDelivery(entry_id, job, 0))
                if others := tuple(run_id for run_id in job.run_ids if run_id not in gone):
                    self.add(transaction, msgspec.structs.replace(job, run_ids=others))
                await transaction.commit()
        transaction = self._database.transaction()
        for raw in await self._redis.lrange(self._dead, 0, -1):
            if (job := msgspec.json.decode(raw, type=DeadLetter).job) and gone.intersection(job.run_ids):
                transaction.add("LREM", self._dead, 0, raw)
        await transaction.commit()

    async def note_pause(self, why: str, *, seconds: int) -> None:
        transaction = self._database.transaction()
        transaction.add("SET", self._paused, why, "EX", seconds)
        await transaction.commit()

    async def tidy(self) -> None:
        """Once the stream is empty, closes any job that a damaged or hand-deleted entry has left open."""
        transaction = self._database.transaction()
        transaction.expect("XLEN", self.stream, reply=0)
        transaction.add("DEL", self._open)
        await transaction.commit()

    async def state(self) -> QueueState:
        reads = self._redis.pipeline(transaction=False)
        reads.xlen(self.stream).xrange(self.stream, count=1).llen(self._dead).get(self._paused).time()
        waiting, head, dead, paused, (now, _) = await reads.execute()
        oldest = _decode(head[0][1]) if head else None
        return QueueState(waiting, max(0, now - oldest.queued_at) if oldest else 0, dead, paused and paused.decode())

    async def _in_group(self, command: str, *args: Any, **options: Any) -> Any:
        """The group is made on first need, and again after a flush. None means that it was just made."""
        try:
            return await getattr(self._redis, command)(*args, **options)
        except ResponseError as error:
            if not str(error).startswith(("NOGROUP", "UNBLOCKED")):
                raise
        try:
            await self._redis.xgroup_create(self.stream, _GROUP, id="0", mkstream=True)
        except ResponseError as error:
            if not str(error).startswith("BUSYGROUP"):
                raise
        return None


def _lease_milliseconds() -> int:
    return round(LEASE_SECONDS * 1000)


def _decode(fields: dict[bytes, bytes]) -> Job | None:
    try:
        return msgspec.json.decode(fields.get(b"job", b""), type=Job)
    except ValueError:
        return None
