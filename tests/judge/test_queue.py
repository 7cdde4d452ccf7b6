"""The queue through crashes, flushes and months of use."""

import asyncio
import threading
from itertools import pairwise

import pytest

from monitor.judge.live import jobs as queue
from monitor.judge.live import loop as judge
from monitor.judge.live.jobs import Job, Jobs
from monitor.judge.model import Model
from monitor.runtime.loop import stuck_loops
from monitor.store.database import Database
from tests.support.judging import RUBRIC, Rig, a_run, until
from tests.support.processes import RedisServer, toolwatch
from tests.support.provider import Says, verdicts


@pytest.fixture
async def own_rig(start, provider, tmp_path):
    server = start(RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always"))
    rig = Rig(Database(server.url), provider, tmp_path / "rubrics")
    rig.server = server
    yield rig
    await rig.stop()
    await rig.database.close()


async def add_jobs(database, count):
    step = database.transaction()
    for index in range(count):
        Jobs(database).add(step, Job(rubric="refunds", run_ids=(f"run-{index}",), reason="sampled", queued_at=0))
    await step.commit()


async def pending(rig):
    return await rig.database.redis.xpending_range(rig.jobs.stream, "judge", "-", "+", 1000)


async def take(jobs, most):
    return await until(lambda: jobs.take(most, wait_seconds=0))


async def expire_leases(rig, deliveries, **options):
    ids = [delivery.id for delivery in deliveries]
    await rig.database.redis.xclaim(rig.jobs.stream, "judge", "x", 0, ids, idle=10**6, justid=True, **options)


async def test_after_a_flush_during_a_job_a_new_job_is_judged(own_rig, held):
    rig = own_rig
    await rig.submit(a_run())
    rig.start()
    await until(lambda: rig.provider.requests)
    rig.server.client.flushall()
    held.set()
    (run,) = await rig.judge(a_run())
    await until(lambda: rig.metric("judge_jobs_total") == 2)
    assert run.verdicts and rig.metric("verdicts_total") == 2
    assert rig.metric("loop_failures_total", reason="bug") == 0


async def test_a_reply_that_arrives_while_redis_is_down_is_not_paid_for_twice(own_rig, held):
    rig = own_rig
    runs = await rig.submit(a_run())
    rig.start()
    await until(lambda: rig.provider.requests)
    rig.server.kill()
    held.set()
    await until(lambda: rig.metric("judge_calls_total", outcome="ok"))
    await asyncio.to_thread(rig.server.start)
    (run,) = await rig.drain(runs)
    assert run.verdicts and len(rig.provider.requests) == 1


async def test_judging_goes_on_when_redis_is_full(own_rig):
    await own_rig.judge(a_run())
    own_rig.server.client.config_set("maxmemory", 1)
    (run,) = await own_rig.judge(a_run())
    assert run.verdicts


async def test_a_stuck_worker_fails_its_probe(rig, monkeypatch):
    release, request = threading.Event(), Model.request
    monkeypatch.setattr(Model, "request", lambda *args, **options: release.wait(120) and request(*args, **options))
    monkeypatch.setattr(judge, "PATIENCE_SECONDS", 0.1 - rig.settings.judge_timeout)
    runs = await rig.submit(a_run())
    rig.start()
    try:
        await until(lambda: "judge-progress" in stuck_loops())
    finally:
        release.set()
    await rig.drain(runs)
    await until(lambda: not stuck_loops())


@pytest.mark.parametrize("room", [5, 64])
async def test_of_150_pending_jobs_the_last_50_idle_ones_are_reclaimed(rig, room):
    await add_jobs(rig.database, 150)
    deliveries = await take(rig.jobs, 150)
    await expire_leases(rig, deliveries[100:])
    reclaimed = []
    while found := await rig.jobs.reclaim(room):
        reclaimed += found
    assert [(found.id, found.count) for found in reclaimed] == [(delivery.id, 2) for delivery in deliveries[100:]]


async def test_an_undecodable_job_is_dead_lettered_between_two_good_ones(rig):
    first = await rig.submit(a_run())
    await rig.database.redis.xadd(rig.jobs.stream, {"job": b"\xff{"})
    runs = await rig.drain([*first, *await rig.submit(a_run())])
    assert all(run.verdicts for run in runs)
    assert [letter.reason for letter in await rig.jobs.dead_letters()] == ["undecodable"]


async def test_ten_thousand_finished_jobs_leave_the_stream_short_and_the_pending_one_in_it(rig):
    await add_jobs(rig.database, 10_001)
    (slow,) = await take(rig.jobs, 1)
    while deliveries := await rig.jobs.take(1000, wait_seconds=0):
        step = rig.database.transaction()
        for delivery in deliveries:
            rig.jobs.close(step, delivery)
        assert not await step.commit()
    assert await rig.jobs.waiting() == 1 == await rig.database.redis.hlen(rig.database.key("jobs", "open"))
    await expire_leases(rig, [slow])
    assert [delivery.job for delivery in await rig.jobs.reclaim(10)] == [slow.job]


async def test_a_job_delivered_to_two_workers_repeats_the_call_and_not_the_verdict(rig, held):
    held.set()
    await rig.judge(a_run())
    held.clear()
    rig.configure(judge_concurrency=1)
    await rig.stop()
    runs = await rig.submit(a_run())
    rig.start()
    await until(lambda: len(rig.provider.requests) == 2)
    rig.start()

    async def taken_again():
        await rig.database.redis.xclaim(rig.jobs.stream, "judge", "x", 0, [entry], idle=10**6, justid=True)
        return len(rig.provider.requests) == 3

    entry = (await pending(rig))[0]["message_id"]
    await until(taken_again)
    held.set()
    (run,) = await rig.drain(runs)
    await until(lambda: rig.metric("judge_jobs_total", outcome="duplicate") == 1)
    assert len(run.verdicts) == 2 and rig.metric("verdicts_total") == 4


async def test_a_slow_job_keeps_its_lease_without_counting_as_redelivered(rig, held, monkeypatch):
    monkeypatch.setattr(queue, "LEASE_SECONDS", 3)
    await rig.submit(a_run())
    rig.start()
    await until(lambda: rig.provider.requests)
    ages = []

    async def renewed_twice():
        ages.append((await pending(rig))[0]["time_since_delivered"])
        return sum(later < earlier for earlier, later in pairwise(ages)) >= 2

    await until(renewed_twice)
    assert (await pending(rig))[0]["times_delivered"] == 1


async def test_stopping_does_not_wait_for_the_provider_and_hands_its_jobs_back(rig, held):
    runs = await rig.submit(*(a_run() for _ in range(5)))
    rig.start()
    await until(lambda: rig.provider.requests)
    await rig.stop()
    handed_back = await rig.jobs.reclaim(10)
    assert [delivery.count for delivery in handed_back] == [1] * 5

    await rig.jobs.hand_back(handed_back)
    await rig.database.redis.delete(*await rig.database.redis.keys(rig.database.key("budget", "*")))
    held.set()
    assert all(run.verdicts for run in await rig.drain(runs))


async def test_a_job_that_keeps_killing_workers_is_dead_lettered_without_a_call(rig):
    runs = await rig.submit(a_run())
    await expire_leases(rig, await take(rig.jobs, 1), retrycount=judge.MOST_DELIVERIES)
    (run,) = await rig.drain(runs)
    assert (run.judging[0].state, run.judging[0].reason, rig.provider.requests) == ("failed", "abandoned", [])


async def test_a_job_whose_run_or_rubric_has_gone_is_counted(rig):
    await add_jobs(rig.database, 1)
    runs = await rig.submit(a_run())
    rig.write_rubrics(RUBRIC.replace("refunds", "renamed"))
    (run,) = await rig.drain(runs)
    assert (run.judging[0].state, run.judging[0].reason) == ("skipped", "rubric_gone")
    assert [rig.metric("judge_jobs_total", outcome=outcome) for outcome in ("run_gone", "rubric_gone")] == [1, 1]
    assert rig.metric("judge_lost_verdicts_total") == 1


async def test_requeue_gives_dead_letters_another_go_with_their_weight(rig, redis_server, namespace):
    rig.provider.script = lambda request: Says("\x1b[2Jno")
    await rig.database.redis.xadd(rig.jobs.stream, {"other": "thing"})
    runs = await rig.judge(a_run())
    rig.provider.script = verdicts

    result = await asyncio.to_thread(toolwatch, "requeue", "--redis-url", redis_server.url, "--namespace", namespace)
    assert "1  invalid_reply" in result.stdout and "Requeued 1. Dropped 1" in result.stdout
    assert "\x1b" not in result.stdout
    (run,) = await rig.drain(runs)
    assert run.judging[0].state == "judged" and rig.metric("verdicts_weighted_total") == 2
    assert await rig.jobs.dead_letters() == []
