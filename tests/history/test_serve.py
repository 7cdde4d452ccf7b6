"""History in real processes."""

import io
import subprocess
import tarfile

import pytest

from tests.support import traces
from tests.support.processes import ROOT, Serve, eventually

FIRST_RELEASE = "8dc576e"


def send_numbered(server, numbers, **options):
    for start in range(0, len(numbers), 100):
        runs = (traces.run(traces.REFUND[:1], question=f"Ticket t{n}", **options) for n in numbers[start : start + 100])
        server.send(traces.request([span for run in runs for span in run])).raise_for_status()


def questions(runs):
    return sorted(int(run["user_messages"][0].removeprefix("Ticket t")) for run in runs)


def test_3000_runs_pass_through_1_mb_of_redis_and_are_listed_and_found_after_a_restart(serve, sql_flags):
    server = serve("--retention-mb", 1, *sql_flags)
    send_numbered(server, range(3000))
    eventually(lambda: server.metric("runs_expired_total", reason="bytes") > 2000, seconds=120)
    eventually(lambda: server.metric("trajectories_total") == 3000)
    server.kill()
    server.start()

    assert questions(server.trajectories()) == questions(server.trajectories(q="ticket")) == list(range(3000))
    for number in (0, 1500, 2999):
        (run,) = server.trajectories(q=f"t{number}")
        assert f"Ticket t{number}" in server.web.get(f"/trajectories/{run['id']}").text


def test_replicas_that_share_only_redis_all_list_every_run(serve, tmp_path):
    def replica(name):
        return serve("--data-dir", tmp_path / name, "--retention-mb", 0.2)

    first = replica("first")
    send_numbered(first, range(20))
    first.wait_for(20)
    second = replica("second")  # It starts with an empty disk.
    second.wait_for(20)
    send_numbered(second, range(20, 400))
    eventually(lambda: sum(each.metric("runs_expired_total") for each in (first, second)) > 200)
    for each in (first, second):
        assert questions(each.wait_for(400)) == list(range(400))


def test_the_first_releases_sidecar_feeds_todays_roles(serve, start, tmp_path, redis_server, namespace):
    source = subprocess.run(["git", "archive", FIRST_RELEASE, "monitor"], cwd=ROOT, capture_output=True)
    if source.returncode:
        pytest.skip(f"this checkout lacks commit {FIRST_RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(source.stdout)) as archive:
        archive.extractall(old := tmp_path / "first-release")
    central = serve("--roles", "evaluate,web", "--settle", 2)
    flags = ["--roles", "receive", "--redis-url", redis_server.url, "--namespace", namespace, "--settle", 2]
    sidecar = start(
        Serve(tmp_path, *flags, env={"PYTHONPATH": str(old), "PYTHONSAFEPATH": "1", "PYTHONDONTWRITEBYTECODE": ""})
    )
    assert list(old.glob("monitor/roles/__pycache__/receive.*"))
    new_sidecar, halved = serve("--roles", "receive", "--settle", 2), traces.run(question="Ticket t10")

    send_numbered(sidecar, range(10))
    sidecar.send(traces.request(halved[:3])).raise_for_status()
    new_sidecar.send(traces.request(halved[3:])).raise_for_status()
    runs = central.wait_for(11)
    assert questions(runs) == list(range(11))
    assert sorted((len(run["calls"]), len(run["gaps"])) for run in runs) == [(1, 0)] * 10 + [(3, 0)]
