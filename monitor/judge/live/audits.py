"""Judged runs that wait to be audited: one pool for each rubric, agent and version.

A run's ticket gives it a random rank, and a full pool keeps the runs that rank first. Those runs are pinned: retention
drops clean runs first, so the runs that it spared would not be a random sample.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

import msgspec
from msgspec import UNSET, UnsetType, structs

from monitor.judge.estimates import Ticket
from monitor.judge.sampling import draw
from monitor.settings import Settings
from monitor.store.database import Database, digest
from monitor.store.runs import Runs
from monitor.store.transaction import Transaction
from monitor.trajectory import Record, Trajectory

RESERVATION_SECONDS = 900
_MOST_IN_A_POOL, _MOST_IN_ALL = 200, 5000
_MOST_VERSIONS = 8  # Of one agent. Without this, an agent that is deployed hourly would leave each pool a few runs.
_RUNS_PER_RETENTION_MIB = 5  # So the pools take about a twentieth of --retention-mb.


class Pool(NamedTuple):
    rubric: str
    agent: str
    version: str | None


class Candidate(Record):
    run_id: str
    rubric: str
    agent: str
    ticket: Ticket
    # The first run that did not fit in a full pool stays as a marker. Later runs that rank behind it are left out too,
    # even once audits have made room, or recent runs would be over-represented.
    is_end: bool = False
    version: str | UnsetType | None = UNSET  # Unset in the first release's data, until the next trim.

    @property
    def name(self) -> str:
        return f"{self.run_id} {self.rubric}"


class Audits:
    def __init__(self, database: Database) -> None:
        self._database, self._key, self._runs = database, database.key("audits"), Runs(database)

    def add(self, transaction: Transaction, run: Trajectory, rubric: str, chance: float, now: float) -> None:
        ticket = Ticket.issue(draw(f"audit {run.id} {rubric}"), chance, now)
        self._put(transaction, Candidate(run.id, rubric, run.agent, ticket, version=run.version))
        self._runs.pin(transaction, run.id, f"audit {rubric}")

    def remove(self, transaction: Transaction, candidate: Candidate) -> None:
        transaction.add("HDEL", self._key, candidate.name)
        transaction.add("DEL", self._reservation(candidate))
        self._runs.unpin(transaction, candidate.run_id, f"audit {candidate.rubric}")

    async def get(self, run_id: str, rubric: str) -> Candidate | None:
        raw = await self._database.redis.hget(self._key, f"{run_id} {rubric}")
        return msgspec.json.decode(raw, type=Candidate) if raw else None

    async def pools(self) -> dict[Pool, list[Candidate]]:
        """Each in the order in which its runs are drawn."""
        return {pool: _before_end(candidates) for pool, candidates in (await self._read()).items()}

    async def reserve(self, candidate: Candidate, reviewer: str) -> bool:
        """Keeps a run out of other reviewers' draws for a while. False if one of them has it."""
        key, mark = self._reservation(candidate), digest(reviewer).encode()
        holder = await self._database.redis.set(key, mark, nx=True, get=True, ex=RESERVATION_SECONDS)
        return holder in (None, mark)

    async def forget(self, run_ids: Iterable[str]) -> None:
        transaction, gone = self._database.transaction(), set(run_ids)
        for candidate in await self._all():
            if candidate.run_id in gone:
                self.remove(transaction, candidate)
        await transaction.commit()

    async def trim(self, settings: Settings, now: float) -> None:
        """Drops old versions' pools, expired runs, and the runs past each pool's share of the room."""
        await self._add_missing_versions()
        transaction, pools = self._database.transaction(), await self._read()
        for pool in _superseded(pools):
            for candidate in pools.pop(pool):
                self.remove(transaction, candidate)
        room = min(_MOST_IN_ALL, settings.retention_mb * _RUNS_PER_RETENTION_MIB)
        most = min(_MOST_IN_A_POOL, int(room / max(1, len(pools))))
        for candidates in pools.values():
            end = min(most, len(_before_end(candidates)))
            for place, candidate in enumerate(candidates):
                if place > end or candidate.ticket.judged_at < now - settings.retention_days * 86400:
                    self.remove(transaction, candidate)
                elif place == end and not candidate.is_end:
                    self.remove(transaction, candidate)
                    self._put(transaction, structs.replace(candidate, is_end=True))
        await transaction.commit()

    async def _add_missing_versions(self) -> None:
        if old := [candidate for candidate in await self._all() if candidate.version is UNSET]:
            versions = {run.id: run.version for run in await self._runs.get_many({each.run_id for each in old})}
            transaction = self._database.transaction()
            for candidate in old:
                transaction.expect("HEXISTS", self._key, candidate.name, reply=1)
                self._put(transaction, structs.replace(candidate, version=versions.get(candidate.run_id)))
            await transaction.commit()

    def _put(self, transaction: Transaction, candidate: Candidate) -> None:
        transaction.add("HSET", self._key, candidate.name, msgspec.json.encode(candidate))

    def _reservation(self, candidate: Candidate) -> str:
        return self._database.key("audit-reserved", digest(candidate.name))

    async def _all(self) -> list[Candidate]:
        return [msgspec.json.decode(raw, type=Candidate) for raw in await self._database.redis.hvals(self._key)]

    async def _read(self) -> dict[Pool, list[Candidate]]:
        pools = defaultdict(list)
        for candidate in sorted(await self._all(), key=lambda candidate: candidate.ticket.rank):
            pools[Pool(candidate.rubric, candidate.agent, candidate.version or None)].append(candidate)
        return pools


def _before_end(candidates: list[Candidate]) -> list[Candidate]:
    return list(takewhile(lambda candidate: not candidate.is_end, candidates))


def _superseded(pools: dict[Pool, list[Candidate]]) -> list[Pool]:
    """The pools of all but each agent's most recently judged versions."""
    versions, superseded = Counter[tuple[str, str]](), []
    for pool in sorted(pools, key=lambda pool: -max(candidate.ticket.judged_at for candidate in pools[pool])):
        versions[pool.rubric, pool.agent] += 1
        if versions[pool.rubric, pool.agent] > _MOST_VERSIONS:
            superseded.append(pool)
    return superseded
