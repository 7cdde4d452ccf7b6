"""Folds observed runs into the detector, and mirrors its episodes as metrics."""

import asyncio
import time
from pathlib import Path

import structlog

from monitor import files
from monitor.dialects import Reading
from monitor.drift.live import metrics
from monitor.drift.live.queue import DriftQueue, FoldResult
from monitor.drift.live.store import DriftStore
from monitor.drift.observation import Observation, Subject, by_subject, observe
from monitor.errors import InputError
from monitor.redact import Redactor
from monitor.rubric import load_rubrics
from monitor.runtime.loop import repeat
from monitor.scoring import score
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.trajectory import Trajectory

_log = structlog.get_logger()
_PAUSE_SECONDS = 1
_TIDY_SECONDS = 60


async def run(settings: Settings, database: Database) -> None:
    """Runs until cancelled. A --drift-baseline that cannot be used is an InputError."""
    path = settings.drift_baseline
    seed_runs = await asyncio.to_thread(_read_seed, path, settings) if path else []
    await repeat("drift", _Watcher(settings, database, seed_runs).work, pause=_PAUSE_SECONDS)


class _Watcher:
    def __init__(self, settings: Settings, database: Database, seed_runs: list[Trajectory]) -> None:
        self._settings, self._database = settings, database
        self._store, self._queue = DriftStore(database), DriftQueue(database)
        self._seed_runs = seed_runs
        self._seeds: dict[Subject, list[Observation]] = {}
        self._next_tidy = 0.0

    async def work(self) -> bool:
        folded = FoldResult()
        if tidy := time.monotonic() >= self._next_tidy:
            self._next_tidy = time.monotonic() + _TIDY_SECONDS
        if tidy or await self._queue.due():
            await self._seed()
            folded = await self._queue.fold(tidy=tidy)
            _account(folded)
        metrics.MIRROR.episodes = await self._store.episodes(open_only=True)
        metrics.MIRROR.baselines = await self._store.baselines()
        waiting, dropped = await self._queue.backlog()
        metrics.BACKLOG.set(waiting)
        metrics.DROPPED.set(dropped)
        return folded.more

    async def _seed(self) -> None:
        """Before every fold, so that a Redis that has lost its data is seeded again."""
        if self._seed_runs:
            # Names must be redacted as live ones are, and that takes the key in Redis.
            redact = Redactor.of(self._settings, await self._database.redaction_key()).trajectory
            self._seeds = await asyncio.to_thread(by_subject, (observe(redact(run)) for run in self._seed_runs))
            self._seed_runs = []
        baselines = await self._store.baselines() if self._seeds else []
        armed = {(item.agent, item.environment) for item in baselines if item.ready}
        for subject, runs in self._seeds.items():
            if subject not in armed and await self._store.seed(subject, runs):
                _log.info("seeded a drift baseline", agent=subject[0], environment=subject[1], runs=len(runs))


def _read_seed(path: Path, settings: Settings) -> list[Trajectory]:
    problems: list[files.FileProblem] = []
    try:
        runs = files.load([path], Reading.of(settings), on_problem=problems.append)
    except InputError as error:
        raise InputError(f"--drift-baseline: {error}") from error
    if problems:
        raise InputError(f"--drift-baseline: {problems[0]}")
    if all(run.hides_calls for run in runs):
        raise InputError(f"--drift-baseline: {path} holds no run whose calls are all visible")
    rubrics = load_rubrics(settings.rubrics)
    return [score(run, rubrics) for run in runs]


def _account(folded: FoldResult) -> None:
    metrics.RUNS.labels("counted").inc(folded.counted)
    metrics.RUNS.labels("calls_hidden").inc(folded.hidden)
    metrics.RUNS.labels("too_many_agents").inc(folded.unplaced)
    for episode in folded.opened_or_ended:
        _log.info(f"drift {episode.ending or 'detected'}", episode=episode.id, summary=episode.summary)
