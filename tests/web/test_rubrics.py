"""The rubric page, the preview of a draft on stored runs, and a run as a test case."""

import asyncio
import html
import json
import re
import time

import pytest
from msgspec.structs import replace
from playwright.async_api import expect

from monitor.drafting.live import isolation
from monitor.files.langsmith import read_dataset
from monitor.trajectory import Call, Undecided
from tests.support.browser import open_page
from tests.support.scoring import rubric
from tests.support.web import give_verdict, listed, make_run, open_episode, store, text_of

POLICY_FIRST = "rules: [{name: policy-first, call: issue_refund, requires: lookup_policy}]"
on_sqlite_only = pytest.mark.parametrize("sql", ["sqlite"], indirect=True)


def careful(**fields):
    return make_run("lookup_policy", "issue_refund", **fields)


def careless(**fields):
    return make_run("issue_refund", **fields)


async def preview(web, text, **options):
    return (await web.post("/api/v1/rubrics/preview", json={"rubric": text, **options})).raise_for_status().json()


async def drafted(web, query):
    page = (await web.get(f"/rubrics/draft?{query}")).raise_for_status().text
    return html.unescape(re.search(r"<textarea[^>]*>(.*)</textarea>", page, re.DOTALL)[1])


async def test_a_preview_counts_runs_and_says_what_else_is_known_of_them(web, database):
    bad = await store(database, careless(version="2.0"), careless(version="2.0", flags=["other"]))
    await store(database, careful(), make_run("check_order"), careless(agent="billing"))
    await give_verdict(database, bad[0], "fail")
    await web.post(f"/api/v1/trajectories/{bad[1].id}/reviews", json={"decision": "dismissed"})

    result = await preview(web, f"applies_to: {{agent: 'sup*'}}\n{POLICY_FIRST}")

    assert (result["runs"], result["fired"], result["complete"]) == (4, 2, True)
    (rule,) = result["rules"]
    assert (rule["applied"], rule["fired"], rule["undecided"]) == (3, 2, 0)
    assert rule["agreement"] == {"verdicts": {"bad": 1, "good": 0}, "decisions": {"bad": 0, "good": 1}}
    assert [(row["version"], row["runs"], row["fired"]) for row in result["versions"]] == [("1.0", 2, 0), ("2.0", 2, 2)]
    assert [run["id"] for run in result["flagged"]] == [bad[1].id, bad[0].id]
    assert await listed(web, "check=policy-first") == []


@on_sqlite_only
async def test_a_busy_agent_does_not_use_up_the_limit_of_a_quiet_one(web, database):
    await store(database, careless(agent="quiet"), careless(agent="quiet"), *(careful() for _ in range(5)))
    assert (await preview(web, POLICY_FIRST, agent="quiet", limit=1))["fired"] == 1


@on_sqlite_only
async def test_a_mistake_is_named_with_its_line(web):
    text = "rules:\n  - name: a\n    call: b\n    requries: c\n"
    refusal = await web.post("/api/v1/rubrics/preview", json={"rubric": text})
    assert (refusal.status_code, "requires" in refusal.json()["error"]) == (400, True)
    assert "Line 4" in (await web.post("/rubrics/preview", data={"rubric": text})).text


@on_sqlite_only
async def test_a_token_that_only_reads_can_preview(connect, database):
    await store(database, careless())
    web = connect(token="t" * 20, read_token="r" * 20)
    web.headers["Authorization"] = f"Bearer {'r' * 20}"
    assert (await preview(web, POLICY_FIRST))["fired"] == 1
    assert "It would flag 1 of" in (await web.post("/rubrics/preview", data={"rubric": POLICY_FIRST})).text


@on_sqlite_only
async def test_a_costly_preview_is_stopped_and_stalls_no_page(web, database, monkeypatch):
    monkeypatch.setattr(isolation, "CPU_SECONDS", 2)
    calls = (Call(tool="issue_refund", args={"n": list(range(100))}, status="ok", step=0),)
    await store(database, *(replace(careless(), calls=calls) for _ in range(300)))
    slow = "rules: [{name: slow, call: issue_refund, must: 'args.n.all(a, args.n.all(b, args.n.all(c, c >= 0)))'}]"
    await web.get("/api/v1/count")

    before = time.process_time()
    trying = asyncio.create_task(web.post("/api/v1/rubrics/preview", json={"rubric": slow}))
    await asyncio.sleep(0.5)
    assert (await web.get("/api/v1/count")).json() == {"count": 300} and not trying.done()
    refusal = await trying

    assert (refusal.status_code, "Simplify" in refusal.text) == (400, True)
    assert time.process_time() - before < 1, "the work was another process's"


async def test_the_page_shows_how_each_rule_is_doing(web, database):
    unsure = careless(undecided=(Undecided(check="policy-first", call=0, reason="Not recorded."),))
    fired = await store(database, *(careless(flags=["policy-first"]) for _ in range(4)))
    await store(database, unsure, careful())
    for run, decision in zip(fired, ("confirmed", "confirmed", "dismissed"), strict=False):
        await web.post(f"/api/v1/trajectories/{run.id}/reviews", json={"decision": decision})

    assert "policy-first issue_refund: after lookup_policy 4 2 1 1" in await text_of(web, "/rubrics")
    assert await listed(web, "undecided=policy-first") == [unsure.id]
    assert rubric(await drafted(web, "rubric=refunds")).rules == rubric(POLICY_FIRST).rules


@pytest.mark.parametrize(("versions", "runs"), [("2.*", 2), ("3.*", 0), ("*", 4)])
async def test_a_rubric_for_some_versions_counts_only_their_runs(connect, database, rubric_file, versions, runs):
    rubric_file.write_text(f"applies_to: {{version: '{versions}'}}\n{POLICY_FIRST}")
    await store(database, *(careless(version=v, flags=["policy-first"]) for v in (None, "1.0", "2.0", "2.1")))
    (usage,) = (await connect().get("/api/v1/rubrics")).json()["rubrics"]
    assert (usage["runs"], usage["rules"][0]["fired"]) == (runs, runs)


@on_sqlite_only
async def test_an_agent_with_no_rules_is_offered_a_draft(connect, database, rubric_file):
    rubric_file.write_text(f"applies_to: {{agent: billing}}\n{POLICY_FIRST}")
    web = connect()
    await store(database, *(careful() for _ in range(30)))
    assert "support has no rules" in await text_of(web, "/rubrics")
    first, *_ = rubric(await drafted(web, "agent=support")).rules
    assert (first.call, first.requires, first.severity) == (("issue_refund",), ("lookup_policy",), "note")
    assert (await web.get("/rubrics/draft?agent=nobody")).status_code == 400


async def test_a_run_or_an_episode_opens_the_rule_that_it_breaks(web, database):
    episode = await open_episode(database, careful, lambda: careless(version="2.0"))
    for query in (f"episode={episode.id}", f"run={','.join(episode.examples_after)}"):
        text = await drafted(web, query)
        assert [(rule.call, rule.requires) for rule in rubric(text).rules] == [(("issue_refund",), ("lookup_policy",))]
    assert "in force already, as policy-first" in text
    assert (await preview(web, text))["fired"] == 150
    assert (await web.get("/rubrics/draft?run=gone")).status_code == 404


async def test_in_a_browser_the_preview_follows_the_text(serve, browser, database):
    bad, *_ = await store(database, careless(version="2.0"), *(careful() for _ in range(30)))
    page = await open_page(browser, serve("--roles", "web"), permissions=["clipboard-read"])
    text, preview = page.get_by_label("The draft, as YAML"), page.locator("#preview")

    await page.goto(f"/trajectories/{bad.id}")
    await page.get_by_role("link", name="Make this a rule").click()
    await expect(preview).to_contain_text("It would flag 1 of the last 31 runs")

    await text.fill(edited := "rules: [{name: no-policy, forbid: lookup_policy}]")
    await page.reload()
    await expect(preview).to_contain_text("It would flag 30 of")
    await page.get_by_role("button", name="Copy YAML").click()
    assert await page.evaluate("navigator.clipboard.readText()") == edited

    await text.fill("rules: [{name: <b>bold</b>, forbid: x}]")
    await expect(preview).to_contain_text("Line 1: rules[0].name: '<b>bold</b>' cannot be a name")
    assert page.complaints == []


@on_sqlite_only
async def test_a_run_that_went_wrong_is_exported_as_a_case_and_never_as_a_reference(web, database, tmp_path):
    bad, good = await store(database, careless(flags=["policy-first"]), careful(user_messages=("Another.",)))
    await web.post(f"/api/v1/trajectories/{bad.id}/reviews", json={"decision": "confirmed", "note": "No look-up."})

    exported = (await web.get("/api/v1/export?format=langsmith")).text
    one = await web.get(f"/api/v1/trajectories/{bad.id}/case")

    assert one.json() == json.loads(exported.splitlines()[0])
    assert one.json()["metadata"]["note"] == "No look-up."
    (path := tmp_path / "dataset.jsonl").write_text(exported)
    (case,), (reference,) = (read_dataset(path).examples_for(run) for run in (bad, good))
    assert (case.reference, case.case.rules) == (None, rubric(POLICY_FIRST).rules)
    assert [call.tool for call in reference.reference] == ["lookup_policy", "issue_refund"]
