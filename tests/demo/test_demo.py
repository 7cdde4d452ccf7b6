"""`toolwatch demo`, as a newcomer runs it: no key, no Redis of their own, and Ctrl-C at the end."""

import html
import re
import signal
import tempfile
from pathlib import Path

import psutil
import pytest

from monitor.demo.shop import POLICY_SENTENCE
from tests.support.processes import Serve, eventually, toolwatch


@pytest.fixture
def scratch():
    """Outside pytest's folders, whose paths are too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def demo(scratch, start, tmp_path):
    env = {"TMPDIR": str(scratch), "OPENAI_API_KEY": "", "OTEL_TRACES_SAMPLER": "always_off"}
    return start(Serve(tmp_path, command="demo", env=env))


def interrupt(demo):
    started = psutil.Process(demo.process.pid).children(recursive=True)
    demo.process.send_signal(signal.SIGINT)
    assert demo.process.wait(60) == 0
    assert started, "it runs a Redis of its own"
    assert psutil.wait_procs(started, timeout=10)[1] == []


def test_a_bad_version_ships_drift_fires_and_ctrl_c_leaves_nothing_behind(demo, scratch):
    told = eventually(lambda: re.search(r"Drift: (.*)\nSee the runs at (\S+)", demo.log), seconds=180)
    assert re.fullmatch(r"support 1\.5\.0 calls lookup_policy in \d+% of runs, down from \d+%\.", told[1])
    assert demo.metric("drift", version="1.5.0", tool="lookup_policy", signal="usage") == demo.metric("drift") == 1
    deleted = re.findall(r"Removed</b><span><bdi>([^<]*)", demo.web.get(told[2]).text)
    assert deleted == [POLICY_SENTENCE.strip()]
    links = re.findall(rf"{demo.web_url}/\S*", demo.log)
    assert [demo.web.get(link).status_code for link in links] == [200] * 5

    def failed_by_the_judge():
        runs = demo.trajectories(flagged="true", version="1.5.0")
        return next((run for run in runs if any(verdict["verdict"] == "fail" for verdict in run["verdicts"])), None)

    run = eventually(failed_by_the_judge, seconds=120)
    assert all(verdict["scripted"] for verdict in run["verdicts"])
    assert "scripted" in demo.web.get(f"/trajectories/{run['id']}").text
    assert demo.metric("judge_info", scripted="true") == demo.metric("judge_info") == 1
    assert "verdicts are scripted" in demo.log
    rows = demo.web.get("/api/v1/compare?agent=support&baseline=1.4.2&candidate=1.5.0").json()["rows"]
    assert [row["kind"] for row in rows if row["scripted"]] == ["pass_rate"]

    def problems_once_the_policy_leads():
        found = demo.web.get("/api/v1/problems").json()["problems"]
        return found[0]["title"] == "Refunds an order without looking up the policy" and found

    top, *others = eventually(problems_once_the_policy_leads, seconds=120)
    assert (top["source"], top["scripted"], top["agent"]) == ("judge", True, "support")
    assert sum(other["source"] != "ungrouped" for other in others) >= 2
    demo.web.post(f"/api/v1/problems/{top['id']}/suggestion").raise_for_status()
    said = eventually(lambda: demo.web.get(f"/api/v1/problems/{top['id']}").json()["suggestion"]["suggestion"])
    assert said["change"].startswith("Always look up the policy")

    one_click = re.search(r'href="(/rubrics/draft[^"]*)"', demo.web.get(f"/queue/{top['id']}").text)[1]
    draft = html.unescape(re.search(r"<textarea[^>]*>([^<]*)", demo.web.get(one_click, timeout=60).text)[1])
    caught = demo.web.post("/api/v1/rubrics/preview", json={"rubric": draft}, timeout=60).json()
    assert caught["rules"][0]["name"] == "lookup-policy-before-issue-refund"
    fired = {row["version"]: row["fired"] / row["runs"] for row in caught["versions"]}
    assert fired["1.4.2"] < 0.02 < 0.1 < fired["1.5.0"]

    flags = re.search(r"reach it with (--data-dir) (.*)", demo.log).groups()
    accepted = toolwatch("accept", "support", "--why", "Trying it out.", *flags)
    assert (accepted.returncode, accepted.stdout[:11]) == (0, "Accepted by")

    interrupt(demo)
    assert list(scratch.iterdir()) == []
    assert not re.search(r'"level": "(error|warning)"|Traceback', demo.log)

    demo.start()  # On the same ports.
    assert demo.wait_for(1)[0]["version"] == "1.4.2"
    assert demo.web.get("/api/v1/episodes").json()["episodes"] == []
    interrupt(demo)


def test_flags_that_would_leave_the_example_agent_unheard_are_refused():
    result = toolwatch("demo", "--roles", "web")
    assert (result.returncode, "needs the receive role" in result.stderr) == (2, True)


def test_a_temporary_folder_too_deep_for_a_socket_is_refused(tmp_path):
    (deep := tmp_path / ("x" * 100)).mkdir()
    result = toolwatch("serve", "--data-dir", deep, env={"TMPDIR": str(deep)}, timeout=60)
    assert (result.returncode, "TMPDIR" in result.stderr) == (2, True)
