"""Reviewing in Chromium: as two people at once, with second thoughts, and on a phone."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect

from tests.support.browser import go, open_page
from tests.support.web import make_run, store

TOKEN = "open sesame"


@pytest.fixture
def toolwatch(serve):
    started = serve("--roles", "web", env={"TOOLWATCH_TOKEN": TOKEN})
    started.web.headers["authorization"] = f"Bearer {TOKEN}"
    return started


@pytest.fixture
def sign_in(browser, toolwatch):
    async def signed_in(name, path, **options):
        page = await open_page(browser, toolwatch, **options)
        page.on("dialog", lambda dialog: dialog.accept())
        await page.goto(path)
        await page.get_by_label("Your name").fill(name)
        await page.get_by_label("Token").fill(TOKEN)
        await go(page, "Enter")
        return page

    return signed_in


async def follow(page, name, role="link"):
    async with page.expect_navigation():
        await page.get_by_role(role, name=name).first.click()


async def test_two_people_are_told_of_each_others_decisions_and_lose_no_note(sign_in, toolwatch, database):
    run, *_ = await store(database, *(make_run(flags=["loop"]) for _ in range(11)))
    group = f"/queue/{toolwatch.web.get('/api/v1/queue').json()['groups'][0]['id']}"
    ana, ben = await sign_in("Ana", group), await sign_in("Ben", group)

    await go(ana, "D")
    await expect(ana.get_by_role("status")).to_contain_text("Dismissed this fault in 11 runs.")
    await ben.keyboard.press("C")
    await expect(ben.get_by_role("status")).to_contain_text("Not saved. Ana had already dismissed 11 runs.")
    await go(ana, "z")
    await expect(ana.get_by_role("button", name="Dismiss all 11")).to_be_visible()

    for page in (ana, ben):
        await page.goto(f"/trajectories/{run.id}#call-0")
    await ben.get_by_label("Note").fill("It looped.")
    await go(ana, "d")
    await ben.get_by_role("button", name="Confirm").click()
    await expect(ben.get_by_role("status")).to_contain_text("Not saved. Ana dismissed this after you opened it.")
    await follow(ben, "Reload")
    await expect(ben.get_by_label("Note")).to_have_value("It looped.")
    await follow(ben, "Back to waiting", "button")
    assert toolwatch.web.get("/api/v1/queue").json()["waiting"] == 11

    await ben.keyboard.type("eAsk billing.")
    await ben.keyboard.press("Escape")
    await go(ben, "n")
    assert run.id not in ben.url
    assert toolwatch.trajectories(q="billing")[0]["review"]["note"] == "Ask billing."

    await ben.context.set_offline(True)
    await ben.keyboard.press("c")
    await expect(ben.get_by_role("status")).to_contain_text("Toolwatch did not answer")
    assert ana.complaints == []


async def test_a_decision_on_one_run_can_be_undone_whether_or_not_it_was_flagged(sign_in, toolwatch, database):
    page = await sign_in("Ana", "/runs")
    for run in await store(database, make_run(), make_run(flags=["loop"])):
        await page.goto(f"/trajectories/{run.id}")
        await go(page, "c")
        await expect(page.get_by_role("status")).to_contain_text("Undo")
        assert [each["id"] for each in toolwatch.trajectories(decision="confirmed")] == [run.id]
        await go(page, "z")
        assert run.id in page.url and toolwatch.trajectories(decision="confirmed") == []


async def test_a_list_takes_any_period_pages_both_ways_and_is_where_back_leads(sign_in, database):
    yesterday = (datetime.now(UTC) - timedelta(days=1)).replace(hour=14, minute=30)
    await store(database, make_run(user_messages=("Old.",)), ago=(datetime.now(UTC) - yesterday).total_seconds())
    await store(database, *(make_run(user_messages=(f"Run {number}.",)) for number in range(52)))
    page = await sign_in("Ana", "/runs")

    await page.get_by_label("Stored").select_option("Between…")
    await page.get_by_label("From (UTC)").fill(f"{yesterday:%Y-%m-%d}T14:00")
    await page.get_by_label("To (UTC)").fill(f"{yesterday:%Y-%m-%d}T15:00")
    await follow(page, "Filter", "button")
    await expect(page.locator("[data-row]")).to_have_text([re.compile(r"Old\..*14:30", re.S)])
    await expect(page.get_by_label("To (UTC)")).to_have_value(f"{yesterday:%Y-%m-%d}T15:00")
    async with page.expect_navigation():
        await page.get_by_label("Stored").select_option("Last 30 minutes")
    assert page.url.endswith("/runs?since=30m")

    await follow(page, "Older runs")
    second_page = page.url
    await follow(page, "Run 1.")
    await go(page, "n")
    await go(page, "b")
    assert page.url == second_page
    await follow(page, "Newer runs")
    await expect(page.locator("[data-row]").first).to_contain_text("Run 51.")
    assert page.complaints == []


async def test_a_deep_link_survives_signing_in_and_a_phone_shows_it_whole(sign_in, database):
    tool = "mcp__billing_service__issue_a_partial_refund_for_a_damaged_or_missing_item"
    (run,) = await store(database, make_run(tool, flags=["loop"], answer="It is **done**."))
    page = await sign_in("Ana", f"/trajectories/{run.id}#call-0", viewport={"width": 360, "height": 700})

    await expect(page.locator("#call-0 pre").first).to_be_visible()
    await expect(page.locator("strong")).to_have_text("done")
    name, note, button = [await page.locator(each).bounding_box() for each in ("#call-0 b", "[name=note]", ".primary")]
    assert name["x"] + name["width"] < 360
    assert 0 < button["y"] - note["y"] < 60 and button["y"] < 700
