"""Someone asks to judge a conversation that the sample has not yet drawn."""

import msgspec
import pytest

from monitor.judge.live.audits import Audits
from monitor.judge.live.calibration import Calibration
from monitor.judge.live.conversations import Conversations
from monitor.judge.live.dispatch import Dispatcher
from monitor.store.runs import Runs, StoredFeedback
from tests.judge.test_conversations import conversation_rubric, go_quiet, turns  # noqa: F401
from tests.support.provider import Says, verdicts


@pytest.fixture(autouse=True)
def judge_that_changes_its_mind(rig):
    rig.provider.script = lambda request: verdicts(request, fail=["on-task"] * (len(rig.provider.requests) == 1))


@pytest.fixture
def never_drawn(rig, monkeypatch):
    monkeypatch.setattr("monitor.judge.sampling.QUIET_AGENT_RUNS_PER_HOUR", 0)
    rig.configure(sample_rate=1e-9)


async def ask(rig, runs):
    async def turns_of(_):
        return [run.id for run in runs]

    assert await Dispatcher(rig.settings, rig.database, turns_of).judge_now(runs[-1].id, rig.rubrics.current)


async def answer(rig):
    """Empties the queue, and leaves no worker that could close a conversation."""
    rig.configure(conversation_idle=900)
    await rig.drain()
    await rig.stop()


def counts(rig):
    return [rig.metric(name) for name in ("verdicts_total", "verdicts_sampled_total", "judge_score_count")]


async def test_the_requested_verdicts_join_the_sample_once_and_without_a_second_call(rig):
    runs = await rig.submit(*turns(2))
    await ask(rig, runs)
    await go_quiet(rig, replicas=3)
    await answer(rig)
    assert counts(rig) == [2, 0, 1]

    await go_quiet(rig, replicas=3)
    first, last = await rig.drain(runs)
    assert last.flagged and len(rig.provider.requests) == 1 and counts(rig) == [2, 2, 1]
    assert rig.metric("verdicts_weighted_total") == 2
    for (judging,) in (first.judging, last.judging):
        assert (judging.state, judging.reason, judging.chance) == ("judged", "conversation", 1)
        assert judging.message.startswith("Drawn") and judging.call_grades
    assert {rate.judged for rate in await Calibration(rig.database).pass_rates()} == {1}
    assert await Audits(rig.database).get(last.id, "refunds")


async def test_a_conversation_that_was_asked_about_twice_has_one_place_in_the_sample(rig):
    runs = []
    for turn in turns(2):
        runs += await rig.submit(turn)
        await ask(rig, runs)
        await answer(rig)
    await go_quiet(rig)
    assert [(len(run.verdicts), run.judging[0].chance) for run in await rig.drain(runs)] == [(2, None), (2, 1)]


async def test_a_request_that_missed_a_turn_does_not_stand_in_for_the_sample(rig):
    runs = await rig.submit(*turns(2))
    await ask(rig, runs[-1:])
    await go_quiet(rig)
    await answer(rig)
    await go_quiet(rig)
    await rig.drain()
    assert "Question 0." in rig.provider.requests[1].text and counts(rig) == [2, 2, 1]
    assert rig.metric("verdicts_weighted_total") == 2


async def test_verdicts_of_an_earlier_judge_do_not_stand_in_for_the_sample(rig):
    runs = await rig.submit(*turns(2))
    await ask(rig, runs)
    await answer(rig)
    rig.configure(judge_model="openai/another")
    await go_quiet(rig)
    assert await rig.jobs.waiting() == 1


async def test_a_verdict_that_lands_while_the_conversation_closes_stays(rig, never_drawn, monkeypatch):
    runs = await rig.submit(*turns(2))
    await ask(rig, runs)
    read_many = Runs.read_many

    async def overtaken(self, run_ids):
        monkeypatch.setattr(Runs, "read_many", read_many)
        stale = await read_many(self, run_ids)
        await answer(rig)
        return stale

    monkeypatch.setattr(Runs, "read_many", overtaken)
    await go_quiet(rig)
    await go_quiet(rig)
    assert (await rig.runs.get(runs[-1].id)).flagged and not await Conversations(rig.database).count()


async def test_feedback_does_not_replace_the_requested_verdicts(rig, never_drawn):
    runs = await rig.submit(*turns(2))
    transaction, thumbs_down = rig.database.transaction(), StoredFeedback(name="thumbs", value=False, received=1, at=1)
    rig.runs.amend(transaction, runs[-1].id, {"feedback:thumbs": msgspec.json.encode(thumbs_down)})
    await transaction.commit()
    await ask(rig, runs)
    await answer(rig)
    await go_quiet(rig)
    _, last = await rig.drain(runs)
    assert len(rig.provider.requests) == 1 and "fail" in [verdict.verdict for verdict in last.verdicts]


async def test_retention_keeps_the_turns_until_the_draw(rig):
    rig.provider.script = verdicts
    runs = await rig.submit(*turns(2))
    await ask(rig, runs)
    await answer(rig)
    assert await rig.runs.kept([run.id for run in runs]) == {run.id for run in runs}
    await go_quiet(rig)
    assert not await rig.runs.kept([runs[0].id])


async def test_a_draw_that_waits_neither_spins_nor_expires(rig, monkeypatch):
    monkeypatch.setattr("monitor.judge.live.dispatch._CONVERSATIONS_AT_ONCE", 1)
    await ask(rig, await rig.submit(*turns(2)))
    (key,) = await rig.database.redis.keys(rig.database.key("conversation", "*"))
    await rig.database.redis.expire(key, 600)
    rig.configure(conversation_idle=0)
    assert not await rig.dispatcher.close_conversations(rig.rubrics.current)
    assert await rig.database.redis.ttl(key) > 86400


async def test_a_dead_letter_of_the_sample_outlasts_a_request(rig):
    rig.provider.script = lambda _: Says("nonsense")
    runs = await rig.submit(*turns(2))
    await go_quiet(rig)
    await answer(rig)
    rig.provider.script = verdicts
    await ask(rig, runs)
    assert await rig.dispatcher.requeue() == (0, 0)
    await answer(rig)
    assert await rig.dispatcher.requeue() == (1, 0)
    await rig.drain()
    assert counts(rig) == [2, 2, 1]
