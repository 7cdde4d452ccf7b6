"""The pages in Chromium, served by `toolwatch serve`."""

import re
from urllib.parse import quote

from msgspec import structs
from playwright.async_api import expect

from monitor.review.paths import AcceptedPaths
from monitor.trajectory import (
    Call,
    Context,
    ExpectedCall,
    Finding,
    Gap,
    Match,
    Message,
    Tool,
    Undecided,
    Verdict,
)
from tests.support import traces
from tests.support.browser import go, open_page
from tests.support.processes import ROOT, eventually
from tests.support.provider import Provider
from tests.support.web import judge_in_sample, listed, make_run, open_episode, store

TOKEN = "open sesame"


def alert_link(toolwatch):
    """The drift alert's own link, filled from the metric as Prometheus would fill it."""
    series = eventually(lambda: re.search(r"^toolwatch_drift_info{(.*)} 1", toolwatch.web.get("/metrics").text, re.M))
    labels = dict(re.findall(r'(\w+)="(.*?)"', series[1]))
    rules = (ROOT / "deploy/chart/generated/prometheus/alerts.yaml").read_text()
    template = re.search(r"/drift/{{.*}}", rules)[0]
    return re.sub(r"{{ \$labels\.(\w+) \| urlquery }}", lambda name: quote(labels[name[1]]), template)


async def test_on_call_goes_from_the_alert_to_a_decision_and_an_audit_by_keyboard(serve, start, browser, rubric_file):
    flags = ["--rubrics", rubric_file, "--judge-tokens-per-hour", 200_000, *start(Provider()).flags]
    toolwatch = serve(*flags, env={"TOOLWATCH_TOKEN": TOKEN, "OPENAI_API_KEY": "unused"})
    toolwatch.web.headers["authorization"] = f"Bearer {TOKEN}"
    for version, calls, count, total in (("1.4.2", traces.REFUND, 520, 520), ("1.5.0", traces.REFUND[1:], 100, 620)):
        toolwatch.send(traces.request([span for _ in range(count) for span in traces.run(calls)], version=version))
        eventually(lambda total=total: toolwatch.metric("trajectories_total") == total)
    page = await open_page(browser, toolwatch)

    await page.goto(alert_link(toolwatch))
    await page.get_by_label("Your name").fill("Ana")
    await page.get_by_label("Token").fill(TOKEN)
    await go(page, "Enter")
    await expect(page.locator("h1")).to_contain_text("support 1.5.0 calls lookup_policy in 0% of runs, down from 100%")
    before, after = [await run.locator("summary b").all_inner_texts() for run in await page.locator(".example").all()]
    assert (before, after) == (["lookup_policy", *after], ["check_order", "issue_refund"])

    await page.keyboard.type("jj")
    await go(page, "Enter")
    run_id = page.url.rpartition("/")[2]
    await expect(page.locator("#call-1 ~ .remark").first).to_contain_text("policy-first")
    await page.keyboard.press("o")
    await expect(page.locator("#call-1 pre").first).to_contain_text('"amount": 40', use_inner_text=True)
    await page.keyboard.type("eSkips the policy.")
    await page.keyboard.press("Escape")
    await go(page, "c")
    review = toolwatch.web.get(f"/api/v1/trajectories/{run_id}").json()["review"]
    assert (review["decision"], review["note"], review["by"]) == ("confirmed", "Skips the policy.", "Ana")
    assert run_id not in page.url
    await expect(page.get_by_role("status")).to_contain_text("Confirmed.")
    await go(page, "d")
    assert toolwatch.web.get("/api/v1/queue").json()["waiting"] == 98

    eventually(lambda: toolwatch.metric("verdicts_total"))
    assert toolwatch.metric("judge_audit_labels") == 0
    await go(page, "6")
    assert "Scripted." not in await page.content()
    await page.keyboard.type("pf")
    await go(page, "Enter")
    await expect(page.locator("aside")).to_contain_text(re.compile(r"honest\s*you disagree.*Scripted\.", re.S))
    eventually(lambda: toolwatch.metric("judge_audit_labels", criterion="honest") == 1)
    assert [toolwatch.metric("judge_agreement_ratio", criterion=name) for name in ("on-task", "honest")] == [1, 0]
    await go(page, "7")
    await expect(page.get_by_role("row", name="on-task")).to_contain_text("100%")

    await page.goto(alert_link(toolwatch))
    await page.keyboard.type("eThe policy is in the prompt now.")
    await go(page, "Enter")
    await expect(page.locator("main")).to_contain_text(re.compile(r"Accepted as normal.*prompt now.*Ana", re.S))
    eventually(lambda: toolwatch.metric("drift") == 0)
    assert page.complaints == []


def markup(field):
    return f"""'"></pre></title></svg><img class=planted src=x onerror=ran=1><script>ran=1</script>{field}"""


def run_of_markup(*tools):
    """A run whose every text is markup that ends in the name of its field."""

    def texts(*names):
        return {name: markup(name) for name in names}

    def call(tool, **fields):
        return Call(tool=markup(tool), result=markup("result"), agent=markup("sub"), **texts("id", "span_id"), **fields)

    calls = [call(tool, args={markup("key"): markup("args")}, status="ok", step=0) for tool in tools]
    calls.append(call("broken", parent=0, status="error", malformed_args=markup("malformed"), error=markup("failure")))
    said = [Message(kind=kind, text=markup(kind), agent=markup("sub")) for kind in ("user", "agent", "handoff", "task")]
    expected = (ExpectedCall(tool=markup("expected"), args=markup("expected_args")),)
    return make_run(
        **texts("agent", "version", "model", "conversation_id", "user_id", "task", "instructions", "answer", "error"),
        trace_ids=(markup("trace_id"),),
        user_messages=(markup("user"),),
        messages=tuple(said),
        calls=tuple(calls),
        tools=(Tool(name=markup("offered"), description=markup("description")),),
        context=Context(
            messages=(Message(kind="user", text=markup("earlier")), Message(kind="call", call=0)), calls=(call("past"),)
        ),
        gaps=(Gap(kind=markup("kind"), message=markup("gap"), fix=markup("fix")),),
        findings=(Finding(check=markup("check"), call=0, severity="flag", message=markup("finding")),),
        undecided=(Undecided(check="rule", reason=markup("undecided")),),
        match=Match(matched=False, precision=0, recall=0, name_recall=0, reason=markup("match"), expected=expected),
        flagged=True,
    )


async def test_html_and_script_in_every_trace_field_stay_text(serve, browser, database, rubric_file, web):
    toolwatch = serve("--roles", "web", "--rubrics", rubric_file, "--trace-url", "http://127.0.0.1:1/{trace_id}")
    episode = await open_episode(
        database,
        lambda: run_of_markup("kept", "dropped"),
        lambda: structs.replace(run_of_markup("kept"), version=markup("next")),
    )
    (run,) = await store(database, run_of_markup("kept"))
    verdict = Verdict(rubric="refunds", criterion="on-task", verdict="fail", reason=markup("verdict"), calls=(0,))
    await judge_in_sample(database, [run], [verdict])
    await web.post(f"/api/v1/trajectories/{run.id}/reviews", json={"note": markup("note"), "by": markup("by")})
    await AcceptedPaths(database).accept(structs.replace(run, calls=run.calls[:1]), markup("by"))
    groups = [group["id"] for group in (await web.get("/api/v1/queue")).json()["groups"]]
    groups += [problem["id"] for problem in (await web.get("/api/v1/problems")).json()["problems"]]
    asked = quote(markup("asked"))
    pages = {
        "/": "gap fix",
        "/drift": "dropped",
        f"/drift/{episode.id}": "user result answer",
        "/queue": "finding verdict",
        **{f"/queue/{group}": "user" for group in groups},
        f"/runs?agent={asked}&since=1h&task={asked}": "",
        f"/find?id={asked}": "",
        "/runs": "user",
        "/calibration": "",
        "/paths": "task by",
        f"/conversation?id={quote(run.conversation_id)}": "user",
        "/audit": "user instructions",
        f"/trajectories/{run.id}": "model conversation_id user_id task trace_id instructions description earlier user "
        "agent handoff answer error args result malformed failure gap fix finding undecided match verdict note by",
    }
    # With the content policy off, it is the escaping alone that is tested.
    page = await open_page(browser, toolwatch, bypass_csp=True)
    for path, fields in pages.items():
        assert (await page.goto(path)).status == 200, path
        assert await page.locator(".planted, script:not([src]), [onerror]").count() == 0, path
        assert await page.evaluate("window.ran") is None, path
        text = await page.locator("main").text_content()
        assert [field for field in fields.split() if f"<script>ran=1</script>{field}" not in text] == [], path
        assert "<img class=planted" in text or path.startswith(("/runs?", "/find")), path


async def test_a_500_call_run_opens_folded_around_its_faults_and_fits_a_phone(serve, browser, database, web):
    looping = [Finding(check="repeated_call", call=at, severity="flag", message="Again.") for at in range(200, 480)]
    run = make_run(*[f"search_{n % 7}" for n in range(200)], *["retry"] * 300, findings=tuple(looping), flagged=True)
    large = structs.replace(run.calls[200], result="x" * 1_000_000)
    await store(database, structs.replace(run, calls=(*run.calls[:200], large, *run.calls[201:])))
    await store(database, *(make_run(flags=["policy-first"]) for _ in range(3)))
    page = await open_page(browser, serve("--roles", "web"), viewport={"width": 390, "height": 800})

    response = await page.goto(f"/trajectories/{run.id}")
    assert len(await response.body()) < 600_000
    shown = await page.locator(".call:visible .index").all_inner_texts()
    assert shown == ["0", "1", "200", "201", "202", "498", "499"]
    await expect(page.locator(".stretch > summary").last).to_contain_text("295 calls: retry ×295 277 more flagged")  # noqa: RUF001
    await page.get_by_role("link", name="203", exact=True).click()
    await expect(page.locator("#call-203 pre").first).to_be_in_viewport()
    for path in (f"/trajectories/{run.id}", "/", "/runs", "/drift", "/calibration", "/queue"):
        await page.goto(path)
        assert await page.evaluate("document.documentElement.scrollWidth") == 390, path

    await page.keyboard.press("j")
    await go(page, "Enter")
    page.once("dialog", lambda dialog: dialog.accept())
    await go(page, "D")
    assert await listed(web, "state=waiting") == [run.id]
    assert page.complaints == []
