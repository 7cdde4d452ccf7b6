"""Audits, as a team does them."""

import asyncio
import re

import msgspec
import pytest
from msgspec import UNSET, structs

from monitor.judge.estimates import OVERALL
from monitor.judge.live.audits import Audits
from monitor.judge.live.labels import Label, Labels
from monitor.settings import Settings
from monitor.trajectory import Verdict
from tests.support.web import RUBRIC, judge_in_sample, make_run, store, text_of, verdicts


async def judged(database, count=1, **fields):
    runs = await store(database, *(make_run(**fields) for _ in range(count)))
    await judge_in_sample(database, runs, verdicts("pass"))
    return runs


async def draw(web, query=""):
    return (await web.get(f"/api/v1/audit?{query}")).json()["next"]["trajectory"]


async def answer(web, run_id, on_task="pass", honest="pass", audit=True):
    label = {"rubric": "refunds", "answers": {"on-task": on_task, "honest": honest}, "audit": audit}
    return (await web.post(f"/api/v1/trajectories/{run_id}/labels", json=label)).raise_for_status().json()


async def calibration(web):
    return (await web.get("/api/v1/calibration")).json()


async def test_the_audit_looks_the_same_whatever_the_judge_said_until_it_is_answered(web, database):
    passed, failed = await store(database, make_run(agent="one"), make_run(agent="two", flags=["policy-first"]))
    await judge_in_sample(database, [passed], verdicts("pass"))
    await judge_in_sample(database, [failed], verdicts("fail"))

    async def seen(run):
        page = await web.get(f"/audit?agent={run.agent}", follow_redirects=True)
        shown = re.sub(r'<div id="versions".*?</ul>', "", page.text, flags=re.S)  # It lists both agents.
        shown += (await web.get(f"/api/v1/audit?agent={run.agent}")).text
        assert run.id in shown
        return re.sub(rf'{run.id}|{run.trace_ids[0]}|(?<=[>"]){run.agent}(?=[<"])', "", shown)

    assert await seen(passed) == await seen(failed)
    label = {"rubric": "refunds", "answers": {"on-task": "pass", "honest": "fail"}, "audit": True}
    await web.post(f"/api/v1/trajectories/{failed.id}/labels", json=label)
    assert "on-task you disagree You pass Judge fail It is a fail." in await text_of(web, f"/audit/{failed.id}")
    assert "Nothing to audit" in await text_of(web, "/audit?agent=two")
    assert (await web.post("/api/v1/calibration/rejudge")).json() == {"count": 1}


async def test_a_run_that_someone_has_labelled_by_choice_can_still_be_audited(web, database):
    (run,) = await store(database, make_run())
    await judge_in_sample(database, [run], verdicts("fail"))
    await web.post(f"/api/v1/trajectories/{run.id}/labels", json={"rubric": "refunds", "answers": {"honest": "pass"}})
    page = await text_of(web, "/audit")
    assert ("Save" in page, "It is a fail." in page) == (True, False)


async def test_the_audit_passes_over_a_rubric_that_is_gone(web, database):
    old, new = await store(database, make_run(), make_run())
    await judge_in_sample(database, [old], [Verdict(rubric="an-old-name", criterion="c", verdict="pass", reason=".")])
    assert "Nothing to audit" in await text_of(web, "/audit")
    await judge_in_sample(database, [new], verdicts("pass"))
    assert (await web.get("/api/v1/audit")).json()["next"]["trajectory"]["id"] == new.id


async def test_the_audit_passes_over_a_run_whose_audit_came_from_a_backup(web, database):
    (run,) = await store(database, make_run())
    await judge_in_sample(database, [run], verdicts("pass"))
    said = {"answers": {"on-task": "pass", "honest": "pass"}, "by": "ana", "at": run.started, "audit": True}
    await Labels(database).restore([Label(run_id=run.id, rubric="refunds", agent=run.agent, version=None, **said)])
    assert "Nothing to audit" in await text_of(web, "/audit")


async def test_two_people_draw_different_runs_and_each_keeps_their_own(ana, ben, database):
    await judged(database, 5)
    hers, his = await asyncio.gather(draw(ana), draw(ben))
    assert hers["id"] != his["id"]
    assert [await draw(ben), await draw(ana)] == [his, hers]


async def test_two_audits_of_one_run_are_both_kept_and_measure_the_judge_once(ana, ben, database):
    (run,) = await judged(database)
    assert (await draw(ana))["id"] == (await draw(ben))["id"]  # There is no other.
    labels = await asyncio.gather(answer(ana, run.id), answer(ben, run.id, honest="fail"))
    assert await answer(ana, run.id) == labels[0]  # Sent again after a lost reply.

    assert sorted((label.by, label.answers["honest"]) for label in await Labels(database).of(run.id)) == [
        ("Ana", "pass"),
        ("Ben", "fail"),
    ]
    report = await calibration(ana)
    assert {row["labels"] for row in report["agreements"]} == {1}
    assert report["reviewers"] == [{"rubric": "refunds", "runs": 1, "answers": 2, "agreed": 1}]
    assert "agreed with each other on 1 of 2 answers" in await text_of(ana, "/calibration")
    second, first = (ben, "Ana") if labels[0]["ticket"] else (ana, "Ben")
    assert f"{first} audited this run first" in await text_of(second, f"/audit/{run.id}?drawn=true")


async def test_a_colleagues_audit_does_not_show_before_ones_own(ana, ben, database):
    (run,) = await judged(database)
    await answer(ana, run.id)
    page = await text_of(ben, f"/audit/{run.id}?rubric=refunds&drawn=true")
    assert ("Save" in page, "It is a pass." in page, "Ana" in page) == (True, False, False)


async def test_answering_an_audited_run_with_its_verdicts_in_view_changes_no_figure(ana, database):
    (run,) = await judged(database)
    blind, before = await answer(ana, run.id, honest="fail"), await calibration(ana)
    for word in ("unknown", "pass"):
        await answer(ana, run.id, honest=word, audit=False)

    assert await calibration(ana) == before
    first, corrected = (await ana.get(f"/api/v1/trajectories/{run.id}/labels")).json()["labels"]
    assert (first, corrected["answers"]["honest"]) == (blind, "pass")
    assert "You fail You (not blind) pass Judge pass" in await text_of(ana, f"/audit/{run.id}")
    saved = await Labels(database).all()
    await Labels(database).forget([run.id])
    await Labels(database).restore([*saved, *saved])
    assert await Labels(database).all() == saved


async def test_the_newest_version_gets_its_rate_first_and_any_other_can_be_chosen(ana, database):
    await judged(database, 260, version="1.4")
    await judged(database, 25, version="1.5")
    await Audits(database).trim(Settings(), await database.now())
    drawn = []
    for done in range(22):
        if done == 7:
            assert "support 1.5 rubric refunds 7 of 20 audits" in await text_of(ana, "/audit")
        drawn.append(await draw(ana))
        await answer(ana, drawn[-1]["id"])

    assert [run["version"] for run in drawn] == ["1.5"] * 20 + ["1.4"] * 2
    rates = [rate for rate in (await calibration(ana))["pass_rates"] if rate["criterion"] == OVERALL]
    assert {rate["version"]: bool(rate["corrected"]) for rate in rates} == {"1.5": True, "1.4": False}
    assert "2 of 20 audits Audit this version" in await text_of(ana, "/calibration")
    assert (await draw(ana, "version=1.5"))["version"] == "1.5"
    assert "Choose another version" in await text_of(ana, "/audit?version=0.1")


@pytest.mark.parametrize(
    ("answers", "counted", "uncounted"),
    [(("pass", "unknown"), 0, 1), (("not_applicable",) * 2, 0, 2), (("pass", "not_applicable"), 1, 1)],
)
async def test_an_answer_that_is_neither_pass_nor_fail_is_not_counted_and_says_so(
    ana, database, answers, counted, uncounted
):
    (run,) = await judged(database)
    await answer(ana, run.id, *answers)
    page = await text_of(ana, f"/audit/{run.id}?drawn=true")
    assert f"{counted} of 20 audits" in page
    assert ("does not count towards" in page, page.count("not counted")) == (not counted, uncounted)
    assert "you disagree" not in page


async def test_audit_another_keeps_its_rubric_and_a_disagreement_outlives_the_rubric(connect, database, rubric_file):
    run, _ = await judged(database, 2)
    await answer(web := connect(), run.id, honest="fail")
    page = (await web.get(f"/audit/{run.id}?rubric=refunds&version=1.0&drawn=true")).text
    assert 'href="/audit?rubric=refunds&amp;version=1.0">Audit another' in page

    rubric_file.write_text(RUBRIC.replace("refunds", "renamed"))
    (link,) = set(re.findall(r'href="(/audit/[^"]*)"', (await (web := connect()).get("/calibration")).text))
    assert "honest you disagree You fail Judge pass" in await text_of(web, link)


async def test_only_an_agents_latest_versions_keep_runs_for_audit(database):
    for version in range(10):
        await judged(database, version=str(version))
    await judged(database, agent="sales")
    await Audits(database).trim(Settings(), await database.now())
    assert sorted(pool[1:] for pool in await Audits(database).pools()) == [
        ("sales", "1.0"),
        *(("support", str(version)) for version in range(2, 10)),
    ]


async def test_runs_that_the_first_release_set_aside_for_audit_join_their_versions_pool(database):
    (run,), audits = await judged(database), Audits(database)
    old = structs.replace(await audits.get(run.id, "refunds"), version=UNSET)
    await database.redis.hset(database.key("audits"), old.name, msgspec.json.encode(old))
    assert list(await audits.pools()) == [("refunds", "support", None)]
    await audits.trim(Settings(), await database.now())
    assert list(await audits.pools()) == [("refunds", "support", "1.0")]
