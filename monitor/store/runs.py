"""Recent runs in Redis, where every change to a run is written first.

A run is a hash. Its `record` never changes; what is learned later (verdicts, late spans, reviews, feedback) lies in
fields of its own, so that no two writers overwrite each other and two copies of a run merge field by field. Every
write also moves the run to the end of the feed, from which history copies it to SQL.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec
import zstandard
from msgspec import structs

from monitor import codec, faults, zstd
from monitor.store.database import Database, digest
from monitor.store.transaction import PROCEDURES, Argument, Transaction
from monitor.trajectory import Feedback, Finding, Gap, Judging, Record, Review, Trajectory, Verdict

LABELLED = "labelled"  # The field that says that a run has labels.
# Every job ends in `set_judging`, which releases its hold. This frees the runs of a job that was damaged or deleted.
_JOB_HOLD_SECONDS = 7 * 86400
# Fields that serve Redis's retention, and say nothing about the run. Those of format 1 start with `in`.
_BOOKKEEPING, _BOOKKEEPING_PREFIXES = {"record", "stored", "changed", "bytes", "flagged", "in"}, ("hold:", "in:")

_KEPT = f"""#!lua flags=no-writes
{PROCEDURES}
local kept = {{}}
for _, id in ipairs(ARGV) do
  if is_kept(id) then kept[#kept + 1] = id end
end
return kept
"""

_Value = TypeVar("_Value")
_encode = msgspec.json.Encoder().encode
# Compression is the largest cost of storing a run. This is a seventh faster than plain level 1, and 2% larger.
_FAST = zstandard.ZstdCompressionParameters.from_level(1, min_match=7, hash_log=12)
_compress = zstandard.ZstdCompressor(compression_params=_FAST).compress


class StoredJudging(Record):
    """What became of a run under one rubric, after it was stored."""

    judging: Judging
    verdicts: tuple[Verdict, ...]
    at: float | None = None  # Format 1 did not record it.


class StoredFeedback(Feedback, kw_only=True):
    """Feedback on a stored run."""

    received: float  # Of two values from one source, the one received later stands.
    at: float  # When it was put on the run.


class Ending(Record):
    """What a run's agent span says, if it came after the run was stored."""

    agent: str  # Empty if the span names none.
    user_id: str | None
    conversation_id: str | None
    error: str | None
    findings: tuple[Finding, ...]  # That the run failed.

    @classmethod
    def of(cls, top: Trajectory) -> "Ending":
        """From the span, read and checked as if it were a whole run."""
        failed = tuple(finding for finding in top.findings if finding.check == "run_failed")
        return cls(top.agent, top.user_id, top.conversation_id, top.error, failed)

    def applied_to(self, run: Trajectory) -> Trajectory:
        findings = () if run.error else self.findings
        return structs.replace(
            run,
            agent=self.agent or run.agent,
            user_id=run.user_id or self.user_id,
            conversation_id=run.conversation_id or self.conversation_id,
            error=run.error or self.error,
            findings=(*run.findings, *findings),
            undecided=tuple(each for each in run.undecided if each.check != "run_failed"),
            flagged=run.flagged or any(finding.severity == "flag" for finding in findings),
        )


class Stored(Record):
    """A run as it was read, from Redis or from history."""

    record: Trajectory  # As it was first stored.
    at: int  # The microsecond at which that was.
    fields: dict[str, bytes]  # What was learned later.
    changed: int | None = None  # Its position in the feed, if Redis holds it.

    @classmethod
    def decode(cls, hash_fields: Mapping[bytes, bytes]) -> "Stored":
        fields = {name.decode(): value for name, value in hash_fields.items()}
        later = {
            name: value
            for name, value in fields.items()
            if name not in _BOOKKEEPING and not name.startswith(_BOOKKEEPING_PREFIXES)
        }
        record = codec.decode(zstd.decompress(fields["record"]))
        return cls(record, int(fields["stored"]), later, int(fields.get("changed", 0)))

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def agent(self) -> str:
        return self.trajectory().agent if "ending" in self.fields else self.record.agent

    @property
    def late_spans(self) -> int:
        return int(self.fields.get("late", 0))

    def with_fields(self, fields: Mapping[str, bytes]) -> "Stored":
        return structs.replace(self, fields={**self.fields, **fields})

    def values(self, prefix: str, kind: type[_Value]) -> list[_Value]:
        """The fields whose names start with `prefix`, decoded, in the order of their names."""
        names = sorted(name for name in self.fields if name.startswith(prefix))
        return [msgspec.json.decode(self.fields[name], type=kind) for name in names]

    def judged(self) -> list[StoredJudging]:
        return self.values("judging:", StoredJudging)

    def reviews(self) -> list[Review]:
        """Oldest first."""
        return sorted(self.values("review:", Review), key=lambda review: review.at)

    def flagged_at(self, cause: faults.Cause) -> int:
        """The microsecond from which a reviewer could have seen this fault."""
        times = [judged.at for judged in self.judged() if judged.at and judged.judging.rubric == cause.rubric]
        times += [
            each.at for each in self.values("feedback:", StoredFeedback) if faults.FEEDBACK + each.name == cause.check
        ]
        return round(times[0] * 1e6) if times else self.at

    def trajectory(self) -> Trajectory:
        """The run with all that was learned since."""
        run = self.record
        if not self.fields:
            return run
        for ending in self.values("ending", Ending):
            run = ending.applied_to(run)
        judgings, verdicts, gaps = {judging.rubric: judging for judging in run.judging}, run.verdicts, run.gaps
        for judged in self.judged():
            judgings.pop(None, None)
            judgings[judged.judging.rubric] = judged.judging
            verdicts = (*(v for v in verdicts if v.rubric != judged.judging.rubric), *judged.verdicts)
        if late := self.late_spans:
            message = f"{late} of this run's spans came after it was stored, and are not in it."
            gaps += (Gap(kind="late_spans", message=message, fix="Raise --settle or --idle.", hides_calls=True),)
        run = structs.replace(
            run,
            judging=tuple(judgings.values()),
            verdicts=verdicts,
            gaps=gaps,
            flagged=run.flagged or any(map(faults.flags, verdicts)),
        )
        return faults.with_reviews(faults.with_feedback(run, self.values("feedback:", Feedback)), self.reviews())


def review_field(review: Review) -> dict[str, bytes]:
    return {f"review:{review.at}": _encode(review)}


def judged_field(judged: StoredJudging) -> dict[str, bytes]:
    return {f"judging:{judged.judging.rubric}": _encode(judged)}


def hold_field(holder: str, until: float) -> dict[str, bytes]:
    """Keeps a run from retention for a while. Unlike a pin, a hold lapses if its holder never lets go."""
    return {_hold(holder): str(until).encode()}


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.prefix = database.key("run", "")
        self.pins_key = database.key("pins")  # A sorted set of "run-id holder", all scored 0.

    def add(self, transaction: Transaction, runs: Sequence[Trajectory], now: float) -> None:
        """A run that is already stored breaks the transaction, with its id as the tag."""
        for order, run in enumerate(runs):
            self.put(transaction, Stored(run, round(now * 1e6) + order, {}))
            self.hold_for_jobs(transaction, run, now)

    def put(self, transaction: Transaction, stored: Stored) -> None:
        """Stores a run with its later fields. If Redis has it, that breaks the transaction, with its id as the tag."""
        key, run = self.prefix + stored.id, stored.trajectory()
        # At the cap a clean run goes within seconds, and a late agent span would find no run for its user and error.
        queue = "flagged" if run.flagged or _lacks_agent_span(run) else "clean"
        transaction.expect("EXISTS", key, reply=0, tag=stored.id)
        transaction.add("STORE_RUN", key, stored.id, queue, stored.at, _compress(codec.encode(stored.record)))
        if stored.fields:
            self.amend(transaction, stored.id, stored.fields)

    def amend(self, transaction: Transaction, run_id: str, fields: Mapping[str, bytes]) -> None:
        """Sets later fields. Harmless if Redis does not hold the run."""
        pairs: list[Argument] = []
        for field in fields.items():
            pairs += field
        transaction.add("AMEND_RUN", self.prefix + run_id, run_id, *pairs)

    def drop(self, transaction: Transaction, run_id: str) -> None:
        """Removes a run from Redis, whatever keeps it."""
        transaction.add("DROP_RUN", self.prefix + run_id, run_id)

    def mark_late(self, transaction: Transaction, run_id: str, spans: int) -> None:
        """A run that is gone breaks the transaction, with its id as the tag."""
        self.expect_stored(transaction, run_id)
        transaction.add("HINCRBY", self.prefix + run_id, "late", spans)
        self.amend(transaction, run_id, {})

    def set_ending(self, transaction: Transaction, run_id: str, ending: Ending) -> None:
        flagged = {"flagged": b"1"} if any(finding.severity == "flag" for finding in ending.findings) else {}
        self.amend(transaction, run_id, {"ending": _encode(ending)} | flagged)

    async def set_judging(
        self, transaction: Transaction, run_id: str, judging: Judging, verdicts: Sequence[Verdict] = ()
    ) -> bool:
        """Replaces the run's judging and verdicts for one rubric. False, adding nothing, if the run is gone."""
        reads = self._database.redis.pipeline(transaction=False)
        exists, (seconds, microseconds) = await reads.exists(self.prefix + run_id).time().execute()
        if not exists:
            return False
        now, holder = seconds + microseconds / 1e6, _job(judging.rubric)
        self.expect_stored(transaction, run_id)
        flagged = {"flagged": b"1"} if any(map(faults.flags, verdicts)) else {}
        self.amend(transaction, run_id, judged_field(StoredJudging(judging, tuple(verdicts), now)) | flagged)
        if judging.state == "queued":
            self.amend(transaction, run_id, hold_field(holder, now + _JOB_HOLD_SECONDS))
        else:
            self.release(transaction, run_id, holder)
        return True

    def release(self, transaction: Transaction, run_id: str, holder: str) -> None:
        """Ends a hold that `hold_field` made."""
        transaction.add("HDEL", self.prefix + run_id, _hold(holder))
        self._reconsider(transaction, run_id)

    def expect_stored(self, transaction: Transaction, run_id: str) -> None:
        """Breaks the transaction, with the run's id as the tag, if Redis does not hold the run."""
        transaction.expect("EXISTS", self.prefix + run_id, reply=1, tag=run_id)

    def expect_unchanged(self, transaction: Transaction, stored: Stored) -> None:
        """Breaks the transaction, with the run's id as the tag, if the run has changed or gone since it was read."""
        self.expect_stored(transaction, stored.id)
        transaction.expect("HGET", self.prefix + stored.id, "changed", reply=stored.changed or None, tag=stored.id)

    def hold_for_jobs(self, transaction: Transaction, run: Trajectory, now: float) -> None:
        """Retention drops clean runs first. If it took sampled ones, only the flagged would get their verdicts."""
        for judging in run.judging:
            if judging.state == "queued":
                self.amend(transaction, run.id, hold_field(_job(judging.rubric), now + _JOB_HOLD_SECONDS))

    def hold_while_listed(self, transaction: Transaction, run_id: str, holder: str, key: str) -> None:
        """Keeps a run from retention for as long as this list of run ids names it."""
        self.amend(transaction, run_id, {_hold(holder): key.encode()})

    def pin(self, transaction: Transaction, run_id: str, holder: str) -> None:
        """Keeps a run from retention, here and in history, until each holder has let go. Harmless if it is gone."""
        transaction.add("ZADD", self.pins_key, 0, _pin(run_id, holder))

    def unpin(self, transaction: Transaction, run_id: str, holder: str) -> None:
        transaction.add("ZREM", self.pins_key, _pin(run_id, holder))
        self._reconsider(transaction, run_id)

    async def is_pinned(self, run_id: str, holder: str) -> bool:
        return await self._database.redis.zscore(self.pins_key, _pin(run_id, holder)) is not None

    async def kept(self, run_ids: Sequence[str]) -> set[str]:
        """Those that a pin or a hold keeps from retention."""
        script = self._database.redis.register_script(_KEPT)
        return set(map(bytes.decode, await script([self._database.key("format")], run_ids)))

    async def stored_bytes(self) -> int:
        return int(await self._database.redis.get(self._database.key("stored-bytes")) or 0)

    async def get(self, run_id: str) -> Trajectory | None:
        return next(iter(await self.get_many([run_id])), None)

    async def get_many(self, run_ids: Iterable[str]) -> list[Trajectory]:
        """In the order asked, without those that are gone."""
        return [stored.trajectory() for stored in (await self.read_many(run_ids)).values()]

    async def read(self, run_id: str) -> Stored | None:
        return (await self.read_many([run_id])).get(run_id)

    async def read_many(self, run_ids: Iterable[str]) -> dict[str, Stored]:
        return {run_id: Stored.decode(fields) for run_id, fields in (await self.hashes(run_ids)).items()}

    async def hashes(self, run_ids: Iterable[str]) -> dict[str, dict[bytes, bytes]]:
        """Undecoded, for a caller that decodes many of them away from the event loop."""
        reads, asked = self._database.redis.pipeline(transaction=False), list(run_ids)
        for run_id in asked:
            reads.hgetall(self.prefix + run_id)
        return {run_id: fields for run_id, fields in zip(asked, await reads.execute(), strict=True) if fields}

    def _reconsider(self, transaction: Transaction, run_id: str) -> None:
        """If retention has set the run aside as kept, it looks again at its next sweep."""
        transaction.add("ZADD", self._database.key("retention", "held"), "XX", 0, run_id)


def _lacks_agent_span(run: Trajectory) -> bool:
    return any(
        gap.kind == "sealed" or (gap.kind == "missing_spans" and "run_failed" in gap.disables) for gap in run.gaps
    )


def _pin(run_id: str, holder: str) -> str:
    return f"{run_id} {digest(holder)}"


def _hold(holder: str) -> str:
    return f"hold:{digest(holder)}"


def _job(rubric: str | None) -> str:
    return f"job {rubric}"
