"""What replicas share in order to sample as one: the pace of spending, each agent's traffic, and what a job costs."""

from collections.abc import Collection

import msgspec

from monitor.judge.live.budget import Amount
from monitor.judge.live.jobs import Jobs
from monitor.judge.pacing import Pace
from monitor.judge.sampling import Traffic
from monitor.store.database import Database, digest
from monitor.trajectory import Record

_KEEP_SECONDS = 7 * 86400


class Snapshot(Record):
    revision: bytes | None
    pace: Pace
    rubric: str | None  # Conversations are counted apart from runs, and apart for each rubric.
    traffic: dict[str, Traffic]  # By agent.
    waiting_jobs: int
    price: Amount  # Billed for each token of `guess_tokens`.


class SamplingState:
    def __init__(self, database: Database, model: str | None) -> None:
        self._database, self._queue = database, Jobs(database).stream
        self._pace, self._price = database.key("sampling", "pace"), database.key("sampling", "price", digest(model))

    async def read(self, agents: Collection[str], rubric: str | None = None) -> Snapshot:
        reads, decode = self._database.redis.pipeline(transaction=False), msgspec.msgpack.decode
        reads.mget(self._pace, self._price, *(self._key(agent, rubric) for agent in agents)).xlen(self._queue)
        (pace, price, *traffic), waiting_jobs = await reads.execute()
        return Snapshot(
            pace,
            decode(pace, type=Pace) if pace else Pace(),
            rubric,
            {a: decode(raw, type=Traffic) if raw else Traffic() for a, raw in zip(agents, traffic, strict=True)},
            waiting_jobs,
            decode(price, type=Amount) if price else Amount(1, 0),
        )

    async def write(self, snapshot: Snapshot) -> bool:
        """False if another replica has written since the snapshot was read."""
        step = self._database.transaction()
        step.expect("GET", self._pace, reply=snapshot.revision)
        step.add("SET", self._pace, msgspec.msgpack.encode(snapshot.pace), "EX", _KEEP_SECONDS)
        for agent, traffic in snapshot.traffic.items():
            step.add("SET", self._key(agent, snapshot.rubric), msgspec.msgpack.encode(traffic), "EX", _KEEP_SECONDS)
        return not await step.commit()

    async def set_price(self, price: Amount, *, measured: bool) -> None:
        """A list price never replaces a measured one."""
        step = self._database.transaction()
        step.add("SET", self._price, msgspec.msgpack.encode(price), "EX", _KEEP_SECONDS, *(() if measured else ("NX",)))
        await step.commit()

    def _key(self, agent: str, rubric: str | None) -> str:
        return self._database.key("sampling", "traffic", digest(agent, rubric))
