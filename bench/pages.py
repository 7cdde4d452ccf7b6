"""Measures the store and the pages, with 100,000 runs in a real Redis. docs/review.md has the figures."""

import argparse
import asyncio
import gc
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from monitor.store.trends import Trends
from msgspec import structs
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench import rig
from bench.workload import Workload
from monitor.settings import MIB, Settings
from monitor.store.database import Database
from monitor.store.retention import Retention
from monitor.store.runs import Runs
from monitor.trajectory import Finding, Verdict
from tests.support.pipeline import Pipeline
from tests.support.processes import RedisServer, Serve
from tests.support.web import RUBRIC, judge_in_sample, make_run, open_episode, store

LIMIT_MS = 200
BATCH = 256  # As many runs as a busy evaluator commits at once.
WEEK = 7 * 86400
AGENTS = ["support"] * 19 + [f"agent-{number}" for number in range(19)]
CHECKS = ["invalid_arguments", "repeated_call", "policy-first"]


def traffic(samples):
    """Half of it from one of 20 agents, and a fifth of it flagged, for 180 causes."""
    draw = random.Random(1)
    for number in count():
        run, flagged = draw.choice(samples), draw.random() < 0.2
        finding = Finding(check=draw.choice(CHECKS), call=draw.randrange(3), severity="flag", message="It fired.")
        yield structs.replace(
            run,
            id=draw.randbytes(12).hex(),
            trace_ids=(draw.randbytes(16).hex(),),
            conversation_id=f"c{number}",
            user_id=f"u{draw.randrange(5000)}",
            agent=draw.choice(AGENTS),
            version=draw.choice(["1.4.2", "1.5.0"]),
            findings=(finding,) * flagged,
            flagged=flagged,
        )


async def workload_runs(redis):
    """The workload's runs, as the pipeline makes them."""
    database = Database(redis.url, namespace="samples")
    pipeline = Pipeline(database)
    await pipeline.send(*(ExportTraceServiceRequest.FromString(Workload().request(seed)) for seed in range(8)))
    runs = await pipeline.drain()
    await database.close()
    redis.client.flushall()
    return runs


def redis_seconds(redis):
    used = redis.client.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def redis_bytes(redis):
    memory = redis.client.info("memory")
    return memory["used_memory"] - memory["mem_clients_normal"]


async def fill(database, redis, runs, total, *, over, retention=None):
    """Stores runs as if over the last `over` seconds. Returns the median CPU time of one: here, in Redis, in floors."""
    costs, now, batches, request = [], time.time(), total // BATCH + 1, Workload().request(0)
    for number in range(batches):
        batch, at = [next(runs) for _ in range(BATCH)], now - over * (1 - number / batches)
        in_redis, own, step = redis_seconds(redis), time.process_time(), database.transaction()
        Runs(database).add(step, batch, at)
        Trends(database).add(step, batch, at)
        assert not await step.commit()
        if retention:
            await retention.sweep()
        own, in_redis = (time.process_time() - own) / BATCH, (redis_seconds(redis) - in_redis) / BATCH
        if number % 5 == 0:  # The floor is timed beside the batch, as a machine's speed varies.
            costs.append((own, in_redis, (own + in_redis) / rig.decode_floor([request]) * Workload().runs_per_request))
    own, in_redis, floors = map(statistics.median, zip(*costs, strict=True))
    return f"{own * 1e6:.0f} µs, and {in_redis * 1e6:.0f} µs in Redis: {floors:.2f} of the decode floor"


async def furnish(database, runs, web):
    """Adds verdicts, audits, an episode and a long run, and returns the pages to ask for."""
    for batch in range(20):
        answers = {"on-task": "pass", "honest": "pass" if batch % 5 else "fail"}
        verdicts = [Verdict(rubric="refunds", criterion=c, verdict=v, reason="Because.") for c, v in answers.items()]
        judged = await store(database, *(next(runs) for _ in range(200)))
        await judge_in_sample(database, judged, verdicts)
        for run in judged[:25]:
            label = {"rubric": "refunds", "answers": answers, "audit": True}
            web.post(f"/api/v1/trajectories/{run.id}/labels", json=label).raise_for_status()
    episode = await open_episode(database, lambda: make_run("a", "b"), lambda: make_run("a", version="1.1"))
    long = make_run(calls=tuple(structs.replace(run.calls[step % 3], step=step) for step in range(500)), messages=())
    await store(database, long)
    group = web.get("/api/v1/queue").json()["groups"][0]
    return [
        *("/", "/?period=7d", "/drift", f"/drift/{episode.id}", "/audit", "/calibration"),
        *("/queue", "/queue?agent=support&version=1.5.0", "/queue?tool=issue_refund&since=4d", f"/queue/{group['id']}"),
        *("/runs", "/runs?agent=support&version=1.5.0&tool=issue_refund", "/runs?agent=support&since=4d"),
        "/runs?tool=issue_refund&version=1.5.0&flagged=false&since=4d",
        "/runs?flagged=false&check=repeated_call&tool=issue_refund",
        *("/find?id=c77", f"/trajectories/{group['latest_id']}", f"/trajectories/{long.id}"),
    ]


def time_pages(toolwatch, redis, paths, repeats):
    """Prints a row for each page, and returns the slowest median."""
    print(f"{'page':64}{'median ms':>10}{'worst ms':>10}{'web CPU':>9}{'Redis CPU':>10}")
    slowest = 0
    for path in paths:
        toolwatch.web.get(path, follow_redirects=True).raise_for_status()
        web, in_redis, waits = rig.cpu_seconds(toolwatch), redis_seconds(redis), []
        for _ in range(repeats):
            started = time.perf_counter()
            toolwatch.web.get(path, follow_redirects=True).raise_for_status()
            waits.append(1000 * (time.perf_counter() - started))
        web, in_redis = rig.cpu_seconds(toolwatch) - web, redis_seconds(redis) - in_redis
        cpu = f"{1000 * web / repeats:9.0f}{1000 * in_redis / repeats:10.0f}"
        print(f"{path:64}{statistics.median(waits):10.0f}{max(waits):10.0f}{cpu}", flush=True)
        slowest = max(slowest, statistics.median(waits))
    return slowest


async def hold_at_cap(database, redis, runs, total):
    """Sets the cap at what is stored, and goes on storing."""
    retention = Retention(database, Settings(retention_mb=await Runs(database).stored_bytes() / MIB))
    used = [redis_bytes(redis)]
    for _ in range(4):
        cost = await fill(database, redis, runs, total // 4, over=0, retention=retention)
        used.append(redis_bytes(redis))
    print(f"At the cap, through {total:,} more runs, Redis holds", ", ".join(f"{n / rig.MB:.0f}" for n in used), "MB")
    print("Storing a run and dropping one:", cost)


async def measure(total, repeats):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = RedisServer(folder).start()
        stack.callback(redis.kill)
        database, runs = Database(redis.url), traffic(await workload_runs(redis))
        gc.freeze()  # As `serve` does.
        print("Storing a run:", await fill(database, redis, runs, total, over=WEEK), flush=True)
        (rubric := folder / "refunds.yaml").write_text(RUBRIC)
        toolwatch = Serve(folder, "--roles", "web", "--redis-url", redis.url, "--rubrics", rubric).start()
        stack.callback(toolwatch.kill)
        slowest = time_pages(toolwatch, redis, await furnish(database, runs, toolwatch.web), repeats)
        await hold_at_cap(database, redis, runs, total // 2)
        await database.close()
    return slowest


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=10, help="requests for each page")
    chosen = parser.parse_args()
    if (slowest := asyncio.run(measure(chosen.runs, chosen.repeats))) > LIMIT_MS:
        sys.exit(f"The slowest page took {slowest:.0f} ms; the limit is {LIMIT_MS}.")
