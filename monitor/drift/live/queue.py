"""Observed runs on their way to the detector. Any replica may fold them in; each is folded in once, in order."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

import msgspec
import zstandard

from monitor.drift.detector import Detector
from monitor.drift.episode import Episode
from monitor.drift.live.update import MOST_BATCHES, StateUpdate, pack, read_episodes
from monitor.drift.observation import Observation, Subject
from monitor.store.database import Database
from monitor.store.transaction import Transaction
from monitor.trajectory import Record

FOLD_SECONDS = 5  # A fold rewrites each agent's whole state, so runs gather for this long first.
_BATCHES_PER_FOLD = 100


class _Batch(Record, array_like=True):
    at: float
    runs: Sequence[Observation]
    hidden: int


class FoldResult(Record):
    """What one committed fold did."""

    counted: int = 0
    hidden: int = 0  # Runs left out because a gap hides their calls.
    unplaced: int = 0  # Runs of agents beyond the limit.
    opened_or_ended: tuple[Episode, ...] = ()
    more: bool = False


class DriftQueue:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._queue, self._head = database.key("drift", "queue"), database.key("drift", "head")

    def push(self, transaction: Transaction, runs: Sequence[Observation | None], now: float) -> None:
        visible = [run for run in runs if run]
        batch = _Batch(now, visible, hidden=len(runs) - len(visible))
        transaction.add("XADD", self._queue, "MAXLEN", MOST_BATCHES, "*", "batch", pack(batch))

    async def due(self) -> bool:
        """By Redis's clock, so that many replicas fold no more often than one."""
        latest = int((await self._database.now() - FOLD_SECONDS) * 1000)
        return bool(await self._database.redis.xrange(self._queue, max=latest, count=1))

    async def fold(self, *, tidy: bool = False) -> FoldResult:
        """Feeds the oldest batches to the detector. With `tidy`, also ends the episodes of silent versions."""
        update, redis = await StateUpdate.begin(self._database), self._database.redis
        entries = await redis.xrange(self._queue, count=_BATCHES_PER_FOLD)
        if not entries and not tidy:
            return FoldResult()
        were_open = {episode.id: episode for episode in await read_episodes(self._database, "open")}
        runs, hidden = await asyncio.to_thread(_by_subject, [fields[b"batch"] for _, fields in entries])
        detectors, counted = list[Detector](), 0
        busiest_first = sorted(runs, key=lambda subject: -len(runs[subject]))
        drifting = [(episode.agent, episode.environment) for episode in were_open.values() if tidy]
        for subject in dict.fromkeys([*busiest_first, *drifting]):
            if detector := await update.detector(subject, len(runs[subject])):
                detector.end_lost(were_open.values(), update.now)
                await asyncio.to_thread(_feed, detector, runs[subject])
                if len(entries) < _BATCHES_PER_FOLD:  # With batches still waiting, a version only seems silent.
                    detector.tidy(update.now)
                detectors.append(detector)
                counted += len(runs[subject])
        if entries:
            update.transaction.add("XDEL", self._queue, *(entry for entry, _ in entries))
            update.transaction.add("HINCRBY", self._head, "folded", len(entries))
        if not (detectors or entries) or not await update.commit():
            return FoldResult()
        news = tuple(episode for episode in update.episodes.values() if episode.ended or episode.id not in were_open)
        unplaced = sum(map(len, runs.values())) - counted
        return FoldResult(counted, hidden, unplaced, news, more=len(entries) == _BATCHES_PER_FOLD)

    async def backlog(self) -> tuple[int, int]:
        """The batches that wait, and those that were ever pushed out of a full queue."""
        redis = self._database.redis
        if not await redis.exists(self._queue):
            return 0, 0
        # Read in this order, a fold in between cannot pass for a loss.
        stream, folded = await redis.xinfo_stream(self._queue), int(await redis.hget(self._head, "folded") or 0)
        return stream["length"], max(0, stream["entries-added"] - stream["length"] - folded)


def _by_subject(packed: Sequence[bytes]) -> tuple[defaultdict[Subject, list[tuple[Observation, float]]], int]:
    runs, hidden = defaultdict[Subject, list[tuple[Observation, float]]](list), 0
    for data in packed:
        batch = msgspec.msgpack.decode(zstandard.decompress(data), type=_Batch)
        hidden += batch.hidden
        for run in batch.runs:
            runs[run.subject].append((run, batch.at))
    return runs, hidden


def _feed(detector: Detector, runs: Sequence[tuple[Observation, float]]) -> None:
    for run, at in runs:
        detector.add(run, at)
