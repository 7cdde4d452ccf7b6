"""Metrics of runs that name a task: synthetic probes. Counts add up across replicas; pass^k derives from them."""

import time
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace
from prometheus_client import Counter, Summary

from monitor import faults, scoring
from monitor.metrics.labels import LABELS, OF_RUN, OTHER, label
from monitor.trajectory import Judging, Trajectory, Verdict

MOST_TASKS = 200
RETIRED_AFTER_SECONDS = 86_400

_BY_TASK = [*OF_RUN, "task"]
_WORDS = {True: "pass", False: "fail", None: "unknown"}

RUNS = LABELS.track(Counter("toolwatch_task_runs", "Runs of a task, by outcome.", [*_BY_TASK, "outcome"]))
MATCHES = LABELS.track(
    Counter("toolwatch_task_matches", "Runs compared with their reference and end state.", [*_BY_TASK, "outcome"])
)
PRECISION = LABELS.track(Summary("toolwatch_task_precision", "Share of a run's calls that were expected.", _BY_TASK))
RECALL = LABELS.track(Summary("toolwatch_task_recall", "Share of the expected calls that a run made.", _BY_TASK))
NAME_RECALL = LABELS.track(Summary("toolwatch_task_name_recall", "Recall by the names of tools alone.", _BY_TASK))


class TaskLabels:
    """Caps the `task` label. A task that has not run for a day gives its place to a new one."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last_seen: dict[str, float] = {}  # Oldest first.

    def of(self, task: str) -> str:
        task, now = label(task), self._clock()
        if self._last_seen.pop(task, None) is None and len(self._last_seen) >= MOST_TASKS:
            oldest, seen = next(iter(self._last_seen.items()))
            if now - seen < RETIRED_AFTER_SECONDS:
                return OTHER
            del self._last_seen[oldest]
            for metric in (RUNS, MATCHES, PRECISION, RECALL, NAME_RECALL):
                metric.remove_by_labels({"task": oldest})
        self._last_seen[task] = now
        return task


_TASKS = TaskLabels()


def count(runs: Iterable[Trajectory]) -> None:
    """Counts runs as they are stored. One whose outcome rests on the judge is left to `count_judged`."""
    for run in runs:
        if run.task is None:
            continue
        labels = (*LABELS.of_run(run), _TASKS.of(run.task))
        if not _awaits_verdicts(run):
            _add(RUNS, labels, scoring.outcome(run))
        if match := run.match:
            _add(MATCHES, labels, match.matched)
            for metric, value in (
                (PRECISION, match.precision),
                (RECALL, match.recall),
                (NAME_RECALL, match.name_recall),
            ):
                if value is not None:
                    metric.labels(*labels).observe(value)


def count_judged(run: Trajectory, judging: Judging, verdicts: Sequence[Verdict]) -> None:
    """Counts a run, given as it was before this judging, if this is the last that it waited for."""
    run = _without_feedback(run)
    others = (other for other in run.judging if other.rubric != judging.rubric)
    after = replace(run, judging=(*others, judging), verdicts=(*run.verdicts, *verdicts))
    if _awaits_verdicts(run) and not _awaits_verdicts(after):
        count([after])


def _without_feedback(run: Trajectory) -> Trajectory:
    """A task's outcome must not depend on whether feedback came before the verdict."""
    asked = {judging.rubric for judging in run.judging if judging.reason == "feedback"}
    return replace(
        run,
        findings=tuple(finding for finding in run.findings if not finding.check.startswith(faults.FEEDBACK)),
        judging=tuple(judging for judging in run.judging if judging.rubric not in asked),
        verdicts=tuple(verdict for verdict in run.verdicts if verdict.rubric not in asked),
    )


def _awaits_verdicts(run: Trajectory) -> bool:
    """A run judged on request, or with its conversation, may wait for ever, so it is counted without them.

    One that is requeued was counted when its judging failed.
    """
    if run.success is not None or run.match is not None or any(item.severity == "flag" for item in run.findings):
        return False
    unawaited = ("requested", "requeued", "conversation")
    return any(item.state == "queued" and not item.reason.startswith(unawaited) for item in run.judging)


def _add(counter: Counter, labels: tuple[str, ...], passed: bool | None) -> None:
    # The other outcomes start at 0, so that a task's first failure shows as an increase.
    for outcome, word in _WORDS.items():
        counter.labels(*labels, word).inc(outcome is passed)
