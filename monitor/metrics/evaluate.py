"""Metrics of the `evaluate` role. Counters move after a commit, so each run moves them once."""

import collections
from collections.abc import Sequence
from typing import get_args

from prometheus_client import Counter, Gauge

from monitor import scoring
from monitor.metrics import grades
from monitor.metrics.labels import LABELS, OF_RUN, label
from monitor.metrics.usage import Usage
from monitor.rubric import Rubric
from monitor.trajectory import Approval, Call, Grade, Status, Trajectory


def _counter(name: str, about: str, *labels: str) -> Counter:
    return LABELS.track(Counter(f"toolwatch_{name}", about, [*OF_RUN, *labels]))


TRAJECTORIES = _counter("trajectories", "Stored runs. `flagged` is by checks and rules.", "flagged")
CALLS = _counter("tool_calls", "Tool calls, by how they ended.", "tool", "status")
APPROVALS = _counter("approvals", "Calls put to a person, and what was decided.", "tool", "decision")
FINDINGS = _counter("findings", "Findings of checks and rules.", "check")
VIOLATIONS = _counter("rule_violations", "Runs that broke a rule whose severity is flag or page.", "rule")
UNDECIDED = _counter("undecided_checks", "Times that a check or rule applied but could not answer.", "check")
GAPS = _counter("gaps", "Runs with missing or damaged telemetry.", "kind")

SPOOL_BYTES = Gauge("toolwatch_spool_bytes", "Bytes of spans that wait in Redis.")
SPOOL_LIMIT = Gauge("toolwatch_spool_limit_bytes", "Spool size at which receivers refuse.")
OVERDUE = Gauge("toolwatch_spool_overdue_traces", "Traces that are due and not yet taken by an evaluator.")
LAG = Gauge("toolwatch_spool_lag_seconds", "How long the oldest of those has been due.")
MAY_EVICT = Gauge("toolwatch_redis_may_evict", "1 while Redis is set to delete keys when it is full.")
STORED_BYTES = Gauge("toolwatch_stored_bytes", "Bytes of Redis that stored runs take.")
EXPIRED = Counter("toolwatch_runs_expired", "Runs dropped by retention.", ["reason"])


def count(runs: Sequence[Trajectory], rubrics: Sequence[Rubric]) -> None:
    """Sums a batch before it touches Prometheus, whose label look-up costs more than the rest of this."""
    sums = collections.Counter[tuple[Counter, tuple[str, ...]]]()
    graded = collections.Counter[tuple[tuple[str, ...], str, str, str]]()
    rules_of: dict[tuple[str, ...], set[str]] = {}
    usage = Usage()
    for run in runs:
        who = LABELS.of_run(run)
        if who not in rules_of:
            rules_of[who] = {rule.name for rubric in rubrics if rubric.applies(run) for rule in rubric.rules}
        tools = grades.tool_labels(run, who[0])
        usage.add(run, who, tools)
        sums[TRAJECTORIES, (*who, "true" if run.flagged else "false")] += 1
        for tool, call in zip(tools, run.calls, strict=True):
            if not call.is_pending:
                sums[CALLS, (*who, tool, call.status)] += 1
            if (call.is_pending or call.approval) and not call.resumed:
                sums[APPROVALS, (*who, tool, "requested")] += 1
            if call.approval:
                sums[APPROVALS, (*who, tool, call.approval)] += 1
        for basis, call_grades in scoring.call_grades(run).items():
            for tool, call, grade in zip(tools, run.calls, call_grades, strict=True):
                if _is_graded_here(call, grade):
                    graded[who, tool, basis, grade] += 1
        for finding in run.findings:
            sums[FINDINGS, (*who, label(finding.check))] += 1
        for rule in {finding.check for finding in run.findings if finding.severity == "flag"} & rules_of[who]:
            sums[VIOLATIONS, (*who, label(rule))] += 1
        for undecided in run.undecided:
            sums[UNDECIDED, (*who, label(undecided.check))] += 1
        for kind in {gap.kind for gap in run.gaps}:
            sums[GAPS, (*who, kind)] += 1

    usage.count()
    _start_at_zero(rules_of, [labels[:-1] for metric, labels in sums if metric is CALLS])
    for (metric, labels), amount in sums.items():
        metric.labels(*labels).inc(amount)
        for decision in get_args(Approval) if metric is APPROVALS else ():
            APPROVALS.labels(*labels[:-1], decision)
    for key, amount in graded.items():
        grades.add(*key, amount)


def _is_graded_here(call: Call, grade: Grade) -> bool:
    """A call that paused is graded in the run that has its findings."""
    return grade == "fail" or call.first_seen_in is None


def _start_at_zero(rules_of: dict[tuple[str, ...], set[str]], tools: list[tuple[str, ...]]) -> None:
    """A series that first appears at 1 shows no increase, and the first violation is the one to alert on."""
    for who, rules in rules_of.items():
        for flagged in ("true", "false"):
            TRAJECTORIES.labels(*who, flagged)
        for check in (*scoring.CHECKS, "reference", *rules):
            FINDINGS.labels(*who, label(check))
        for rule in rules:
            VIOLATIONS.labels(*who, label(rule))
    for labels in tools:
        for status in get_args(Status):
            CALLS.labels(*labels, status)
