"""The lines of judged runs that wait for audit: one for each rubric and agent.

Their runs are pinned. Retention drops clean runs first, and what it left would be no random sample.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile

import msgspec
from msgspec import structs

from monitor.judge.estimates import Ticket
from monitor.judge.sampling import draw
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.runs import Runs
from monitor.store.transaction import Transaction
from monitor.trajectory import Record, Trajectory

_LONGEST_LINE, _MOST_IN_ALL = 200, 5000
_RUNS_PER_RETENTION_MIB = 5  # About a twentieth of the space.


class Candidate(Record):
    run_id: str
    rubric: str
    agent: str
    ticket: Ticket
    is_end: bool = False  # The best ticket ever cut from its line. Letting in a worse one would skew the draw.


class Audits:
    def __init__(self, database: Database) -> None:
        self._database, self._key, self._runs = database, database.key("audits"), Runs(database)

    def add(self, step: Transaction, run: Trajectory, rubric: str, chance: float, now: float) -> None:
        self._put(
            step, Candidate(run.id, rubric, run.agent, Ticket.issue(draw(f"audit {run.id} {rubric}"), chance, now))
        )
        self._runs.pin(step, run.id, f"audit {rubric}")

    def remove(self, step: Transaction, candidate: Candidate) -> None:
        step.add("HDEL", self._key, f"{candidate.run_id} {candidate.rubric}")
        self._runs.unpin(step, candidate.run_id, f"audit {candidate.rubric}")

    async def get(self, run_id: str, rubric: str) -> Candidate | None:
        raw = await self._database.redis.hget(self._key, f"{run_id} {rubric}")
        return msgspec.json.decode(raw, type=Candidate) if raw else None

    async def lines(self) -> dict[tuple[str, str], list[Candidate]]:
        """By rubric and agent, in the order of the draw."""
        return {name: _before_end(line) for name, line in (await self._read()).items()}

    async def forget(self, run_ids: Iterable[str]) -> None:
        step, gone = self._database.transaction(), set(run_ids)
        for candidate in (c for line in (await self._read()).values() for c in line if c.run_id in gone):
            self.remove(step, candidate)
        await step.commit()

    async def trim(self, settings: Settings, now: float) -> None:
        step, lines = self._database.transaction(), await self._read()
        room = min(_MOST_IN_ALL, settings.retention_mb * _RUNS_PER_RETENTION_MIB)
        longest = min(_LONGEST_LINE, int(room / max(1, len(lines))))
        for line in lines.values():
            end = min(longest, len(_before_end(line)))
            for place, candidate in enumerate(line):
                if place > end or candidate.ticket.judged_at < now - settings.retention_days * 86400:
                    self.remove(step, candidate)
                elif place == end and not candidate.is_end:
                    self.remove(step, candidate)
                    self._put(step, structs.replace(candidate, is_end=True))
        await step.commit()

    def _put(self, step: Transaction, candidate: Candidate) -> None:
        step.add("HSET", self._key, f"{candidate.run_id} {candidate.rubric}", msgspec.json.encode(candidate))

    async def _read(self) -> dict[tuple[str, str], list[Candidate]]:
        lines = defaultdict(list)
        candidates = (msgspec.json.decode(raw, type=Candidate) for raw in await self._database.redis.hvals(self._key))
        for candidate in sorted(candidates, key=lambda c: c.ticket.rank):
            lines[candidate.rubric, candidate.agent].append(candidate)
        return lines


def _before_end(line: list[Candidate]) -> list[Candidate]:
    return list(takewhile(lambda candidate: not candidate.is_end, line))
