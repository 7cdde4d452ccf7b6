"""The `evaluate` role: claims the traces that are due, and commits all that follows from them in one transaction."""

import asyncio
from collections.abc import Hashable

import structlog

from monitor.drift.live import loop as drift
from monitor.drift.live.store import DriftStore
from monitor.judge.live.dispatch import Dispatcher
from monitor.metrics import evaluate as metrics
from monitor.metrics import stored as history_metrics
from monitor.metrics import tasks
from monitor.metrics.labels import LABELS
from monitor.metrics.receive import DROPPED
from monitor.roles.alerting import Alerting
from monitor.roles.assessor import Assessor
from monitor.roles.outcome import Outcome
from monitor.roles.worker import Worker, WorkerDied
from monitor.runtime.export import Exporter
from monitor.runtime.loop import repeat
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.store import upgrade
from monitor.store.database import Database
from monitor.store.feed import Feed
from monitor.store.memories import Memories
from monitor.store.retention import REASONS, UNWRITTEN, Retention
from monitor.store.runs import Ending, Runs
from monitor.store.spool import BEAT_SECONDS, Spool
from monitor.store.transaction import Transaction
from monitor.trajectory import Gap, Trajectory

_log = structlog.get_logger()
_MOST_GAPS_LOGGED = 1000


async def run(settings: Settings, database: Database, rubrics: LiveRubrics) -> None:
    exporter, worker = Exporter(settings.export_endpoint), Worker(settings, database)
    evaluator = Evaluator(settings, database, rubrics, exporter, worker)
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(repeat("evaluate", evaluator.evaluate_batch, pause=0.2))
            group.create_task(repeat("pulse", evaluator.heartbeat, pause=BEAT_SECONDS))
            group.create_task(repeat("alerts", evaluator.show_alerts, pause=1))
            group.create_task(repeat("redis", evaluator.inspect_redis, pause=15))
            group.create_task(repeat("retention", evaluator.sweep, pause=2))
            group.create_task(drift.run(settings, database))
    finally:
        worker.close()
        exporter.close()


class Evaluator:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        rubrics: LiveRubrics,
        exporter: Exporter,
        assessor: Assessor | Worker,
    ) -> None:
        self._settings, self._database, self._rubrics, self._exporter = settings, database, rubrics, exporter
        self._assessor = assessor
        self._spool, self._runs = Spool(database, settings), Runs(database)
        self._drift, self._dispatcher = DriftStore(database), Dispatcher(settings, database)
        self._memories = Memories(database)
        self._alerting = Alerting(database)
        self._retention = Retention(database, settings)
        self._gaps_logged: set[tuple[str, str]] = set()
        for reason in REASONS:
            metrics.EXPIRED.labels(reason)

    async def evaluate_batch(self) -> bool:
        """Returns whether more may be due at once."""
        claims, more = await self._spool.claim()
        if not claims:
            return False
        try:
            outcomes = await self._assessor.assess(claims, self._rubrics.current)
        except WorkerDied:
            await self._spool.isolate(claims)
            raise
        if moves := [(outcome.claim, outcome.loop) for outcome in outcomes if outcome.action == "move"]:
            refused = await self._spool.copy(moves)
            for outcome in (outcome for outcome in outcomes if outcome.claim.trace_id in refused):
                outcome.put_off("retry")
        await self._commit(outcomes)
        return more or bool(moves)

    async def heartbeat(self) -> None:
        await self._spool.beat()
        backlog = await self._spool.backlog()
        metrics.SPOOL_BYTES.set(backlog.spooled_bytes)
        metrics.SPOOL_LIMIT.set(self._spool.limit_bytes)
        metrics.OVERDUE.set(backlog.overdue_traces)
        metrics.LAG.set(backlog.lag_seconds)

    async def show_alerts(self) -> None:
        await self._alerting.show(self._rubrics.current)

    async def inspect_redis(self) -> None:
        metrics.MAY_EVICT.set(await self._database.eviction_warning() is not None)
        if correction := await self._spool.recount():
            _log.warning("Redis has lost keys of the spool, so its size was counted again", correction_bytes=correction)

    async def sweep(self) -> bool:
        LABELS.retire()
        if await upgrade.convert_batch(self._database):  # Until then, the older runs are in none of retention's queues.
            return True
        spooled = (await self._spool.backlog()).spooled_bytes
        reserved = await self._spool.memory_bytes() + await self._memories.sweep(self._settings)
        dropped = await self._retention.sweep(reserved, spooled)
        history_metrics.LOST.labels(UNWRITTEN).inc(dropped.pop(UNWRITTEN, 0))
        for reason, runs in dropped.items():
            metrics.EXPIRED.labels(reason).inc(runs)
        metrics.STORED_BYTES.set(await self._runs.stored_bytes())
        written = await (feed := Feed(self._database)).progress()
        history_metrics.LAG.set(await feed.lag_seconds(written.everywhere) if written else 0)
        return False

    async def _commit(self, outcomes: list[Outcome]) -> None:
        now = await self._database.now()
        closed = [run for outcome in outcomes for run in outcome.runs]
        sampled = {run.id: run for run in await self._dispatcher.sample(closed, self._rubrics.current, now)}
        while outcomes:
            runs = [sampled[run.id] for outcome in outcomes for run in outcome.runs]
            if not (broken := await self._transaction(outcomes, runs, now).commit()):
                self._report(outcomes, runs)
                return
            outcomes = _without(outcomes, broken)

    def _transaction(self, outcomes: list[Outcome], runs: list[Trajectory], now: float) -> Transaction:
        transaction = self._database.transaction()
        if runs:
            self._runs.add(transaction, runs, now)
            self._drift.observe(transaction, runs, now, self._rubrics.current)
            self._alerting.add(transaction, runs, self._rubrics.current, now)
            self._dispatcher.enqueue(transaction, runs, now)
        for outcome in outcomes:
            for run_id, records in outcome.late.items():
                self._runs.mark_late(transaction, run_id, records)
            for run_id in outcome.late_tops.keys() & outcome.late.keys():
                self._runs.set_ending(transaction, run_id, Ending.of(outcome.late_tops[run_id]))
            self._spool.leave_notes(transaction, outcome.notes)
            if outcome.rest:
                self._spool.compact(transaction, outcome.claim, outcome.state, outcome.rest, now)
            elif outcome.action == "keep":
                self._spool.keep(transaction, outcome.claim, outcome.state)
            elif outcome.action == "recheck":
                self._spool.recheck(transaction, outcome.claim, now)
            elif outcome.action == "retry":
                self._spool.retry(transaction, outcome.claim, now)
        ended = [(outcome.claim, outcome.state) for outcome in outcomes if outcome.action in ("release", "move")]
        self._spool.release(transaction, ended, now)
        self._memories.write(
            transaction, {key: new for outcome in outcomes for key, new in outcome.memories.items()}, now
        )
        return transaction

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
        if not broken.isdisjoint(outcome.memories):
            outcome.put_off("retry")
            changed = True
        new_runs = [run for run in outcome.runs if run.id not in broken]
        if len(new_runs) < len(outcome.runs):
            outcome.dropped["duplicate"] = outcome.claim.agent_spans
        changed |= len(new_runs) < len(outcome.runs) or not broken.isdisjoint(outcome.late)
        outcome.runs = new_runs
        outcome.late = {run_id: records for run_id, records in outcome.late.items() if run_id not in broken}
    if not changed:
        raise RuntimeError(f"a commit broke on expectations of no trace or run: {broken}")
    return kept
