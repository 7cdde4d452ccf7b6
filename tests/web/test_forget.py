import pytest

from monitor.admin import forget
from monitor.drift.live.update import read_agent
from monitor.judge.live.conversations import Conversations
from monitor.judge.live.jobs import DeadLetter, Job, Jobs
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.trajectory import Context, Judging, Message, Verdict, timestamp
from tests.support import traces
from tests.support.pipeline import Pipeline
from tests.support.processes import RedisServer, eventually, toolwatch
from tests.support.web import judge_in_sample, listed, make_run, open_episode, store

ANA = "ana@example.com"


async def test_forgetting_a_user_leaves_nothing_of_their_runs_in_redis_or_its_files(
    start, tmp_path, connect, sql_flags
):
    (folder := tmp_path / "redis").mkdir()
    server = start(RedisServer(folder, "--appendonly", "yes", "--save", "3600 1", "--rdbcompression", "no"))
    database = Database(server.url)
    web, pipeline = connect(database=database), Pipeline(database)

    def spans(user):
        return traces.run(
            [("ship", {"to": f"house of {user[:3]}"}, "ok")], attributes={"user.id": user, "toolwatch.task": "t"}
        )

    episode = await open_episode(
        database,
        lambda: make_run("a", "b", agent="sales", user_id=ANA),
        lambda: make_run("a", agent="sales", user_id=ANA),
    )
    await pipeline.send(spans("bob@example.com"))
    (other, *_) = await pipeline.drain()
    await pipeline.send(spans(ANA))
    (run, *_) = await pipeline.drain()
    await pipeline.send(waiting := spans(ANA), spans("bob@example.com"))
    await judge_in_sample(
        database, [run], [Verdict(rubric="refunds", criterion="honest", verdict="fail", reason="No.")]
    )
    for response in (
        await web.post(f"/api/v1/trajectories/{run.id}/reviews", json={"note": "Ana rang."}),
        await web.post(
            f"/api/v1/trajectories/{run.id}/labels", json={"rubric": "refunds", "answers": {"honest": "fail"}}
        ),
        await web.put(f"/api/v1/paths/{run.id}"),
    ):
        response.raise_for_status()
    step, job = database.transaction(), Job(rubric="refunds", run_ids=(run.id,), reason="sampled", queued_at=1)
    Jobs(database).add(step, job)
    Jobs(database).add_dead_letter(step, DeadLetter(job, "refused", "The provider quotes Ana."))
    await step.commit()
    server.client.save()
    marks = [run.trace_ids[0], waiting[0].trace_id.hex(), "house of ana", "Ana rang.", "quotes Ana"]
    marks += [f"run:{run_id}" for run_id in (run.id, *episode.examples)]

    def on_disk():
        files = b"".join(path.read_bytes() for path in (*folder.glob("*.rdb"), *folder.glob("appendonlydir/*")))
        return [mark for mark in marks if mark.encode() in files]

    everyone = await listed(web, "limit=1000")
    assert on_disk() == marks
    result = toolwatch("forget", "--user", ANA, "--redis-url", server.url, *sql_flags)
    assert result.stdout.startswith("Removed stored runs: 751, waiting traces: 1.\nRedis's files no longer hold"), (
        result
    )
    eventually(lambda: len(list(folder.glob("appendonlydir/*"))) == 3)  # Redis deletes the old files in the background.
    assert on_disk() == []
    naming = [key for key in server.client.scan_iter() if run.id.encode() in server.client.dump(key)]
    assert naming == [database.key("feed", "removals").encode()]  # Copies of history that are offline need the ids.
    detectors = repr([await read_agent(database, name) for name in ("sales", "support")])  # Compressed on disk.
    assert [run_id for run_id in everyone if run_id in detectors] == [other.id]
    assert other.id.encode() in (folder / "dump.rdb").read_bytes()
    assert [stored.user_id for stored in await pipeline.drain()] == [other.user_id] * 2
    assert (await web.get(f"/drift/{episode.id}")).text.count("No example is stored") == 2
    await database.close()


@pytest.mark.parametrize(
    ("kind", "value", "gone"),
    [
        ("user_id", "u1", "first second third helper"),
        ("conversation_id", "c1", "first second third helper"),
        ("trace_id", "B" * 32, "second third helper batched"),
        ("user_id", "u2", "batched helper"),
        ("conversation_id", "c", ""),
    ],
)
async def test_runs_that_repeat_the_forgotten_text_go_too_and_no_others(database, history, web, kind, value, gone):
    earlier, shared = Context(messages=(Message(kind="user", text="Earlier."),)), ("b" * 32,)
    runs = {
        "first": make_run(user_id="u1", conversation_id="c1", started=timestamp(1)),
        "second": make_run(user_id="u1", conversation_id="c1", started=timestamp(2), context=earlier, trace_ids=shared),
        "third": make_run(conversation_id="c1", started=timestamp(3), context=earlier),
        "helper": make_run(agent="billing", trace_ids=shared),
        "batched": make_run(user_id="u2", conversation_id="c2", trace_ids=shared),
        "unrelated": make_run(),
    }
    await store(database, *runs.values())
    asked = database, history, Settings(), kind, value
    await forget.remove(*asked, await forget.find(*asked))
    assert set(await listed(web)) == {run.id for name, run in runs.items() if name not in gone.split()}


@pytest.mark.parametrize("named_turn", ["stored", "waiting"])
async def test_a_conversation_that_is_partly_in_the_spool_goes_whole(database, redis_server, namespace, named_turn):
    def turn(place, conversation="+14155550123"):
        user = {"user.id": ANA} if place == named_turn else {}
        return traces.run(attributes={"gen_ai.conversation.id": conversation} | user)

    pipeline = Pipeline(database)
    await pipeline.send(turn("stored"))
    await pipeline.drain()
    await pipeline.send(turn("waiting"), turn("elsewhere", conversation="other"))
    result = toolwatch("forget", "--user", ANA, "--redis-url", redis_server.url, "--namespace", namespace)
    assert result.stdout.startswith("Removed stored runs: 1, waiting traces: 1."), result
    assert [run.conversation_id for run in await pipeline.drain()] == ["other"]


async def test_a_sub_agent_that_was_stored_before_its_caller_goes_too(database, web, redis_server, namespace):
    await Pipeline(database).send(caller := traces.run(attributes={"user.id": ANA}))
    await store(database, make_run(agent="billing", trace_ids=(caller[0].trace_id.hex(),)))
    toolwatch("forget", "--user", ANA, "--redis-url", redis_server.url, "--namespace", namespace)
    assert await listed(web) == []


async def test_forget_claims_nothing_when_it_has_found_nothing(database, redis_server, namespace):
    await (pipeline := Pipeline(database, redact_pattern=(r"EMP-\d+",))).send(
        traces.run(attributes={"user.id": "acme/EMP-7"})
    )
    await pipeline.drain()
    command = ("forget", "--user", "acme/EMP-7", "--redis-url", redis_server.url, "--namespace", namespace)
    said = toolwatch(*command).stdout
    assert said.startswith("No run in Redis has this id.")  # Replicas may have some, and will remove them.
    assert ("--redact-pattern" in said, "no longer hold" in said) == (True, False)
    assert toolwatch(*command, "--redact-pattern", r"EMP-\d+").stdout.startswith("Removed stored runs: 1,")


async def test_a_conversations_other_turns_still_go_to_the_judge(database, history):
    waits = (Judging(rubric="r", state="skipped", reason="conversation_open"),)
    kept, gone, alone = await store(database, *(make_run(conversation_id=name, judging=waits) for name in "aab"))
    step, jobs, conversations = database.transaction(), Jobs(database), Conversations(database)
    for run in (kept, gone, alone):
        conversations.add_turn(step, run, "r", 1)
    for turns in ((kept.id, gone.id), (alone.id,)):
        jobs.add(step, Job(rubric="r", run_ids=turns, reason="conversation", queued_at=1))
    await step.commit()

    await forget.remove(database, history, Settings(), "user_id", "someone", [gone, alone])
    assert [quiet.run_ids for quiet in await conversations.idle_since(2, most=9)] == [(kept.id,)]
    (delivery,) = await jobs.take(9, wait_seconds=0) or await jobs.take(9, wait_seconds=0)  # The first makes the group.
    assert (delivery.job.run_ids, await jobs.is_open(delivery.job)) == ((kept.id,), True)


async def test_a_redis_that_will_not_rewrite_its_files_is_reported(start, tmp_path):
    database = Database(start(RedisServer(tmp_path, "--appendonly", "yes", "--rename-command", "BGREWRITEAOF", "")).url)
    assert "unknown command" in await forget.rewrite_files(database)
    await database.close()


def test_forget_needs_exactly_one_id():
    result = toolwatch("forget", "--user", "a", "--trace", "b")
    assert (result.returncode, "exactly one of" in result.stderr) == (2, True)
