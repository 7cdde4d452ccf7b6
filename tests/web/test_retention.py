import random

import pytest

from monitor.review.paths import AcceptedPaths
from monitor.review.reviews import Reviews
from monitor.settings import MIB, Settings
from monitor.store import trends
from monitor.store.database import Database
from monitor.store.indexes import CLEAN, FLAGGED, Selection
from monitor.store.retention import Retention
from monitor.store.runs import Runs
from monitor.trajectory import Gap, Review, timestamp
from tests.support.processes import RedisServer
from tests.support.web import give_verdict, keys_of, make_run, store

DAY = 86400


async def kept(database, *facets):
    return set(await Runs(database).indexes.ids(Selection(facets)))


def ids(*runs):
    return {run.id for run in runs}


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
    assert await kept(database, FLAGGED) == ids(*flagged, failed_later)
    assert await kept(database, CLEAN) == ids(*clean[dropped["bytes"] :])
    assert await Runs(database).stored_bytes() <= cap

    await Retention(database, Settings(retention_mb=(needed - 1) / MIB)).sweep()
    assert await kept(database) == ids(*flagged[1:], failed_later)


@pytest.mark.parametrize(("reserved", "left"), [(0, 100), (0.25, 75), (9, 50)])
async def test_reserved_bytes_lower_the_cap_but_never_under_half(database, reserved, left):
    await store(database, *(make_run() for _ in range(100)))
    cap = await Runs(database).stored_bytes()
    await Retention(database, Settings(retention_mb=cap / MIB)).sweep(reserved_bytes=int(reserved * cap))
    assert len(await kept(database)) == pytest.approx(left, abs=2)


async def test_at_the_cap_endless_new_names_add_no_keys_and_no_entries(database, monkeypatch):
    monkeypatch.setattr(trends, "MOST_AGENTS", 10)
    retention, sizes = Retention(database, Settings(retention_mb=0.06)), []
    for batch in range(5):
        names = [f"{batch}-{number:02}" for number in range(30)]
        fields = "agent", "version", "conversation_id", "user_id", "task"
        await store(database, *(make_run(name, flags=[name], **dict.fromkeys(fields, name)) for name in names))
        await retention.sweep()
        sizes.append(sum([await database.redis.memory_usage(database.key(k), 0) for k in await keys_of(database)]))
    assert sizes[-1] == pytest.approx(sizes[1], rel=0.1)


async def test_pinned_runs_outlast_age_and_bytes_until_every_holder_lets_go(database):
    runs, step = Runs(database), database.transaction()
    pinned = await store(database, *(make_run() for _ in range(450)), ago=20 * DAY)
    await store(database, make_run(), ago=19 * DAY)
    for run in pinned:
        runs.pin(step, run.id, "label")
    runs.pin(step, pinned[0].id, "episode 7")
    await step.commit()
    retention = Retention(database, Settings(retention_mb=0.01))
    assert await retention.sweep() == {"age": 1}

    step = database.transaction()
    for run in pinned:
        runs.unpin(step, run.id, "label")
    await step.commit()
    await retention.sweep()
    assert await kept(database) == ids(pinned[0])


async def test_runs_behind_a_review_or_an_accepted_path_stay(database):
    reviewed, accepted, _ = await store(database, make_run(), make_run(task="t"), make_run(), ago=20 * DAY)
    await Reviews(database).record(reviewed.id, Review(note="Look at this.", by="ana", at=timestamp(1)))
    await AcceptedPaths(database).accept(accepted, "ana")
    await Retention(database, Settings()).sweep()
    assert await kept(database) == ids(reviewed, accepted)


async def test_dropping_every_run_leaves_no_key_but_those_that_expire(database):
    gaps = (Gap(kind="no_content", message="No content."),)
    runs = await store(
        database,
        make_run("a", "b", conversation_id="c", user_id="u", task="t", gaps=gaps),
        make_run(flags=["invalid_arguments", "policy-first"]),
        make_run(flags=["invalid_arguments"]),
        ago=15 * DAY,
    )
    await give_verdict(database, runs[0], "fail")
    await give_verdict(database, runs[1], "fail", rubric="other")
    (group, *_) = await Reviews(database).groups(Selection())
    await Reviews(database).resolve(group.cause.id, Selection(), Review(decision="confirmed", by="a", at=timestamp(1)))

    await Retention(database, Settings()).sweep()
    assert [key for key in await keys_of(database) if await database.redis.ttl(database.key(key)) < 0] == []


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
    database = Database(server.url)

    async def fill(batches):
        for _ in range(batches):
            runs = [
                make_run(
                    *(f"tool_{number}" for number in range(calls)),
                    flags=["repeated_call"] * (index % 10 == 0),
                    conversation_id=str(dice.random()),
                    user_id=str(dice.randrange(500)),
                    answer=dice.randbytes(int(text_bytes * dice.uniform(0.5, 1.5))).hex(),
                )
                for index in range(100)
            ]
            await store(database, *runs)
            for run in runs[:5]:
                await give_verdict(database, run, "fail")
        memory = server.client.info("memory")
        return memory["used_memory"] - memory["mem_clients_normal"], await Runs(database).stored_bytes()

    (used_before, counted_before), (used, counted) = await fill(5), await fill(25)
    await database.close()
    about = server.client.info("server")
    is_leaner = "valkey_version" in about or not about["redis_version"].startswith("7.")
    assert 0.9 <= (counted - counted_before) / (used - used_before) <= (1.25 if is_leaner else 1.1)


async def test_an_index_entry_whose_run_was_evicted_is_cleared(database):
    (run,) = await store(database, make_run(), ago=15 * DAY)
    await database.redis.delete(Runs(database).prefix + run.id)
    assert await Retention(database, Settings()).sweep() == {}
    assert await kept(database) == set()
