"""The generated files agree with their source, with the metrics in the code, and with the manual."""

import re

import promql_parser as promql
import pytest

from deploy import generate
from deploy.generate.source import load
from monitor.judge.decisions import CHOSEN
from monitor.judge.live import metrics as judge
from monitor.metrics import receive
from tests.support.kubernetes import CHART
from tests.support.metrics import metric_families
from tests.support.processes import ROOT

ALERTS = [alert for alerts in load("alerts").values() for alert in alerts]
RECORDED = [rule for group in load("recording")["groups"] for rule in group["rules"]]
PANELS = [panel for board in load("dashboards").values() for row in board["rows"].values() for panel in row]
SUFFIXES = {
    "counter": ["_total"],
    "gauge": [""],
    "summary": ["_sum", "_count"],
    "histogram": ["_sum", "_count", "_bucket"],
}


@pytest.fixture(scope="module")
def families():
    return metric_families()


@pytest.fixture(scope="module")
def series(families):
    """The labels of each series that a query may name."""
    known = {
        name + suffix: labels | ({"le"} if suffix == "_bucket" else set())
        for name, (kind, labels) in families.items()
        for suffix in SUFFIXES[kind]
    }
    for rule in sorted(RECORDED, key=lambda rule: ":floor" in rule["record"]):  # Floors use rules that follow them.
        known[rule["record"]] = labels_of(promql.parse(rule["expr"]), known) | set(rule.get("labels", ()))
    return known


def labels_of(node, series):
    """The labels of an expression's result. Fails if it names a metric or a label that is not there."""

    def among(named, present):
        assert set(named) <= present, f"{set(named) - present} is not among {present} in {node}"
        return set(named)

    match node:
        case promql.VectorSelector():
            assert node.name in series, f"there is no metric {node.name}"
            among([matcher.name for matcher in node.matchers.matchers], series[node.name])
            return series[node.name]
        case promql.MatrixSelector():
            return labels_of(node.vector_selector, series)
        case promql.ParenExpr() | promql.UnaryExpr():
            return labels_of(node.expr, series)
        case promql.Call():
            return set().union(*(labels_of(argument, series) for argument in node.args))
        case promql.AggregateExpr():
            return among(node.modifier.labels if node.modifier else (), labels_of(node.expr, series))
        case promql.BinaryExpr():
            left, right = labels_of(node.lhs, series), labels_of(node.rhs, series)
            if matching := node.modifier and node.modifier.matching:
                among(matching.labels, left & right if matching.type == promql.LabelModifierType.Include else left)
            return left | right
    assert isinstance(node, promql.NumberLiteral)
    return set()


def placeholders(*texts):
    return set(re.findall(r"\{(\w+)\}", " ".join(texts))) - {"direction", "in_environment", "and_environment"}


def test_the_generated_files_are_current():
    committed = [CHART / "values.schema.json", *(CHART / "generated").rglob("*.*")]
    assert {str(path.relative_to(CHART)): path.read_text() for path in committed} == generate.files(), "make generate"


@pytest.mark.parametrize("query", ["toolwatch_runs", 'toolwatch_drift{model="a"}', "max by (model) (toolwatch_drift)"])
def test_an_unknown_metric_or_label_is_noticed(query, series):
    with pytest.raises(AssertionError, match=r"no metric toolwatch_runs|'model'} is not among"):
        labels_of(promql.parse(query), series)


def test_alerts_name_only_metrics_and_labels_that_exist(series):
    for alert in ALERTS:
        labels = labels_of(promql.parse(alert["expr"]), series)
        assert placeholders(alert["summary"], alert["link"]) <= labels, alert["name"]
        if before := alert.get("before"):
            assert set(before["by"]) <= labels & labels_of(promql.parse(before["expr"]), series), alert["name"]


def test_panels_name_only_metrics_and_labels_that_exist(series):
    for panel in PANELS:
        for legend, query in panel["show"].items():
            query = query.replace("WHO", 'AGENT, version="", environment=""').replace("AGENT", 'agent=""')
            labels = labels_of(promql.parse(query.replace("$__rate_interval", "1m")), series)
            assert placeholders(legend, panel.get("link", "")) <= labels, panel["title"]


def test_the_judge_is_missed_whatever_the_reason_that_runs_were_drawn_for():
    [alert] = (alert for alert in ALERTS if alert["name"] == "ToolwatchJudgeDown")
    named = set(re.search(r'decision=~"(.*)"', alert["expr"])[1].split("|"))
    assert named == CHOSEN.keys() - {"conversation_open", "requested", "requeued", "feedback"} | {"shed"}


def test_the_runbook_says_what_to_do_about_every_refusal_drop_and_failed_call():
    manual = (ROOT / "docs" / "alerts.md").read_text()
    for alert, metric, label, harmless in (
        ("RefusingRequests", receive.REQUESTS, "outcome", {"accepted"}),
        ("DroppingSpans", receive.DROPPED, "reason", {"duplicate", "no_agent_activity"}),
        ("JudgeErrors", judge._CALLS, "outcome", {"ok"}),
    ):
        entry = manual.split(f"### Toolwatch{alert}\n")[1].split("###")[0]
        explained = ", ".join(re.findall(r"^\| ([\w, ]+) \|", entry, re.MULTILINE)[1:]).split(", ")
        [family] = metric.collect()
        assert set(explained) == {sample.labels[label] for sample in family.samples} - harmless


def test_the_manual_has_every_metric_with_its_labels(families):
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\|", (ROOT / "docs" / "alerts.md").read_text(), re.MULTILINE)
    documented = {f"toolwatch_{name}": set(re.findall(r"\w+", labels)) for name, labels in rows}
    assert documented == {name + "_total" * (kind == "counter"): labels for name, (kind, labels) in families.items()}


def test_the_manual_has_every_recording_rule_and_a_runbook_for_every_alert():
    manual = (ROOT / "docs" / "alerts.md").read_text()
    entries = re.findall(r"^### (Toolwatch\w+)\n\n(\w+), (?:at once|after (\w+))\.", manual, re.MULTILINE)
    assert entries == [(alert["name"], alert["severity"].title(), alert.get("for", "")) for alert in ALERTS]
    assert set(re.findall(r"`(toolwatch:[\w:]+)`", manual)) == {rule["record"] for rule in RECORDED}
