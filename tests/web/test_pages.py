import re

import pytest
from msgspec import structs

from monitor.dialects import Reading
from monitor.files import load
from monitor.review.paths import AcceptedPaths
from monitor.rubric import load_rubrics
from monitor.scoring import score
from monitor.settings import MIB
from monitor.trajectory import Call, ExpectedCall, Match, Message
from monitor.web import run_pages, timeline
from tests.support import traces
from tests.support.pipeline import Pipeline
from tests.support.web import RUBRIC, judge_in_sample, make_run, observe_drift, open_episode, store, text_of, verdicts


async def test_with_no_data_the_overview_shows_how_to_connect_and_what_is_arriving(connect, database):
    web, pipeline = connect(http_port=5318), Pipeline(database)
    assert "OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:5318" in await text_of(web, "/")
    await pipeline.send([traces.span("GET /health")])
    assert "none is from a model or a tool" in await text_of(web, "/")
    await pipeline.send(traces.run())
    assert "Agent spans are arriving" in await text_of(web, "/")
    await pipeline.drain()
    assert "Runs 1 in the last 5 minutes" in await text_of(web, "/")


async def test_the_overview_leads_with_the_version_that_began_last(web, database):
    runs = await store(database, make_run(version="f3a9"), make_run(version="07be"), make_run(version="f3a9"))
    await observe_drift(database, runs)
    await judge_in_sample(database, runs, verdicts("pass"))
    page = await text_of(web, "/")
    assert ("support 07be, f3a9" in page, "Pass rate of 07be" in page) == (True, True)


async def test_scripted_verdicts_are_marked_wherever_they_show(web, database):
    episode = await open_episode(database, lambda: make_run("a", "b"), lambda: make_run("a", version="1.1"))
    runs = await store(database, make_run(), make_run(version="1.1"))
    await judge_in_sample(database, runs, verdicts("fail", scripted=True))
    await web.post(
        f"/api/v1/trajectories/{runs[0].id}/labels", json={"rubric": "refunds", "answers": {"honest": "pass"}}
    )
    for path in ("/", "/queue", "/runs", "/calibration", f"/drift/{episode.id}", f"/audit/{runs[0].id}"):
        assert "scripted" in await text_of(web, path), path
    page = await text_of(web, f"/trajectories/{runs[0].id}")
    assert len(re.findall(r"Judge, \S+ It is a fail\.( call 0)? scripted", page)) == page.count("Judge, ") == 4


async def test_an_alerts_link_still_opens_its_episode_after_it_has_ended(web, database):
    episode = await open_episode(database, lambda: make_run("a", "b"), lambda: make_run("a", version=None))
    link = "/drift?agent=support&version=unknown&tool=b&signal=usage&orgId=1"
    assert (await web.get(link)).headers["location"] == f"/drift/{episode.id}"
    await web.post(f"/api/v1/episodes/{episode.id}/accept", json={"by": "ana", "why": "Intended."})
    assert "Accepted as normal Intended. ana" in await text_of(web, link)
    assert "No episode matches" in await text_of(web, "/drift?agent=support&tool=other")


async def test_a_run_shows_its_difference_from_the_reference_and_links_to_its_trace(connect, database):
    expected = (ExpectedCall(tool="policy"), ExpectedCall(tool="refund"))
    match = Match(
        matched=False, precision=0.5, recall=0.5, name_recall=0.5, reason="", expected=expected, pairs=(None, 1)
    )
    (run,) = await store(database, make_run("search", "refund", match=match))
    web, path = connect(trace_url="https://tempo.example/t/{trace_id}?a={b}"), f"/trajectories/{run.id}"
    assert "Expected \N{MINUS SIGN} policy refund This run + search" in await text_of(web, path)
    assert f'href="https://tempo.example/t/{run.trace_ids[0]}?a={{b}}"' in (await web.get(path)).text


def test_the_timeline_joins_parallel_calls_and_sets_sub_agents_in():
    calls = (
        Call(tool="a", step=0, agent="support"),
        Call(tool="ask_billing", step=0, agent="support"),
        Call(tool="b", step=1, agent="billing", parent=1),
        Call(tool="c", step=2, agent="support"),
    )
    messages = [Message(kind="call", call=index) for index in range(4)]
    messages.insert(2, Message(kind="task", text="Check the charge.", agent="billing"))
    (stretch,) = timeline.lay_out(make_run(calls=calls, messages=tuple(messages)))
    shape = [(e.depth, e.message.kind if e.message else [line.index for line in e.calls]) for e in stretch.entries]
    assert shape == [(0, "user"), (0, [0, 1]), (1, "task"), (1, [2]), (0, [3]), (0, "agent")]


async def test_an_accepted_path_matches_later_runs_on_its_redacted_values(web, database):
    def refund(email):
        return traces.run([("refund", {"email": email}, "ok")], attributes={"toolwatch.task": "refund"})

    pipeline = Pipeline(database)
    await pipeline.send(refund("ana@example.com"))
    (first,) = await pipeline.drain()
    accepted = await web.put(f"/api/v1/paths/{first.id}")
    assert accepted.json()["calls"][0]["args"]["email"].startswith("<email:")
    for email, matched in (("ana@example.com", True), ("bo@example.com", False)):
        await pipeline.send(refund(email))
        assert (await pipeline.drain())[0].match.matched is matched


async def test_a_count_is_exact_or_says_that_it_is_not(web, database, monkeypatch):
    monkeypatch.setattr(run_pages, "_MOST_COUNTED", 2)
    await store(database, make_run(), make_run())
    assert "Runs 2 runs" in await text_of(web, "/runs")
    await store(database, make_run())
    assert "Over 2 runs" in await text_of(web, "/runs")


async def test_a_group_says_which_versions_its_runs_come_from(web, database):
    await observe_drift(database, await store(database, *(make_run(version=v, flags=["a"]) for v in ("2", "2", None))))
    (group,) = (await web.get("/api/v1/queue")).json()["groups"]
    text = await text_of(web, f"/queue/{group['id']}")
    assert ("2 in 2" in text, "1 with no version" in text, "Dismiss all 3" in text) == (True, True, True)
    assert "Dismiss all 1" in await text_of(web, f"/queue/{group['id']}?version=unknown")


async def test_the_overview_says_when_the_spool_is_filling(connect, database):
    await (pipeline := Pipeline(database)).send(traces.run())
    assert "The spool is" not in await text_of(connect(), "/")
    assert "The spool is 80% full" in await text_of(connect(spool_mb=await pipeline.spooled_bytes() / 0.8 / MIB), "/")


def test_a_long_example_shows_the_first_calls_of_the_tool_that_changed():
    run = make_run(*["a"] * 20, *["changed"] * 20, *["a"] * 20)
    shown = [line for stretch in timeline.lay_out(run, "changed") if not stretch.folded for line in stretch.calls]
    assert [line.index for line in shown if line.in_focus] == [20, 21, 22]


async def test_every_page_opens_on_recorded_traces_of_real_frameworks(web, database, shared):
    files = sorted((shared / "captures").glob("*/*/[0-9]*"))
    runs = [score(run, []) for run in load(files, Reading(), on_problem=pytest.fail)]
    await observe_drift(database, await store(database, *runs))
    assert len(runs) > 300
    groups = (await web.get("/api/v1/queue")).json()["groups"]
    for path in ("/?limit=100", "/runs?limit=1000", "/drift", "/queue", *(f"/queue/{group['id']}" for group in groups)):
        assert (await web.get(path)).status_code == 200, path
    for run in runs:
        text = await text_of(web, f"/trajectories/{run.id}")
        assert [call.tool for call in run.calls if call.tool not in text] == [], run.id


async def test_a_run_has_a_line_for_each_repeated_tool_with_its_final_count(web, database):
    run = make_run(*["search"] * 94, *["fetch"] * 5)
    others = (Call(tool="search", args={"q": "other"}, result="ok", status="ok"),) * 3
    (run,) = await store(database, score(structs.replace(run, calls=run.calls + others), []))
    summary = (await web.get(f"/trajectories/{run.id}")).text.partition("What is wrong")[2].partition("</ul>")[0]
    assert re.findall(r"(\w+) was called (\d+) times", summary) == [("search", "94"), ("fetch", "5")]


@pytest.mark.parametrize(
    ("rubric", "success", "says"),
    [
        ("", None, "Those that match no valid path are flagged"),
        ("", True, "never flagged for differing"),
        ("checks: {reference: note}", None, "to note, so no run is flagged"),
        ("references: [{task: t, state: {paid: 1}}]", None, "if they also end in the state"),
    ],
)
async def test_an_accepted_path_is_listed_and_promises_only_the_flags_that_come(
    connect, database, rubric_file, rubric, success, says
):
    rubric_file.write_text(RUBRIC + rubric)
    web, (run,) = connect(), await store(database, make_run("lookup", "refund", task="t", success=success))
    assert "No accepted paths" in await text_of(web, "/paths")
    await web.put(f"/api/v1/paths/{run.id}", json={"by": "ana"})
    assert "t lookup → refund ana" in await text_of(web, "/paths")

    page, accepted = await text_of(web, f"/trajectories/{run.id}"), await AcceptedPaths(database).for_tasks(["t"])
    later = score(make_run("other", task="t", success=success), load_rubrics(rubric_file), accepted=accepted["t"])
    assert says in page
    assert ("no valid path are flagged" in page) == later.flagged
