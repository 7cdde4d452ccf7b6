"""Numbered runs go through several replicas while everything around them breaks.

FAULT_ROUNDS=10 repeats the faults for a long run.
"""

import collections
import itertools
import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psycopg
import pytest

from monitor.rubric import load_rubrics
from tests.support import traces
from tests.support.processes import PostgresServer, Process, RedisServer, Serve, eventually, free_port, program
from tests.support.provider import Fails, Provider, verdicts

ROUNDS = int(os.environ.get("FAULT_ROUNDS", 1))
pytestmark = pytest.mark.timeout(300 * ROUNDS)


class Traffic:
    """Sends each run in two halves, to different receivers, and retries each half as a Collector would."""

    def __init__(self, receivers):
        self.acknowledged, self.answers, self._allowed = [], collections.Counter(), 0
        self._receivers, self._stop, self.gate = itertools.cycle(receivers), threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._thread.start()

    def goes_on(self, runs=10):
        """Waits for so many more runs. Another 30 follow, to meet the next fault."""
        target = len(self.acknowledged) + runs
        self._allowed = target + 30
        eventually(lambda: len(self.acknowledged) >= target)

    def stop(self):
        self._stop.set()
        self._thread.join(60)

    def _send(self):
        while not self._stop.wait(0.05):
            if len(self.acknowledged) >= self._allowed:
                continue
            with self.gate:
                spans = traces.run(question=(question := f"Run {len(self.acknowledged)}"))
                for half in (spans[:4], spans[4:]):
                    eventually(lambda half=half: self._try(half), seconds=120)
                self.acknowledged.append(question)

    def _try(self, spans):
        status = next(self._receivers).send(traces.request(spans)).status_code
        self.answers[status] += 1
        return status == 200


class Cluster:
    def __init__(self, start, folder, redis_url):
        self.provider = start(Provider())
        flags = ["--redis-url", redis_url, "--settle", 1, "--sample-rate", 1, "--judge-timeout", 5]
        flags += [*self.provider.flags, "--judge-tokens-per-hour", 10**9, "--judge-dollars-per-hour", 10**4]
        env = {"OPENAI_API_KEY": "none"}
        roles = ("receive", "receive", "evaluate", "evaluate,web", "judge")
        self.replicas = [start(Serve(folder, "--roles", role, *flags, env=env)) for role in roles]
        self.web, self.traffic = self.replicas[3], Traffic(self.replicas[:2])

    def assert_nothing_was_lost_or_doubled(self):
        self.traffic.stop()
        sent = self.traffic.acknowledged

        def settled():
            with suppress(httpx.HTTPStatusError):
                runs = self.web.trajectories()
                states = {judging["state"] for run in runs for judging in run["judging"]}
                return len(runs) >= len(sent) and "queued" not in states and runs

        runs = eventually(settled, seconds=150)
        assert sorted(run["user_messages"][0] for run in runs) == sorted(sent)
        assert {(len(run["calls"]), len(run["gaps"])) for run in runs} == {(3, 0)}
        criteria = load_rubrics(None)[0].criteria
        assert {(run["judging"][0]["state"], len(run["verdicts"])) for run in runs} == {("judged", len(criteria))}
        assert set(self.traffic.answers) == {200, 503}
        assert not [line for replica in self.replicas for line in replica.log.splitlines() if "Traceback" in line]


@contextmanager
def paused(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def refused(traffic):
    before = traffic.answers[503]
    eventually(lambda: traffic.answers[503] > before)


def test_every_acknowledged_run_is_stored_and_judged_once(start, tmp_path):
    # With `everysec`, Redis holds writes back while the disk is busy, and a kill loses them.
    redis = start(RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always"))
    cluster = Cluster(start, tmp_path, redis.url)
    traffic = cluster.traffic

    for _ in range(ROUNDS):
        for replica in cluster.replicas:
            traffic.goes_on()
            replica.kill()
            replica.start()

        traffic.goes_on()
        redis.kill()
        refused(traffic)
        redis.start()

        traffic.goes_on()
        with paused(redis):
            refused(traffic)
            assert all(replica.web.get("/healthz").is_success for replica in cluster.replicas)

        traffic.goes_on()
        redis.client.config_set("maxmemory", 1)
        refused(traffic)
        eventually(lambda: len(cluster.web.trajectories()) >= len(traffic.acknowledged))  # It drains while full.
        redis.client.config_set("maxmemory", 0)

        traffic.goes_on()
        asked = len(cluster.provider.requests)
        cluster.provider.script = lambda request: Fails(503)
        eventually(lambda asked=asked: len(cluster.provider.requests) > asked)
        traffic.goes_on()
        cluster.provider.script = verdicts

    cluster.assert_nothing_was_lost_or_doubled()


def assert_each_run_is_in_history_once(web, traffic):
    traffic.stop()
    eventually(lambda: web.metric("history_up"))
    runs = web.wait_for(len(traffic.acknowledged))
    assert sorted(run["user_messages"][0] for run in runs) == sorted(traffic.acknowledged)
    assert web.web.get("/api/v1/overview?period=1h").json()["agents"][0]["total"]["runs"] == len(runs)
    assert (set(traffic.answers), web.metric("history_lost_runs_total"), "Traceback" in web.log) == ({200}, 0, False)


def test_history_gets_every_run_once_though_its_writer_is_killed_and_postgres_stops_for_a_minute(start, serve):
    postgres = start(PostgresServer())
    flags = ["--database-url", postgres.url, "--retention-mb", 0.05, "--settle", 1]
    evaluator, web = serve("--roles", "receive,evaluate", *flags), serve("--roles", "web", *flags)
    traffic = Traffic([evaluator])

    for _ in range(ROUNDS):
        traffic.goes_on()
        with psycopg.connect(postgres.url) as blocker:  # Halts the writer with a batch half written.
            eventually(lambda: web.metric("history_runs_total"))
            (schema,) = blocker.execute("SELECT schemaname FROM pg_tables WHERE tablename = 'trends'").fetchone()
            blocker.execute(f'LOCK "{schema}".bodies IN SHARE MODE')
            traffic.goes_on(40)
            eventually(lambda: blocker.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0])
            web.kill()
        web.start()

        postgres.stop()
        back_at = time.monotonic() + 60
        eventually(lambda: not web.metric("history_up"))
        assert "database cannot be used" in web.web.get("/api/v1/trajectories").text
        while time.monotonic() < back_at:
            traffic.goes_on(5)
            assert web.web.get("/healthz").is_success
            time.sleep(2)
        assert evaluator.metric("history_lag_seconds") > 45
        postgres.start()

    eventually(lambda: evaluator.metric("runs_expired_total", reason="bytes"))
    assert_each_run_is_in_history_once(web, traffic)
    assert evaluator.metric("history_lost_runs_total") == 0


def test_history_gets_every_run_once_though_its_disk_fills(start, tmp_path, redis_server, namespace):
    (disk := tmp_path / "data").mkdir()
    on_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64m tmpfs "$0" && exec "$@"', str(disk)]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("this system lets no process mount a small disk for itself")
    server = Serve(tmp_path, "--redis-url", redis_server.url, "--namespace", namespace, "--settle", 1)
    server.command = [*on_small_disk, *server.command, "--retention-mb", "0.05"]
    traffic = Traffic([start(server)])
    traffic.goes_on()
    server.wait_for(10)

    filler = Path(f"/proc/{server.process.pid}/root{disk}/filler")
    with pytest.raises(OSError, match="No space left"):
        filler.write_bytes(bytes(64 * 2**20))
    while server.metric("history_up"):  # SQLite's log has some room of its own.
        traffic.goes_on()
    traffic.goes_on(50)
    assert "disk is full" in server.web.get("/").text
    assert 10 <= len(server.trajectories()) < len(traffic.acknowledged)

    filler.unlink()
    eventually(lambda: server.metric("runs_expired_total", reason="bytes"))
    assert_each_run_is_in_history_once(server, traffic)


def test_a_sentinel_failover_loses_no_run_that_had_reached_the_replica(start, tmp_path):
    folders = [tmp_path / name for name in ("primary", "replica")]
    for folder in folders:
        folder.mkdir()
    primary = start(RedisServer(folders[0], "--repl-diskless-sync-delay", 0))
    replica = start(RedisServer(folders[1], "--replicaof", "127.0.0.1", primary.port))
    eventually(lambda: replica.client.info("replication")["master_link_status"] == "up")
    ports = [free_port() for _ in range(3)]
    for port in ports:
        lines = [f"port {port}", "bind 127.0.0.1", f"sentinel monitor main 127.0.0.1 {primary.port} 2"]
        lines += ["sentinel down-after-milliseconds main 3000", "sentinel failover-timeout main 5000"]
        (config := tmp_path / f"sentinel-{port}.conf").write_text("\n".join(lines))
        start(Process([program("redis-server", "valkey-server"), config, "--sentinel"], config.with_suffix(".log")))
    cluster = Cluster(start, tmp_path, f"redis+sentinel://{','.join(f'127.0.0.1:{port}' for port in ports)}/main")

    cluster.traffic.goes_on(30)
    # Replication is asynchronous, so a write that the replica has not seen is Redis's to lose.
    with cluster.traffic.gate:
        primary.client.set("marker", 1)
        eventually(lambda: replica.client.get("marker"))
        primary.kill()
    cluster.traffic.goes_on(30)

    assert replica.client.info("replication")["role"] == "master"
    cluster.assert_nothing_was_lost_or_doubled()


def test_sigterm_drains_by_itself_while_the_judge_hangs(serve, start):
    released = threading.Event()
    provider = start(Provider(lambda request: released.wait(120) and verdicts(request)))
    replica = serve(*provider.flags, "--sample-rate", 1, "--judge-timeout", 120, env={"OPENAI_API_KEY": "none"})
    replica.send(traces.request(traces.run()))
    eventually(lambda: provider.requests)

    replica.process.terminate()
    assert replica.process.wait(60) == 0
    assert '"stopped"' in replica.log  # Not logged when the deadline has to end the process.

    released.set()
    replica.start()
    eventually(lambda: replica.trajectories()[0]["verdicts"], seconds=120)
