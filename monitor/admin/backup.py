"""A backup of all that people entered, with the runs behind it and the key behind those runs' placeholders."""

from hashlib import sha256
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from monitor.drift.live.store import DriftBackup, DriftStore
from monitor.errors import InputError
from monitor.judge.live.labels import Label, Labels
from monitor.redact.scanner import PLACEHOLDER
from monitor.review import reviews
from monitor.review.paths import AcceptedPath, AcceptedPaths
from monitor.store import indexes
from monitor.store.database import Database
from monitor.store.indexes import CAUSE, REVIEWED, WAITING, Selection
from monitor.store.lookup import FORMER_KEYS
from monitor.store.runs import Judged, Runs, Stored
from monitor.trajectory import Record, Review, Trajectory, timestamp

VERSION = 1
_BATCH = 200
_HOLDER = "import"


class SavedRun(Record, kw_only=True):
    record: Trajectory
    stored_microsecond: int
    late_spans: int
    judged: list[Judged]
    reviews: list[Review]
    resolved_causes: list[str]
    reviewed_alone: bool  # Unlike a decision about its whole group, that keeps it from retention.


class Backup(Record, kw_only=True):
    made: str
    redaction_key: Annotated[bytes, Meta(min_length=16)]
    former_redaction_keys: list[bytes]
    runs: list[SavedRun]
    labels: list[Label]
    paths: list[AcceptedPath]
    drift: DriftBackup

    @property
    def summary(self) -> str:
        reviewed = sum(len(run.reviews) for run in self.runs)
        return f"reviews: {reviewed}, labels: {len(self.labels)}, paths: {len(self.paths)}, runs: {len(self.runs)}"


class _Envelope(Record):
    toolwatch_backup: int
    sha256: str = ""
    contents: Any = None


def encode(backup: Backup) -> bytes:
    contents = msgspec.to_builtins(backup)
    return msgspec.json.encode(_Envelope(VERSION, _checksum(contents), contents)) + b"\n"


def decode(text: str) -> Backup:
    try:
        envelope = msgspec.json.decode(text, type=_Envelope)
        if envelope.toolwatch_backup > VERSION:
            raise InputError(f"it has version {envelope.toolwatch_backup}, and this Toolwatch reads up to {VERSION}")
        if envelope.sha256 != _checksum(envelope.contents):
            raise InputError("it was damaged or edited: its checksum does not match")
        return msgspec.convert(envelope.contents, Backup)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"it is not a whole backup from `toolwatch export` ({error})") from error


def _checksum(contents: Any) -> str:
    """Of the values, so that new line endings or indentation do not matter."""
    return sha256(msgspec.json.encode(contents, order="sorted")).hexdigest()


async def dump(database: Database) -> Backup:
    runs, labels, paths = Runs(database), await Labels(database).all(), await AcceptedPaths(database).all()
    drift, saved = await DriftStore(database).dump(), []
    run_ids = sorted(
        {label.run_id for label in labels}
        | {path.trajectory_id for path in paths}
        | {run_id for episode in drift.accepted for run_id in episode.examples}
        | set(await runs.indexes.ids(Selection((REVIEWED,))))
    )
    for start in range(0, len(run_ids), _BATCH):
        for run_id, stored in (await runs.read_many(run_ids[start : start + _BATCH])).items():
            saved.append(await _save(runs, run_id, stored))
    return Backup(
        made=timestamp(await database.now()),
        redaction_key=await database.redaction_key(),
        former_redaction_keys=sorted(await database.redis.smembers(database.key(FORMER_KEYS))),
        runs=saved,
        labels=labels,
        paths=paths,
        drift=drift,
    )


async def restore(database: Database, backup: Backup) -> None:
    """Adds to what is there. If it is cut short, running it again finishes the job."""
    runs, paths = Runs(database), AcceptedPaths(database)
    await _adopt_key(database, backup)
    for saved in backup.runs:
        await _restore_run(database, saved)
    await Labels(database).restore(backup.labels)
    await DriftStore(database).restore(backup.drift)
    step = database.transaction()
    for path in backup.paths:
        paths.add(step, path)
    for saved in backup.runs:
        runs.unpin(step, saved.record.id, _HOLDER)
    await step.commit()


async def _save(runs: Runs, run_id: str, stored: Stored) -> SavedRun:
    causes = [cause.id for cause in indexes.causes_of(stored.trajectory())]
    return SavedRun(
        record=stored.record(),
        stored_microsecond=stored.at,
        late_spans=stored.late_spans,
        judged=stored.judged(),
        reviews=stored.reviews(),
        resolved_causes=[cause for cause in causes if not await runs.is_in(CAUSE + cause, run_id)],
        reviewed_alone=await runs.is_pinned(run_id, reviews.HOLDER),
    )


async def _adopt_key(database: Database, backup: Backup) -> None:
    key, former, step = database.key("redaction-key"), list(backup.former_redaction_keys), database.transaction()
    if (present := await database.redis.get(key)) not in (None, backup.redaction_key):
        for path in await AcceptedPaths(database).all():
            if path not in backup.paths and PLACEHOLDER.search(msgspec.json.encode(path.calls).decode()):
                raise InputError(
                    f"the backup has another redaction key, under which the path accepted from run "
                    f"{path.trajectory_id} would stop matching. Withdraw that path, or import into another --namespace"
                )
        former.append(present)
    step.add("SET", key, backup.redaction_key)
    if former:
        step.add("SADD", database.key(FORMER_KEYS), *former)
    await step.commit()


async def _restore_run(database: Database, saved: SavedRun) -> None:
    runs, run_id, step = Runs(database), saved.record.id, database.transaction()
    runs.pin(step, run_id, _HOLDER)  # It may be older than retention allows, and its own holders come later.
    if await runs.read(run_id) is None:
        runs.add(step, [saved.record], saved.stored_microsecond / 1e6)
        if saved.late_spans:
            step.add("HSET", runs.prefix + run_id, "late", saved.late_spans)
    await step.commit()
    for judged in saved.judged:
        stored, step = await runs.read(run_id), database.transaction()
        if stored and judged.judging.rubric not in {present.judging.rubric for present in stored.judged()}:
            await runs.set_judging(step, run_id, judged.judging, judged.verdicts)
            await step.commit()
    if saved.reviews and (stored := await runs.read(run_id)):
        step, resolved = database.transaction(), [CAUSE + cause for cause in saved.resolved_causes]
        settled = len(resolved) >= len(indexes.causes_of(stored.trajectory()))
        runs.expect_stored(step, run_id, stored)
        reviews.Reviews(database).add(
            step, run_id, stored, saved.reviews, leave=[*resolved, WAITING] if settled else resolved
        )
        if saved.reviewed_alone:
            runs.pin(step, run_id, reviews.HOLDER)
        await step.commit()
