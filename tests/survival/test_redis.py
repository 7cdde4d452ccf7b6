"""Redis as hosted services run it: with pauses, an eviction policy, or as a cluster."""

import asyncio
import signal
import time

import pytest
import redis

from monitor.store.database import Database
from tests.support import traces
from tests.support.pipeline import Pipeline
from tests.support.processes import RedisServer, Serve, eventually, free_port, toolwatch


def test_a_redis_that_pauses_more_often_than_settle_only_delays_evaluation(start, tmp_path):
    server = start(RedisServer(tmp_path))
    replica = start(Serve(tmp_path, "--roles", "receive,evaluate", "--redis-url", server.url, "--settle", 1.5))

    def pause():
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(2.1)
        server.process.send_signal(signal.SIGCONT)

    pause()
    replica.send(traces.request(traces.run())).raise_for_status()
    eventually(lambda: time.sleep(1) or pause() or replica.metric("trajectories_total"))


async def test_an_outage_holds_back_only_the_traces_that_fell_due_after_it_began(database):
    quick, patient = Pipeline(database), Pipeline(database, settle=3600)
    await quick.send(traces.run(agent="before"))
    await quick.spool.beat()
    await asyncio.sleep(2.1)
    await quick.send(traces.run(agent="during"))

    assert [run.agent for run in await patient.drain()] == ["before"]


@pytest.mark.parametrize("evicted", ["a trace", "the count", "the schedule"])
async def test_the_spools_size_is_right_again_after_an_eviction(database, evicted):
    pipeline, lost = Pipeline(database), traces.run()
    await pipeline.send(lost, traces.run())
    key = {"a trace": ("spool", lost[0].trace_id.hex()), "the count": ("spool-bytes",), "the schedule": ("spool-due",)}
    assert await database.redis.delete(database.key(*key[evicted]))
    await pipeline.drain()
    assert await pipeline.spooled_bytes() != 0

    before = await pipeline.spooled_bytes()
    await pipeline.send(traces.run()[:-1])  # A run that is still going must stay counted.
    still_open = await pipeline.spooled_bytes() - before

    assert await pipeline.spool.recount() == -before
    assert await pipeline.spooled_bytes() == still_open
    assert await pipeline.spool.recount() == 0


def test_an_eviction_policy_is_named_in_the_log_the_metrics_and_the_overview(start, tmp_path):
    server = start(RedisServer(tmp_path, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"))
    replica = start(Serve(tmp_path, "--redis-url", server.url, "--data-dir", tmp_path))

    assert "maxmemory-policy is volatile-lru" in replica.log
    eventually(lambda: replica.metric("redis_may_evict") == 1)
    assert "maxmemory-policy is volatile-lru" in replica.web.get("/").text

    server.client.config_set("maxmemory-policy", "noeviction")
    assert "maxmemory-policy" not in replica.web.get("/").text


@pytest.mark.parametrize(("policy", "limit"), [("noeviction", "1gb"), ("allkeys-lru", 0)])
async def test_a_redis_that_cannot_evict_gets_no_warning(start, tmp_path, policy, limit):
    database = Database(start(RedisServer(tmp_path, "--maxmemory", limit, "--maxmemory-policy", policy)).url)
    assert await database.eviction_warning() is None
    await database.close()


@pytest.fixture
def cluster(start, tmp_path):
    """A node with no slots, the primary that has them all, and its replica."""
    nodes, buses = [], [free_port() for _ in range(3)]
    for bus in buses:
        (folder := tmp_path / str(bus)).mkdir()
        options = ["--cluster-enabled", "yes", "--cluster-port", bus, "--repl-diskless-sync-delay", 0]
        nodes.append(start(RedisServer(folder, *options)))
    _, primary, replica = nodes
    primary.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    for node in nodes:
        for other, bus in zip(nodes, buses, strict=True):
            node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", other.port, bus)
    eventually(lambda: all(b"state:ok" in node.client.execute_command("CLUSTER", "INFO") for node in nodes))
    primary_id = primary.client.execute_command("CLUSTER", "MYID")
    replica.client.execute_command("CLUSTER", "REPLICATE", primary_id)
    eventually(lambda: replica.client.info("replication")["master_link_status"] == "up")
    # A primary ignores a request to fail over until gossip has told it that the sender is its replica.
    eventually(lambda: primary.client.execute_command("CLUSTER", "REPLICAS", primary_id))
    return nodes


def test_a_cluster_is_reached_through_any_node_and_followed_through_a_failover(start, tmp_path, cluster):
    empty, primary, replica = cluster
    store = ["--redis-url", empty.url, "--data-dir", tmp_path]
    server = start(Serve(tmp_path, *store, "--settle", 0.3))
    server.send(traces.request(traces.run(question="Before"))).raise_for_status()
    server.wait_for(1)

    replica.client.execute_command("CLUSTER", "FAILOVER")
    eventually(lambda: primary.client.info("replication")["role"] == "slave")
    after = traces.request(traces.run(question="After"))
    eventually(lambda: server.send(after).is_success)

    assert [run["user_messages"] for run in server.wait_for(2)] == [["After"], ["Before"]]
    assert "Traceback" not in server.log


def test_the_private_redis_can_write_to_disk_before_each_answer(start, tmp_path):
    start(Serve(tmp_path, "--roles", "receive", "--data-dir", tmp_path / "d", "--fsync-always"))
    with redis.Redis(unix_socket_path=str(tmp_path / "d/redis.sock"), protocol=2) as client:
        assert client.config_get("appendfsync") == {"appendfsync": "always"}


def test_fsync_always_is_refused_for_a_redis_that_it_cannot_change(redis_server):
    done = toolwatch("serve", "--redis-url", redis_server.url, "--fsync-always")
    assert (done.returncode, "appendfsync always" in done.stderr) == (2, True)
