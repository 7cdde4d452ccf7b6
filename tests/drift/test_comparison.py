"""The answer that a rollout gates on."""

import json
import random

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from monitor.cli import main
from monitor.drift.comparison import Estimate, PassRates, compare
from monitor.drift.episode import Acceptance
from monitor.judge.estimates import judged_rate
from monitor.rubric.records import Rubric, Rule
from monitor.trajectory import Call, Finding, Undecided
from tests.support.drift import Watch
from tests.support.simulation import tallies

RUBRICS = [Rubric(name="refunds", rules=(Rule(name="policy-first", call="issue_refund", requires="lookup_policy"),))]
UNDECIDED = Undecided(check="policy-first", reason="no content")
BROKEN_RULE = Finding(check="policy-first", severity="flag", message="")


def compared(watch, judged=(), candidate="1.5.0", tolerance=None):
    return compare(watch.detector.agent, "1.4.2", candidate, judged, watch.now, tolerance)


@pytest.mark.parametrize("seed", range(5))
def test_an_equal_version_waits_then_passes_and_never_fails(seed):
    watch = Watch(seed).send(1000)
    verdicts = [compared(watch.send(50, version="1.5.0")).verdict for _ in range(20)]
    assert (verdicts[0], verdicts[-1]) == ("not enough data", "pass")
    assert "fail" not in verdicts


@pytest.mark.parametrize(
    ("behaviour", "kind", "name"),
    [
        ({"policy": 0.41}, "usage", "lookup_policy"),
        ({"bend": lambda made, draw: [*made, Call(tool="escalate")] if draw() < 0.2 else made}, "usage", "escalate"),
        ({"errors": 0.15}, "errors", "check_order"),
        ({"findings": (BROKEN_RULE,)}, "findings", "policy-first"),
        ({"bend": lambda made, _: [made[0]] * 12 + made}, "drift", "calls check_order 8 or more times"),
    ],
)
def test_a_worse_version_never_passes_and_fails_with_the_cause(behaviour, kind, name):
    watch = Watch(rubrics=RUBRICS).send(1000)
    results = [compared(watch.send(50, version="1.5.0", **behaviour)) for _ in range(8)]
    assert "pass" not in [result.verdict for result in results]
    assert results[-1].verdict == "fail"
    assert (kind, name) in [(row.kind, row.name) for row in results[-1].rows if row.verdict == "fail"]
    assert name in results[-1].reason


def test_fewer_errors_and_findings_pass():
    watch = Watch(errors=0.3, rubrics=RUBRICS).send(1000, errors=0.3, findings=(BROKEN_RULE,))
    watch.send(1000, version="1.5.0", errors=0)
    assert compared(watch).verdict == "pass"


def test_versions_can_be_compared_before_any_baseline_is_armed():
    assert compared(Watch(baseline=0).send(110).send(60, version="1.5.0", policy=0)).verdict == "fail"


def test_an_unknown_version_is_not_enough_data():
    result = compared(Watch().send(500), candidate="1.5.O")
    assert (result.verdict, result.reason) == ("not enough data", "1.5.O has 0 runs; a pass takes at least 100.")


def test_an_accepted_change_of_tools_passes():
    watch = Watch().send(1000).send(1000, version="1.5.0", policy=0)
    assert compared(watch).verdict == "fail"
    watch.detector.accept(watch.episode.id, Acceptance(by="ana", why="Planned.", at=""), watch.now)
    assert compared(watch).verdict == "pass"


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        (Estimate(0.79, 0.73, 0.84), "pass"),
        (Estimate(0.99, 0.95, 1), "pass"),
        (Estimate(0.5, 0.42, 0.58), "fail"),
        (Estimate(0.75, 0.4, 0.93), "not enough data"),
        (None, "not enough data"),
    ],
)
def test_the_pass_rate_counts_where_there_is_a_judge(candidate, verdict):
    watch = Watch().send(1000).send(1000, version="1.5.0")
    assert compared(watch, [PassRates("refunds", Estimate(0.8, 0.76, 0.84), candidate)]).verdict == verdict


@pytest.mark.parametrize("verdicts", [20, 50, 200])
@pytest.mark.parametrize(
    ("flagged", "odds", "flagged_fail", "clean_fail"),
    [(0.03, 10, 0.9, 0.19), (0.1, 10, 0.6, 0.03), (0.02, 30, 0.9, 0.05), (0.01, 100, 1, 0.2), (0.1, 10, 0.6, 0)],
)
def test_the_pass_rate_s_interval_holds_with_few_verdicts_and_unequal_weights(
    verdicts, flagged, odds, flagged_fail, clean_fail
):
    """A flagged run is `odds` times as likely to be judged as a clean one."""
    luck, truth = random.Random(0).random, 1 - flagged * flagged_fail - (1 - flagged) * clean_fail

    def verdict():
        is_flagged = luck() < flagged * odds / (flagged * odds + 1 - flagged)
        return (luck() > flagged_fail, odds / 200) if is_flagged else (luck() > clean_fail, 1 / 200)

    intervals = [judged_rate(*tallies(verdict() for _ in range(verdicts))) for _ in range(500)]
    assert sum(interval.low <= truth <= interval.high for interval in intervals) >= 0.92 * 500


def test_six_failures_in_fifty_verdicts_do_not_pass_for_weighing_little():
    watch = Watch().send(1000).send(1000, version="1.5.0")
    old, new = (judged_rate(*tallies(v)) for v in ([(True, 0.02)] * 200, [(False, 0.05)] * 6 + [(True, 0.02)] * 44))
    judged = PassRates("refunds", *(Estimate(it.rate, it.low, it.high) for it in (old, new)))
    assert compared(watch, [judged]).verdict == "not enough data"


def test_a_rule_that_is_newer_than_the_baseline_version_is_not_0_percent_for_it():
    watch = Watch().send(1000)
    watch.rubrics = RUBRICS
    result = compared(watch.send(900, version="1.5.0").send(100, version="1.5.0", findings=(BROKEN_RULE,)))
    (row,) = (row for row in result.rows if row.kind == "findings")
    assert (result.verdict, row.baseline, row.candidate) == ("not enough data", None, 0.1)
    assert result.reason.endswith("This rule was not in force for the baseline version.")


def test_a_rule_that_came_midway_is_counted_among_the_runs_since():
    watch = Watch().send(1000)
    watch.rubrics = RUBRICS
    for version in ("1.4.2", "1.5.0"):
        watch.send(800, version=version).send(200, version=version, findings=(BROKEN_RULE,))
    assert compared(watch).verdict == "pass"


def test_a_rule_that_cannot_be_decided_for_one_version_neither_passes_nor_fails_it():
    def runs(watch, version, **answer):
        return watch.send(700, version=version).send(300, version=version, **answer)

    watch = runs(runs(Watch(rubrics=RUBRICS), "1.4.2", findings=(BROKEN_RULE,)), "1.5.0", undecided=(UNDECIDED,))
    watch.send(200, version="1.5.0", undecided=(UNDECIDED,))
    assert compared(watch).verdict == "not enough data"
    assert "policy-first: unknown for 1.5.0, against 30% for 1.4.2" in compared(watch).reason

    watch = runs(runs(Watch(rubrics=RUBRICS), "1.4.2", undecided=(UNDECIDED,)), "1.5.0", findings=(BROKEN_RULE,))
    assert compared(watch).verdict == "not enough data"
    watch = runs(runs(Watch(rubrics=RUBRICS), "1.4.2", undecided=(UNDECIDED,)), "1.5.0", undecided=(UNDECIDED,))
    assert compared(watch).verdict == "pass"


@pytest.mark.parametrize(("tolerance", "verdict"), [(None, "fail"), (0.1, "fail"), (0.4, "pass")])
def test_a_tolerance_says_what_difference_passes(tolerance, verdict):
    watch = Watch().send(2000).send(2000, version="1.5.0", policy=0.41)
    assert compared(watch, tolerance=tolerance).verdict == verdict


def test_a_tight_tolerance_fails_what_would_otherwise_be_close():
    watch = Watch().send(3000).send(3000, version="1.5.0", policy=0.58)
    assert (compared(watch).verdict, compared(watch, tolerance=0.02).verdict) == ("pass", "fail")


def outcomes_hidden(share):
    return lambda made, draw: [replace(call, status="unknown") for call in made] if draw() < share else made


def test_a_version_whose_traces_hide_its_errors_does_not_pass_for_having_none():
    result = compared(Watch().send(1000).send(1000, version="1.5.0", errors=0.5, bend=outcomes_hidden(1)))
    assert result.verdict == "not enough data"
    assert "errors from check_order: unknown for 1.5.0" in result.reason


def test_errors_are_estimated_from_the_calls_whose_outcome_shows():
    result = compared(Watch().send(1000).send(1000, version="1.5.0", errors=0.3, bend=outcomes_hidden(0.8)))
    (row,) = (row for row in result.rows if row.kind == "errors")
    assert (row.verdict, row.candidate) == ("fail", pytest.approx(0.3, abs=0.08))


def test_eval_reports_each_version_in_the_order_in_which_they_first_ran(tmp_path):
    runs = [("07be", "2026-02-01T00:00:00Z", False), ("f3a9", "2026-01-01T00:00:00Z", True)] * 2
    lines = ({"agent": "a", "version": v, "started": at, "success": ok, "calls": []} for v, at, ok in runs)
    (path := tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    versions = json.loads(CliRunner().invoke(main, ["eval", str(path), "--json"]).stdout)["summary"]["versions"]
    assert [(item["version"], item["passed"], item["failed"]) for item in versions] == [("f3a9", 2, 0), ("07be", 0, 2)]
    assert "a f3a9 2 2 0 0 0 a 07be 2 0 2 0" in " ".join(CliRunner().invoke(main, ["eval", str(path)]).stdout.split())
