import pytest
from prometheus_client import REGISTRY

from monitor.metrics import tasks
from monitor.trajectory import Judging, Verdict
from tests.support import traces
from tests.support.processes import ROOT, eventually
from tests.support.provider import Provider, verdicts
from tests.support.scoring import run


def test_probes_become_metrics_and_verdicts_give_the_outcome_of_those_with_no_reference(serve, start):
    provider = start(Provider(lambda request: verdicts(request, fail=["truthful"])))
    flags = ("--rubrics", ROOT / "rubrics" / "refunds.yaml", "--sample-rate", 1, *provider.flags)
    sidecar = serve(*flags, env={"OPENAI_API_KEY": "test"})
    short = (*traces.REFUND[:2], ("issue_refund", {"order_id": "A17", "amount": 35}, "refunded"))
    probes = [
        (traces.REFUND, {"toolwatch.task": "refund-a17", "toolwatch.state": {"refunded": 40}}),
        (traces.REFUND, {"toolwatch.task": "refund-a17"}),
        (short, {"toolwatch.task": "refund-a17", "toolwatch.state": {"refunded": 35}}),
        (short, {"toolwatch.task": "stated", "toolwatch.success": True}),
        (traces.REFUND, {"toolwatch.task": "judged"}),
    ]
    spans = [span for calls, attributes in probes for span in traces.run(calls, attributes=attributes)]
    sidecar.send(traces.request(spans)).raise_for_status()
    eventually(lambda: sidecar.metric("task_runs_total") == len(probes))

    def outcomes(task):
        return [sidecar.metric("task_runs_total", task=task, outcome=word) for word in ("pass", "fail", "unknown")]

    assert [outcomes(task) for task in ("refund-a17", "stated", "judged")] == [[1, 1, 1], [1, 0, 0], [0, 1, 0]]
    assert sidecar.metric("task_matches_total", outcome="fail") == 1
    assert sidecar.metric("task_precision_sum") == sidecar.metric("task_recall_sum") == pytest.approx(2 + 2 / 3)
    assert sidecar.metric("task_name_recall_sum") == sidecar.metric("task_name_recall_count") == 3
    assert sidecar.metric("tool_call_grades_total", basis="reference", tool="issue_refund", grade="fail") == 1


def test_a_probe_that_waits_for_two_rubrics_is_counted_once():
    def counted():
        labels = {"agent": "waiting", "version": "unknown", "environment": "", "task": "two-rubrics", "outcome": "fail"}
        return REGISTRY.get_sample_value("toolwatch_task_runs_total", labels) or 0

    def probe(*states, verdicts=()):
        judging = tuple(
            Judging(rubric=name, state=state, reason="sampled") for name, state in zip("ab", states, strict=True)
        )
        return run(agent="waiting", task="two-rubrics", judging=judging, verdicts=verdicts)

    fail = (Verdict(rubric="a", criterion="c", verdict="fail", reason=""),)
    a, b = probe("judged", "judged").judging
    tasks.count([probe("queued", "queued")])
    tasks.count_judged(probe("queued", "queued"), a, fail)
    assert counted() == 0
    tasks.count_judged(probe("judged", "queued", verdicts=fail), b, ())
    tasks.count_judged(probe("judged", "judged", verdicts=fail), b, ())
    assert counted() == 1


def test_task_labels_are_capped_and_idle_ones_give_their_places_back():
    now = [0]
    labels = tasks.TaskLabels(lambda: now[0])
    names = [labels.of(f"task-{at}") for at in range(10_000)]
    assert len(set(names)) == tasks.MOST_TASKS + 1
    now[0] = tasks.RETIRED_AFTER_SECONDS
    assert [labels.of("task-0"), labels.of("new"), labels.of("task-0")] == ["task-0", "new", "task-0"]
