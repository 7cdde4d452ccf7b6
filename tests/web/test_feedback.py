"""Feedback through the API, attached by the web role's loop, on each database."""

import asyncio

import pytest

from monitor.admin import forget
from monitor.feedback import delivery, inbox
from monitor.feedback.delivery import Delivery
from monitor.judge.live.jobs import Jobs
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.trajectory import Call, Message, timestamp
from tests.support.judging import Meter
from tests.support.web import listed, make_run, store, text_of


@pytest.fixture
def deliver(database, open_history, rubric_file):
    async def delivered(after=0):
        """One pass of the loop on another replica, as if `after` seconds had gone by."""
        replica = Delivery(Settings(), database, open_history(database), LiveRubrics(rubric_file))
        now = database.now

        async def later():
            return await now() + after

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(database, "now", later)
            await replica.deliver_due()

    return delivered


async def post(web, value=False, name="thumbs", **body):
    return await web.post("/api/v1/feedback", json={"name": name, "value": value, **body})


async def read(web, run):
    return (await web.get(f"/api/v1/trajectories/{run.id}")).json()


async def test_false_queues_the_run_and_asks_the_judge_outside_the_sample(web, database):
    run, _ = await store(database, make_run(), make_run())
    metric = Meter()
    assert (await post(web, trace_id=run.trace_ids[0].upper(), comment="Ask ana@example.com")).json() == {
        "run_id": run.id
    }
    record = await read(web, run)
    (feedback,) = record["feedback"]
    assert (feedback["name"], feedback["value"], feedback["comment"][:11]) == ("thumbs", False, "Ask <email:")
    assert [(j["state"], j["reason"], j["chance"]) for j in record["judging"]] == [("queued", "feedback", None)]
    for query in (
        "state=waiting",
        "flagged=true",
        "feedback=thumbs",
        "feedback=thumbs=false",
        "feedback=false",
        "q=ask",
    ):
        assert await listed(web, query) == [run.id], query
    assert await listed(web, "feedback=thumbs=true") == []
    assert "thumbs false" in await text_of(web, f"/trajectories/{run.id}")
    assert metric("feedback_total", agent="support", name="thumbs", value="false") == 1


async def test_a_repeat_counts_once_and_a_new_value_replaces_the_old(web, database):
    (run,) = await store(database, make_run())
    metric = Meter()
    await asyncio.gather(*(post(web, run_id=run.id) for _ in range(3)))
    assert (metric("feedback_total", value="false"), await Jobs(database).waiting()) == (1, 1)
    await post(web, True, run_id=run.id)
    await post(web, 0, "score", run_id=run.id, by="grader")
    record = await read(web, run)
    assert sorted((f["name"], f["value"]) for f in record["feedback"]) == [("score", 0), ("thumbs", True)]
    assert (record["flagged"], await listed(web, "state=waiting")) == (False, [])


async def test_feedback_waits_for_its_run_and_is_counted_if_none_comes(web, database, deliver):
    run, metric = make_run(), Meter()
    assert (await post(web, run_id=run.id)).json() == {"run_id": None}
    await post(web, True, run_id=run.id)
    await post(web, run_id="never")
    await deliver()
    await store(database, run)
    await deliver(after=1)
    assert [feedback["value"] for feedback in (await read(web, run))["feedback"]] == [True]
    await deliver(after=inbox.PATIENCE_SECONDS + 1)
    assert (metric("feedback_dropped_total", reason="no_run"), await inbox.Inbox(database).size()) == (1, 0)


@pytest.mark.parametrize(("kind", "value"), [("user_id", "ana"), ("conversation_id", "hers")])
async def test_forget_removes_the_feedback_that_still_waits(web, database, open_history, kind, value):
    await store(database, make_run(user_id="ana", conversation_id="hers"))
    await post(web, conversation_id="hers", comment="My address is wrong.")
    await post(web, conversation_id="his")
    asked = (database, open_history(database), Settings(), kind, value)
    await forget.remove(*asked, await forget.find(*asked))
    assert [waiting.target for waiting in await inbox.Inbox(database).due(float("inf"), 10)] == ["his"]


async def test_a_quick_thumbs_down_is_about_the_turn_that_is_still_on_its_way(web, database, deliver):
    now = await database.now()
    first, second, third = (make_run(conversation_id="c", started=timestamp(now + at)) for at in (-60, -5, 5))
    await store(database, first)
    await post(web, conversation_id="c")
    await deliver(after=1)
    await store(database, second, third)
    await deliver(after=30)
    assert await listed(web, "feedback=false") == [second.id]


async def test_the_caps_refuse_and_say_so(web, database, deliver, monkeypatch):
    (run,) = await store(database, make_run())
    monkeypatch.setattr(delivery, "MOST_ON_A_RUN", 1)
    for module in (inbox, delivery):
        monkeypatch.setattr(module, "MOST_WAITING", 1)
    assert [(await post(web, 1, name, run_id=run.id)).status_code for name in "aba"] == [200, 400, 200]
    assert [(await post(web, run_id=name)).status_code for name in "xy"] == [200, 503]
    await deliver(after=Settings().idle + 60)
    assert (await post(web, run_id="y")).status_code == 200


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "exactly one"),
        ({"run_id": "a", "trace_id": "b"}, "exactly one"),
        ({"run_id": "a", "value": "bad"}, "value"),
        ({"run_id": "a", "name": " "}, "name"),
    ],
)
async def test_bad_feedback_names_its_cause(web, body, cause):
    response = await post(web, **body)
    assert (response.status_code, cause in response.text) == (400, True)


async def test_a_conversation_reads_as_one_transcript_oldest_first(web, database):
    def turn(at, *said, **call):
        lines = (*(Message(kind="user", text=text) for text in said), Message(kind="call", call=0))
        fields = {"messages": lines, "user_messages": said, "answer": None, "conversation_id": "a/b"}
        return make_run(started=timestamp(1_800_000_000 + at), calls=(Call(tool="roll_back", **call),), **fields)

    paused = turn(0, "Roll <b>it</b> back.", status="interrupted", needs_approval=True)
    edit = {"approval": "edited", "args": {"to": 2}, "requested_args": {"to": 1}}
    resumed = turn(600, status="ok", needs_approval=True, resumed=True, **edit)
    await store(database, resumed, paused, make_run(conversation_id="other"))
    await post(web, run_id=resumed.id, comment="Too late.")
    await web.post(f"/api/v1/trajectories/{resumed.id}/reviews", json={"decision": "confirmed", "note": "It was."})
    text = await text_of(web, "/conversation?id=a/b")
    shown = ["Roll <b>it</b> back.", "paused for approval", "later", "edited", "Too late.", "confirmed", "It was."]
    places = [text.index(words) for words in shown]
    assert places == sorted(places)
    assert "Refund A17" not in text
    assert "Resumes roll_back" in await text_of(web, "/runs?conversation_id=a/b")
    assert (await web.get("/conversation?id=none")).status_code == 404
