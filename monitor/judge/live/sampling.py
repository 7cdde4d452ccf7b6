"""The sampler's state, which replicas share: the pace of spending, each agent's profile, and what a job costs."""

from collections.abc import Collection

import msgspec

from monitor.judge.live.budget import Amount
from monitor.judge.live.jobs import Jobs
from monitor.judge.pacing import Pace
from monitor.judge.pools import SamplingPool
from monitor.judge.sampling import AgentProfile
from monitor.store.database import Database, digest
from monitor.trajectory import Record

MOST_AGENTS = 1000  # Beyond that, the longest silent one is forgotten, and counts as new if it returns.
_KEEP_SECONDS = 7 * 86400


class SamplingSnapshot(Record):
    revision: bytes | None  # The stored pace as it was read, to detect another replica's write.
    pace: Pace
    profiles: dict[str, AgentProfile]  # By agent.
    waiting_jobs: int
    price: Amount  # Billed for each token of `guess_tokens`.
    surplus: list[str]  # The keys of agents beyond MOST_AGENTS.


class SamplingState:
    def __init__(self, database: Database, pool: SamplingPool) -> None:
        self._database, self._queue, self._rubric = database, Jobs(database).stream, pool.rubric
        self._pace = database.key("sampling", "pace", *([digest(pool.rubric)] if pool.owns_share else []))
        self._price = database.key("sampling", "price", digest(pool.model))
        self._last_seen = database.key("sampling", "last-seen")  # Of each agent's key.

    async def read(self, agents: Collection[str]) -> SamplingSnapshot:
        reads, decode = self._database.redis.pipeline(transaction=False), msgspec.msgpack.decode
        reads.mget(self._pace, self._price, *map(self._profile_key, agents)).xlen(self._queue)
        reads.zrange(self._last_seen, 0, -MOST_AGENTS - 1)
        (pace, price, *profiles), waiting_jobs, surplus = await reads.execute()
        return SamplingSnapshot(
            pace,
            decode(pace, type=Pace) if pace else Pace(),
            {
                a: decode(raw, type=AgentProfile) if raw else AgentProfile()
                for a, raw in zip(agents, profiles, strict=True)
            },
            waiting_jobs,
            decode(price, type=Amount) if price else Amount(1, 0),
            [key.decode() for key in surplus],
        )

    async def write(self, snapshot: SamplingSnapshot, now: float) -> bool:
        """False if another replica has written since the snapshot was read."""
        transaction = self._database.transaction()
        transaction.expect("GET", self._pace, reply=snapshot.revision)
        transaction.add("SET", self._pace, msgspec.msgpack.encode(snapshot.pace), "EX", _KEEP_SECONDS)
        for key in snapshot.surplus:
            transaction.add("DEL", key)
            transaction.add("ZREM", self._last_seen, key)
        for agent, profile in snapshot.profiles.items():
            transaction.add("ZADD", self._last_seen, now, self._profile_key(agent))
            transaction.add("SET", self._profile_key(agent), msgspec.msgpack.encode(profile), "EX", _KEEP_SECONDS)
        return not await transaction.commit()

    async def set_price(self, price: Amount, *, measured: bool) -> None:
        """A list price never replaces a measured one."""
        transaction = self._database.transaction()
        transaction.add(
            "SET", self._price, msgspec.msgpack.encode(price), "EX", _KEEP_SECONDS, *(() if measured else ("NX",))
        )
        await transaction.commit()

    def _profile_key(self, agent: str) -> str:
        return self._database.key("sampling", "traffic", digest(agent, self._rubric))
