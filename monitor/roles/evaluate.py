"""The `evaluate` role: claims the traces that are due, and commits all that follows from them in one step."""

import asyncio
from collections.abc import Hashable

import structlog

from monitor.dialects import Reading
from monitor.drift.live import loop as drift
from monitor.drift.live.store import DriftStore
from monitor.judge.live.dispatch import Dispatcher
from monitor.metrics import evaluate as metrics
from monitor.metrics import tasks
from monitor.metrics.labels import LABELS
from monitor.metrics.receive import DROPPED
from monitor.redact import Redactor
from monitor.review.paths import AcceptedPaths
from monitor.roles import assess
from monitor.roles.assess import Outcome
from monitor.runtime.export import Exporter
from monitor.runtime.loop import repeat
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.retention import REASONS, Retention
from monitor.store.runs import Runs
from monitor.store.spool import Spool
from monitor.store.transaction import Transaction
from monitor.store.trends import Trends
from monitor.trajectory import Gap, Trajectory

_log = structlog.get_logger()
_MOST_GAPS_LOGGED = 1000


async def run(settings: Settings, database: Database, rubrics: LiveRubrics) -> None:
    exporter = Exporter(settings.export_endpoint)
    evaluator = Evaluator(settings, database, rubrics, exporter)
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(repeat("evaluate", evaluator.evaluate_batch, pause=0.2))
            group.create_task(repeat("pulse", evaluator.take_pulse, pause=0.5))
            group.create_task(repeat("retention", evaluator.sweep, pause=2))
            group.create_task(drift.run(settings, database))
    finally:
        exporter.close()


class Evaluator:
    def __init__(self, settings: Settings, database: Database, rubrics: LiveRubrics, exporter: Exporter) -> None:
        self._settings, self._database, self._rubrics, self._exporter = settings, database, rubrics, exporter
        self._reading = Reading.of(settings)
        self._spool, self._runs, self._trends = Spool(database, settings), Runs(database), Trends(database)
        self._drift, self._dispatcher = DriftStore(database), Dispatcher(settings, database)
        self._paths, self._retention = AcceptedPaths(database), Retention(database, settings)
        self._key, self._redactor = b"", Redactor.of(settings, bytes(32))
        self._gaps_logged: set[tuple[str, str]] = set()
        for reason in REASONS:
            metrics.EXPIRED.labels(reason)

    async def evaluate_batch(self) -> bool:
        """Returns whether more may be due at once."""
        claims, more = await self._spool.claim()
        if not claims:
            return False
        outcomes = await asyncio.to_thread(assess.rebuild_claims, claims, self._reading)
        # A restored backup, or a flushed Redis, brings another key.
        if (key := await self._database.redaction_key()) != self._key:
            self._key, self._redactor = key, Redactor.of(self._settings, key)
        task_names = {self._redactor.text(run.task) for outcome in outcomes for run in outcome.runs if run.task}
        accepted = await self._paths.for_tasks(task_names) if task_names else {}
        await asyncio.to_thread(assess.check_and_redact, outcomes, self._rubrics.current, accepted, self._redactor)
        await self._commit(outcomes)
        return more

    async def take_pulse(self) -> None:
        await self._spool.beat()
        backlog = await self._spool.backlog()
        metrics.SPOOL_BYTES.set(backlog.spooled_bytes)
        metrics.SPOOL_LIMIT.set(self._spool.limit_bytes)
        metrics.OVERDUE.set(backlog.overdue_traces)
        metrics.LAG.set(backlog.lag_seconds)

    async def sweep(self) -> None:
        LABELS.retire()
        dropped = await self._retention.sweep(reserved_bytes=await self._spool.memory_bytes())
        for reason, runs in dropped.items():
            metrics.EXPIRED.labels(reason).inc(runs)
        metrics.STORED_BYTES.set(await self._runs.stored_bytes())

    async def _commit(self, outcomes: list[Outcome]) -> None:
        now = await self._database.now()
        closed = [run for outcome in outcomes for run in outcome.runs]
        sampled = {run.id: run for run in await self._dispatcher.sample(closed, self._rubrics.current, now)}
        while outcomes:
            runs = [sampled[run.id] for outcome in outcomes for run in outcome.runs]
            if not (broken := await self._step(outcomes, runs, now).commit()):
                self._report(outcomes, runs)
                return
            outcomes = _without(outcomes, broken)

    def _step(self, outcomes: list[Outcome], runs: list[Trajectory], now: float) -> Transaction:
        step = self._database.transaction()
        if runs:
            self._runs.add(step, runs, now)
            self._trends.add(step, runs, now)
            self._drift.observe(step, runs, now)
            self._dispatcher.enqueue(step, runs, now)
        for outcome in outcomes:
            for run_id, records in outcome.late.items():
                self._runs.mark_late(step, run_id, records)
            if outcome.waiting:
                self._spool.keep(step, outcome.claim, outcome.memory)
        ended = [(outcome.claim, outcome.memory) for outcome in outcomes if not outcome.waiting]
        self._spool.release(step, ended, now)
        return step

    def _report(self, outcomes: list[Outcome], runs: list[Trajectory]) -> None:
        metrics.count(runs, self._rubrics.current)
        tasks.count(runs)
        self._dispatcher.committed(runs, self._rubrics.current)
        self._exporter.findings(runs)
        for reason, records in ((r, n) for outcome in outcomes for r, n in outcome.dropped.items() if n):
            DROPPED.labels(reason).inc(records)
        for run in runs:
            for gap in run.gaps:
                self._log_once(run.agent, gap)

    def _log_once(self, agent: str, gap: Gap) -> None:
        if (agent, gap.kind) not in self._gaps_logged and len(self._gaps_logged) < _MOST_GAPS_LOGGED:
            self._gaps_logged.add((agent, gap.kind))
            _log.warning("telemetry gap", agent=agent, missing=gap.message, disables=list(gap.disables), fix=gap.fix)


def _without(outcomes: list[Outcome], broken: set[Hashable]) -> list[Outcome]:
    """Leaves out traces that changed since they were read, runs already stored, and marks on runs that are gone."""
    kept = [outcome for outcome in outcomes if outcome.claim.trace_id not in broken]
    changed = len(kept) < len(outcomes)
    for outcome in kept:
        new_runs = [run for run in outcome.runs if run.id not in broken]
        if len(new_runs) < len(outcome.runs):
            outcome.dropped["duplicate"] = outcome.claim.agent_spans
        changed |= len(new_runs) < len(outcome.runs) or not broken.isdisjoint(outcome.late)
        outcome.runs = new_runs
        outcome.late = {run_id: records for run_id, records in outcome.late.items() if run_id not in broken}
    if not changed:
        raise RuntimeError(f"a commit broke on expectations of no trace or run: {broken}")
    return kept
