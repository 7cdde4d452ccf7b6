import asyncio
import html
import json
import re

import pytest

from monitor.redact import Redactor
from monitor.store.runs import Runs
from monitor.trajectory import Gap, timestamp
from tests.support.web import give_verdict, listed, make_run, store, text_of


@pytest.fixture
async def runs(database):
    old = make_run("search", agent="sales", version=None, task="quote", conversation_id="c-1")
    flagged = make_run("refund", "search", flags=["policy-first"], version="1.1", user_id="u-7")
    failed = make_run("refund", gaps=(Gap(kind="no_tools", message="No tools."),), conversation_id="c-1")
    await store(database, old, ago=7200)
    await store(database, flagged, failed)
    await give_verdict(database, failed, "fail")
    return {"old": old, "flagged": flagged, "failed": failed}


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("agent=&flagged=&limit=", "failed flagged old"),
        ("agent=support", "failed flagged"),
        ("agent=%20support&tool=search%C2%A0", "flagged"),
        ("agent=nobody", ""),
        ("version=1.1", "flagged"),
        ("version=unknown", "old"),
        ("tool=search", "flagged old"),
        ("tool=search&agent=support", "flagged"),
        ("check=policy-first", "flagged"),
        ("criterion=on-task", "failed"),
        ("gap=no_tools", "failed"),
        ("flagged=true", "failed flagged"),
        ("flagged=false", "old"),
        ("state=judged", "failed"),
        ("task=quote", "old"),
        ("conversation_id=c-1", "failed old"),
        ("user_id=u-7", "flagged"),
        ("since=1h", "failed flagged"),
        ("until=1h&tool=search&conversation_id=c-1", "old"),
        ("since=2001-01-01T00:00:00+02:00&until=2001-01-02", ""),
    ],
)
async def test_each_filter_selects_and_counts_its_runs_newest_first(web, runs, query, names):
    assert await listed(web, query) == [runs[name].id for name in names.split()]
    count = await web.get(f"/api/v1/count?{query.replace('&limit=', '')}")
    assert count.json() == {"count": len(names.split())}


async def test_paging_yields_each_run_once_even_when_replicas_store_in_the_same_microsecond(web, database):
    now, stored = await database.now(), []
    for _ in range(3):
        step, batch = database.transaction(), [make_run("a", "b") for _ in range(7)]
        Runs(database).add(step, batch, now)
        await step.commit()
        stored += batch
    for query in ("limit=2", "limit=4&tool=a&agent=support"):
        assert sorted(await listed(web, query)) == sorted(run.id for run in stored)


async def test_a_rare_overlap_of_two_large_indexes_is_found(web, database):
    (needle,) = await store(database, make_run("a", agent="one"), ago=60)
    await store(database, *(make_run("ab"[n % 2], agent=["two", "one"][n % 2]) for n in range(4400)))
    assert await listed(web, "tool=a&agent=one") == [needle.id]


async def test_an_id_is_found_whether_it_was_stored_redacted_or_not(web, database):
    redactor = Redactor(await database.redaction_key())
    plain = make_run(user_id="ana@example.com")
    hidden = redactor.trajectory(make_run(user_id="ana@example.com"))
    await store(database, plain, hidden, redactor.trajectory(make_run(user_id="bo@example.com")))
    assert "ana" not in hidden.user_id
    assert await listed(web, "user_id=ana@example.com") == [hidden.id, plain.id]
    assert await listed(web, f"user_id={hidden.user_id}") == [hidden.id]


async def test_the_search_box_leads_to_the_run_or_the_runs(web, runs):
    async def landing(text):
        return (await web.get("/find", params={"id": text}, follow_redirects=True)).url

    assert (await landing(runs["old"].id)).path == f"/trajectories/{runs['old'].id}"
    assert (await landing(f" {runs['old'].trace_ids[0].upper()} ")).path == f"/trajectories/{runs['old'].id}"
    assert (await landing("u-7")).path == f"/trajectories/{runs['flagged'].id}"
    assert (await landing("c-1")).raw_path == b"/conversation?id=c-1"
    assert (await landing("late refund")).raw_path == b"/runs?q=late+refund"
    assert "No stored run" in await text_of(web, "/find?id=c-2")


async def test_an_id_of_both_a_user_and_a_conversation_finds_both(web, database):
    asked = {"conversation_id": "Of the conversation.", "user_id": "Of the user."}
    await store(database, *(make_run(**{kind: "42"}, user_messages=(text,)) for kind, text in asked.items()))
    page = await text_of(web, "/find?id=42")
    assert re.search(r"As a conversation.*Of the conversation\..*As a user.*Of the user\.", page)


async def test_a_lists_export_holds_the_runs_that_it_counted_however_late_it_is_fetched(web, database):
    about_to_age_out = await store(database, make_run(), ago=59)
    page = (await web.get("/runs?since=1m")).text
    await store(database, make_run())
    await asyncio.sleep(1)
    export = await web.get(html.unescape(re.search(r'href="(/api/v1/export[^"]*)', page)[1]))
    assert [json.loads(line)["id"] for line in export.text.splitlines()] == [about_to_age_out[0].id]


async def test_newer_leads_back_through_the_same_pages(web, database):
    async def follow(page, label):
        link = re.search(rf'href="([^"]*)">{label} runs', page)
        return link and (await web.get(html.unescape(link[1]) + "&limit=2")).text

    def ids(page):
        return re.findall(r"/trajectories/(\w+)", page)

    await store(database, *(make_run() for _ in range(7)))
    pages = [(await web.get("/runs?agent=support&limit=2")).text]
    while older := await follow(pages[-1], "Older"):
        pages.append(older)
    assert [len(ids(page)) for page in pages] == [2, 2, 2, 1]
    assert [ids(await follow(page, "Newer")) for page in pages[1:]] == [ids(page) for page in pages[:-1]]
    assert not await follow(pages[0], "Newer")


async def test_a_run_reads_back_whole_with_what_was_learned_later(web, runs, database):
    step = database.transaction()
    Runs(database).mark_late(step, runs["failed"].id, 2)
    await step.commit()
    record = (await web.get(f"/api/v1/trajectories/{runs['failed'].id}")).json()
    assert record["calls"][0]["args"] == {"order_id": "A17"}
    assert [gap["kind"] for gap in record["gaps"]] == ["no_tools", "late_spans"]
    assert (record["flagged"], record["verdicts"][0]["verdict"]) == (True, "fail")


async def test_the_overview_counts_each_agent_over_the_period(web, runs, database):
    hour, day = [(await web.get(f"/api/v1/overview?period={period}")).json() for period in ("1h", "24h")]
    assert [(agent["agent"], agent["total"]["runs"]) for agent in hour["agents"]] == [("sales", 0), ("support", 2)]
    sales, support = day["agents"]
    assert sales["total"] == {"runs": 1, "flagged": 0, "tool_accuracy": 1}
    assert [at for at, tally in enumerate(sales["trend"]) if tally["runs"]] in ([42], [43])
    assert support["total"] == {"runs": 2, "flagged": 0.5, "tool_accuracy": pytest.approx(2 / 3)}
    assert (support["waiting"], support["gaps"][0]["example"]["message"]) == (2, "No tools.")
    assert support["last_seen"] <= timestamp(await database.now())


async def test_an_export_holds_the_filtered_runs_and_their_labels_and_eval_reads_it(web, runs, tmp_path):
    from monitor import files
    from monitor.dialects import Reading

    label = {"rubric": "refunds", "answers": {"on-task": "fail"}}
    (await web.post(f"/api/v1/trajectories/{runs['failed'].id}/labels", json=label)).raise_for_status()
    (path := tmp_path / "runs.jsonl").write_bytes((await web.get("/api/v1/export?agent=support")).content)
    loaded = files.load([path], Reading(), on_problem=pytest.fail)
    assert [(run.id, run.labels, [call.tool for call in run.calls]) for run in loaded] == [
        (runs["flagged"].id, None, ["refund", "search"]),
        (runs["failed"].id, {"refunds/on-task": "fail"}, ["refund"]),
    ]


@pytest.mark.filterwarnings("ignore:'outputs' is deprecated")  # In the client. It is still the name on the wire.
async def test_a_langsmith_export_is_a_list_of_langsmiths_own_examples(web, runs):
    from langsmith.schemas import ExampleCreate

    lines = (await web.get("/api/v1/export?format=langsmith&tool=refund")).text.splitlines()
    examples = [ExampleCreate(**json.loads(line)) for line in lines]
    assert len(examples) == 2
    assert all("Refund A17." in str(example.inputs) and "refund" in str(example.outputs) for example in examples)
