"""What Redis keeps of recent runs."""

import random

import pytest

from monitor.judge.live import sampling
from monitor.review.paths import AcceptedPaths
from monitor.settings import MIB, Settings
from monitor.store import retention
from monitor.store.database import Database
from monitor.store.feed import Feed
from monitor.store.retention import Retention
from monitor.store.runs import Runs
from tests.support import traces
from tests.support.long_runs import ERROR, USER, coding_run
from tests.support.pipeline import Pipeline
from tests.support.processes import RedisServer
from tests.support.web import give_verdict, ids, keys_of, make_run, store

DAY = 86400


async def kept(database):
    return set(await Feed(database).run_ids())


async def test_runs_past_their_age_go_whether_clean_or_flagged(database):
    await store(database, make_run(), make_run(flags=["repeated_call"]), ago=15 * DAY)
    recent = await store(database, make_run(), ago=13 * DAY)
    assert await Retention(database, Settings()).sweep() == {"age": 2}
    assert await kept(database) == ids(*recent)


async def test_over_the_cap_the_oldest_clean_runs_go_before_any_flagged_one(database):
    flagged = await store(database, *(make_run(flags=["repeated_call"]) for _ in range(10)), ago=100)
    (failed_later,) = await store(database, make_run(), ago=90)
    await give_verdict(database, failed_later, "fail")
    needed = await Runs(database).stored_bytes()
    clean = await store(database, *(make_run() for _ in range(500)), ago=50)
    cap = needed + (await Runs(database).stored_bytes() - needed) / 10

    dropped = await Retention(database, Settings(retention_mb=cap / MIB)).sweep()
    assert 445 <= dropped["bytes"] <= 455
    assert await kept(database) == ids(*flagged, failed_later, *clean[dropped["bytes"] :])

    await Retention(database, Settings(retention_mb=(needed - 1) / MIB)).sweep()
    assert await kept(database) == ids(*flagged[1:], failed_later)


@pytest.mark.parametrize(("reserved", "left"), [(0, 100), (0.25, 75), (9, 50)])
async def test_reserved_bytes_lower_the_cap_but_never_under_half(database, reserved, left):
    await store(database, *(make_run() for _ in range(100)))
    cap = await Runs(database).stored_bytes()
    await Retention(database, Settings(retention_mb=cap / MIB)).sweep(reserved_bytes=int(reserved * cap))
    assert len(await kept(database)) == pytest.approx(left, abs=2)


async def test_runs_that_history_lacks_use_the_spools_room_and_only_then_are_lost(database, monkeypatch):
    monkeypatch.setattr(retention, "GRACE_SECONDS", -1)
    feed, written = Feed(database), await store(database, *(make_run() for _ in range(50)), ago=2)
    await feed.report("writer", (await feed.heads()).changes)
    unwritten = await store(database, *(make_run() for _ in range(50)), ago=1)
    whole = await Runs(database).stored_bytes()
    caps = Retention(database, Settings(retention_mb=0.1 * whole / MIB, spool_mb=whole / MIB))

    assert await caps.sweep() == {"bytes": len(written)}
    assert await kept(database) == ids(*unwritten)
    lost = await caps.sweep(spooled_bytes=whole)
    assert lost["unwritten"] == lost["bytes"] == pytest.approx(40, abs=2)


async def test_pinned_runs_outlast_age_and_bytes_until_every_holder_lets_go(database):
    runs, step = Runs(database), database.transaction()
    pinned = await store(database, *(make_run() for _ in range(450)), ago=20 * DAY)
    (accepted, _) = await store(database, make_run(task="t"), make_run(), ago=19 * DAY)
    await AcceptedPaths(database).accept(accepted, "ana")
    for run in pinned:
        runs.pin(step, run.id, "label")
    runs.pin(step, pinned[0].id, "episode 7")
    await step.commit()
    caps = Retention(database, Settings(retention_mb=0.01))
    assert await caps.sweep() == {"age": 1}

    step = database.transaction()
    for run in pinned:
        runs.unpin(step, run.id, "label")
    await step.commit()
    await caps.sweep()
    assert await kept(database) == ids(pinned[0], accepted)


async def test_endless_new_agents_add_no_key(database, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_AGENTS", 10)
    pipeline, keys = Pipeline(database, judge_model="openai/judge", sample_rate=1e-9), []
    for batch in range(3):
        names = [f"agent-{batch}-{number}" for number in range(20)]
        await pipeline.send(*(traces.run(agent=name, attributes={"gen_ai.conversation.id": name}) for name in names))
        await pipeline.drain()
        await Retention(database, Settings(retention_days=-1)).sweep()
        # Runs that wait for the judge, and what is remembered of traces and conversations, have caps of their own.
        keys.append({key for key in await keys_of(database) if not key.startswith(("run:", "memory:"))})
    assert len(keys[2]) == len(keys[1])


async def test_retention_frees_a_redis_that_is_full(start, tmp_path):
    server = start(RedisServer(tmp_path))
    database = Database(server.url)
    await store(database, *(make_run() for _ in range(300)), ago=15 * DAY)
    server.client.config_set("maxmemory", 1)
    assert await Retention(database, Settings()).sweep() == {"age": 300}
    await database.close()


@pytest.mark.parametrize(("text_bytes", "calls"), [(0, 1), (1500, 3), (20_000, 12)])
async def test_stored_bytes_are_close_to_what_redis_spends(start, tmp_path, text_bytes, calls):
    server, dice = start(RedisServer(tmp_path)), random.Random(1)
    database, tools = Database(server.url), [f"tool_{number}" for number in range(calls)]

    async def fill(batches):
        for _ in range(batches):
            answers = [dice.randbytes(int(text_bytes * dice.uniform(0.5, 1.5))).hex() for _ in range(100)]
            runs = await store(database, *(make_run(*tools, answer=answer) for answer in answers))
            for run in runs[:5]:
                await give_verdict(database, run, "fail")
        memory = server.client.info("memory")
        return memory["used_memory"] - memory["mem_clients_normal"], await Runs(database).stored_bytes()

    (used_before, counted_before), (used, counted) = await fill(5), await fill(15)
    await database.close()
    assert 0.9 <= (counted - counted_before) / (used - used_before) <= 1.3


async def test_a_run_that_redis_evicted_leaves_the_feed(database):
    (run,) = await store(database, make_run(), ago=15 * DAY)
    await database.redis.delete(Runs(database).prefix + run.id)
    assert await Retention(database, Settings()).sweep() == {}
    assert await kept(database) == set()


async def test_a_run_still_takes_its_late_agent_span_when_flagged_runs_fill_redis(database, history):
    await store(database, *(make_run(flags=["x"]) for _ in range(20)), ago=100)
    at_the_cap = Settings(retention_mb=await Runs(database).stored_bytes() / MIB)
    pipeline, (*steps, root) = Pipeline(database, idle=0), coding_run(2)
    await pipeline.send(steps)
    run, *_ = await pipeline.drain()
    assert (run.user_id, run.flagged) == (None, False)
    await history.catch_up()
    assert await Retention(database, at_the_cap).sweep()

    await pipeline.send([root])
    await pipeline.drain()
    run = await history.get(run.id)
    assert (run.user_id, run.error, run.flagged) == (USER, ERROR, True)
