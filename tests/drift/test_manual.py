"""The examples of docs/drift.md, run by a shell as they are printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from monitor.drift.live.queue import DriftQueue
from monitor.drift.live.store import DriftStore
from tests.support.drift import Traffic, observed, write
from tests.support.processes import ROOT, program

BLOCKS = re.findall(r"^```\w+\n(.*?)^```", (ROOT / "docs/drift.md").read_text(), re.MULTILINE | re.DOTALL)
ACCEPT, ANNOUNCE, GATE, BACKTEST = BLOCKS


@pytest.fixture
def shell(tmp_path):
    def run(script, **variables):
        env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"} | variables
        return subprocess.run(["sh", "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=55)

    return run


def test_the_backtest_prints_what_the_manual_shows(shell, tmp_path):
    traffic = Traffic()
    write(tmp_path / "last-week.jsonl", traffic.runs(2000))
    write(tmp_path / "runs.jsonl", traffic.runs(300) + traffic.runs(700, version="1.5.0", policy=0.41))
    command, shown = BACKTEST.removeprefix("$ ").split("\n", 1)
    result = shell(command)
    assert (result.returncode, result.stdout) == (1, shown)


async def test_a_pipeline_announces_a_change_and_gates_on_the_comparison(
    shell, serve, database, redis_server, namespace
):
    program("curl"), program("jq")
    traffic, store = Traffic(), DriftStore(database)
    web = serve("--roles", "web", env={"TOOLWATCH_TOKEN": "a-token-for-the-pipeline"})
    api = {"API": f"{web.web_url}/api/v1", "TOKEN": "a-token-for-the-pipeline"}

    assert shell(ANNOUNCE, **api).returncode == 0
    await observed(database, traffic.runs(1000))
    for _ in range(10):
        await observed(database, [traffic.run(version=v, policy=0.1) for v in ("1.5.0", "1.6.0") * 100])
    await DriftQueue(database).fold()
    assert [(it.version, it.ending) for it in await store.episodes()] == [("1.5.0", None), ("1.6.0", "accepted")]
    assert shell(GATE, **api, VERSION="1.6.0").returncode == 0
    assert shell(GATE, **api, VERSION="1.5.0").returncode == 1
    assert shell(GATE, **api | {"TOKEN": "wrong"}, VERSION="1.6.0").returncode == 1

    assert shell(ACCEPT, TOOLWATCH_REDIS_URL=redis_server.url, TOOLWATCH_NAMESPACE=namespace).returncode == 0
    assert [episode.acceptance.by for episode in await store.episodes(version="1.5.0")] == ["ana"]
    assert shell(GATE, **api, VERSION="1.5.0").returncode == 0
