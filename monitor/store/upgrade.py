"""Converts the runs of format 1, whose indexes and trends lay in Redis, and puts them in the feed.

It goes on for as long as the process does: during a rolling upgrade, replicas of the old release still write.
The old trends count runs that retention has dropped, so they cannot be made again. They are read until they expire.
"""

from collections import Counter
from collections.abc import Collection

from msgspec import structs

from monitor import faults
from monitor.store.database import Database, digest
from monitor.store.runs import LABELLED, Runs, Stored, review_field
from monitor.store.transaction import Transaction
from monitor.trajectory import Review

IN_OLD_TRENDS = "in-old-trends"  # The field that marks a run which format 1 has counted.
_BATCH = 200
_WRITTEN_TO = ("all", "judged", "reviewed")  # Format 1 added a run to one of these indexes at each change.
_PARTLY_DISMISSED = "Dismissed for one of its causes."


async def convert_batch(database: Database) -> bool:
    """Returns whether it found anything to convert."""
    reads = database.redis.pipeline(transaction=False)
    for index in _WRITTEN_TO:
        reads.zrange(database.key("runs", index), 0, _BATCH - 1)
    if not (run_ids := list({run_id.decode() for ids in await reads.execute() for run_id in ids})):
        return False
    transaction, now, hashes = database.transaction(), await database.now(), await Runs(database).hashes(run_ids)
    labels = await database.redis.hmget(database.key("labels"), run_ids)
    for run_id, label in zip(run_ids, labels, strict=True):
        if run_id in hashes:
            await _convert(database, transaction, hashes[run_id], now, labelled=bool(label))
        for index in _WRITTEN_TO:
            transaction.add("ZREM", database.key("runs", index), run_id)
    transaction.add("DEL", database.key("causes"))
    await transaction.commit()  # If a run changed meanwhile, the next pass reads it again.
    return True


async def old_agents(database: Database, since: float) -> dict[str, float]:
    """Those in the trends of format 1, with the time of each one's latest run."""
    seen = await database.redis.zrangebyscore(database.key("trend-agents"), since, "+inf", withscores=True)
    return {agent.decode(): at for agent, at in seen}


async def old_trend(database: Database, agent: str, period: str, length: int, now: float) -> Counter[tuple[int, str]]:
    """Counts by bucket and name. Each hash holds the buckets of `length` seconds, so a period spans two."""
    counts = Counter[tuple[int, str]]()
    for number in (int(now // length) - 1, int(now // length)):
        stored = await database.redis.hgetall(database.key("trend", digest(agent), period, str(number)))
        for field, count in stored.items():
            bucket, _, name = field.decode().partition(" ")
            counts[int(bucket), name] = int(count)
    return counts


def reviews_by_fault(stored: Stored, resolved: Collection[str]) -> list[Review]:
    """Format 1 kept one decision for a run, and beside it the causes under which the run had stopped waiting."""
    causes = [cause.id for cause in faults.causes_of(stored.trajectory())]
    decided, converted = tuple(cause for cause in causes if cause in resolved), []
    for review in stored.reviews():
        if review.causes is None and decided and len(decided) < len(causes):
            if review.decision:
                review = structs.replace(review, causes=decided)
            elif (review.note or "").startswith(_PARTLY_DISMISSED):
                review = structs.replace(review, decision="dismissed", causes=decided)
        converted.append(review)
    return converted


async def _convert(
    database: Database, transaction: Transaction, hash_fields: dict[bytes, bytes], now: float, *, labelled: bool
) -> None:
    runs, stored = Runs(database), Stored.decode(hash_fields)
    key, run = runs.prefix + stored.id, stored.trajectory()
    fields = {LABELLED: b"1"} if labelled else {}
    if b"in" in hash_fields:  # Or else format 1 has only amended it.
        fields[IN_OLD_TRENDS] = b"1"
    transaction.expect("HGET", key, "bytes", reply=hash_fields[b"bytes"])  # Every write of format 1 changes it.
    runs.expect_unchanged(transaction, stored)
    if b"in" in hash_fields and stored.reviews():
        resolved = [
            cause.id
            for cause in faults.causes_of(run)
            if await database.redis.zscore(database.key("runs", f"cause:{cause.id}"), run.id) is None
        ]
        for review in reviews_by_fault(stored, resolved):
            fields |= review_field(review)
    for name, indexes in hash_fields.items():
        if name == b"in" or name.startswith(b"in:"):
            transaction.add("HDEL", key, name)
            for index in indexes.decode().split():
                transaction.add("ZREM", database.key("runs", index), run.id)
    transaction.add("ZADD", database.key("retention", "flagged" if run.flagged else "clean"), stored.at, run.id)
    runs.amend(transaction, run.id, fields)
    runs.hold_for_jobs(transaction, run, now)
