"""What the chart makes of its values, with no cluster."""

import json
import tomllib
from subprocess import CalledProcessError
from urllib.parse import urlsplit

import pytest
import yaml

from monitor.otlp.wire import MOST_BODY_BYTES
from monitor.roles.receive import Receiver
from monitor.settings import Settings
from monitor.store.database import Database
from tests.support.kubernetes import CHART, render
from tests.support.processes import ROOT

EVERYTHING = {
    "settings": {"judge-model": "openai/gpt-4o-mini"},
    "autoscaling": {"enabled": True},
    "monitoring": {"prometheusOperator": True, "dashboards": True, "alerts": "grafana"},
}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"settings": {"sample-rat": 1}}, "sample-rat"),
        ({"settings": {"sample-rate": 15}}, "sample-rate"),
        ({"settings": {"token": "in plain sight"}}, "token"),
        ({"settings": {"web-port": 80}}, "web-port"),
        ({"roles": {"evaluate": {"replica": 3}}}, "replica"),
        ({"redis": {"url": "redis://:hunter2@redis:6379"}}, "redis/url"),
        ({"redis": {"url": "redis://redis:6379", "ca": "PEM"}}, "starts with rediss"),
        ({"redis": {"bundled": {"maxmemoryMb": 1200}}}, "must be above retention-mb + spool-mb, which is 1280"),
        ({"redis": {"bundled": {"appendfsync": "no"}}}, "appendfsync"),
        ({"database": {"url": "postgresql://me:hunter2@db/runs"}}, "database/url"),
        ({"database": {"url": "postgresql://me@db/runs?password=hunter2"}}, "database/url"),
        ({"database": {"url": "postgresql://me@db/runs", "ca": "PEM"}}, "sslmode=verify-full"),
        ({"rubrics": {"files": {"a.yaml": "name: a"}, "configMap": "ours"}}, "keep one"),
        ({"rubrics": {"files": {"a.txt": "name: a"}}}, "a.txt"),
        ({"autoscaling": {"enabled": True}}, "needs monitoring.prometheusOperator"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    with pytest.raises(CalledProcessError) as refusal:
        render(values)
    assert named in refusal.value.stderr


def test_no_peers_means_nobody_rather_than_everybody():
    policy = render({"networkPolicy": {"otlpFrom": [], "webFrom": []}})["NetworkPolicy", "toolwatch-ingress"]
    assert [rule["ports"] for rule in policy["spec"]["ingress"]] == [[{"port": 5432}], [{"port": 6379}]]


def test_the_bundled_redis_grows_with_retention():
    store = render({"settings": {"retention-mb": 8000}})["StatefulSet", "toolwatch-redis"]
    [container] = store["spec"]["template"]["spec"]["containers"]
    assert "10576mb" in container["args"]
    assert container["resources"]["limits"]["memory"] == "21152Mi"


def container(found, kind, name):
    return found[kind, f"toolwatch-{name}"]["spec"]["template"]["spec"]["containers"][0]


def test_an_external_postgres_takes_the_place_of_the_bundled_one():
    url = "postgresql://me@db.example/runs?sslmode=verify-full"
    found = render({"database": {"url": url, "ca": "PEM"}, "secrets": {"database": "ours"}})
    web = container(found, "Deployment", "web")
    variables = {entry["name"]: entry.get("value") or entry["valueFrom"] for entry in web["env"]}
    assert not [name for _, name in found if name == "toolwatch-pg"]
    assert variables["TOOLWATCH_DATABASE_URL"] == f"{url}&sslrootcert={web['volumeMounts'][-1]['mountPath']}/ca.crt"
    assert variables["TOOLWATCH_DATABASE_PASSWORD"] == {"secretKeyRef": {"name": "ours", "key": "password"}}
    assert found["ConfigMap", "toolwatch-database-ca"]["data"] == {"ca.crt": "PEM"}


def test_ipv6_and_syncing_every_write_reach_the_containers():
    found = render({"ipv6": True, "redis": {"bundled": {"appendfsync": "always"}}})
    redis = " ".join(container(found, "StatefulSet", "redis")["args"])
    assert "--bind 0.0.0.0 :: --" in redis
    assert "--appendfsync always" in redis
    assert "--listen-addresses=*" in container(found, "StatefulSet", "pg")["args"]
    assert all("--host=::" in container(found, "Deployment", role)["args"] for role in ("receive", "evaluate", "web"))


def test_an_upgrade_does_not_fight_the_autoscaler():
    found = render(EVERYTHING)
    scaled = {scaler["spec"]["scaleTargetRef"]["name"] for (kind, _), scaler in found.items() if kind == "ScaledObject"}
    unset = {name for (kind, name), item in found.items() if kind == "Deployment" and "replicas" not in item["spec"]}
    assert scaled == unset == {"toolwatch-evaluate", "toolwatch-judge"}


def test_every_role_has_a_disruption_budget_and_a_read_only_root():
    found = render(EVERYTHING)
    for role in ("receive", "evaluate", "judge", "web"):
        deployment, budget = (
            found[kind, f"toolwatch-{role}"]["spec"] for kind in ("Deployment", "PodDisruptionBudget")
        )
        assert budget["selector"] == deployment["selector"]
        assert deployment["template"]["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


def test_grafana_gets_this_releases_links_and_prometheus_no_second_set_of_alerts():
    links = {"toolwatchUrl": "https://watch.example/", "runbookUrl": "https://wiki.example/alerts"}
    found = render({"monitoring": EVERYTHING["monitoring"] | links | {"grafanaDatasourceUid": "mimir"}})
    [alerts] = map(yaml.safe_load, found["ConfigMap", "toolwatch-alerts"]["data"].values())
    drift = alerts["groups"][0]["rules"][0]
    assert drift["annotations"]["runs_url"].startswith("https://watch.example/drift/")
    assert drift["annotations"]["runbook_url"] == "https://wiki.example/alerts#toolwatchdrift"
    assert [node["datasourceUid"] for node in drift["data"]] == ["mimir", "mimir", "__expr__"]
    assert found["ConfigMap", "toolwatch-dashboards"]["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert "localhost" not in json.dumps(list(found.values()))
    groups = found["PrometheusRule", "toolwatch-rules"]["spec"]["groups"]
    assert all("record" in rule for group in groups for rule in group["rules"])


def test_two_releases_can_share_one_grafana():
    def names(release):
        found = render(EVERYTHING, release)
        boards, alerts = (found["ConfigMap", f"{release}-{suffix}"]["data"] for suffix in ("dashboards", "alerts"))
        rules = [
            rule for text in alerts.values() for group in yaml.safe_load(text)["groups"] for rule in group["rules"]
        ]
        owned = [*map(json.loads, boards.values()), *rules]
        assert all(len(item["uid"]) <= 40 for item in owned)  # Grafana's limit.
        return {*boards, *alerts, *(item["uid"] for item in owned)}

    assert not names("toolwatch") & names("toolwatch-eu")


def test_a_sidecar_gets_every_setting_that_receiving_depends_on():
    read = {}

    class Watched:
        def __getattr__(self, name):
            return read.setdefault(name, getattr(Settings(), name))

    Receiver(Watched(), Database("redis://127.0.0.1"))
    settings = {name.replace("_", "-"): value or (["x"] if value == () else "x") for name, value in read.items()}
    found = render({"settings": settings | {"namespace": "eu"}, "sidecar": {"namespaces": ["agents"]}})
    expected = {f"TOOLWATCH_{name.upper()}" for name in (*read, "namespace", "redis_url")}
    assert "agent_attribute" in read
    assert set(found["ConfigMap", "toolwatch-sidecar"]["data"]) == expected


def test_the_collectors_snippet_reaches_the_receive_service_within_its_limits():
    snippet = yaml.safe_load((ROOT / "deploy" / "collector.yaml").read_text())
    [(name, exporter)] = snippet["exporters"].items()
    assert [pipeline["exporters"] for pipeline in snippet["service"]["pipelines"].values()] == [[name], [name]]
    endpoint = urlsplit(exporter["endpoint"])
    ports = render()["Service", endpoint.hostname.split(".")[0]]["spec"]["ports"]
    assert (endpoint.port, "otlp-http") in [(port["port"], port["targetPort"]) for port in ports]
    batch = exporter["sending_queue"]["batch"]
    assert batch["max_size"] < MOST_BODY_BYTES
    assert float(batch["flush_timeout"].removesuffix("s")) < Settings().settle / 2
    assert 1.5 * float(exporter["retry_on_failure"]["max_interval"].removesuffix("s")) < Settings().settle / 2


def test_the_chart_and_the_sidecar_name_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    assert f"image: toolwatch:{version}\n" in (ROOT / "deploy" / "sidecar.yaml").read_text()
