"""Problems: one row for each thing that goes wrong, ranked by its share of all traffic."""

import pytest
from sqlalchemy import update

from monitor.history import tables
from monitor.judge.live.problems import Problem, ProblemStore
from monitor.judge.live.ungrouped import Ungrouped
from monitor.review import occurrences, reopened
from monitor.settings import Settings
from monitor.store.runs import Runs
from monitor.trajectory import Finding, Judging, Verdict
from tests.support.judging import Meter
from tests.support.web import judge_in_sample, listed, make_run, store, text_of

LATE, TWICE, LOOPS = "Refunds too late", "Refunds twice", "Repeats a call that gives nothing new"


async def judge(database, runs, title=None, *, chance=1.0, rubric="refunds", answer=None):
    """Fails the runs for the problem with this title, or passes them. An empty title leaves the failure ungrouped."""
    step, named = database.transaction(), [Problem.named("support", title)] if title else []
    verdict = Verdict(
        rubric=rubric,
        criterion="on-task",
        verdict=answer or ("pass" if title is None else "fail"),
        reason=f"Because: {title}",
        calls=(0,),
        problem=named[0].id if named else None,
    )
    ProblemStore(database).add(step, named, await database.now())
    for run in runs:
        judging = Judging(rubric=rubric, state="judged", reason="sampled", chance=chance)
        await Runs(database).set_judging(step, run.id, judging, [verdict])
    assert not await step.commit()


async def runs_of(database, count, *tools, ago=0, **fields):
    return await store(database, *(make_run(*tools, **fields) for _ in range(count)), ago=ago)


async def problems(web, query=""):
    found = (await web.get(f"/api/v1/problems?{query}")).raise_for_status().json()
    return {problem["title"]: problem for problem in found["problems"]}


async def shares(web, query=""):
    return {
        title: each["share"] and round(each["share"]["rate"], 3) for title, each in (await problems(web, query)).items()
    }


async def change(web, name, **body):
    return await web.patch(f"/api/v1/problems/{(await problems(web, 'status=any'))[name]['id']}", json=body)


async def test_one_fault_on_three_tools_is_one_problem_and_two_under_one_criterion_are_two(web, database):
    on_two = tuple(Finding(check="repeated_call", call=call, severity="flag", message="Again.") for call in (0, 1))
    await runs_of(database, 3, "a", "b", findings=on_two, flagged=True)
    await runs_of(database, 2, "c", flags=["repeated_call"], version="1.1")
    clean = await runs_of(database, 15, "refund", version="1.1")
    await judge(database, clean[:3], LATE)
    await judge(database, clean[3:4], TWICE)
    await judge(database, clean[4:])

    found = await problems(web)
    assert [(title, each["waiting"], each["tools"], each["first_version"]) for title, each in found.items()] == [
        (LOOPS, 5, ["a", "b", "c"], "1.0"),
        (LATE, 3, ["refund"], "1.1"),
        (TWICE, 1, ["refund"], "1.1"),
    ]
    assert found[LOOPS]["share"]["rate"] == 0.25 and found[LATE]["examples"][0] == clean[2].id
    assert await listed(web, f"problem={found[TWICE]['id']}") == [clean[3].id]
    assert list(await problems(web, "tool=c")) == [LOOPS] and (await problems(web, "tool=a"))[LOOPS]["tools"] == ["a"]
    assert await shares(web, "check=repeated_call") == {LOOPS: 0.25}
    assert "9 runs waiting" in await text_of(web, "/queue")
    assert f"Because: {LATE}" in await text_of(web, f"/queue/{found[LATE]['id']}")


async def test_a_rarely_sampled_problem_outranks_one_that_is_seen_more_often(web, database):
    await judge(database, await runs_of(database, 20, flags=["repeated_call"]))
    clean = await runs_of(database, 180)
    await judge(database, clean[:4], LATE, chance=0.1)
    await judge(database, clean[4:18], chance=0.1)
    await judge(database, clean[18:30], LATE, chance=None)  # On request, so outside the sample.
    await judge(database, clean[30:60], answer="unknown", chance=0.1)

    assert list((await shares(web)).items()) == [(LATE, 0.2), (LOOPS, 0.1)]
    late, loops = (each["share"] for each in (await problems(web)).values())
    assert late["high"] - late["low"] > 3 * (loops["high"] - loops["low"])


async def test_shares_are_of_every_agents_traffic_and_the_trend_shows_when_it_began(web, database):
    await runs_of(database, 10, ago=3600)
    await runs_of(database, 10, flags=["repeated_call"], version="1.1")
    await runs_of(database, 20, agent="sales")
    assert (await shares(web), await shares(web, "agent=support")) == ({LOOPS: 0.25}, {LOOPS: 0.5})
    problem = (await problems(web, "agent=support"))[LOOPS]
    assert problem["trend"] == [0] * 6 + [1] * 6
    assert {each["version"]: each["share"]["rate"] for each in problem["versions"]} == {"1.0": 0, "1.1": 1}


async def test_old_runs_still_wait_but_have_no_part_in_a_share(web, database, monkeypatch):
    monkeypatch.setattr(occurrences, "MOST_RUNS", 4)
    await runs_of(database, 3, flags=["old"], ago=60)
    await runs_of(database, 3)
    await runs_of(database, 1, flags=["new"])
    assert await shares(web) == {"Breaks the rule new": 0.25, "Breaks the rule old": 0}
    assert (await problems(web))["Breaks the rule old"]["waiting"] == 3


async def test_flagged_runs_that_outlive_the_clean_ones_do_not_raise_a_share(web, database, history):
    *_, last = await runs_of(database, 9, flags=["repeated_call"], ago=60)
    await store(database, make_run(), make_run(flags=["repeated_call"]))
    assert await shares(web) == {LOOPS: 0.909}
    cut = (await history.read(last.id)).at
    await history.writer.change(lambda connection: connection.execute(update(tables.state).values(cut=cut)))
    assert await shares(web) == {LOOPS: 0.5}


async def test_deciding_a_problem_leaves_its_criterions_other_problem_and_dismissed_runs_stop_counting(web, database):
    runs = await runs_of(database, 4)
    await judge(database, runs[:2], LATE)
    await judge(database, runs[2:], TWICE)
    late, twice = [(await problems(web))[title]["id"] for title in (LATE, TWICE)]
    assert (await web.post(f"/api/v1/queue/{late}/resolve", json={"decision": "confirmed"})).json()["count"] == 2
    await web.post(f"/api/v1/trajectories/{runs[3].id}/reviews", json={"decision": "dismissed"})
    assert await shares(web) == {LATE: 0.5, TWICE: 0.25}
    assert await listed(web, f"cause={twice}") == [runs[2].id] == await listed(web, "state=waiting")
    assert "Confirmed runs" in await text_of(web, f"/queue/{late}")


async def test_a_problem_filtered_by_tool_lists_and_decides_only_that_tools_faults(web, database):
    on_both = tuple(Finding(check="repeated_call", call=call, severity="flag", message="Again.") for call in (0, 1))
    both = await runs_of(database, 2, "a", "b", findings=on_both, flagged=True)
    await runs_of(database, 3, "b", "a", flags=["repeated_call"])
    await runs_of(database, 1, "b", "c", flags=["repeated_call"])
    loops = (await problems(web))[LOOPS]["id"]

    assert "Dismiss all 2" in await text_of(web, f"/queue/{loops}?tool=a")
    assert set(await listed(web, f"cause={loops}&tool=a")) == {run.id for run in both}
    assert await listed(web, f"cause={loops}&tool=c") == []
    decided = await web.post(f"/api/v1/queue/{loops}/resolve?tool=a", json={"decision": "dismissed"})
    assert decided.json()["message"] == "Dismissed this fault in 2 runs. Another fault still waits in 2 of them."
    assert [(each["waiting"], each["tools"]) for each in (await problems(web)).values()] == [(6, ["b"])]


async def test_a_checks_problem_keeps_its_title_when_a_filter_leaves_only_the_verdicts_that_joined_it(web, database):
    [run] = await runs_of(database, 1, flags=["repeated_call"])
    joined = (await problems(web))[LOOPS]["id"]
    verdict = Verdict(rubric="refunds", criterion="on-task", verdict="fail", reason="It loops.", problem=joined)
    await judge_in_sample(database, [run], [verdict])

    found = await problems(web, "criterion=on-task")
    assert {title: each["source"] for title, each in found.items()} == {LOOPS: "check"}


async def test_a_faults_line_links_to_its_problem_until_it_is_dismissed(web, database):
    [run] = await runs_of(database, 1)
    await judge(database, [run], LATE)
    link = f'href="/queue/{(await problems(web))[LATE]["id"]}"'

    assert link in (await web.get(f"/trajectories/{run.id}")).text
    await web.post(f"/api/v1/trajectories/{run.id}/reviews", json={"decision": "dismissed"})
    assert link not in (await web.get(f"/trajectories/{run.id}")).text


async def test_a_merge_counts_a_run_once_and_can_be_undone(web, database):
    flagged, clean = await runs_of(database, 2, flags=["repeated_call"]), await runs_of(database, 8)
    await judge(database, [flagged[0], clean[0]], LATE)
    await judge(database, [flagged[1], *clean[1:]])
    late, loops = [(await problems(web))[title]["id"] for title in (LATE, LOOPS)]
    assert LOOPS in await text_of(web, f"/queue/{late}/merge")

    (await change(web, LATE, merged_into=loops)).raise_for_status()
    (await change(web, LOOPS, title="  Goes round\nin circles ")).raise_for_status()
    assert await shares(web) == {"Goes round in circles": 0.3}
    assert (await problems(web))["Goes round in circles"]["waiting"] == len(await listed(web, f"cause={late}")) == 3
    assert f"Includes {LATE}" in await text_of(web, f"/queue/{late}")
    assert (await web.patch(f"/api/v1/problems/{loops}", json={"merged_into": late})).status_code == 409
    assert (await web.patch(f"/api/v1/problems/{late}", json={"status": "muted"})).status_code == 409

    (await web.patch(f"/api/v1/problems/{late}", json={"merged_into": None})).raise_for_status()
    assert await shares(web) == {"Goes round in circles": 0.2, LATE: 0.2}


async def test_two_rubrics_that_find_one_problem_do_not_double_it(web, database):
    runs = await runs_of(database, 10)
    for rubric in ("refunds", "safety"):
        await judge(database, runs[:2], LATE, rubric=rubric)
        await judge(database, runs[2:], rubric=rubric)
    assert await shares(web) == {LATE: 0.2}


async def test_a_muted_problem_is_listed_apart_on_every_replica(ana, ben, database):
    await runs_of(database, 2, flags=["repeated_call"])
    assert (await change(ana, LOOPS, status="muted")).json()["changed_by"] == "Ana"
    await runs_of(database, 1, flags=["repeated_call"], version="2")
    assert (list(await problems(ben)), list(await problems(ben, "status=muted"))) == ([], [LOOPS])
    text = await text_of(ben, "/queue")
    assert "Muted 1" in text and "No open problem" in text and "waiting" not in text


@pytest.mark.parametrize(
    ("version", "comes_back"), [("0.9", False), ("1.0", False), ("1.1", True), ("2", True), (None, True)]
)
async def test_a_resolved_problem_reopens_and_alerts_only_in_a_later_version(
    web, database, history, version, comes_back
):
    async def alerts():
        await reopened.publish(Settings(), database, history)
        return Meter()("problem_reopened", agent="support", version=version or "unknown")

    await runs_of(database, 1, version="0.9", ago=30)
    await runs_of(database, 1, flags=["repeated_call"], ago=20)
    await runs_of(database, 1, version="1.1", ago=10)  # The fix, shipped before anyone resolved the problem.
    (await change(web, LOOPS, status="resolved")).raise_for_status()
    assert (await problems(web), await alerts()) == ({}, 0)

    await runs_of(database, 1, flags=["repeated_call"], version=version)
    assert [each["reopened"] for each in (await problems(web)).values()] == [True] * comes_back
    assert (await alerts(), "Resolved, and back" in await text_of(web, "/queue")) == (comes_back, comes_back)
    (await change(web, LOOPS, status="resolved")).raise_for_status()
    assert (await problems(web), await alerts()) == ({}, 0)


async def test_the_page_says_what_was_not_looked_at_and_what_is_not_grouped(connect, web, database):
    assert "No runs to look at yet" in await text_of(web, "/queue")
    runs = await runs_of(database, 3)
    assert "Judging is off" in await text_of(connect(), "/queue")
    assert "The judge's sample has none of these runs" in await text_of(web, "/queue")

    await judge(database, runs[:2], "")
    assert "2 failing verdicts not grouped" in await text_of(web, "/queue")
    assert "budget for this hour is spent" in await text_of(connect(judge_model="m", judge_tokens_per_hour=0), "/queue")
    ((title, problem),) = (await problems(web)).items()
    assert (title, problem["source"]) == ("Fails on-task of refunds", "ungrouped")
    assert "Group them now" in await text_of(web, f"/queue/{problem['id']}")
    assert "not grouped yet" in (await change(web, title, status="resolved")).json()["error"]
    assert (await web.post(f"/api/v1/problems/{problem['id']}/group")).json() == {"count": 2}
    assert await Ungrouped(database).count() == 2


async def test_a_change_that_cannot_be_made_says_why(web, database):
    await store(database, make_run(flags=["a"]), make_run(flags=["b"], agent="sales"))
    mine, other = [(await problems(web))[f"Breaks the rule {name}"]["id"] for name in "ab"]
    for id, body, status, why in [
        (mine, {"title": " "}, 400, "Give a `title`"),
        (mine, {"title": "x" * 121}, 400, "120"),
        (mine, {"merged_into": other}, 400, "different agents"),
        (mine, {"merged_into": "0" * 20}, 400, "not the id of a problem"),
        (mine, {"merged_into": mine}, 409, "already one"),
        ("0" * 20, {"status": "muted"}, 404, "no such problem"),
        ("%00", {"status": "muted"}, 400, "not the id"),
    ]:
        response = await web.patch(f"/api/v1/problems/{id}", json=body)
        assert (response.status_code, why in response.json()["error"]) == (status, True), response.text
    assert "no reasons" in (await web.post(f"/api/v1/problems/{mine}/suggestion")).json()["error"]


async def test_a_title_stays_text(web, database):
    await judge(database, await runs_of(database, 1), title := "<img src=x>'\"")
    await runs_of(database, 1, flags=["a"])
    id = (await problems(web))[title]["id"]
    for path in ("/queue", f"/queue/{id}", f"/queue/{id}/merge"):
        assert "<img src=x" not in (await web.get(path)).text and title in await text_of(web, path)


async def test_the_judges_old_problems_expire_unless_someone_worked_on_them(web, database):
    first, second = await runs_of(database, 2)
    await judge(database, [first], LATE)
    await judge(database, [second], TWICE)
    await change(web, TWICE, status="muted")
    await ProblemStore(database).expire(await database.now() + 1)
    assert [problem.title for problem in (await ProblemStore(database).read()).by_id.values()] == [TWICE]
    assert list(await problems(web)) == ["Fails on-task of refunds"]
