"""Deciding faults: with colleagues, with verdicts that come late, and with second thoughts."""

import asyncio
import html
import json
import re

import pytest

from monitor.faults import causes_of
from monitor.judge.live import grouper
from monitor.judge.live.ungrouped import Ungrouped
from tests.support.judging import Rig, a_run, until
from tests.support.provider import Provider, verdicts
from tests.support.web import give_verdict, listed, make_run, store, text_of


async def open_form(web, path, api):
    """Loads a page, and returns a function that sends its form for the route `api` as the page's script would."""
    page = (await web.get(path)).raise_for_status().text
    address, fixed = re.findall(rf"""data-api="([^"]*/{api}[^"]*)" data-fixed='([^']*)'""", page)[-1]
    return lambda decision: web.post(html.unescape(address), json=json.loads(fixed) | {"decision": decision})


async def open_group(web, name, query=""):
    groups = (await web.get("/api/v1/queue")).json()["groups"]
    (group,) = [group for group in groups if name in group["cause"].values()]
    return await open_form(web, f"/queue/{group['id']}?{query}", "resolve")


async def open_run(web, run):
    return await open_form(web, f"/trajectories/{run.id}", "reviews")


async def decision_on(web, run):
    return (await web.get(f"/api/v1/trajectories/{run.id}")).json()["review"]["decision"]


async def flagged(database, count, *flags, **options):
    return await store(database, *(make_run(flags=flags) for _ in range(count)), **options)


async def test_dismissing_a_group_says_what_is_left_and_each_run_shows_its_settled_fault(ana, database):
    both, _ = await flagged(database, 63, "loop", "policy-first"), await flagged(database, 1, "loop")
    answer = (await (await open_group(ana, "loop"))("dismissed")).json()

    assert answer["message"] == "Dismissed this fault in 64 runs. Another fault still waits in 63 of them."
    assert len(await listed(ana, "state=waiting")) == 63
    assert "loop: dismissed policy-first" in await text_of(ana, "/runs")
    page = await text_of(ana, f"/trajectories/{both[0].id}")
    assert "loop fired call 0 dismissed by Ana just now Undo Undo for all 64 runs" in page
    assert "Is the remaining flag right?" in page


async def test_the_second_person_to_decide_a_group_is_told(ana, ben, database):
    await flagged(database, 11, "loop")
    hers, his = await open_group(ana, "loop"), await open_group(ben, "loop", "state=waiting")
    await hers("dismissed")
    refusal = await his("confirmed")
    assert (refusal.status_code, refusal.json()["error"]) == (409, "Ana had already dismissed 11 runs.")
    assert await listed(ana, "decision=confirmed") == []


async def test_a_group_decision_goes_around_the_runs_that_a_colleague_has_decided(ana, ben, database):
    earlier, meanwhile, *_ = await flagged(database, 5, "loop")
    await (await open_run(ana, earlier))("confirmed")
    his = await open_group(ben, "loop")
    await (await open_run(ana, meanwhile))("confirmed")
    assert (await his("dismissed")).json()["message"] == (
        "Dismissed this fault in 3 runs. Ana had already confirmed 1 run."
    )
    assert await listed(ana, "decision=confirmed") == [meanwhile.id, earlier.id]


async def test_two_people_deciding_a_group_at_once_decide_each_run_once(ana, ben, database):
    await flagged(database, 450, "loop")
    hers, his = await open_group(ana, "loop"), await open_group(ben, "loop")
    answers = await asyncio.gather(hers("dismissed"), his("confirmed"))
    told = [answer.json().get("count", 0) for answer in answers]
    assert told == [len(await listed(ana, f"limit=1000&decision={word}")) for word in ("dismissed", "confirmed")]
    assert sum(told) == 450


async def test_a_group_decision_leaves_an_older_run_that_is_flagged_after_the_page_loaded(ana, database):
    older, seen = await store(database, make_run(), make_run(), ago=60)
    await give_verdict(database, seen, "fail")
    send = await open_group(ana, "on-task")
    await give_verdict(database, older, "fail")
    assert (await send("dismissed")).json()["count"] == 1
    assert await listed(ana, "state=waiting") == [older.id]


async def problem_ids(web):
    return [problem["id"] for problem in (await web.get("/api/v1/problems")).json()["problems"]]


async def test_a_problems_decision_leaves_a_run_that_is_grouped_into_it_after_the_page_loaded(
    ana, database, start, tmp_path, monkeypatch
):
    rig = Rig(database, start(Provider(lambda request: verdicts(request, fail=["on-task"]))), tmp_path / "rubrics")

    async def is_grouped():
        return not await Ungrouped(database).count()

    async def group():
        monkeypatch.setattr(grouper, "WAIT_SECONDS", 0)
        await until(is_grouped)
        monkeypatch.setattr(grouper, "WAIT_SECONDS", 3600)

    await rig.judge(a_run())
    await group()
    (named,) = await problem_ids(ana)
    await rig.judge(late := a_run())
    (ungrouped,) = set(await problem_ids(ana)) - {named}
    of_named, of_ungrouped = [await open_form(ana, f"/queue/{id}", "resolve") for id in (named, ungrouped)]
    await group()
    await rig.stop()

    assert (await of_named("dismissed")).json()["count"] == 1
    assert "moved them to another problem" in (await of_ungrouped("dismissed")).json()["error"]
    assert await listed(ana, "state=waiting") == [late.id]


async def test_a_decision_is_refused_on_a_problem_that_a_colleague_has_just_merged(ana, ben, database):
    await flagged(database, 2, "loop"), await flagged(database, 3, "policy-first")
    kept, merged = await problem_ids(ana)
    forms = [await open_form(ben, f"/queue/{id}", "resolve") for id in (kept, merged)]
    (await ana.patch(f"/api/v1/problems/{merged}", json={"merged_into": kept})).raise_for_status()
    for send in forms:
        refusal = await send("dismissed")
        assert (refusal.status_code, "Ana merged this problem" in refusal.text) == (409, True)
    assert (await (await open_form(ben, f"/queue/{kept}", "resolve"))("dismissed")).json()["count"] == 5


async def test_undo_takes_back_a_groups_decision_but_not_what_was_decided_since(ana, ben, database):
    overruled, *rest = await flagged(database, 3, "loop")
    undo = f"/api/v1/decisions/{(await (await open_group(ana, 'loop'))('dismissed')).json()['at']}/undo"
    await (await open_run(ben, overruled))("confirmed")

    assert (await ana.post(undo)).json() == {"count": 2}
    assert set(await listed(ana, "state=waiting")) == {run.id for run in rest}
    assert await decision_on(ana, overruled) == "confirmed"
    assert (await ana.post(undo)).status_code == 409
    assert "is 'nonsense'" in (await ana.post("/api/v1/decisions/nonsense/undo")).json()["error"]


@pytest.mark.parametrize("flags", [["loop", "policy-first"], []], ids=["flagged", "clean"])
async def test_deciding_a_run_that_a_colleague_just_has_is_refused_until_one_has_seen_that(ana, ben, database, flags):
    (run,) = await flagged(database, 1, *flags)
    hers, his = await open_run(ana, run), await open_run(ben, run)
    await hers("dismissed")
    refusal = await his("confirmed")
    assert (refusal.status_code, refusal.json()["error"]) == (409, "Ana dismissed this after you opened it.")
    assert await decision_on(ben, run) == "dismissed"

    assert "Ana dismissed this just now. Confirm it instead?" in (await ben.get(f"/trajectories/{run.id}")).text
    await (await open_run(ben, run))("confirmed")
    assert await decision_on(ben, run) == "confirmed"
    await (await open_run(ben, run))("waiting")
    assert (await decision_on(ben, run), await listed(ben, "state=waiting")) == (None, [run.id] if flags else [])


async def test_a_decision_on_a_run_leaves_a_verdict_that_its_page_did_not_show(ana, database):
    (run,) = await flagged(database, 1, "loop")
    send = await open_run(ana, run)
    await give_verdict(database, run, "fail")
    assert (await send("dismissed")).json()["causes"] == [causes_of(run)[0].id]
    assert (await decision_on(ana, run), await listed(ana, "state=waiting")) == (None, [run.id])


async def test_a_fault_that_the_run_does_not_have_cannot_be_decided(ana, database):
    (run,) = await flagged(database, 1, "loop")
    refusal = await ana.post(f"/api/v1/trajectories/{run.id}/reviews", json={"decision": "confirmed", "causes": ["x"]})
    assert (refusal.status_code, "no fault with the cause 'x'" in refusal.json()["error"]) == (409, True)


@pytest.mark.parametrize("flags", [["loop"], []], ids=["flagged", "clean"])
async def test_a_confirmation_stands_when_a_later_verdict_through_litellm_is_dismissed(
    ana, ben, database, start, tmp_path, flags
):
    rig = Rig(database, start(Provider(lambda request: verdicts(request, fail=["on-task"]))), tmp_path / "rubrics")
    (run,) = await rig.submit(a_run(findings=make_run(flags=flags).findings, flagged=bool(flags)))
    await (await open_run(ana, run))("confirmed")
    await rig.drain()
    await rig.stop()

    assert (await decision_on(ana, run), await listed(ana, "state=waiting")) == ("confirmed", [run.id])
    await (await open_group(ben, "on-task"))("dismissed")
    assert (await decision_on(ana, run), await listed(ana, "state=waiting")) == ("confirmed", [])
    assert "Ana confirmed this run" in await text_of(ben, f"/trajectories/{run.id}")
