"""Failing verdicts become problems, in a call of their own that can lose no verdict."""

import json

import pytest

from monitor import faults
from monitor.judge.live import grouper
from monitor.judge.live.budget import Budget
from monitor.judge.live.problems import ProblemStore
from monitor.judge.live.ungrouped import Ungrouped
from monitor.trajectory import Finding
from tests.support.judging import a_run, until
from tests.support.provider import Fails, Says, groups, verdicts

LATE, TWICE = "Refunds too late", "Refunds twice"


@pytest.fixture(autouse=True)
def failing(rig, monkeypatch):
    """The judge fails each run for the reason that its user's message names."""
    monkeypatch.setattr(grouper, "WAIT_SECONDS", 0)
    monkeypatch.setattr(grouper, "RETRY_SECONDS", 0.1)
    rig.provider.script = lambda request: verdicts(
        request, fail=["on-task", "polite"], reason=LATE if LATE in request.text else TWICE
    )


async def grouped(rig, *runs):
    """Each run's flagging verdict, once no run waits to be grouped."""

    async def is_done():
        return not await Ungrouped(rig.database).count()

    await rig.judge(*runs)
    await until(is_done)
    return [next(filter(faults.flags, run.verdicts)) for run in await rig.runs.get_many(run.id for run in runs)]


async def titles(rig):
    return {key: problem.title for key, problem in (await ProblemStore(rig.database).read()).by_id.items()}


async def test_reasons_of_one_criterion_part_into_problems_and_later_runs_join_them(rig):
    rig.start(workers=2)
    found = await grouped(rig, a_run(LATE), a_run(TWICE), a_run(LATE)) + await grouped(rig, a_run(TWICE))
    known = await titles(rig)
    assert [known[verdict.problem] for verdict in found] == [LATE, TWICE, LATE, TWICE] and len(known) == 2
    assert "KNOWN PROBLEMS" in rig.provider.grouping_requests[-1].text
    assert LATE not in rig.provider.requests[-1].text, "known problems must not sway a verdict"
    assert all("polite" not in request.text for request in rig.provider.grouping_requests), "a note is no problem"


async def test_two_agents_share_no_problem(rig):
    first, second = await grouped(rig, a_run(LATE), a_run(LATE, agent="billing"))
    assert first.problem and second.problem and first.problem != second.problem


@pytest.mark.parametrize(
    ("check", "joins"), [("in-time", True), ("repeated_call", True), ("run_failed", False), ("feedback:solved", False)]
)
async def test_a_reason_can_join_the_problem_of_a_rule_or_of_a_specific_check(rig, check, joins):
    rig.provider.grouping_script = lambda _: Says('{"new": [], "reasons": [{"number": 1, "problem": "R1"}]}')
    run = a_run(LATE, flagged=True, findings=(Finding(check=check, call=1, severity="flag", message="Late."),))
    (verdict,) = await grouped(rig, run)
    assert verdict.problem == (faults.problem_of(run, run.findings[0]) if joins else None) and not await titles(rig)


@pytest.mark.parametrize(
    "reply",
    [
        Says("I would rather write a poem."),
        Says('{"reasons": 7}'),
        Says('{"new": [], "reasons": [{"number": 1, "problem": "P99"}, {"number": 2, "problem": "R1"}]}'),
        Says('{"new": [{"id": "N1", "title": "Invented"}], "reasons": [{"number": 99, "problem": "N1"}]}'),
        Says('{"new": [{"id": "N1", "title": " "}], "reasons": [{"number": 1, "problem": "N1"}]}'),
        Says(None, refusal="No."),
    ],
)
async def test_nonsense_or_an_invented_id_loses_no_verdict(rig, reply):
    rig.provider.grouping_script = lambda _: reply
    found = await grouped(rig, a_run(LATE), a_run(TWICE))
    assert [(verdict.reason, verdict.problem) for verdict in found] == [(LATE, None), (TWICE, None)]
    assert not await titles(rig)
    await until(lambda: rig.metric("judge_grouping_total", outcome="ungrouped") == 2)


async def test_grouping_outlasts_a_failing_provider(rig, short_pauses):
    rig.provider.grouping_script = lambda request: groups(request) if rig.provider.grouping_requests[1:] else Fails(500)
    (verdict,) = await grouped(rig, a_run(LATE))
    assert await titles(rig) == {verdict.problem: LATE}


async def test_grouping_is_paid_for_from_the_budget_and_lets_go_of_its_runs(rig):
    await grouped(rig, run := a_run(LATE))
    assert (await Budget(rig.database, rig.settings).state()).tokens_used == 2 * 1100
    assert not [name for name in (await rig.runs.hashes([run.id]))[run.id] if name.startswith(b"hold:")]


async def test_a_title_is_one_short_line(rig):
    reply = {"new": [{"id": "N1", "title": "Very\nlong " * 100}], "reasons": [{"number": 1, "problem": "N1"}]}
    rig.provider.grouping_script = lambda _: Says(json.dumps(reply))
    await grouped(rig, a_run(LATE))
    assert list((await titles(rig)).values()) == ["Very long " * 12]


async def test_a_title_does_not_keep_the_prompts_escapes(rig):
    rig.provider.script = lambda request: verdicts(request, fail=["on-task"], reason="Sends <br> to the customer")
    await grouped(rig, a_run())
    assert list((await titles(rig)).values()) == ["Sends <br> to the customer"]
