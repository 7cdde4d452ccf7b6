"""Why runs are or are not judged."""

from collections import Counter as WeightSums
from collections.abc import Iterable

from prometheus_client import Counter

from monitor.metrics.labels import LABELS
from monitor.trajectory import Trajectory

_DECISIONS = LABELS.track(
    Counter(
        "toolwatch_sampling_decisions",
        "Runs by why they are judged or not, for each rubric.",
        ["agent", "rubric", "decision"],
    )
)
LOST = Counter("toolwatch_judge_lost_verdicts", "Jobs and conversations whose runs were gone before their verdicts.")


def count(runs: Iterable[Trajectory]) -> None:
    decisions = WeightSums((run.agent, run.version, j.rubric or "", j.reason) for run in runs for j in run.judging)
    for (agent, version, rubric, decision), amount in decisions.items():
        agent = LABELS.of(agent, version)[0]
        _DECISIONS.labels(agent, rubric, decision).inc(amount)
        if rubric:
            for alerted_on in ("budget", "shed"):
                _DECISIONS.labels(agent, rubric, alerted_on)
