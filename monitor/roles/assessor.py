"""The CPU-heavy part of evaluation: rebuilds claimed traces, looks up what their checks need, then checks and redacts.

`serve` runs this in a child process (see `worker.py`), so it must not write to Redis or update a metric.
"""

from collections.abc import Sequence

from monitor.dialects import Reading
from monitor.redact import Redactor
from monitor.review.paths import AcceptedPaths
from monitor.roles import rebuilding, rechecks
from monitor.roles.checking import RunBatch
from monitor.roles.loops import Loops
from monitor.roles.outcome import Outcome
from monitor.rubric import Rubric
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.memories import Memories
from monitor.store.spool import Claim, Spool


class Assessor:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._reading, self._paths = Reading.of(settings), AcceptedPaths(database)
        self._spool, self._memories = Spool(database, settings), Memories(database)
        self._loops = Loops(self._spool, may_wait=settings.settle > 0)
        self._key, self._redactor = b"", Redactor.of(settings, bytes(32))
        self._first_results = rechecks.FirstResults(settings.settle)

    async def assess(self, claims: Sequence[Claim], rubrics: Sequence[Rubric]) -> list[Outcome]:
        """One outcome for each claim, in order, unless another evaluator has dealt with its trace meanwhile."""
        # The redaction key changes when a backup is restored or Redis is flushed.
        if (key := await self._database.redaction_key()) != self._key:
            self._key, self._redactor = key, Redactor.of(self._settings, key)
            self._first_results = rechecks.FirstResults(self._settings.settle)
        kept = self._first_results.take(claims, rubrics)
        rebuilt = await self._rebuild([claim for claim in claims if claim.trace_id not in kept])
        if kept:
            stored = await self._memories.read({key for outcome in kept.values() for key in outcome.memories})
            outdated = rechecks.outdated(kept.values(), stored, RunBatch(rebuilt, key).memory_keys)
            rebuilt += await self._rebuild([kept.pop(outcome.claim.trace_id).claim for outcome in outdated])
        await self._loops.route(rebuilt)
        await self._check(rebuilt, rubrics)
        outcomes = kept | {outcome.claim.trace_id: outcome for outcome in rebuilt}
        return [outcomes[claim.trace_id] for claim in claims if claim.trace_id in outcomes]

    async def _rebuild(self, claims: Sequence[Claim]) -> list[Outcome]:
        spools = await self._spool.read(claims)
        return rebuilding.rebuild_claims([claim for claim in claims if claim.trace_id in spools], spools, self._reading)

    async def _check(self, outcomes: Sequence[Outcome], rubrics: Sequence[Rubric]) -> None:
        task_names = {self._redactor.text(run.task) for outcome in outcomes for run in outcome.runs if run.task}
        accepted = await self._paths.for_tasks(task_names) if task_names else {}
        batch = RunBatch(outcomes, self._key)
        batch.check_and_redact(rubrics, accepted, await self._memories.read(batch.memory_keys), self._redactor)
        for outcome in batch.doubtful() if self._settings.settle else ():
            if outcome.claim.may_wait:
                self._first_results.keep(outcome, rubrics)
                outcome.put_off("recheck")
