"""Each agent here changes in one way. Real Prometheus and Alertmanager say who is paged, and for what."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml
from prometheus_client import REGISTRY

from monitor.drift.live.metrics import MIRROR
from monitor.drift.live.store import DriftStore
from monitor.roles import alerting
from monitor.rubric import Rubric
from monitor.store.database import Database
from tests.support import traces
from tests.support.drift import Watch, observed
from tests.support.kubernetes import CHART
from tests.support.processes import RedisServer, Serve, eventually
from tests.support.prometheus import Alertmanager, Prometheus, Webhook
from tests.support.sre import Sre

RUBRIC = """
name: storage
owner: storage-team
applies_to: {agent: [database, units]}
rules: [{name: never-drop, call: drop_table, must: "false", severity: page}]
"""
# After 1,000 usual runs, each agent makes 500 in each of these ways.
CHANGES = {
    "units": [{"unit": 1024}],
    "namespace": [{"elsewhere": 0.5}],
    "slow": [{"slow": 40}],
    "wordy": [{"tokens": 3}],
    "asked-otherwise": [{"restarts": 0.55}],
    "staged": [{"environment": "staging", "logs": 0}] * 2,
    "staged-and-broken": [{"environment": "staging"}] * 2 + [{"environment": "staging", "logs": 0}],
    "twice": [{"logs": 0}, {"logs": 0, "failing": "restart_pod"}],
}
EXPECTED = {
    ("units", "values", "critical", None, "storage-team"),
    ("namespace", "values", "critical", None, None),
    ("slow", "latency", "warning", None, None),
    ("wordy", "tokens", "warning", None, None),
    ("staged-and-broken", "usage", "warning", "staging", None),
    ("twice", "usage", "critical", None, None),
    ("twice", "errors", "critical", None, None),
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("what-pages")
    (folder / "storage.yaml").write_text(RUBRIC)
    files = (CHART / "generated" / "prometheus").iterdir()
    groups = [group for path in files for group in yaml.safe_load(path.read_text())["groups"]]
    with ExitStack() as running:

        def start(process):
            running.callback(process.start().kill)
            return process

        redis, webhook = start(RedisServer(folder)), start(Webhook())
        toolwatch = start(Serve(folder, "--redis-url", redis.url, "--settle", 0, "--rubrics", folder / "storage.yaml"))
        alertmanager = start(Alertmanager(folder, webhook))
        start(Prometheus(folder, job="toolwatch", ports=[toolwatch.web_port], groups=groups, alertmanager=alertmanager))
        yield SimpleNamespace(redis=redis, toolwatch=toolwatch, webhook=webhook)


def alerts(stack, name, *labels):
    own = (alert["labels"] for alert in stack.webhook.alerts if alert["labels"]["alertname"] == name)
    return {tuple(map(alert.get, labels)) for alert in own}


async def test_values_page_latency_and_tokens_warn_and_requests_and_staging_stay_quiet(stack):
    database = Database(stack.redis.url)
    for agent, changes in CHANGES.items():
        traffic = Sre()
        later = [run for change in changes for run in traffic.runs(500, agent=agent, **change)]
        await observed(database, traffic.runs(1000, agent=agent) + later)

    def fired():
        return alerts(stack, "ToolwatchDrift", "agent", "signal", "severity", "environment", "owner")

    eventually(lambda: len(fired()) >= len(EXPECTED))
    assert (fired(), len(await DriftStore(database).episodes())) == (EXPECTED, len(EXPECTED))
    assert "kube-system" not in stack.toolwatch.web.get("/metrics").text
    assert "gets other requests" in stack.toolwatch.web.get("/drift").text
    await database.close()


async def test_no_scrape_shows_an_episode_without_its_owner(database, monkeypatch):
    monkeypatch.setattr(alerting.OWNERS, "rubrics", ())
    await alerting.Alerting(database).show([Rubric(name="storage", owner="storage-team")])
    monkeypatch.setattr(MIRROR, "episodes", Watch().send(100, policy=0).episodes)
    assert REGISTRY.get_sample_value("toolwatch_owner_info", {"agent": "support", "owner": "storage-team"}) == 1


def test_the_first_call_that_breaks_a_paging_rule_pages_its_owner_even_through_a_crash(stack):
    def dropped(environment):
        request = traces.request(traces.run([("drop_table", {"table": "orders"}, "dropped")], agent="database"))
        request.resource_spans[0].resource.attributes.extend(traces.pairs({"deployment.environment.name": environment}))
        stack.toolwatch.send(request).raise_for_status()

    dropped("production"), dropped("staging")
    eventually(lambda: len(alerts(stack, "ToolwatchRuleBroken", "environment")) == 2)
    assert alerts(stack, "ToolwatchRuleBroken", "agent", "rule", "environment", "severity", "owner") == {
        ("database", "never-drop", "production", "critical", "storage-team"),
        ("database", "never-drop", "staging", "warning", "storage-team"),
    }
    stack.toolwatch.kill()
    stack.toolwatch.start()
    eventually(lambda: stack.toolwatch.metric("rule_page") == 2)
