"""The Compose file, as far as it can be run with no container engine."""

import re
import shutil
from pathlib import PurePosixPath

import yaml

from tests.support.kubernetes import image_defaults, output
from tests.support.processes import ROOT, PostgresServer, RedisServer, Serve, eventually, program

DEPLOY = ROOT / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def with_defaults(value):
    return re.sub(r"\$\{\w+:-(.*)\}", r"\1", value)


def mounted(service, root):
    """Copies what a service mounts to the same paths under `root`."""
    for source, target, _ in (volume.split(":") for volume in SERVICES[service]["volumes"]):
        copy = root / PurePosixPath(target).relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (DEPLOY / source).is_dir() else shutil.copy)(DEPLOY / source, copy)


def test_the_demo_runs_on_its_redis_and_postgres_with_its_settings(start, tmp_path):
    redis = start(RedisServer(tmp_path, *map(with_defaults, SERVICES["redis"]["command"][1:])))
    postgres, service = start(PostgresServer()), SERVICES["toolwatch"]
    postgres.add_database(with_defaults(SERVICES["postgres"]["environment"]["POSTGRES_PASSWORD"]))
    given = {name: with_defaults(value) for name, value in service["environment"].items()}
    database = given["TOOLWATCH_DATABASE_URL"]
    addresses = {"0.0.0.0": "127.0.0.1", "redis://redis:6379": redis.url}
    addresses[database] = database.replace("@postgres:5432", f"@127.0.0.1:{postgres.port}")
    variables = {name: addresses.get(value, value) for name, value in (image_defaults()[1] | given).items()}
    demo = start(Serve(tmp_path, *service["command"][1:], command=service["command"][0], env=variables))
    eventually(lambda: demo.metric("trajectories_total"))
    assert demo.web.get("/api/v1/trajectories").status_code == 401
    assert demo.web.get("/api/v1/trajectories", headers={"authorization": "Bearer demo"}).json()["trajectories"]
    assert postgres.sql('SELECT 1 FROM "toolwatch-demo".runs LIMIT 1', "toolwatch")


def test_prometheus_finds_its_rules(tmp_path):
    mounted("prometheus", tmp_path)
    report = output(program("promtool"), "check", "config", tmp_path / "etc/prometheus/prometheus.yml")
    assert "2 rule files found" in report


def test_grafanas_provisioning_fits_together(tmp_path):
    mounted("grafana", tmp_path)
    datasources, dashboards, alerting = (
        yaml.safe_load((tmp_path / f"etc/grafana/provisioning/{kind}/toolwatch.yaml").read_text())
        for kind in ("datasources", "dashboards", "alerting")
    )
    home = PurePosixPath(SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert (tmp_path / home.relative_to("/")).is_file()
    assert dashboards["providers"][0]["options"]["path"] == str(home.parent)
    asked = {node["datasourceUid"] for group in alerting["groups"] for rule in group["rules"] for node in rule["data"]}
    assert asked == {datasources["datasources"][0]["uid"], "__expr__"}


def test_nothing_is_published_beyond_loopback():
    assert {port.split(":")[0] for service in SERVICES.values() for port in service.get("ports", [])} == {"127.0.0.1"}
