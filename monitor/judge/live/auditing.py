"""Which run a reviewer audits next, and how far each version is from a corrected pass rate."""

from collections import Counter

from monitor.judge.estimates import FEWEST_LABELS, OVERALL
from monitor.judge.live.audits import Audits, Candidate, Pool
from monitor.judge.live.calibration import Calibration
from monitor.judge.live.labels import Labels
from monitor.store.database import Database
from monitor.store.runs import Runs
from monitor.trajectory import Record


class Progress(Record, kw_only=True):
    """`counted` audits of the `needed` for a corrected pass rate. `available` more runs can be drawn."""

    rubric: str
    agent: str
    version: str | None
    counted: int
    needed: int = FEWEST_LABELS
    available: int

    @property
    def pool(self) -> Pool:
        return Pool(self.rubric, self.agent, self.version)


class Auditing:
    """The audits as they stood when `read` was called."""

    def __init__(self, database: Database, pools: dict[Pool, list[Candidate]], counted: dict[Pool, int]) -> None:
        self._audits, self._runs, self._pools = Audits(database), Runs(database), pools
        self.progress = [
            Progress(**pool._asdict(), counted=counted.get(pool, 0), available=len(pools.get(pool, ())))
            for pool in _in_order_of_need(pools, counted)
        ]

    @classmethod
    async def read(cls, database: Database) -> "Auditing":
        # A run whose audit came from a backup is still in its pool, and must not be drawn again.
        audited = {(label.run_id, label.rubric) for label in await Labels(database).all() if label.audit}
        pools = {
            pool: [candidate for candidate in candidates if (candidate.run_id, candidate.rubric) not in audited]
            for pool, candidates in (await Audits(database).pools()).items()
        }
        counted: dict[Pool, int] = {}
        for rate in await Calibration(database).pass_rates():  # The latest judge comes first.
            if rate.criterion == OVERALL:
                counted.setdefault(Pool(rate.rubric, rate.agent, rate.version), rate.labels)
        return cls(database, pools, counted)

    async def draw(self, among: list[Progress], reviewer: str | None) -> Candidate | None:
        """A run that no other reviewer has open, if there is one. With no `reviewer`, nothing is reserved."""
        taken = None
        for candidate in (candidate for each in among for candidate in self._pools.get(each.pool, ())):
            if await self._runs.read(candidate.run_id):
                if reviewer is None or await self._audits.reserve(candidate, reviewer):
                    return candidate
                taken = taken or candidate
        return taken


def _in_order_of_need(pools: dict[Pool, list[Candidate]], counted: dict[Pool, int]) -> list[Pool]:
    """Newest versions first, each until it has a corrected rate. Audits spread evenly would give none of them one."""

    def first_judged(pool: Pool) -> float:
        return min((candidate.ticket.judged_at for candidate in pools.get(pool, ())), default=0)

    newer_versions, priority = Counter[tuple[str, str]](), {}
    for pool in sorted(dict.fromkeys([*pools, *counted]), key=first_judged, reverse=True):
        done = counted.get(pool, 0)
        priority[pool] = (1, done, 0) if done >= FEWEST_LABELS else (0, newer_versions[pool[:2]], -done)
        newer_versions[pool[:2]] += 1
    return sorted(priority, key=lambda pool: (priority[pool], pool[:2]))
