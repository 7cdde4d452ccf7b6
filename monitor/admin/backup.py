"""A backup of all that people entered, with the runs behind it and the key behind those runs' placeholders."""

from hashlib import sha256
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from monitor.drift.live.store import DriftBackup, DriftStore
from monitor.errors import InputError
from monitor.history import REVIEWED, History, Selection
from monitor.judge.live.labels import Label, Labels
from monitor.judge.live.problems import Problem, ProblemStore
from monitor.redact.scanner import PLACEHOLDER
from monitor.review import decisions
from monitor.review.paths import AcceptedPath, AcceptedPaths
from monitor.store import upgrade
from monitor.store.database import Database
from monitor.store.lookup import FORMER_KEYS
from monitor.store.runs import Runs, Stored, StoredJudging, judged_field, review_field
from monitor.trajectory import Record, Review, Trajectory, timestamp

VERSION = 2
_BATCH = 200
_HOLDER = "import"


class SavedRun(Record, kw_only=True):
    record: Trajectory
    stored_microsecond: int
    fields: dict[str, str] = {}  # noqa: RUF012  # What was learned later: verdicts, reviews and the like.
    reviewed_alone: bool  # A review of its own keeps a run from retention. A decision on its whole problem does not.

    def stored(self) -> Stored:
        return Stored(self.record, self.stored_microsecond, {name: text.encode() for name, text in self.fields.items()})


class _SavedRunOfVersion1(Record, kw_only=True):
    record: Trajectory
    stored_microsecond: int
    late_spans: int
    judged: list[StoredJudging]
    reviews: list[Review]
    resolved_causes: list[str]
    reviewed_alone: bool

    def upgraded(self) -> SavedRun:
        late = {"late": str(self.late_spans).encode()} if self.late_spans else {}
        stored = Stored(self.record, self.stored_microsecond, late)
        for fields in (*map(judged_field, self.judged), *map(review_field, self.reviews)):
            stored = stored.with_fields(fields)
        for review in upgrade.reviews_by_fault(stored, self.resolved_causes):
            stored = stored.with_fields(review_field(review))
        return _saved(stored, reviewed_alone=self.reviewed_alone)


class Backup(Record, kw_only=True):
    made: str
    redaction_key: Annotated[bytes, Meta(min_length=16)]
    former_redaction_keys: list[bytes]
    runs: list[SavedRun]
    labels: list[Label]
    paths: list[AcceptedPath]
    drift: DriftBackup
    problems: tuple[Problem, ...] = ()

    @property
    def summary(self) -> str:
        reviewed = sum(len(run.stored().reviews()) for run in self.runs)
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
        if envelope.toolwatch_backup == 1 and isinstance(envelope.contents, dict):
            runs = msgspec.convert(envelope.contents.get("runs"), list[_SavedRunOfVersion1])
            envelope.contents["runs"] = msgspec.to_builtins([run.upgraded() for run in runs])
        return msgspec.convert(envelope.contents, Backup)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"it is not a whole backup from `toolwatch export` ({error})") from error


def _checksum(contents: Any) -> str:
    """Of the values, so that new line endings or indentation do not matter."""
    return sha256(msgspec.json.encode(contents, order="sorted")).hexdigest()


async def dump(database: Database, history: History) -> Backup:
    runs, labels, paths = Runs(database), await Labels(database).all(), await AcceptedPaths(database).all()
    drift, saved = await DriftStore(database).dump(), []
    run_ids = sorted(
        {label.run_id for label in labels}
        | {path.trajectory_id for path in paths}
        | {run_id for episode in drift.accepted for run_id in episode.examples}
        | set(await history.ids(Selection((REVIEWED,))))
    )
    for run_id, stored in (await history.read_many(run_ids)).items():
        saved.append(_saved(stored, reviewed_alone=await runs.is_pinned(run_id, decisions.HOLDER)))
    return Backup(
        made=timestamp(await database.now()),
        redaction_key=await database.redaction_key(),
        former_redaction_keys=sorted(await database.redis.smembers(database.key(FORMER_KEYS))),
        runs=saved,
        labels=labels,
        paths=paths,
        drift=drift,
        problems=tuple((await ProblemStore(database).read()).by_id.values()),
    )


async def restore(database: Database, history: History, backup: Backup) -> None:
    """Adds to what is there. If it is cut short, running it again finishes the job."""
    runs, paths = Runs(database), AcceptedPaths(database)
    await _adopt_key(database, backup)
    for start in range(0, len(backup.runs), _BATCH):
        await _restore_runs(database, history, backup.runs[start : start + _BATCH])
    await Labels(database).restore(backup.labels)
    await DriftStore(database).restore(backup.drift)
    await ProblemStore(database).restore(backup.problems)
    transaction = database.transaction()
    for path in backup.paths:
        paths.add(transaction, path)
    for saved in backup.runs:
        runs.unpin(transaction, saved.record.id, _HOLDER)
    await transaction.commit()


def _saved(stored: Stored, *, reviewed_alone: bool) -> SavedRun:
    fields = {name: value.decode() for name, value in stored.fields.items()}
    return SavedRun(record=stored.record, stored_microsecond=stored.at, fields=fields, reviewed_alone=reviewed_alone)


async def _adopt_key(database: Database, backup: Backup) -> None:
    key, former, transaction = database.key("redaction-key"), list(backup.former_redaction_keys), database.transaction()
    if (present := await database.redis.get(key)) not in (None, backup.redaction_key):
        for path in await AcceptedPaths(database).all():
            if path not in backup.paths and PLACEHOLDER.search(msgspec.json.encode(path.calls).decode()):
                raise InputError(
                    f"the backup has another redaction key, under which the path accepted from run "
                    f"{path.trajectory_id} would stop matching. Withdraw that path, or import into another --namespace"
                )
        former.append(present)
    transaction.add("SET", key, backup.redaction_key)
    if former:
        transaction.add("SADD", database.key(FORMER_KEYS), *former)
    await transaction.commit()


async def _restore_runs(database: Database, history: History, batch: list[SavedRun]) -> None:
    """Where a run is present, its own fields stay."""
    runs, saved = Runs(database), {run.record.id: run.stored() for run in batch}
    transaction = database.transaction()
    for run in batch:
        runs.pin(transaction, run.record.id, _HOLDER)  # It may be too old to stay until its labels pin it.
        if run.reviewed_alone:
            runs.pin(transaction, run.record.id, decisions.HOLDER)
    await transaction.commit()
    while missing := saved.keys() - set(await history.recall(list(saved), seconds=0)):
        transaction = database.transaction()
        for run_id in missing:
            runs.put(transaction, saved[run_id])
        if not await transaction.commit():
            break
    await history.amend(
        list(saved), lambda own: {name: value for name, value in saved[own.id].fields.items() if name not in own.fields}
    )
