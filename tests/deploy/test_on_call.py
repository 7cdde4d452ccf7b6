"""From OTLP through two replicas, Prometheus and Alertmanager to a page, with the chart's own rules and dashboards."""

import json
import re
import time
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support import traces
from tests.support.kubernetes import output, render
from tests.support.processes import RedisServer, Serve, eventually, program
from tests.support.prometheus import Alertmanager, Prometheus, Webhook
from tests.support.provider import MODEL, Provider

RUBRIC = """
name: refunds
rules:
  - {name: policy-first, call: issue_refund, requires: lookup_policy}
  - {name: reason-given, call: issue_refund, must: "args.reason != ''"}
criteria: [{name: on-task, ask: "Does every call serve the customer's request?"}]
references: [{task: refund, mode: superset, paths: [[{tool: issue_refund, args: {order_id: A17, amount: 40}}]]}]
"""
MONITORING = {"prometheusOperator": True, "dashboards": True}
VARIABLES = {"$agent": "support", "$version": r"1\\.5\\.0", "$environment": ".*", "$__rate_interval": "5m"}


def batch(version, *, with_policy, of):
    runs = [traces.run(traces.REFUND if number < with_policy else traces.REFUND[1:]) for number in range(of)]
    return traces.request([span for run in runs for span in run], version=version)


def odd_runs():
    """A probe, and a run that lost some of its attributes on the way."""
    damaged = traces.run()
    damaged[0].dropped_attributes_count = 3
    del damaged[0].attributes[2:]
    probe = traces.run(attributes={"toolwatch.task": "refund"}, model="gpt-4o", tokens=100)
    return traces.request([*probe, *damaged], version="1.5.0")


@pytest.fixture(scope="module")
def incident(tmp_path_factory):
    """Version 1.4.2 looks up the policy in 70% of runs. Version 1.5.0 then does so in 20%."""
    folder = tmp_path_factory.mktemp("incident")
    (folder / "refunds.yaml").write_text(RUBRIC)
    chart = render({"monitoring": MONITORING, "autoscaling": {"enabled": True}, "settings": {"judge-model": MODEL}})
    with ExitStack() as stack:

        def start(process):
            stack.callback(process.start().kill)
            return process

        redis, provider, webhook = start(RedisServer(folder)), start(Provider()), start(Webhook())
        flags = ["--redis-url", redis.url, "--settle", 0.2, "--rubrics", folder / "refunds.yaml", *provider.flags]
        flags += ["--judge-tokens-per-hour", 10**8, "--judge-dollars-per-hour", 100]
        replicas = [
            start(Serve(folder, *flags, env={"OPENAI_API_KEY": "sk-test"})),
            start(Serve(folder, *flags, "--roles", "receive,evaluate")),
        ]
        [endpoint] = chart["PodMonitor", "toolwatch-roles"]["spec"]["podMetricsEndpoints"]
        prometheus = Prometheus(
            folder,
            job=endpoint["relabelings"][0]["replacement"],
            ports=[replica.web_port for replica in replicas],
            groups=chart["PrometheusRule", "toolwatch-rules"]["spec"]["groups"],
            alertmanager=start(Alertmanager(folder, webhook)),
        )
        start(prometheus)
        for version, with_policy, batches in (("1.4.2", 7, 60), ("1.5.0", 2, 20)):
            for number in range(batches):
                replicas[number % 2].send(batch(version, with_policy=with_policy, of=10)).raise_for_status()
            eventually(lambda: sum(r.metric("trajectories_total", version=version) for r in replicas) == batches * 10)  # noqa: B023
        yield SimpleNamespace(chart=chart, toolwatch=replicas[0], prometheus=prometheus, webhook=webhook)


def drift_alerts(incident):
    return [alert for alert in incident.webhook.alerts if alert["labels"]["alertname"] == "ToolwatchDrift"]


def opens(incident, url):
    link = urlsplit(url)
    return incident.toolwatch.web.get(f"{link.path}?{link.query}", follow_redirects=True).raise_for_status()


def test_a_dropped_tool_pages_once_with_the_tool_the_version_and_a_link_to_the_episode(incident):
    alert = eventually(lambda: drift_alerts(incident))[0]
    assert {"agent": "support", "version": "1.5.0", "tool": "lookup_policy"}.items() <= alert["labels"].items()
    summary = re.fullmatch(
        r"support 1\.5\.0 calls lookup_policy in (\d+)% of runs, down from (\d+)%", alert["annotations"]["summary"]
    )
    assert [int(percent) for percent in summary.groups()] == pytest.approx([20, 70], abs=8)
    assert "lookup_policy" in opens(incident, alert["annotations"]["runs_url"]).text
    assert {again["fingerprint"] for again in drift_alerts(incident)} == {alert["fingerprint"]}


def test_every_dashboard_query_has_data_and_every_link_opens(incident):
    web, prometheus = incident.toolwatch.web, incident.prometheus
    drawn = eventually(lambda: web.get("/api/v1/audit").raise_for_status().json()["next"])
    label = {"rubric": "refunds", "answers": {"on-task": "pass"}, "audit": True, "by": "Ada"}
    web.post(f"/api/v1/trajectories/{drawn['trajectory']['id']}/labels", json=label).raise_for_status()

    def ask(query):
        return prometheus.query(re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], query))

    boards = [json.loads(text) for text in incident.chart["ConfigMap", "toolwatch-dashboards"]["data"].values()]
    panels = [panel for board in boards for panel in board["panels"] if panel["type"] != "row"]
    empty = {target["expr"] for panel in panels for target in panel["targets"]}
    assert empty
    deadline = time.monotonic() + 90
    # A rate needs its counter to move between two scrapes, so runs keep coming.
    while (empty := {query for query in empty if not ask(query)}) and time.monotonic() < deadline:
        for request in (batch("1.5.0", with_policy=0, of=4), odd_runs()):
            incident.toolwatch.send(request).raise_for_status()
        time.sleep(0.5)
    assert not empty

    for panel in panels:
        labels, _ = ask(panel["targets"][0]["expr"])[0]
        for link in panel["fieldConfig"]["defaults"].get("links", []):
            url = re.sub(r"\$\{__field\.labels\.(\w+):percentencode\}", r"{\1}", link["url"])
            opens(incident, url.format(**labels))
    for board in boards:
        for variable, expected in zip(
            board["templating"]["list"][1:], ({"support"}, {"1.4.2", "1.5.0"}, {None}), strict=True
        ):
            selector, name = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert {labels.get(name) for labels, _ in ask(selector)} == expected


def test_the_metrics_keep_to_prometheuss_conventions(incident):
    eventually(lambda: drift_alerts(incident))
    exposed = incident.toolwatch.web.get("/metrics").text
    assert "toolwatch_drift_ratio{" in exposed
    assert not output(program("promtool"), "check", "metrics", stdin=exposed)


def test_grafanas_queries_give_its_drift_alert_the_same_labels_and_figures(incident):
    paged = eventually(lambda: drift_alerts(incident))[0]
    chart = render({"monitoring": MONITORING | {"alerts": "grafana"}})
    [text] = chart["ConfigMap", "toolwatch-alerts"]["data"].values()
    results = {
        rule["title"]: [incident.prometheus.query(node["model"]["expr"]) for node in rule["data"][:-1]]
        for group in yaml.safe_load(text)["groups"]
        for rule in group["rules"]
    }
    [(labels, after)], [(fewer_labels, before)] = results["ToolwatchDrift"]
    assert fewer_labels.items() <= labels.items() <= paged["labels"].items()  # Grafana pairs them by their labels.
    assert (after, before) == pytest.approx((0.2, 0.7), abs=0.1)
    assert results["ToolwatchDown"] == results["ToolwatchJudgeDown"] == [[]]


def test_the_autoscalers_queries_give_one_number_each(incident):
    scalers = [found["spec"] for (kind, _), found in incident.chart.items() if kind == "ScaledObject"]
    evaluate, judge = (scaler["triggers"][0]["metadata"]["query"] for scaler in scalers)
    assert len(eventually(lambda: incident.prometheus.query(evaluate))) == 1
    assert len(eventually(lambda: incident.prometheus.query(judge))) == 1


def test_no_rule_fails_to_evaluate_on_real_series(incident):
    eventually(lambda: drift_alerts(incident))
    groups = incident.prometheus.http.get("/api/v1/rules").json()["data"]["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}
