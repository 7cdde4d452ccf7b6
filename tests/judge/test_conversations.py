"""Rubrics with `scope: conversation`."""

import asyncio

import pytest

from monitor.judge import offline
from monitor.judge.sampling import draw
from tests.support.judging import RUBRIC, a_run, until
from tests.support.provider import verdicts


@pytest.fixture(autouse=True)
def conversation_rubric(rig):
    rig.write_rubrics(RUBRIC + "scope: conversation")


def turns(count, conversation="chat-1"):
    return [
        a_run(f"Question {at}.", conversation_id=conversation, started=f"2026-01-01T00:00:0{at}Z")
        for at in range(count)
    ]


async def go_quiet(rig, replicas=1):
    rig.configure(conversation_idle=0)
    await asyncio.gather(*(rig.dispatcher.close_conversations(rig.rubrics.current) for _ in range(replicas)))


async def test_a_conversation_is_judged_once_over_all_its_turns_after_it_goes_idle(rig):
    rig.provider.script = lambda request: verdicts(request, fail=["on-task"], calls=[1, 4])
    runs = turns(3)
    for turn in reversed(runs):
        await rig.submit(turn)
    await rig.dispatcher.close_conversations(rig.rubrics.current)
    assert await rig.jobs.waiting() == 0

    await go_quiet(rig, replicas=3)
    first, second, last = await rig.drain(runs)
    (request,) = rig.provider.requests
    assert request.text.index("Question 0.") < request.text.index("Question 2.") < request.text.index("#5 issue_refund")
    assert [run.judging[0].call_grades for run in (first, second, last)] == [
        ("pass", "fail"),
        ("pass", "pass"),
        ("fail", "pass"),
    ]
    assert not first.verdicts and last.id in first.judging[0].message
    assert last.verdicts[0].calls == (0,) and f"#1 is call 1 of run {first.id}" in last.verdicts[0].reason
    assert (rig.metric("verdicts_weighted_total"), rig.metric("tool_call_grades_total", basis="judge")) == (2, 6)


async def test_the_judge_role_closes_idle_conversations_by_itself(rig):
    rig.configure(conversation_idle=0)
    runs = await rig.submit(*turns(2))
    rig.start()
    await until(lambda: rig.provider.requests)
    assert [len(run.verdicts) for run in await rig.drain(runs)] == [0, 2]


async def test_conversations_are_drawn_whole_at_recorded_odds(rig):
    rig.configure(sample_rate=0.2)
    chats = {f"chat-{at}": turns(2, f"chat-{at}") for at in range(60)}
    await rig.submit(*(turn for chat in chats.values() for turn in chat))
    await go_quiet(rig)
    drawn = 0
    for name, chat in chats.items():
        (judging,) = {run.judging[0] for run in await rig.runs.get_many(turn.id for turn in chat)}
        assert (judging.state == "queued") == (draw(f"support {name}") < judging.chance)
        drawn += judging.state == "queued"
    assert 0 < drawn == await rig.jobs.waiting() < 60


async def test_a_conversation_that_resumes_is_judged_on_its_new_turns(rig):
    for turn in turns(2):
        await rig.submit(turn)
        await go_quiet(rig)
        assert (await rig.drain([turn]))[0].verdicts
    assert "Question 0." not in rig.provider.requests[1].text


async def test_a_run_with_no_conversation_id_says_so(rig):
    (run,) = await rig.submit(a_run())
    assert (run.judging[0].state, run.judging[0].reason) == ("skipped", "no_conversation_id")


async def test_files_are_judged_by_conversation_too(rig):
    runs = await asyncio.to_thread(
        offline.judge_all, [*turns(2), *turns(1, "chat-2")], rig.rubrics.current, rig.settings
    )
    assert [len(run.verdicts) for run in runs] == [0, 2, 2] and len(rig.provider.requests) == 2
