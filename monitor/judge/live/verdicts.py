"""Ends a job. One transaction stores its verdicts, counts them, and takes the job off the queue."""

from collections.abc import Sequence

from msgspec import structs

from monitor import faults
from monitor.judge import conversation
from monitor.judge.asking import Assessment
from monitor.judge.decisions import CHOSEN, judged_before, verdicts_under
from monitor.judge.live import metrics
from monitor.judge.live.audits import Audits
from monitor.judge.live.calibration import Calibration
from monitor.judge.live.jobs import CLOSED, DeadLetter, Job, JobDelivery, Jobs
from monitor.judge.live.labels import Labels
from monitor.judge.live.sampling_metrics import LOST
from monitor.judge.live.ungrouped import Ungrouped
from monitor.metrics import grades, tasks
from monitor.runtime.export import Exporter
from monitor.store.database import Database
from monitor.store.runs import Runs
from monitor.store.transaction import Transaction
from monitor.trajectory import Trajectory

_Written = list[tuple[Trajectory, Assessment]]  # Each run as it was before.


class Recorder:
    def __init__(self, database: Database, exporter: Exporter) -> None:
        self._database, self._exporter = database, exporter
        self._jobs, self._runs, self._labels = Jobs(database), Runs(database), Labels(database)
        self._calibration, self._audits, self._ungrouped = Calibration(database), Audits(database), Ungrouped(database)

    async def drop(self, delivery: JobDelivery, outcome: str) -> None:
        """Removes an entry for which there is nothing to record."""
        transaction = self._database.transaction()
        if outcome == "undecodable":
            self._jobs.add_dead_letter(
                transaction, DeadLetter(None, outcome, f"Entry {delivery.id.decode()} is not a job.")
            )
        if outcome == "duplicate":
            self._jobs.discard(transaction, delivery)
        else:
            self._jobs.close(transaction, delivery)
        if await transaction.commit():
            return await self.drop(delivery, "duplicate")
        metrics.JOBS.labels(outcome).inc()
        LOST.inc(outcome == "run_gone")
        return None

    async def record(self, delivery: JobDelivery, job: Job, turns: Sequence[Trajectory], result: Assessment) -> None:
        judging = structs.replace(result.judging, chance=job.chance)
        if judging.state == "judged":
            judging = structs.replace(judging, reason=job.reason, message=CHOSEN.get(job.reason, ""))
        shares = conversation.split_by_turn(structs.replace(result, judging=judging), turns)
        while True:
            if not await self._runs.read(job.run_ids[-1]):
                return await self.drop(delivery, "run_gone")
            transaction = self._database.transaction()
            self._jobs.close(transaction, delivery)
            if judging.state == "failed":
                self._jobs.add_dead_letter(transaction, DeadLetter(job, judging.reason, judging.message))
            written = await self._write(transaction, job, dict(zip((turn.id for turn in turns), shares, strict=True)))
            if CLOSED in (broken := await transaction.commit()):
                return await self.drop(delivery, "duplicate")
            if not broken:
                metrics.JOBS.labels(judging.reason if judging.state == "skipped" else judging.state).inc()
                return self._report(job, written)

    async def _write(self, transaction: Transaction, job: Job, shares: dict[str, Assessment]) -> _Written:
        written, now = [], await self._database.now()
        for run in await self._runs.get_many(shares):
            share, earlier = shares[run.id], judged_before(run, job.rubric)
            if earlier and (
                share.judging.state != "judged" or (not share.verdicts and verdicts_under(run, job.rubric))
            ):
                continue  # A failed or skipped job must not erase earlier verdicts.
            judging = share.judging
            # Judged again, a run keeps its place in the sample. A conversation has only one, with its verdicts.
            if earlier and job.chance is None and bool(share.verdicts) == bool(verdicts_under(run, job.rubric)):
                judging = structs.replace(
                    judging, reason=earlier.reason, message=earlier.message, chance=earlier.chance
                )
            await self._runs.set_judging(transaction, run.id, judging, share.verdicts)
            if any(map(faults.flags, share.verdicts)):
                self._ungrouped.add(transaction, run, job.rubric, now)
            if share.verdicts:
                await self._labels.add_verdicts(transaction, run.id, share.verdicts, now)
                if job.chance:
                    self._calibration.add(transaction, run, share.verdicts, job.chance, now)
                    self._audits.add(transaction, run, job.rubric, job.chance, now)
            written.append((run, structs.replace(share, judging=judging)))
        return written

    def _report(self, job: Job, written: _Written) -> None:
        for run, share in written:
            tasks.count_judged(run, share.judging, share.verdicts)
            if run.id == job.run_ids[-1]:
                self._exporter.verdicts(run, share.judging, share.verdicts)
            if job.reason == "feedback":
                continue  # Alerts rest on these counts, which must not fall just because more users send feedback.
            metrics.count_in_sample(run, share.verdicts, job.chance)
            if not verdicts_under(run, job.rubric):
                metrics.count_verdicts(run, share.verdicts)
            if not judged_before(run, job.rubric) and _grades_calls(run, job.rubric):
                grades.count(run, "judge", share.judging.call_grades)


def _grades_calls(run: Trajectory, rubric: str) -> bool:
    """Whether this is the one rubric whose call grades count for tool accuracy, so that no call counts twice."""
    active = [j for j in run.judging if j.state in ("queued", "judged") and j.reason != "feedback"]
    latecomers = ("requested", "requeued")  # Another rubric may have counted the calls in the meantime.
    first = min(active, key=lambda j: (j.reason in latecomers, j.reason.startswith("conversation")), default=None)
    return first is None or first.rubric == rubric
