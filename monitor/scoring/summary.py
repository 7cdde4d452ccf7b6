"""Totals over a set of scored runs: the `summary` of `eval --json`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from monitor.scoring.outcomes import outcome, pass_k
from monitor.trajectory import Answer, Record, Trajectory

LARGEST_K = 20


class TaskSummary(Record, kw_only=True):
    task: str
    runs: int
    passed: int
    failing: tuple[str, ...]  # Ids of runs, as is the next.
    unknown: tuple[str, ...]
    pass_k: dict[int, float]


class CheckSummary(Record, kw_only=True):
    """Counts of runs, for one check or rule."""

    flagged: int
    noted: int
    undecided: int


class VersionSummary(Record, kw_only=True):
    """Counts of runs, for one version of one agent."""

    agent: str
    version: str | None
    runs: int
    flagged: int
    passed: int
    failed: int
    unknown: int
    checks: dict[str, CheckSummary]
    pass_k: dict[int, float]


class Summary(Record, kw_only=True):
    """Counts are of runs. Means and pass^k leave out what is unknown, and are None or empty without data."""

    runs: int
    flagged: int
    with_gaps: int
    passed: int
    failed: int
    unknown: int
    checks: dict[str, CheckSummary]
    verdicts: dict[str, dict[Answer, int]]  # By "rubric/criterion".
    compared: int  # Runs that have a reference.
    matched: int
    precision: float | None
    recall: float | None
    name_recall: float | None
    pass_k: dict[int, float]
    tasks: tuple[TaskSummary, ...]
    versions: tuple[VersionSummary, ...] = ()  # In the order in which they first ran.


def summarize(runs: Sequence[Trajectory]) -> Summary:
    outcomes = Counter(outcome(run) for run in runs)
    matches = [run.match for run in runs if run.match is not None]
    tasks = by_task(runs)
    verdicts: dict[str, Counter[Answer]] = defaultdict(Counter)
    for verdict in (verdict for run in runs for verdict in run.verdicts):
        verdicts[f"{verdict.rubric}/{verdict.criterion}"][verdict.verdict] += 1
    return Summary(
        runs=len(runs),
        flagged=sum(run.flagged for run in runs),
        with_gaps=sum(bool(run.gaps) for run in runs),
        passed=outcomes[True],
        failed=outcomes[False],
        unknown=outcomes[None],
        checks=_checks(runs),
        verdicts={name: dict(counts) for name, counts in verdicts.items()},
        compared=len(matches),
        matched=sum(match.matched is True for match in matches),
        precision=_mean(match.precision for match in matches),
        recall=_mean(match.recall for match in matches),
        name_recall=_mean(match.name_recall for match in matches),
        pass_k=_pass_k(tasks.values()),
        tasks=tuple(_task(task, trials) for task, trials in tasks.items()),
        versions=tuple(map(_version, _by_version(runs))),
    )


def by_task(runs: Iterable[Trajectory]) -> dict[str, list[Trajectory]]:
    tasks: dict[str, list[Trajectory]] = {}
    for run in runs:
        if run.task is not None:
            tasks.setdefault(run.task, []).append(run)
    return tasks


def _by_version(runs: Sequence[Trajectory]) -> Iterable[list[Trajectory]]:
    """By the time of each version's first run. Unless all runs have a time, the order of the files stands for it."""
    versions: dict[tuple[str, str | None], list[Trajectory]] = {}
    for run in sorted(runs, key=lambda run: run.started or "") if all(run.started for run in runs) else runs:
        versions.setdefault((run.agent, run.version), []).append(run)
    return versions.values()


def _version(runs: Sequence[Trajectory]) -> VersionSummary:
    outcomes = Counter(outcome(run) for run in runs)
    return VersionSummary(
        agent=runs[0].agent,
        version=runs[0].version,
        runs=len(runs),
        flagged=sum(run.flagged for run in runs),
        passed=outcomes[True],
        failed=outcomes[False],
        unknown=outcomes[None],
        checks=_checks(runs),
        pass_k=_pass_k(by_task(runs).values()),
    )


def _task(task: str, runs: Sequence[Trajectory]) -> TaskSummary:
    return TaskSummary(
        task=task,
        runs=len(runs),
        passed=sum(outcome(run) is True for run in runs),
        failing=tuple(run.id for run in runs if outcome(run) is False),
        unknown=tuple(run.id for run in runs if outcome(run) is None),
        pass_k=_pass_k([runs]),
    )


def _pass_k(tasks: Iterable[Sequence[Trajectory]]) -> dict[int, float]:
    known = [[passed for passed in map(outcome, runs) if passed is not None] for runs in tasks]
    return {k: chance for k in range(1, LARGEST_K + 1) if (chance := pass_k(known, k)) is not None}


def _checks(runs: Sequence[Trajectory]) -> dict[str, CheckSummary]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for run in runs:
        answers: set[tuple[str, str]] = {(finding.check, finding.severity) for finding in run.findings}
        for check, answer in answers | {(item.check, "undecided") for item in run.undecided}:
            counts[check][answer] += 1
    return {
        check: CheckSummary(flagged=count["flag"], noted=count["note"], undecided=count["undecided"])
        for check, count in sorted(counts.items())
    }


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
