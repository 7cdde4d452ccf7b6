"""Fills history with a million runs, and times every page, filter and search. docs/history.md has the figures."""

import argparse
import asyncio
import gc
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from itertools import count, islice
from pathlib import Path

from msgspec import structs
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench import rig
from bench.workload import WORDS, Workload
from monitor import faults
from monitor.history import Selection, queries, rows, trends
from monitor.history.sql import Sql
from monitor.history.writer import BATCH
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.private import redis_url
from monitor.store.runs import Stored, StoredJudging, judged_field, review_field
from monitor.trajectory import Finding, Judging, Review, timestamp
from tests.support.pipeline import Pipeline
from tests.support.processes import PostgresServer, RedisServer, Serve
from tests.support.web import RUBRIC, judge_in_sample, make_run, open_episode, store, verdicts

LIMIT_MS, LIMIT_BYTES = 300, 4000
DAYS = 13
AGENTS = ["support"] * 19 + [f"agent-{number}" for number in range(19)]
CHECKS = ["invalid_arguments", "repeated_call", "policy-first"]


async def workload_runs(folder):
    """2,048 of the workload's runs, as the pipeline makes them."""
    with ExitStack() as stack:
        stack.callback((redis := RedisServer(folder).start()).kill)
        pipeline = Pipeline(database := Database(redis.url))
        await pipeline.send(*(ExportTraceServiceRequest.FromString(Workload().request(seed)) for seed in range(32)))
        runs = await pipeline.drain()
        await database.close()
    return runs


def traffic(samples, seed):
    """Half of it from one of 20 agents, and a fifth of it flagged, for 180 causes. Each run has its own order id."""
    draw = random.Random(seed)
    for number in count():
        run, flagged, order = draw.choice(samples), draw.random() < 0.2, {"order_id": f"ORD-{10**7 + number}"}
        finding = Finding(check=draw.choice(CHECKS), call=draw.randrange(3), severity="flag", message="It fired.")
        yield structs.replace(
            run,
            id=draw.randbytes(12).hex(),
            trace_ids=(draw.randbytes(16).hex(),),
            conversation_id=f"c{number}",
            user_id=f"u{draw.randrange(5000)}",
            agent=draw.choice(AGENTS),
            version=draw.choice(["1.4.2", "1.5.0"]),
            environment="production" if draw.random() < 0.95 else "staging",
            attributes={"tenant": f"t{draw.randrange(200)}"},
            calls=tuple(structs.replace(call, args=order) for call in run.calls),
            findings=(finding,) * flagged,
            flagged=flagged,
        )


def as_stored(runs, total):
    """Spread over DAYS. One run in 20 is judged, and a fifth of those fail. One flagged run in ten is decided."""
    draw, now = random.Random(2), time.time()
    for number, run in enumerate(islice(runs, total)):
        at, fields = now - DAYS * 86400 * (1 - number / total), {}
        if draw.random() < 0.05:
            judging = Judging(rubric="refunds", state="judged", reason="sampled", chance=0.05)
            fields |= judged_field(
                StoredJudging(judging, tuple(verdicts("fail" if draw.random() < 0.2 else "pass")), at)
            )
        if run.flagged and draw.random() < 0.1:
            causes = tuple(cause.id for cause in faults.causes_of(run))
            fields |= review_field(Review(decision="confirmed", by="ana", at=timestamp(at), causes=causes))
        yield Stored(run, round(at * 1e6), fields)


def fill(sql, runs, total, servers):
    """Writes as history's writer does, and prints what a run costs."""
    stored, own, in_server = as_stored(runs, total), 0, sum(map(rig.cpu_seconds, servers))
    while batch := list(islice(stored, BATCH)):
        started = time.process_time()
        sql.call(lambda connection, batch=batch: rows.write(connection, batch))
        own += time.process_time() - started
        sql.call(lambda connection, batch=batch: trends.trim(connection, batch[-1].at / 1e6))  # As retention does.
    in_server = sum(map(rig.cpu_seconds, servers)) - in_server
    print(f"Writing a run: {own / total * 1e6:.0f} µs of CPU, and {in_server / total * 1e6:.0f} µs in the server")


def disk_bytes(connection):
    """Of the whole database, with its indexes and free pages."""
    if connection.dialect.name == "sqlite":
        size = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
        return connection.exec_driver_sql(size).scalar_one()
    connection.commit()
    connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("VACUUM ANALYZE")  # As autovacuum will.
    return connection.exec_driver_sql("SELECT pg_database_size(current_database())").scalar_one()


async def furnish(database, runs, web):
    """Adds audits, an episode and a long run, and returns the pages to ask for."""
    for batch in range(10):
        judged, answer = await store(database, *islice(runs, 200)), "pass" if batch % 5 else "fail"
        await judge_in_sample(database, judged, verdicts(answer))
        for run in judged[:20]:
            label = {"rubric": "refunds", "answers": {"on-task": answer, "honest": answer}, "audit": True}
            web.post(f"/api/v1/trajectories/{run.id}/labels", json=label).raise_for_status()
    if not web.get("/api/v1/episodes").json()["episodes"]:
        await open_episode(database, lambda: make_run("a", "b"), lambda: make_run("a", version="1.1"))
    long = make_run(calls=tuple(structs.replace(run.calls[step % 3], step=step) for step in range(500)), messages=())
    await store(database, long)
    episode, group = web.get("/api/v1/episodes").json()["episodes"][0], web.get("/api/v1/queue").json()["groups"][0]
    problem = web.get("/api/v1/problems?agent=support").json()["problems"][0]
    (old,) = web.get("/api/v1/trajectories?conversation_id=c7777&until=1d").json()["trajectories"]
    common, middling, rare = WORDS[0], WORDS[300], WORDS[3000]
    filters = [
        *("agent=support&version=1.5.0&tool=issue_refund", "agent=agent-3&since=9d&until=8d", "agent=nobody"),
        *("flagged=false&check=repeated_call", "criterion=honest&version=1.4.2", "environment=staging", "user_id=u7"),
        *("attribute=tenant%3Dt7", "decision=confirmed", "decision=dismissed", "labelled=true", "state=waiting"),
        *(f"q={common}", f"q={rare}", f"q={middling}+{rare}", "q=ORD-10007777", "q=nowhere"),
        *(f"q={common}&agent=agent-3&flagged=true", f"q={middling}&environment=staging&until=7d"),
    ]
    return [
        *("/", "/?period=7d", "/drift", f"/drift/{episode['id']}", "/compare", "/audit", "/calibration", "/rubrics"),
        *("/queue", "/queue?agent=support&version=1.5.0", "/queue?tool=issue_refund&since=4d", f"/queue?q={rare}"),
        "/queue?environment=production",
        *(f"/queue/{group['id']}", f"/queue/{problem['id']}", "/runs", *(f"/runs?{each}" for each in filters)),
        *(
            "/find?id=c7777",
            "/conversation?id=c7777",
            "/api/v1/queue",
            f"/trajectories/{old['id']}",
            f"/trajectories/{long.id}",
        ),
        *("/api/v1/count", "/api/v1/count?agent=support&tool=issue_refund", f"/api/v1/count?q={middling}"),
    ]


def time_pages(web, servers, paths, repeats):
    """Prints a row for each page, and returns the slowest median."""
    print(f"{'page':64}{'median ms':>10}{'worst ms':>10}{'CPU ms':>8}")
    slowest = 0
    for path in paths:
        web.get(path, follow_redirects=True).raise_for_status()
        cpu, waits = sum(map(rig.cpu_seconds, servers)), []
        for _ in range(repeats):
            started = time.perf_counter()
            web.get(path, follow_redirects=True).raise_for_status()
            waits.append(1000 * (time.perf_counter() - started))
        cpu = 1000 * (sum(map(rig.cpu_seconds, servers)) - cpu) / repeats
        print(f"{path:64}{statistics.median(waits):10.0f}{max(waits):10.0f}{cpu:8.0f}", flush=True)
        slowest = max(slowest, statistics.median(waits))
    return slowest


async def measure(chosen, folder):
    with ExitStack() as stack:
        servers, flags = [], ["--roles", "web", "--retention-days", 365]
        if chosen.database == "postgres":
            servers.append(PostgresServer(folder=folder / "postgres").start())
            stack.callback(servers[0].stop)
            flags += ["--database-url", servers[0].url]
        settings = Settings(data_dir=folder / "data", database_url=servers[0].url if servers else None)
        samples = await workload_runs(folder)
        gc.freeze()  # As `serve` does.
        with closing(Sql(settings)) as sql:
            if not sql.call(lambda connection: queries.count(connection, Selection())):
                fill(sql, traffic(samples, seed=1), chosen.runs, servers)
            total = sql.call(lambda connection: queries.count(connection, Selection()))
            size = sql.call(disk_bytes) / total
        print(f"{total:,} runs in {chosen.database}, at {size:,.0f} bytes of disk each", flush=True)
        (rubric := folder / "refunds.yaml").write_text(RUBRIC)
        toolwatch = Serve(folder, *flags, "--rubrics", rubric).start()
        stack.callback(toolwatch.kill)
        database = Database(stack.enter_context(redis_url(settings, create=False, join=True)))
        paths = await furnish(database, traffic(samples, seed=total), toolwatch.web)
        await database.close()
        paths = [path for path in paths if chosen.only in path]
        return time_pages(toolwatch.web, [toolwatch, *servers], paths, chosen.repeats), size


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", choices=["sqlite", "postgres"])
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5, help="requests for each page")
    parser.add_argument("--only", default="", help="time only the pages with this in their address")
    parser.add_argument("--keep", metavar="FOLDER", help="keep the data here, and use it again next time")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(chosen.keep or scratch)).mkdir(exist_ok=True)
        folder.chmod(0o755)  # Under root, PostgreSQL runs as another user.
        slowest, size = asyncio.run(measure(chosen, folder))
    if slowest > LIMIT_MS or size > LIMIT_BYTES:
        sys.exit(f"The slowest page took {slowest:.0f} ms of {LIMIT_MS}, and a run {size:.0f} bytes of {LIMIT_BYTES}.")
