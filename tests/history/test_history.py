"""What the SQL database keeps, on SQLite and on PostgreSQL."""

import asyncio
import random
from collections import Counter

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select

from monitor.admin import forget
from monitor.errors import InputError
from monitor.history import Selection, facet, queries, tables
from monitor.history.index import postgres
from monitor.history.index.terms import Terms
from monitor.settings import Settings
from monitor.store.feed import Feed
from monitor.store.retention import Retention
from monitor.store.runs import Runs
from monitor.trajectory import Call, Finding
from tests.support.judging import Meter
from tests.support.web import give_verdict, ids, make_run, store

DAY = 86400


async def listed(history, **selection):
    return set(await history.ids(Selection(**selection)))


async def empty_redis(database, history):
    """Leaves the runs in history alone."""
    await history.catch_up()
    await Retention(database, Settings(retention_mb=1e-6)).sweep()
    assert await Feed(database).run_ids() == []


async def runs_in_trend(history):
    (trend,) = await history.trends_of(["support"], "7d")
    return sum(trend.buckets, Counter())["runs"]


@pytest.mark.parametrize(
    ("said", "words", "is_found"),
    [
        ("Where is my REFUND?", "refund where", True),
        ("Where is my refund?", "refund late", False),
        ("It was refunded.", "refund", False),
        ("Un café, s'il vous plaît", "CAFE plait", True),
        ("我想要退款，谢谢", "退款", True),  # noqa: RUF001
        ("我想要退款", "款退", False),
        ("Order ORD-10007777", "ord-10007777", True),
        ("Order ORD-10007777", "ORD-10007778", False),
        ("this or that", 'this" OR (that* NEAR', False),
        ("a\0b 100%", "b 100%", True),
        ("", "Lisbon", True),
        ("", "overdrawn", True),
        ("", "confidential", False),
    ],
)
async def test_search_finds_whole_words_of_messages_arguments_and_findings(database, history, said, words, is_found):
    call = Call(tool="ship", args={"to": [{"city": "Lisbon"}]}, result="confidential", status="ok")
    finding = Finding(check="balance", call=0, severity="note", message="The account is overdrawn.")
    run, _ = await store(
        database,
        make_run(user_messages=(said,), messages=(), calls=(call,), findings=(finding,)),
        make_run(user_messages=(), messages=()),
    )
    assert await listed(history, words=words) == ({run.id} if is_found else set())


async def test_runs_past_their_age_leave_no_row_unless_they_are_pinned(database, history):
    old = await store(database, make_run(flags=["x"], instructions="Old."), make_run(), ago=15 * DAY)
    await give_verdict(database, old[0], "fail")
    Runs(database).pin(step := database.transaction(), old[1].id, "label")
    await step.commit()
    await history.catch_up()
    await history.retention.sweep()
    assert await listed(history) == await listed(history, words="refund") == ids(old[1])

    Runs(database).unpin(step := database.transaction(), old[1].id, "label")
    await step.commit()
    await history.retention.sweep()
    for table in (tables.runs, tables.bodies, tables.prompts, tables.faults, tables.judged, tables.agents):
        assert await history.query(lambda sql, table=table: sql.scalar(select(func.count()).select_from(table))) == 0
    status = await history.status()
    assert (status.bytes, status.whole_since) == (0, None)


async def test_past_the_size_cap_the_oldest_clean_runs_go_and_the_trends_still_count_them(database, open_history):
    flagged = await store(database, *(make_run(flags=["x"]) for _ in range(10)), ago=100)
    clean = await store(database, *(make_run() for _ in range(100)), ago=50)
    whole = await open_history(database).status()
    history, meter = open_history(database, history_gb=whole.bytes / 2 / 2**30), Meter()
    await history.retention.sweep()

    dropped, status = int(meter("history_expired_runs_total", reason="bytes")), await history.status()
    assert await listed(history) == ids(*flagged, *clean[dropped:])
    assert 0.45 * whole.bytes < status.bytes <= 0.5 * whole.bytes
    assert (whole.whole_since, status.whole_since is None) == (None, False)

    await give_verdict(database, clean[0], "fail")  # A late verdict brings a dropped run back, flagged.
    assert clean[0].id in await listed(history)
    assert await runs_in_trend(history) == 110


async def test_writers_that_share_a_database_store_and_count_each_run_once(database, open_history):
    writers, runs = [open_history(database) for _ in range(3)], []
    for _ in range(5):
        runs += await store(database, *(make_run() for _ in range(20)))
        await asyncio.gather(*(each.writer.advance() for each in writers), give_verdict(database, runs[-1], "fail"))
    assert await listed(writers[0]) == ids(*runs)
    assert await writers[1].count(Selection(("flagged",))) == 5
    assert await runs_in_trend(writers[2]) == 100


async def test_a_run_that_only_history_holds_can_be_amended_and_every_copy_sees_it(
    database, history, open_history, tmp_path
):
    other = open_history(database, database_url=None, data_dir=tmp_path / "other")
    (run,) = await store(database, make_run())
    await give_verdict(database, run, "fail")
    await other.catch_up()
    await empty_redis(database, history)
    assert await history.amend([run.id, "gone"], lambda _: {"labelled": b"1"}) == [run.id]
    for copy in (history, other):
        assert await listed(copy, facets=("labelled", "judged")) == {run.id}
        assert await runs_in_trend(copy) == 1


async def test_history_outlives_a_redis_that_was_emptied(database, history):
    before = await store(database, make_run())
    await history.catch_up()
    await database.redis.delete(*[key async for key in database.redis.scan_iter(database.key("*"))])
    await history.writer.advance()
    after = await store(database, make_run())
    assert await listed(history) == ids(*before, *after)


async def test_history_is_still_called_whole_after_redis_loses_its_last_writes(database, history):
    dropped = await store(database, make_run())
    await empty_redis(database, history)
    kept = await store(database, make_run())
    keys = {key: await database.redis.dump(key) async for key in database.redis.scan_iter(database.key("*"))}
    lost = await store(database, make_run())
    await history.catch_up()

    await database.redis.delete(*[key async for key in database.redis.scan_iter(database.key("*"))])
    for key, dump in keys.items():
        await database.redis.restore(key, 0, dump)
    while await history.writer.advance():
        pass
    after = await store(database, make_run())
    assert await listed(history) == ids(*dropped, *kept, *lost, *after)
    assert (await history.status()).whole_since is None


async def test_a_damaged_run_is_counted_and_does_not_stop_the_others(database, history):
    meter, (damaged, whole) = Meter(), await store(database, make_run(), make_run())
    await database.redis.hset(Runs(database).prefix + damaged.id, "record", b"not a record")
    assert await listed(history) == {whole.id}
    assert meter("history_lost_runs_total", reason="unreadable") == 1


async def test_a_copy_that_was_offline_forgets_before_it_answers_even_runs_that_only_it_has(
    database, history, open_history, tmp_path
):
    def open_replica():
        return open_history(database, database_url=None, data_dir=tmp_path / "replica")

    _, other = await store(database, make_run(user_id="ana"), make_run(user_id="bob"))
    await empty_redis(database, open_replica())
    asked = database, history, Settings(), "user_id", "ana"
    assert await forget.remove(*asked, await forget.find(*asked)) == 0
    (later,) = await store(database, make_run(user_id="ana"), ago=-1)
    assert await listed(open_replica()) == ids(other, later)


async def test_forget_clears_bodies_and_search_terms_from_the_databases_files(database, history, sql, request):
    dice = random.Random(1)
    runs = [
        make_run(user_id=f"u{n % 10}", answer=dice.randbytes(200).hex(), instructions=f"Serve u{n % 10} kindly.")
        for n in range(200)
    ]
    await store(database, *runs)
    await give_verdict(database, runs[0], "fail")

    def stored_forms(connection):
        own = tables.runs.c.id.in_([run.id for run in runs[::10]])
        bodies = select(tables.bodies.c.record).join(tables.runs, tables.runs.c.at == tables.bodies.c.at).where(own)
        prompt = select(tables.prompts.c.body).join(tables.runs, tables.runs.c.instructions == tables.prompts.c.hash)
        return [body[-40:] for body in (*connection.scalars(bodies), connection.scalar(prompt.where(own)))]

    (term,) = Terms.of([facet("user_id", "u0")], ()).facets
    order = "little" if sql["database_url"] else "big"
    marks = [*await history.query(stored_forms), term.to_bytes(8, order, signed=True)]
    if not sql["database_url"]:
        marks.append(marks[-1].hex().encode()[4:])  # FTS5 leaves out what a token shares with the one before it.

    async def on_disk():
        folder = sql["data_dir"]
        if sql["database_url"]:
            await history.sql.run(lambda connection: connection.exec_driver_sql("ANALYZE; CHECKPOINT"))
            folder = request.getfixturevalue("postgres_server").folder / "data/base/5"
        files = b"".join(path.read_bytes() for path in folder.iterdir())
        return [mark for mark in marks if mark in files]

    assert await on_disk() == marks
    asked = database, history, Settings(), "user_id", "u0"
    assert await forget.remove(*asked, await forget.find(*asked)) == 20
    assert await history.writer.purge()
    assert await on_disk() == []
    assert await history.count(Selection(words="refund")) == 180


async def test_the_migrations_make_the_tables_that_the_code_uses(history):
    def differences(connection):
        declared = {"include_name": lambda name, kind, _: kind != "table" or name in tables.metadata.tables}
        return compare_metadata(MigrationContext.configure(connection, opts=declared), tables.metadata)

    assert await history.query(differences) == []


async def test_a_database_of_a_newer_release_is_refused(database, history, open_history):
    await history.query(lambda connection: connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9'"))
    with pytest.raises(InputError, match="a newer Toolwatch"):
        await open_history(database).count(Selection())


async def test_a_purge_says_so_if_an_older_transaction_can_still_see_the_runs(database, history, sql, monkeypatch):
    monkeypatch.setattr(postgres, "WAIT_SECONDS", 0)
    await store(database, make_run(user_id="ana"))
    asked = database, history, Settings(), "user_id", "ana"
    found = await forget.find(*asked)
    with history.sql.engine.connect() as reader:
        reader.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ" if sql["database_url"] else "BEGIN")
        reader.execute(select(tables.state)).all()
        await forget.remove(*asked, found)
        assert not await history.writer.purge()
    assert await history.writer.purge()


@pytest.mark.parametrize("oldest_first", [False, True])
async def test_pages_join_the_nearest_matches_and_the_far_ones_in_order(database, history, monkeypatch, oldest_first):
    monkeypatch.setattr(queries, "_READ_IN_ORDER", 4)
    runs = await store(database, *(make_run(flags=["x"] * (number % 4 == 0)) for number in range(30)))
    found, after = await history.page(Selection(("flagged",)), limit=3, oldest_first=oldest_first)
    while after:
        more, after = await history.page(Selection(("flagged",)), limit=3, after=after, oldest_first=oldest_first)
        found += more
    assert [stored.id for stored in found] == [run.id for run in runs[::4]][:: 1 if oldest_first else -1]
