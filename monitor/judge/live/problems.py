"""What Redis knows of problems: the titles that the judge gave them, and what people have done with them.

Which faults belong to a problem is stored on the runs. A check's problem has no record until someone changes it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import msgspec

from monitor.store.database import Database, digest
from monitor.store.transaction import Transaction
from monitor.trajectory import Record

MOST_PROBLEMS = 2000  # Beyond this the judge names no new ones.

Status = Literal["open", "muted", "resolved"]


class Problem(Record, kw_only=True, omit_defaults=True):
    id: str
    agent: str
    title: str | None = None
    named_by_judge: bool = False
    status: Status = "open"
    merged_into: str | None = None
    resolved_at: float = 0
    old_versions: tuple[str, ...] = ()  # Those in which a resolved problem is still expected.
    changed_by: str | None = None
    changed_at: str | None = None

    @classmethod
    def named(cls, agent: str, title: str) -> "Problem":
        """The id follows from the title, so two replicas that name the same problem at once make only one."""
        return cls(id=digest("problem", agent, title.casefold()), agent=agent, title=title, named_by_judge=True)


class Problems:
    """The records as they were read at one moment."""

    def __init__(self, stored: Mapping[bytes, bytes]) -> None:
        self.encoded = {key.decode(): value for key, value in stored.items()}
        self.by_id = {key: msgspec.json.decode(value, type=Problem) for key, value in self.encoded.items()}
        self.merged = {key: self.root(key) for key, problem in self.by_id.items() if problem.merged_into}

    def root(self, problem_id: str) -> str:
        """The problem that this one has been merged into, or else itself."""
        seen = set()  # Importing a backup over other merges can make a cycle.
        while problem_id not in seen and (problem := self.by_id.get(problem_id)) and problem.merged_into:
            seen.add(problem_id)
            problem_id = problem.merged_into
        return problem_id

    def members(self, problem_id: str) -> list[str]:
        """The ids under which a problem's faults are stored: its own, and those of the problems merged into it."""
        root = self.root(problem_id)
        return [root, *(key for key, into in self.merged.items() if into == root and key != root)]


class ProblemStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._records, self._last_seen = database.key("problems"), database.key("problems", "last-seen")

    async def read(self) -> Problems:
        return Problems(await self._database.redis.hgetall(self._records))

    async def titles(self, agent: str, most: int) -> dict[str, str]:
        """Of the problems that the judge has named for an agent, by id, the most recently seen first."""
        ids, known = await self._database.redis.zrange(self._last_seen, 0, -1, desc=True), (await self.read()).by_id
        named = [known[key] for key in map(bytes.decode, ids) if key in known and known[key].agent == agent]
        return {problem.id: problem.title or "" for problem in named[:most]}

    def add(self, transaction: Transaction, problems: Iterable[Problem], now: float) -> None:
        """Notes that they were seen. One that is already stored stays as it is."""
        for problem in problems:
            transaction.add("HSETNX", self._records, problem.id, msgspec.json.encode(problem))
            if problem.named_by_judge:
                transaction.add("ZADD", self._last_seen, now, problem.id)

    async def replace(self, read: Problems, changed: Problem, target: Problem | None = None) -> bool:
        """False if it, or the `target` that it is merged into, has changed since `read`. That prevents cycles."""
        transaction = self._database.transaction()
        for problem in filter(None, (changed, target)):
            transaction.expect("HGET", self._records, problem.id, reply=read.encoded.get(problem.id))
            transaction.add("HSET", self._records, problem.id, msgspec.json.encode(problem))
        return not await transaction.commit()

    async def restore(self, saved: Sequence[Problem]) -> None:
        """From a backup. Of two records of one problem, the one that a person changed last stays."""
        while True:
            present, transaction = await self.read(), self._database.transaction()
            self.add(transaction, saved, await self._database.now())
            for problem in saved:
                transaction.expect("HGET", self._records, problem.id, reply=present.encoded.get(problem.id))
                if (own := present.by_id.get(problem.id)) and (problem.changed_at or "") > (own.changed_at or ""):
                    transaction.add("HSET", self._records, problem.id, msgspec.json.encode(problem))
            if not await transaction.commit():
                return

    async def expire(self, before: float) -> None:
        """Drops the judge's problems that were last seen before then, unless a person has worked on them."""
        if not (stale := await self._database.redis.zrangebyscore(self._last_seen, "-inf", before)):
            return
        problems, transaction = await self.read(), self._database.transaction()
        for key in map(bytes.decode, stale):
            if not ((problem := problems.by_id.get(key)) and problem.changed_at) and len(problems.members(key)) == 1:
                transaction.expect("HGET", self._records, key, reply=problems.encoded.get(key))
                transaction.add("HDEL", self._records, key)
                transaction.add("ZREM", self._last_seen, key)
        await transaction.commit()
