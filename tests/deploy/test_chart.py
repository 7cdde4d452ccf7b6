"""The chart against a real API server, with each container that it describes run as a process."""

import base64
import gzip
import json
import shutil
import ssl
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from subprocess import CalledProcessError

import pytest
import redis
import yaml

from tests.release import stored
from tests.release.test_stored import as_known_then
from tests.support import traces
from tests.support.kubernetes import FIRST_CHART, Cluster, Container, PostgresContainer, certificate, pod_address
from tests.support.processes import ROOT, PostgresServer, RedisServer, eventually, free_port
from tests.support.provider import MODEL, Provider

RUBRIC = """
name: refunds
rules: [{name: no-refunds, forbid: issue_refund}]
criteria: [{name: on-task, ask: "Does every call serve the customer's request?"}]
"""
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


@pytest.fixture
def run_pods(cluster, start, tmp_path):
    """Has the API server admit each workload's pod, then runs them all until their probes pass."""

    def run(*workloads, **options):
        pods = [cluster.admit(workload["metadata"]["namespace"], workload) for workload in workloads]
        with ThreadPoolExecutor() as pool:
            return list(pool.map(start, [Container(cluster, pod, tmp_path, **options) for pod in pods]))

    return run


@pytest.fixture
def run_postgres(cluster):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def run(workload, **options):
            pod = cluster.admit(workload["metadata"]["namespace"], workload)
            container = PostgresContainer(cluster, pod, folder, **options).start()
            stack.callback(container.kill)
            return container

        yield run


def agent(*, security=RESTRICTED):
    container = {"name": "agent", "image": "agent", "securityContext": security}
    template = {"metadata": {"labels": {"app": "agent"}}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": {"app": "agent"}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "agent"}, "spec": spec}


def agent_with_sidecar(cluster, namespace):
    cluster.create(namespace, agent())
    patch = ["patch", "deployment", "agent", "--patch-file", ROOT / "deploy" / "sidecar.yaml", "-o", "json"]
    return json.loads(cluster.kubectl(namespace, *patch))


def secret(name, data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}


def bearer(web):
    return {"authorization": f"Bearer {web.variables['TOOLWATCH_TOKEN']}"}


def selects(selector, workload):
    return selector.items() <= workload["spec"]["template"]["metadata"]["labels"].items()


def test_the_test_cluster_refuses_a_pod_that_is_not_restricted(cluster):
    namespace = cluster.restricted_namespace("lax")
    with pytest.raises(CalledProcessError, match="violates PodSecurity"):
        cluster.admit(namespace, agent(security={}))


def test_an_upgraded_release_keeps_its_secrets_and_judges_what_a_sidecar_receives(
    cluster, run_pods, run_postgres, start
):
    provider = start(Provider())
    central, agents = cluster.restricted_namespace("toolwatch"), cluster.restricted_namespace("agents")
    cluster.helm("install", central, {})
    installed = cluster.objects(central, "secrets,deployments")
    assert ("Deployment", "toolwatch-judge") not in installed

    cluster.create(central, secret("provider", {"OPENAI_API_KEY": "sk-of-the-judge"}))
    judging = {"judge-model": MODEL, "judge-api-base": provider.url, "judge-tokens-per-hour": 20_000_000}
    values = {
        "settings": judging | {"sample-rate": 1, "settle": 0.2, "redact-pattern": [r"A17\.$$", r"Don\w"]},
        "secrets": {"judge": "provider"},
        "rubrics": {"files": {"refunds.yaml": RUBRIC}},
        "sidecar": {"namespaces": [agents]},
        "autoscaling": {"enabled": True},
        "monitoring": {"prometheusOperator": True, "dashboards": True, "alerts": "grafana"},
    }
    cluster.helm("upgrade", central, values)
    found = cluster.objects(central, "secrets,deployments,statefulsets,services,networkpolicies,podmonitors")
    for name in ("toolwatch-web", "toolwatch-redis", "toolwatch-pg"):
        assert found["Secret", name]["data"] == installed["Secret", name]["data"]

    [store] = run_pods(found["StatefulSet", "toolwatch-redis"])
    patched = agent_with_sidecar(cluster, agents)
    roles = [found["Deployment", f"toolwatch-{role}"] for role in ("receive", "evaluate", "judge", "web")]
    hosts = {"toolwatch-redis.toolwatch.svc": store.address}
    hosts["toolwatch-pg.toolwatch.svc"] = run_postgres(found["StatefulSet", "toolwatch-pg"]).address
    sidecar, receive, evaluate, judge, web = pods = run_pods(patched, *roles, hosts=hosts)

    def reporting(metric):
        return [pod for pod in pods if f"\ntoolwatch_{metric}" in pod.http.get("/metrics").text]

    # ToolwatchDown and ToolwatchJudgeDown take the absence of these for the absence of a role.
    eventually(lambda: "judging is on" in judge.log, seconds=120)
    assert eventually(lambda: reporting("judge_info{")) == [judge]
    assert reporting("spool_bytes ") == [evaluate]

    for receiver in (sidecar, receive):
        receiver.send(traces.request(traces.run())).raise_for_status()
    for run in web.wait_for(2, lambda run: run["verdicts"]):
        assert "no-refunds" in [finding["check"] for finding in run["findings"]]
        assert "A17." not in run["user_messages"][0]
        assert "Done" not in run["answer"]
    assert evaluate.variables["TOOLWATCH_REDACT_PATTERN"].splitlines() == values["settings"]["redact-pattern"]
    assert web.http.get("/api/v1/trajectories").status_code == 401
    assert [pod for pod in pods if "OPENAI_API_KEY" in pod.variables] == [judge]
    assert [pod for pod in pods if "TOOLWATCH_DATABASE_PASSWORD" in pod.variables] == [web]
    assert sidecar.variables["TOOLWATCH_SETTLE"] == evaluate.variables["TOOLWATCH_SETTLE"]

    password = base64.b64decode(found["Secret", "toolwatch-redis"]["data"]["password"])
    config = redis.Redis(store.address, password=password, protocol=2).config_get()
    assert (config["appendonly"], config["maxmemory-policy"]) == ("yes", "noeviction")
    assert int(config["maxmemory"]) > (1024 + 256) * 2**20
    assert list(store.mounts["/data"].glob("appendonlydir/*.aof"))
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(store.address, protocol=2).ping()

    workloads = [found["StatefulSet", "toolwatch-redis"], found["StatefulSet", "toolwatch-pg"], *roles]
    for (kind, name), service in found.items():
        if kind == "Service":
            assert [w["metadata"]["name"] for w in workloads if selects(service["spec"]["selector"], w)] == [name]
    *_, [to_postgres], to_redis = (
        rule["from"] for rule in found["NetworkPolicy", "toolwatch-ingress"]["spec"]["ingress"]
    )
    assert [role for role in roles if selects(to_postgres["podSelector"]["matchLabels"], role)] == roles[-1:]
    assert all(selects(to_redis[0]["podSelector"]["matchLabels"], role) for role in roles)
    assert selects(to_redis[1]["podSelector"]["matchLabels"], patched)
    for name, workload, pod in (("toolwatch-sidecars", patched, sidecar), ("toolwatch-roles", roles[1], evaluate)):
        monitor = found["PodMonitor", name]["spec"]
        assert selects(monitor["selector"]["matchLabels"], workload)
        assert monitor["podMetricsEndpoints"][0]["port"] in [port["name"] for port in pod.spec["ports"]]

    store.kill()
    assert sidecar.send(traces.request(traces.run())).status_code == 503
    assert all(pod.ready() for pod in pods)
    [restarted] = run_pods(patched, hosts=hosts)
    assert restarted.ready()


@pytest.mark.parametrize("flags", [[], ["--reuse-values"]])
def test_an_upgrade_from_the_first_release_adds_postgres_and_leaves_redis_running(flags, cluster):
    namespace = cluster.restricted_namespace(f"first-{len(flags)}")
    values = {
        "redis": {"bundled": {"storageClassName": "fast", "nodeSelector": {"pool": "stores"}}},
        "monitoring": {"alerts": "grafana", "toolwatchUrl": "https://watch.example"},
        "sidecar": {"namespaces": [namespace]},
    }
    cluster.helm("install", namespace, values, chart=FIRST_CHART)
    before = cluster.objects(namespace, "secrets,statefulsets")
    cluster.helm("upgrade", namespace, {} if flags else values, *flags)
    after = cluster.objects(namespace, "secrets,statefulsets,configmaps")

    assert after["StatefulSet", "toolwatch-redis"]["spec"] == before["StatefulSet", "toolwatch-redis"]["spec"]
    for name in ("toolwatch-web", "toolwatch-redis", "toolwatch-sidecar"):
        assert after["Secret", name]["data"] == before["Secret", name]["data"]
    postgres = after["StatefulSet", "toolwatch-pg"]
    assert cluster.admit(namespace, postgres)["spec"]["nodeSelector"] == {"pool": "stores"}
    assert postgres["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"] == "fast"
    assert "https://watch.example/runbook#toolwatchdown" in json.dumps(after["ConfigMap", "toolwatch-alerts"]["data"])
    # Reused values lack the new defaults. A plain upgrade has them, and must find nothing to change.
    cluster.helm("upgrade", namespace, values)
    assert cluster.objects(namespace, "statefulsets")["StatefulSet", "toolwatch-pg"]["spec"] == postgres["spec"]


def test_the_first_releases_runs_are_all_in_postgres_after_an_upgrade(cluster, run_pods, run_postgres):
    data = json.loads(gzip.decompress((stored.FOLDER / "format-1.json.gz").read_bytes()))
    namespace, values = cluster.restricted_namespace("filled"), {"settings": {"retention-days": 36500}}
    cluster.helm("install", namespace, values, chart=FIRST_CHART)
    before = cluster.objects(namespace, "secrets,statefulsets")
    [store] = run_pods(before["StatefulSet", "toolwatch-redis"])
    password = base64.b64decode(before["Secret", "toolwatch-redis"]["data"]["password"])
    client = redis.Redis(store.address, password=password, protocol=2)
    for key, dump in data["keys"].items():
        client.restore(key, 0, base64.b64decode(dump))
    count = len(client.keys("{toolwatch}:run:*"))

    cluster.helm("upgrade", namespace, values)
    after = cluster.objects(namespace, "deployments,statefulsets")
    postgres = run_postgres(after["StatefulSet", "toolwatch-pg"])
    hosts = {f"toolwatch-redis.{namespace}.svc": store.address, f"toolwatch-pg.{namespace}.svc": postgres.address}
    [web] = run_pods(after["Deployment", "toolwatch-web"], hosts=hosts)

    eventually(lambda: web.http.get("/api/v1/count", headers=bearer(web)).json() == {"count": count})
    assert int(postgres.sql("SELECT count(*) FROM toolwatch.runs")) == count > 0
    for path, then in data["api"].items():
        if path.endswith(("/reviews", "/labels")):
            assert as_known_then(web.http.get(f"/api/v1/{path}", headers=bearer(web)).json(), then) == then


def test_a_claim_that_outlived_its_release_opens_with_the_next_password(cluster, run_postgres):
    namespace, address = cluster.restricted_namespace("again"), pod_address()

    def installed(values):
        cluster.helm("install", namespace, values)
        return run_postgres(cluster.objects(namespace, "statefulsets")["StatefulSet", "toolwatch-pg"], address=address)

    first = installed({})
    first.sql("CREATE TABLE kept AS SELECT 7")
    first.kill()
    cluster.uninstall(namespace)
    (first.mounts["/data"] / "postgres").chmod(0o2770)  # As fsGroup does.
    cluster.create(namespace, secret("ours", {"password": "it's a \\ & $x;"}))
    second = installed({"secrets": {"database": "ours"}})

    assert second.sql("SELECT * FROM kept") == "7"
    with pytest.raises(CalledProcessError):
        second.sql("SELECT 1", first.variables["PASSWORD"])


def test_grafana_is_told_to_delete_the_alerts_that_a_release_stops_having(cluster):
    namespace, grafana = cluster.restricted_namespace("grafana"), {"monitoring": {"alerts": "grafana"}}

    def provisioned():
        """The rules that Grafana's sidecar would have it make, and delete."""
        maps = [
            it
            for it in cluster.objects(namespace, "configmaps").values()
            if "grafana_alert" in it["metadata"]["labels"]
        ]
        files = [yaml.safe_load(text) for it in maps for text in it["data"].values()]
        made = {rule["uid"] for file in files for group in file.get("groups", ()) for rule in group["rules"]}
        return made, {rule["uid"] for file in files for rule in file.get("deleteRules", ())}

    cluster.helm("install", namespace, grafana)
    rules, _ = provisioned()
    assert len(rules) > 10
    cluster.uninstall(namespace)
    assert provisioned() == (set(), rules)
    cluster.helm("install", namespace, grafana)
    assert provisioned() == (rules, set())
    for _ in range(2):  # Grafana may be away during the first.
        cluster.helm("upgrade", namespace, {"monitoring": {"alerts": "none"}})
        assert provisioned() == (set(), rules)
    cluster.helm("upgrade", namespace, grafana)
    assert provisioned() == (rules, set())


@pytest.mark.parametrize("scheme", ["rediss", "rediss+sentinel"])
def test_an_external_redis_is_reached_with_a_password_and_a_private_authority(
    scheme, cluster, run_pods, run_postgres, start, tmp_path
):
    namespace, address = cluster.restricted_namespace(scheme.replace("+", "-")), pod_address()
    cert, key = certificate(tmp_path, "127.0.0.1", address)
    port = primary = free_port()
    tls = {"tls-cert-file": cert, "tls-key-file": key, "tls-ca-cert-file": cert, "tls-auth-clients": "no"}
    options = [part for name, value in (tls | {"requirepass": "p@ss"}).items() for part in (f"--{name}", value)]
    start(RedisServer(tmp_path, *options, "--tls-port", primary))
    if "sentinel" in scheme:
        config, port = tmp_path / "sentinel.conf", free_port()
        config.write_text(f"sentinel monitor main 127.0.0.1 {primary} 1\nsentinel auth-pass main p@ss\n")
        sentinel = RedisServer(tmp_path, *options, "--tls-port", port, "--tls-replication", "yes", "--sentinel")
        sentinel.command.insert(1, str(config))
        start(sentinel)

    cluster.create(
        namespace,
        *(secret(name, {"password": "p@ss"}) for name in ("store", "toolwatch-sidecar")),
        *(secret(name, {"token": f"token of {name}"}) for name in ("people", "senders")),
        secret("tls", {"tls.crt": cert.read_text(), "tls.key": key.read_text()}),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ours"}, "data": {"refunds.yaml": RUBRIC}},
    )
    values = {
        "redis": {"url": f"{scheme}://127.0.0.1:{port}/{'main' if port != primary else 0}", "ca": cert.read_text()},
        "secrets": {"redis": "store", "web": "people", "otlp": "senders", "otlpTls": "tls"},
        "rubrics": {"configMap": "ours"},
        "settings": {"settle": 0.2},
        "sidecar": {"namespaces": [namespace]},
    }
    cluster.helm("install", namespace, values)
    found = cluster.objects(namespace, "deployments,statefulsets")
    assert ("StatefulSet", "toolwatch-redis") not in found
    hosts = {f"toolwatch-pg.{namespace}.svc": run_postgres(found["StatefulSet", "toolwatch-pg"]).address}
    [receive] = run_pods(found["Deployment", "toolwatch-receive"], address=address)
    central = [found["Deployment", f"toolwatch-{role}"] for role in ("web", "evaluate")]
    sidecar, web, _ = run_pods(agent_with_sidecar(cluster, namespace), *central, hosts=hosts)

    https = {"scheme": "https", "verify": ssl.create_default_context(cafile=cert)}
    assert receive.send(traces.request(traces.run()), **https).status_code == 401
    sender = {"authorization": "Bearer token of senders"}
    receive.send(traces.request(traces.run()), headers=sender, **https).raise_for_status()
    sidecar.send(traces.request(traces.run())).raise_for_status()
    assert [run["flagged"] for run in web.wait_for(2)] == [True, True]
    assert web.variables["TOOLWATCH_TOKEN"] == "token of people"


def test_an_external_postgres_is_reached_with_a_password_and_a_private_authority(cluster, run_pods, start):
    namespace, folder = cluster.restricted_namespace("external"), Path(tempfile.mkdtemp())
    cert, key = certificate(folder, "127.0.0.1")
    postgres = PostgresServer("--ssl=on", f"--ssl-cert-file={cert}", f"--ssl-key-file={key}", folder=folder)
    shutil.chown(key, folder.owner())
    start(postgres).add_database("p@ss/word")
    cluster.create(namespace, secret("ours", {"password": "p@ss/word"}))
    url = f"postgresql://toolwatch@127.0.0.1:{postgres.port}/toolwatch?sslmode=verify-full"
    values = {"database": {"url": url, "ca": cert.read_text()}, "secrets": {"database": "ours"}}
    cluster.helm("install", namespace, values)
    found = cluster.objects(namespace, "deployments,statefulsets")
    [store] = run_pods(found["StatefulSet", "toolwatch-redis"])
    [web] = run_pods(found["Deployment", "toolwatch-web"], hosts={f"toolwatch-redis.{namespace}.svc": store.address})

    eventually(lambda: web.http.get("/api/v1/count", headers=bearer(web)).json() == {"count": 0})
    sessions = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'toolwatch'"
    assert postgres.sql(sessions) == [(True,)]


def test_the_manuals_values_install(cluster):
    blocks = (ROOT / "docs" / "deployment.md").read_text().split("```yaml\n")[1:]
    namespace = cluster.restricted_namespace("manual")
    cluster.restricted_namespace("support")
    assert blocks
    for number, block in enumerate(blocks):
        assert "deployed" in cluster.helm(
            "upgrade" if number else "install", namespace, yaml.safe_load(block.split("```")[0])
        )
