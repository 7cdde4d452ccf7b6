"""The judge role: verdicts, model calls, the queue, the budget and calibration."""

from collections.abc import Callable, Iterable, Sequence
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from monitor.judge.errors import PROVIDER_ERRORS, REQUEST_ERRORS
from monitor.judge.live.budget import BudgetState
from monitor.judge.live.calibration import Report
from monitor.judge.live.jobs import QueueState
from monitor.judge.model import Usage
from monitor.metrics.labels import LABELS, OF_RUN, label
from monitor.metrics.snapshot import Snapshot, family
from monitor.rubric import Rubric
from monitor.trajectory import Answer, Trajectory, Verdict

_MOST_PASS_RATES = 300  # The most recently judged; each has up to six series.
_MOST_AGREEMENTS = 300
_OF_VERDICT = [*OF_RUN, "rubric", "criterion", "verdict"]
_OF_QUESTION = ["rubric", "rubric_version", "model", "criterion"]

_VERDICTS = LABELS.track(Counter("toolwatch_verdicts", "Verdicts, by criterion.", _OF_VERDICT))
_WEIGHTED = LABELS.track(
    Counter("toolwatch_verdicts_weighted", "Verdicts, each as 1 / its run's chance of being sampled.", _OF_VERDICT)
)
_SAMPLE_SIZE = LABELS.track(
    Counter("toolwatch_verdicts_sampled", "Passes and fails in the random sample.", [*OF_RUN, "rubric", "criterion"])
)
_SCORE = LABELS.track(
    Histogram(
        "toolwatch_judge_score",
        "The share of a judged run's decided criteria that passed.",
        ["agent", "rubric"],
        buckets=(0, 0.2, 0.4, 0.5, 0.6, 0.8, 0.9, 1),
    )
)
_CALLS = Counter("toolwatch_judge_calls", "Requests to the judge's model.", ["outcome"])
JOBS = Counter("toolwatch_judge_jobs", "Jobs that left the queue.", ["outcome"])
GROUPING = Counter("toolwatch_judge_grouping", "Failing verdicts that were put to the model for grouping.", ["outcome"])
_TOKENS = Counter("toolwatch_judge_tokens", "Tokens billed, those of useless replies included.")
_COST = Counter("toolwatch_judge_cost_dollars", "Dollars billed, for a model with a known price.")
_DURATION = Histogram(
    "toolwatch_judge_duration_seconds", "Time of one request.", buckets=(0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)
)
PAUSED = Gauge("toolwatch_judge_paused", "1 while this process holds back from a failing provider.")
_WAITING = Gauge("toolwatch_judge_queue_jobs", "Jobs waiting or being judged.")
_OLDEST = Gauge("toolwatch_judge_queue_oldest_seconds", "Age of the job at the head of the queue.")
_DEAD = Gauge("toolwatch_judge_dead_letters", "Jobs that failed for good, until `toolwatch requeue`.")
_BUDGET = Gauge("toolwatch_judge_budget_used_ratio", "Share of the budget spent in the last hour.", ["unit"])

for _outcome in ("ok", *PROVIDER_ERRORS, *REQUEST_ERRORS):
    _CALLS.labels(_outcome)
for _outcome in ("judged", "failed", "duplicate", "run_gone", "rubric_gone", "undecodable"):
    JOBS.labels(_outcome)
for _outcome in ("grouped", "ungrouped"):
    GROUPING.labels(_outcome)


_INFO, _CALIBRATION = Snapshot(), Snapshot()


def prepare(run: Trajectory, rubric: Rubric) -> None:
    """A series that is first scraped at 1 shows no increase, so these start at 0 before any verdict."""
    who = LABELS.of_run(run)
    _SCORE.labels(who[0], rubric.name)
    for criterion in rubric.criteria:
        _SAMPLE_SIZE.labels(*who, rubric.name, criterion.name)
        for answer in get_args(Answer):
            for counter in (_VERDICTS, _WEIGHTED):
                counter.labels(*who, rubric.name, criterion.name, answer)


def count_verdicts(run: Trajectory, verdicts: Sequence[Verdict]) -> None:
    who = LABELS.of_run(run)
    for verdict in verdicts:
        _VERDICTS.labels(*who, verdict.rubric, verdict.criterion, verdict.verdict).inc()
    if decided := [verdict.verdict == "pass" for verdict in verdicts if verdict.verdict in ("pass", "fail")]:
        _SCORE.labels(who[0], verdicts[0].rubric).observe(sum(decided) / len(decided))


def count_in_sample(run: Trajectory, verdicts: Sequence[Verdict], chance: float | None) -> None:
    """Verdicts with no chance add 0, so that their series exist."""
    for verdict in verdicts:
        question = *LABELS.of_run(run), verdict.rubric, verdict.criterion
        _WEIGHTED.labels(*question, verdict.verdict).inc(1 / chance if chance else 0)
        _SAMPLE_SIZE.labels(*question).inc(bool(chance) and verdict.verdict in ("pass", "fail"))


def count_call(outcome: str, usage: Usage, seconds: float) -> None:
    _CALLS.labels(outcome).inc()
    _TOKENS.inc(usage.tokens)
    _COST.inc(usage.dollars or 0)
    _DURATION.observe(seconds)


def show_load(queue: QueueState, budget: BudgetState) -> None:
    _WAITING.set(queue.waiting)
    _OLDEST.set(queue.oldest_seconds)
    _DEAD.set(queue.dead)
    _BUDGET.labels("tokens").set(budget.tokens_used / budget.tokens_per_hour if budget.tokens_per_hour else 0)
    _BUDGET.labels("dollars").set(budget.dollars_used / budget.dollars_per_hour if budget.dollars_per_hour else 0)


def show_judges(rubrics: Iterable[Rubric], model_of: Callable[[Rubric], str], *, scripted: bool) -> None:
    judges = {(r.name, r.version, model_of(r), str(scripted).lower()): 1.0 for r in rubrics if r.criteria}
    _INFO.families = [family("judge_info", "The judges in use.", [*_OF_QUESTION[:3], "scripted"], judges.items())]


def show_calibration(report: Report) -> None:
    agreements = {(a.rubric, a.rubric_version, a.model, a.criterion): a for a in report.agreements[:_MOST_AGREEMENTS]}
    rates = {
        (label(r.agent), label(r.version), r.rubric, r.rubric_version, r.model, r.criterion, basis, bound): value
        for r in reversed(report.pass_rates[:_MOST_PASS_RATES])
        for basis, interval in (("judge", r.judge), ("corrected", r.corrected))
        if interval
        for bound, value in (("estimate", interval.rate), ("low", interval.low), ("high", interval.high))
    }
    _CALIBRATION.families = [
        family(name, about, _OF_QUESTION, ((labels, getattr(entry, field)) for labels, entry in agreements.items()))
        for name, field, about in (
            ("judge_agreement_ratio", "agreement", "Share of audited runs on which judge and reviewer agree."),
            ("judge_kappa", "kappa", "That agreement beyond chance: Cohen's kappa."),
            ("judge_audit_labels", "labels", "Audit labels behind the agreement."),
        )
    ] + [
        family(
            "pass_ratio",
            "Pass rate of all traffic over 30 days, with its 95% interval.",
            ["agent", "version", *_OF_QUESTION, "basis", "bound"],
            rates.items(),
        )
    ]
