"""Each alert under `promtool test rules`: firing with the right words and link, and quiet when it should be.

Series have one sample a minute, in promtool's notation: `0+5x60` counts up by 5 for an hour.
"""

import json
import re
from dataclasses import dataclass, field
from math import comb

import pytest
import yaml

from tests.support.kubernetes import CHART, output, render
from tests.support.processes import program

RULE_FILES = sorted((CHART / "generated" / "prometheus").iterdir())
GROUPS = [group for path in RULE_FILES for group in yaml.safe_load(path.read_text())["groups"]]
RULES = [rule for group in GROUPS for rule in group["rules"]]
LABELS = {rule["alert"].removeprefix("Toolwatch"): rule["labels"] for rule in RULES if "alert" in rule}
NEW, OLD = {"agent": "support", "version": "1.5.0"}, {"agent": "support", "version": "1.4.2"}
NEW_RUNS = "/runs?agent=support&version=1.5.0"


@dataclass
class Case:
    alert: str
    name: str
    series: list
    minute: int = 40
    summary: str | None = None  # None: the alert is quiet.
    labels: dict = field(default_factory=dict)
    link: str = "/"


def each(metric, values, replicas="ab", **labels):
    """The same series on several replicas."""
    return [(f"toolwatch_{metric}", labels | {"instance": replica}, values) for replica in replicas]


def drift(
    before, after, *, alive="{0}x60", behaviour="calls lookup_policy", among="runs", severity="critical", **labels
):
    labels = NEW | {"tool": "lookup_policy", "signal": "usage", "episode": "e1"} | labels
    words = {"behaviour": behaviour, "among": among, "severity": severity}
    series = each("drift_info", alive.format(1), **labels, **words)
    for period, rate in (("before", before), ("after", after)):
        series += each("drift_ratio", alive.format(rate), period=period, **labels)
    return {"series": series, "labels": labels | words}


def rollout(metric, by, good, *, usual, now, **labels):
    """Eight hours of the old version, then three of the new, at (passes, fails) a minute on each replica."""
    return [
        series
        for outcome, old, new in zip(good, usual, now, strict=True)
        for who, values in ((OLD, f"0+{old}x480"), (NEW, f"_x480 0+{new}x200"))
        for series in each(metric, values, **who, **labels, **{by: outcome})
    ]


def grades(now, outcomes=("pass", "fail"), usual=(9.5, 0.5), basis="checks", **labels):
    return rollout(
        "tool_call_grades_total", "grade", outcomes, usual=usual, now=now, tool="refund", basis=basis, **labels
    )


def verdicts(sampled, weighted, requested=0, *, sized=True):
    question, answers = {"rubric": "refunds", "criterion": "on-task"}, ("verdict", ("pass", "fail"))
    size = rollout("verdicts_sampled_total", "criterion", ["on-task"], usual=[1], now=[sum(sampled)], rubric="refunds")
    return [
        *rollout("verdicts_total", *answers, usual=(0.8, 0.2), now=(sampled[0], sampled[1] + requested), **question),
        *rollout("verdicts_weighted_total", *answers, usual=(9, 1), now=weighted, **question),
        *(size if sized else ()),
    ]


def violations(broken, runs):
    return each("rule_violations_total", broken, **NEW, rule="policy-first") + each("trajectories_total", runs, **NEW)


def audits(agreement, kappa, labels, rubric_version="v2"):
    judge = {"rubric": "refunds", "model": "small"}
    own = judge | {"criterion": "on-task", "rubric_version": rubric_version}
    gauges = {"judge_agreement_ratio": agreement, "judge_kappa": kappa, "judge_audit_labels": labels}
    series = [series for name, value in gauges.items() for series in each(name, f"{value}x60", **own)]
    return series + each("judge_info", "1x60", **judge, rubric_version="v2")


def counters(metric, label, **values):
    return [series for value, counts in values.items() for series in each(metric, counts, **{label: value})]


def requests(**values):
    return counters("otlp_requests_total", "outcome", **values)


def drops(**values):
    return counters("spans_dropped_total", "reason", **values) + each("spans_received_total", "0+1000x60")


def sampling(**values):
    return counters("sampling_decisions_total", "decision", **values)


def budget(used, skipped):
    return each("judge_budget_used_ratio", f"{used}x90", unit="tokens") + sampling(budget=skipped)


UP = each("spool_bytes", "0x1600")
LIMIT = each("spool_limit_bytes", "100x60")
DRIFT_LINK = "/drift/e1"
STAGING, PAGE = {"environment": "staging"}, NEW | {"rule": "never-drop", "severity": "critical", "owner": "storage"}
DROPPED_TOOL = {"summary": "support 1.5.0 calls lookup_policy in 41% of runs, down from 66%", "link": DRIFT_LINK}
DISAGREES = {
    "labels": {"rubric": "refunds", "criterion": "on-task", "model": "small"},
    "link": "/calibration?rubric=refunds",
}
SILENT = {"labels": {"agent": "support"}, "link": "/?agent=support"}

# fmt: off
CASES = [
    Case("Drift", "a tool is dropped", **drift(0.6571, 0.4133), **DROPPED_TOOL),
    Case("Drift", "through a restart", **drift(0.66, 0.41, alive="{0}x38 stale _ {0}x5"), **DROPPED_TOOL),
    Case("Drift", "a tool vanishes", **drift(1, 0), link=DRIFT_LINK,
         summary="support 1.5.0 calls lookup_policy in 0% of runs, down from 100%"),
    Case("Drift", "errors rise under an awkward name",
         **drift(0.004, 0.15, agent='a"} & b', signal="errors", behaviour="fails", among="runs that call it"),
         summary='a"} & b 1.5.0 fails in 15% of runs that call it, up from 0.4%',
         link=DRIFT_LINK),
    Case("Drift", "in staging, as a warning", **drift(0.66, 0.41, severity="warning", **STAGING), link=DRIFT_LINK,
         summary="support 1.5.0 in staging calls lookup_policy in 41% of runs, down from 66%"),
    Case("Drift", "with its owner, whose rubric has just changed", **DROPPED_TOOL,
         series=drift(0.66, 0.41)["series"] + each("owner_info", "1x30 stale", agent="support", owner="sales")
         + each("owner_info", "_x30 1x30", agent="support", owner="care")
         + each("owner_info", "1x60", agent="billing", owner="finance"),
         labels=drift(0.66, 0.41)["labels"] | {"owner": "care"}),
    Case("Drift", "a replica of the first release", **drift(0.66, 0.41, episode="", severity="")),
    Case("Drift", "the episode has ended", **drift(0.66, 0.41, alive="{0}x30 stale")),

    Case("RuleBroken", "the first violation of a new series", each("rule_page", "_x40 1", **PAGE), 40,
         "support 1.5.0 broke the rule never-drop", PAGE, f"{NEW_RUNS}&check=never-drop"),
    Case("RuleBroken", "under an awkward name", each("rule_page", "1x60", **PAGE, environment='a"} & b'), 40,
         'support 1.5.0 in a"} & b broke the rule never-drop', PAGE | {"environment": 'a"} & b'},
         f"{NEW_RUNS}&environment=a%22%7D+%26+b&check=never-drop"),
    Case("RuleBroken", "long ago", each("rule_page", "1x30 stale", **PAGE)),

    Case("ProblemReopened", "through a restart", each("problem_reopened", "1x38 stale", **NEW, problem="p1"), 40,
         "support 1.5.0 has a problem that had been resolved", NEW | {"problem": "p1"}, "/queue/p1"),
    Case("ProblemReopened", "resolved again", each("problem_reopened", "1x30 stale", **NEW, problem="p1")),

    Case("ToolAccuracyFalling", "staging has always been worse",
         grades((95, 5), usual=(95, 5)) + grades((5, 5), usual=(5, 5), **STAGING), 520),
    Case("ToolAccuracyFalling", "a worse version", grades((8, 2)), 520,
         "support 1.5.0 passes the checks in 80% of its refund calls, down from 95%",
         NEW | {"tool": "refund", "basis": "checks"}, "/queue?agent=support&version=1.5.0&tool=refund"),
    Case("ToolAccuracyFalling", "a small fall", grades((920, 80)), 520),
    Case("ToolAccuracyFalling", "few calls", grades((0.1, 0.2)), 540),
    Case("ToolAccuracyFalling", "a fall that chance explains", grades((0.53, 0.07)), 560),
    Case("ToolAccuracyFalling", "no history", grades((5, 5), usual=(0.1, 0)), 520),
    Case("ToolAccuracyFalling", "unknown grades", grades((5, 5), outcomes=("pass", "unknown")), 520),
    Case("ToolAccuracyFalling", "the judge's sample", grades((5, 5), basis="judge"), 520),

    Case("PassRateFalling", "a worse version", verdicts((0.4, 0.6), (6, 4)), 600,
         "support 1.5.0 passes refunds/on-task in 60% of runs, down from 90%",
         NEW | {"rubric": "refunds", "criterion": "on-task"}, f"{NEW_RUNS}&criterion=on-task"),
    Case("PassRateFalling", "replicas that count no sample size", verdicts((0.4, 0.6), (6, 4), sized=False), 600,
         "support 1.5.0 passes refunds/on-task in 60% of runs, down from 90%",
         NEW | {"rubric": "refunds", "criterion": "on-task"}, f"{NEW_RUNS}&criterion=on-task"),
    Case("PassRateFalling", "only the sample is worse", verdicts((0.4, 0.6), (9, 1)), 600),
    Case("PassRateFalling", "few verdicts", verdicts((0.05, 0.1), (1, 9)), 600),
    Case("PassRateFalling", "few in the sample, many on request", verdicts((0.05, 0.1), (1, 9), requested=1), 600),

    Case("RuleViolations", "one run in twenty", violations("0+1x60", "0+20x60"), 40,
         "support 1.5.0 broke the rule policy-first in 5% of the last 30 minutes' runs",
         NEW | {"rule": "policy-first"}, f"{NEW_RUNS}&check=policy-first"),
    Case("RuleViolations", "two in all", violations("0x30 1x30", "0x30 1x30")),
    Case("RuleViolations", "one run in a thousand", violations("0+1x60", "0+1000x60")),
    Case("RuleViolations", "old ones, and a restart", violations("50x30 0x30", "0+20x30 0+20x30")),

    Case("JudgeDisagrees", "often wrong", audits(0.7, 0.45, 40), **DISAGREES,
         summary="small agrees with reviewers on refunds/on-task in only 70% of audited runs"),
    Case("JudgeDisagrees", "passes everything", audits(0.85, 0, 40), **DISAGREES,
         summary="small agrees with reviewers on refunds/on-task in only 85% of audited runs"),
    Case("JudgeDisagrees", "mostly right", audits(0.9, 0.7, 40)),
    Case("JudgeDisagrees", "few labels", audits(0.5, 0, 20)),
    Case("JudgeDisagrees", "an earlier rubric", audits(0.5, 0, 40, rubric_version="v1")),

    Case("AgentSilent", "stops", UP + each("trajectories_total", "0+5x60 300x60", **NEW), 95, **SILENT,
         summary="support has had no run for 30 minutes, where about 300 were expected"),
    Case("AgentSilent", "ran at this hour yesterday", UP + each("trajectories_total", "0+5x120", **NEW), 1500, **SILENT,
         summary="support has had no run for 30 minutes, where about 300 were expected"),
    Case("AgentSilent", "a new version took over",
         UP + each("trajectories_total", "0+5x60", **OLD) + each("trajectories_total", "_x60 0+5x60", **NEW), 95),
    *(Case("AgentSilent", f"its runs gained an environment, at minute {minute}",
           UP + each("trajectories_total", "0+5x120", **NEW)
           + each("trajectories_total", "_x120 0+5x1400", **NEW, environment="production"), minute)
      for minute in (160, 1500)),
    Case("AgentSilent", "stops while staging runs on as ever",
         UP + each("trajectories_total", "_x1480 0+5x60", **NEW)
         + each("trajectories_total", "0+5x1600", **NEW, **STAGING), 1575, **SILENT,
         summary="support has had no run for 30 minutes, where about 300 were expected"),
    Case("AgentSilent", "junk names stop", UP + each("trajectories_total", "0+5x60", agent="other"), 95),
    Case("AgentSilent", "seldom runs", UP + each("trajectories_total", "0+0.2x60 12x60", **NEW), 95),
    Case("AgentSilent", "Toolwatch itself is down", each("trajectories_total", "0+5x60", **NEW), 95),

    Case("Down", "no evaluator", each("spool_bytes", "0x20 stale"),
         summary="No Toolwatch evaluator is reporting, so no run is being checked"),
    Case("Down", "one is left", each("spool_bytes", "0x20 stale", "a") + each("spool_bytes", "0x60", "b")),

    Case("LoopFailing", "Redis is down", counters("loop_failures_total", "reason", redis_down="0+60x60"), 40,
         "Toolwatch's background work keeps failing: redis_down", {"reason": "redis_down"}),
    Case("LoopFailing", "a failover", counters("loop_failures_total", "reason", redis_down="0x38 20x20")),
    Case("LoopFailing", "history has its own", counters("loop_failures_total", "reason", database_down="0+60x60")),

    Case("HistoryDown", "on one replica", each("history_up", "0x60", "a") + each("history_up", "1x60", "b"),
         summary="History's database cannot be read or written, so new runs wait in Redis"),
    Case("HistoryDown", "a failover", each("history_up", "1x37 0x2 1x20")),

    Case("HistoryBehind", "no web role is left", each("history_lag_seconds", "900x60"),
         summary="History is 15m 0s behind, so the pages lack the newest runs"),
    Case("HistoryBehind", "a new replica fills itself", each("history_lag_seconds", "0x35 18000x4 0x20")),
    Case("HistoryBehind", "it is down", each("history_lag_seconds", "900x60") + each("history_up", "0x60")),

    Case("HistoryLosingRuns", "Redis ran out of room", each("history_lost_runs_total", "0x30 7x30", reason="unwritten"),
         40, "14 runs of the last 30 minutes never reached history: unwritten", {"reason": "unwritten"}),
    Case("HistoryLosingRuns", "long ago", each("history_lost_runs_total", "0x3 7x60", reason="unwritten")),

    Case("VerdictsLost", "some", each("judge_lost_verdicts_total", "0x70 2x30"), 80,
         "4 verdicts were lost in an hour, as their runs were gone; pass rates may be biased", link="/calibration"),
    Case("VerdictsLost", "none", each("judge_lost_verdicts_total", "0x90"), 80),

    Case("Backlog", "far behind", each("spool_lag_seconds", "150x60"), summary="Runs wait 2m 30s to be checked"),
    Case("Backlog", "replicas are not added up", each("spool_lag_seconds", "100x60")),

    Case("SpoolFilling", "nearly full", LIMIT + each("spool_bytes", "90x60"),
         summary="The spool is 90% full; when it is full, senders are refused"),
    Case("SpoolFilling", "half full", LIMIT + each("spool_bytes", "50x60")),

    Case("RedisMayEvict", "an eviction policy", each("redis_may_evict", "1x60"),
         summary="Redis is set to delete keys when it is full, and Toolwatch's data would go unseen"),
    Case("RedisMayEvict", "noeviction", each("redis_may_evict", "0x60")),

    Case("RefusingRequests", "a tenth", requests(accepted="0+90x60", too_large="0+10x60"), 40,
         "Toolwatch refuses 10% of OTLP requests: too_large", {"outcome": "too_large"}),
    Case("RefusingRequests", "a stray client", requests(malformed="0+0.2x60")),
    Case("RefusingRequests", "few", requests(accepted="0+900x60", overloaded="0+2x60")),

    Case("DroppingSpans", "late spans", drops(late="0+50x60"), 40,
         "Toolwatch drops 5% of spans: late", {"reason": "late"}),
    Case("DroppingSpans", "harmless drops", drops(duplicate="0+50x60", no_agent_activity="0+500x60", late="0+1x60")),

    Case("DriftMissingRuns", "the queue overflows", each("drift_dropped_batches", "5x30 25x30"), link="/drift",
         summary="The drift detector is behind, and has missed 20 batches of runs in 30 minutes"),
    Case("DriftMissingRuns", "long ago", each("drift_dropped_batches", "0x5 25x60")),
    Case("DriftMissingRuns", "an old loss, and a restart", each("drift_dropped_batches", "25x5 0x10 25x60")),

    Case("RubricInvalid", "on one replica",
         each("rubric_reload_ok", "0x60", "a") + each("rubric_reload_ok", "1x60", "b"),
         summary="A changed rubric does not load. The old one still applies, but no process can restart"),
    Case("RubricInvalid", "soon mended", each("rubric_reload_ok", "1x35 0x2 1x20")),

    Case("JudgeErrors", "a bad key", counters("judge_calls_total", "outcome", ok="5x60", unauthorized="0+1x60"), 40,
         "30 judge calls failed in 15 minutes: unauthorized", {"outcome": "unauthorized"}),
    Case("JudgeErrors", "few among many", counters("judge_calls_total", "outcome", ok="0+50x60", timeout="0+1x60")),
    Case("JudgeErrors", "few in all", counters("judge_calls_total", "outcome", timeout="0+0.05x60")),

    Case("JudgeDown", "no judge", sampling(sampled="0+1x60"),
         summary="Runs are queued for the judge, but no judge process is reporting"),
    Case("JudgeDown", "a judge", sampling(sampled="0+1x60") + each("judge_info", "1x60", "a")),
    Case("JudgeDown", "judging is off", sampling(no_model="0+100x60")),

    Case("JudgeBacklog", "an old job", each("judge_queue_oldest_seconds", "2700x60"),
         summary="The judge is not keeping up; its oldest job has waited 45m 0s"),
    Case("JudgeBacklog", "a full queue", each("judge_queue_oldest_seconds", "60x60") + sampling(shed="0+5x60"),
         summary="The judge is not keeping up; its oldest job has waited 1m 0s"),
    Case("JudgeBacklog", "replicas are not added up", each("judge_queue_oldest_seconds", "1000x60")),

    Case("JudgeDeadLetters", "many", each("judge_dead_letters", "12x60"), summary="The judge has given up on 12 jobs"),
    Case("JudgeDeadLetters", "replicas are not added up", each("judge_dead_letters", "6x60")),

    Case("JudgeBudgetSpent", "runs are skipped", budget(0.98, "0+5x90"), 60,
         "The judge has used 98% of its hourly budget of tokens, and runs go unjudged", {"unit": "tokens"}),
    Case("JudgeBudgetSpent", "it just suffices", budget(0.98, "0x90"), 60),
    Case("JudgeBudgetSpent", "replicas are not added up", budget(0.6, "0+5x90"), 60),
]
# fmt: on


def needed_by(name, groups):
    """The rule of this name and those that it reads. To evaluate all the others as well takes several times as long."""
    rules, wanted = [rule for group in groups for rule in group["rules"]], [name]
    for current in wanted:
        text = " ".join(str(rule) for rule in rules if current in (rule.get("alert"), rule.get("record")))
        wanted += set(re.findall(r"toolwatch:[\w:]+", text)) - set(wanted)
    return [
        group | {"rules": [rule for rule in group["rules"] if rule.get("alert", rule.get("record")) in wanted]}
        for group in groups
    ]


def promtool(folder, name, test, groups=GROUPS):
    (folder / "rules.yaml").write_text(json.dumps({"groups": needed_by(name, groups)}))
    order = [f"toolwatch-{group}" for group in ("weeks", "windows", "tasks", "agents", "health")]
    document = {"rule_files": ["rules.yaml"], "group_eval_order": order, "tests": [test]}
    (folder / "test.yaml").write_text(json.dumps(document))
    return output(program("promtool"), "test", "rules", folder / "test.yaml")


def inputs(series):
    def selector(name, labels):
        return name + "{" + ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items()) + "}"

    listed = [{"series": selector(name, labels), "values": values} for name, labels, values in series]
    return {"interval": "1m", "input_series": listed}


def unit_test(case, *, strangers=(), **job):
    annotations = {
        "summary": case.summary,
        "runs_url": f"http://localhost:4319{case.link}",
        "runbook_url": f"http://localhost:4319/runbook#toolwatch{case.alert.lower()}",
    }
    firing = {"exp_labels": case.labels | job | LABELS[case.alert], "exp_annotations": annotations}
    expected = {"alertname": f"Toolwatch{case.alert}", "exp_alerts": [firing] if case.summary else []}
    series = [*((name, labels | job, values) for name, labels, values in case.series), *strangers]
    return inputs(series) | {"name": case.name, "alert_rule_test": [expected | {"eval_time": f"{case.minute}m"}]}


@pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c.alert} {'fires' if c.summary else 'is quiet'}: {c.name}")
def test_alert(case, tmp_path):
    assert "SUCCESS" in promtool(tmp_path, f"Toolwatch{case.alert}", unit_test(case))


def test_every_alert_is_seen_firing_and_quiet():
    assert {case.alert for case in CASES if case.summary} == set(LABELS)
    assert {case.alert for case in CASES if not case.summary} == set(LABELS)


def test_the_charts_rules_fire_alike_and_ignore_another_release(tmp_path):
    rules = render({"monitoring": {"prometheusOperator": True}})["PrometheusRule", "toolwatch-rules"]["spec"]
    first_firing = {case.alert: case for case in reversed(CASES) if case.summary}
    strangers = [
        *each("spool_bytes", "1000x600", job="staging/toolwatch"),
        *each("trajectories_total", "0+1000x600", job="staging/toolwatch", **NEW),
    ]
    for case in first_firing.values():
        test = unit_test(case, strangers=strangers, job="prod/toolwatch")
        assert "SUCCESS" in promtool(tmp_path, f"Toolwatch{case.alert}", test, rules["groups"])


def test_pass_k_is_the_share_of_sets_of_k_runs_that_all_pass(tmp_path):
    counts = {"pass": "0x10 2x30", "fail": "0x10 1x30", "unknown": "0x10 5x30"}  # On each of two replicas.
    series = [one for outcome, values in counts.items() for one in each("task_runs_total", values, outcome=outcome)]
    samples = [{"labels": f'{{k="{k}"}}', "value": round(comb(4, k) / comb(6, k) * 1000)} for k in (1, 2, 3, 4)]
    expected = {"expr": "round(1000 * toolwatch:task_pass_k)", "eval_time": "30m", "exp_samples": samples}
    assert "SUCCESS" in promtool(tmp_path, "toolwatch:task_pass_k", inputs(series) | {"promql_expr_test": [expected]})
