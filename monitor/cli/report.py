"""The result of `eval`, as text for people."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

import click

from monitor.cli.gate import Result, Threshold
from monitor.cli.terminal import counted, plain
from monitor.scoring import outcome
from monitor.scoring.outcomes import undecided_rules
from monitor.scoring.summary import Summary
from monitor.trajectory import Answer, Trajectory

MOST_ROWS = 50
MOST_REASONS = 5  # For one run.
MOST_FAILING = 8  # For one task.
MOST_K = 8

_OUTCOMES = {True: "pass", False: "FAIL", None: "unknown"}
_MATCHES = {True: "yes", False: "no", None: "unknown"}


def render(result: Result) -> Iterator[str]:
    """Lines, with the decision last, where the end of a CI log shows it."""
    runs, summary = result.trajectories, result.summary
    sections = (_runs(runs), _checks(runs, summary), _verdicts(runs, summary), _gaps(runs), _tasks(summary))
    for section in map(list, (*sections, _versions(summary))):
        if section:
            yield from (*section, "")
    yield from _totals(summary)
    for threshold in result.thresholds:
        mark = click.style("met   ", fg="green") if threshold.met else click.style("MISSED", fg="red")
        yield f"{mark}  {plain(describe(threshold))}"
    yield click.style(_decision(result), fg="red" if result.exit_status else "green", bold=True)


def needs_attention(run: Trajectory) -> bool:
    return run.flagged or outcome(run) is False


def reasons(run: Trajectory) -> list[str]:
    """Why a run failed, is flagged, or has no outcome; the weightiest first."""
    lines = ["success: The run states that it did not succeed."] if run.success is False else []
    remarks = [(item.severity, item.check, [item.call], item.message) for item in run.findings]
    remarks += [
        (item.severity, f"{item.rubric}/{item.criterion}", list(item.calls), item.reason)
        for item in run.verdicts
        if item.verdict == "fail"
    ]
    for severity, name, calls, message in sorted(remarks, key=lambda remark: remark[0] != "flag"):
        lines.append(f"{name}{' (note)' * (severity == 'note')}{_at(calls)}: {message}")
    told = any(finding.check == "reference" for finding in run.findings)
    if run.match and not run.match.matched and not told:
        lines.append(f"reference: {run.match.reason}")
    if outcome(run) is None and run.match is None:
        lines += [f"judge: {item.message or item.reason}" for item in run.judging if item.state == "failed"]
        lines += [
            f"{item.rubric}/{item.criterion} (unknown): {item.reason}"
            for item in run.verdicts
            if item.verdict == "unknown"
        ]
        if not run.has_content:
            lines.append("no content: The run has no messages, arguments or results to check.")
        lines += [f"gap: {gap.message}" for gap in run.gaps if gap.hides_calls]
        lines += [f"{item.check} (unknown){_at([item.call])}: {item.reason}" for item in undecided_rules(run)]
    return lines


def describe(threshold: Threshold) -> str:
    value = "cannot be measured" if threshold.value is None else f"is {threshold.value:.4g}"
    note = f" ({threshold.note})" if threshold.note else ""
    return f"{threshold.name} {value}; it must be {threshold.bound} {threshold.limit:g}{note}"


def _at(calls: Iterable[int | None]) -> str:
    numbers = [str(call) for call in calls if call is not None]
    return f", call {', '.join(numbers)}" if numbers else ""


def _runs(runs: Sequence[Trajectory]) -> Iterator[str]:
    if not runs:
        return
    shown = sorted(runs, key=lambda run: (not needs_attention(run), outcome(run) is not None))[:MOST_ROWS]
    columns = ["run", "agent", "outcome", "calls", "match", "precision", "recall"]
    rows = []
    for run in shown:
        result = _OUTCOMES[outcome(run)] + ", flagged" * (run.flagged and outcome(run) is not False)
        row = [run.id, run.agent, result, str(len(run.calls))]
        match = run.match
        rows.append(row + ([_MATCHES[match.matched], _share(match.precision), _share(match.recall)] if match else []))
    header, *lines = _table(columns[: max(map(len, rows))], rows)
    yield header
    for run, line in zip(shown, lines, strict=True):
        yield line
        why = reasons(run)
        yield from (f"    {plain(reason)}" for reason in why[:MOST_REASONS])
        yield from (f"    {line}" for line in _more(len(why) - MOST_REASONS))
    yield from _more(len(runs) - MOST_ROWS)


def _checks(runs: Sequence[Trajectory], summary: Summary) -> list[str]:
    doubts = Counter((item.check, item.reason) for run in runs for item in run.undecided)
    commonest = dict(doubt for doubt, _ in reversed(doubts.most_common()))
    rows = [
        [name, str(count.flagged), str(count.noted), str(count.undecided), commonest.get(name, "")]
        for name, count in summary.checks.items()
    ]
    return _table(["check or rule", "runs flagged", "noted", "undecided", "mostly because" if doubts else ""], rows)


def _verdicts(runs: Sequence[Trajectory], summary: Summary) -> Iterator[str]:
    answers = get_args(Answer)
    rows = [[name, *(str(counts.get(answer, 0)) for answer in answers)] for name, counts in summary.verdicts.items()]
    yield from _table(["criterion", *answers], rows)
    judgings = [judging for run in runs for judging in run.judging]
    if judgings:
        states = Counter(item.state if item.state == "judged" else f"{item.state} ({item.reason})" for item in judgings)
        tokens, dollars = sum(item.tokens or 0 for item in judgings), sum(item.cost_dollars or 0 for item in judgings)
        counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
        yield plain(f"Judge: {counts}; {tokens:,} tokens" + (f", ${dollars:.4f}" if dollars else ""))


def _gaps(runs: Sequence[Trajectory]) -> Iterator[str]:
    counts = Counter(kind for run in runs for kind in {gap.kind for gap in run.gaps})
    examples = {gap.kind: gap for run in reversed(runs) for gap in run.gaps}
    for kind, count in counts.most_common():
        yield plain(f"Gap in {counted(count, 'run')}: {examples[kind].message} {examples[kind].fix or ''}".rstrip())


def _tasks(summary: Summary) -> Iterator[str]:
    ks = list(summary.pass_k)[:MOST_K]
    worst_first = sorted(summary.tasks, key=lambda task: task.passed / task.runs)
    rows = [
        [
            task.task,
            f"{task.passed}/{task.runs}" + (f", {len(task.unknown)} unknown" if task.unknown else ""),
            *(_share(task.pass_k.get(k)) for k in ks),
            ", ".join([*task.failing[:MOST_FAILING], *_more(len(task.failing) - MOST_FAILING)]),
        ]
        for task in worst_first[:MOST_ROWS]
    ]
    yield from _table(["task", "passed", *(f"pass^{k}" for k in ks), "failing runs"], rows)
    yield from _more(len(worst_first) - MOST_ROWS)


def _versions(summary: Summary) -> Iterator[str]:
    """Shown when an agent has several."""
    if len({item.agent for item in summary.versions}) == len(summary.versions):
        return
    rows = [
        [
            item.agent,
            item.version or "unknown",
            *(f"{count:,}" for count in (item.runs, item.passed, item.failed, item.unknown, item.flagged)),
            ", ".join(f"{name} {check.flagged:,}" for name, check in item.checks.items() if check.flagged),
        ]
        for item in summary.versions[:MOST_ROWS]
    ]
    yield from _table(["agent", "version", "runs", "passed", "failed", "unknown", "flagged", "by"], rows)
    yield from _more(len(summary.versions) - MOST_ROWS)


def _totals(summary: Summary) -> Iterator[str]:
    outcomes = f"{summary.passed:,} passed, {summary.failed:,} failed, {summary.unknown:,} unknown"
    yield f"{counted(summary.runs, 'run')}: {outcomes}; {summary.flagged:,} flagged"
    if summary.compared:
        means = f"precision {_share(summary.precision)}, recall {_share(summary.recall)}"
        matched = f"{summary.matched:,} of {summary.compared:,} match their reference"
        yield f"{matched}; {means} (by name {_share(summary.name_recall)})"
    if summary.pass_k:
        figures = []
        for k, chance in list(summary.pass_k.items())[:MOST_K]:
            tasks = sum(k in task.pass_k for task in summary.tasks)
            figures.append(f"pass^{k} {_share(chance)}" + (f" (of {tasks})" if tasks < len(summary.tasks) else ""))
        yield f"{counted(len(summary.tasks), 'task')}: {', '.join(figures)}"


def _decision(result: Result) -> str:
    if result.problems:
        first, more = plain(result.problems[0]), len(result.problems) - 1
        return f"Incomplete: {first}" + (f" (and {more:,} more)" if more else "")
    if result.thresholds:
        return "Failed: a threshold is missed." if result.exit_status else "Passed: every threshold is met."
    if result.exit_status:
        return "Failed: a run is flagged or has failed."
    unknown = result.summary.unknown
    return "Passed: nothing is flagged" + (f", but {counted(unknown, 'run')} could not be decided." if unknown else ".")


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Nothing is wrapped or cut, so that an id can be copied out of a CI log."""
    if not rows:
        return []
    cells = [[plain(cell) for cell in row] for row in (header, *rows)]
    widths = [min(60, max(len(row[at]) for row in cells if at < len(row))) for at in range(len(header))]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return [click.style(lines[0], bold=True), *lines[1:]]


def _more(count: int) -> list[str]:
    return [f"... and {count:,} more; --json lists all"] if count > 0 else []


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
