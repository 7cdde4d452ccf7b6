from monitor.trajectory import Gap, timestamp
from tests.support.web import give_verdict, listed, make_run, store


async def groups(web, query=""):
    """Each group as "agent fault tool", with how many runs wait in it."""
    queue = (await web.get(f"/api/v1/queue?{query}")).raise_for_status().json()
    return {" ".join(group["cause"].values()): group["waiting"] for group in queue["groups"]}


async def resolve(web, check, query="", **body):
    (group,) = (await web.get(f"/api/v1/queue?check={check}")).json()["groups"]
    response = await web.post(f"/api/v1/queue/{group['id']}/resolve?{query}", json=body)
    return response.raise_for_status().json()["count"]


async def review_of(web, run):
    return (await web.get(f"/api/v1/trajectories/{run.id}")).json()["review"]


async def test_500_runs_with_one_fault_are_one_row_and_resolve_at_once(web, database):
    runs = await store(database, *(make_run("refund", flags=["invalid_arguments"]) for _ in range(500)))
    await store(database, make_run(), *(make_run(f"invented_{n}", flags=["unknown_tool"]) for n in range(30)))
    assert list((await groups(web)).items()) == [
        ("support invalid_arguments refund", 500),
        ("support unknown_tool", 30),
    ]

    assert await resolve(web, "invalid_arguments", decision="confirmed", note="Schema changed.", by="ana") == 500
    assert await groups(web) == {"support unknown_tool": 30}
    review = await review_of(web, runs[123])
    assert (review["decision"], review["note"], review["by"]) == ("confirmed", "Schema changed.", "ana")


async def test_filters_narrow_both_the_groups_and_their_counts(web, database):
    await store(database, make_run("refund", flags=["repeated_call"], version="1.0"), ago=7200)
    *_, judged = await store(
        database,
        make_run("refund", "search", flags=["repeated_call"], version="1.1"),
        make_run("search", flags=["repeated_call"], agent="sales"),
        make_run("search"),
    )
    await give_verdict(database, judged, "fail")
    refund, search, verdict = "support repeated_call refund", "sales repeated_call search", "support refunds on-task"
    assert await groups(web) == {refund: 2, search: 1, verdict: 1}
    assert await groups(web, "agent=sales") == {search: 1}
    assert await groups(web, "version=1.1") == {refund: 1}
    assert await groups(web, "tool=search") == {search: 1, verdict: 1}
    assert await groups(web, "tool=search%20") == {search: 1, verdict: 1}
    assert (await web.get("/api/v1/queue?tool=search")).json()["waiting"] == 2
    assert await groups(web, "check=repeated_call&since=1h") == {refund: 1, search: 1}
    assert await groups(web, "version=1.0&until=1h") == {refund: 1}
    assert await groups(web, "criterion=on-task") == {verdict: 1}


async def test_resolving_leaves_runs_that_came_after_the_reviewer_looked(web, database):
    await store(database, make_run(flags=["repeated_call"]), ago=5)
    looked = timestamp(await database.now())
    (later,) = await store(database, make_run(flags=["repeated_call"]))
    assert await resolve(web, "repeated_call", f"until={looked}", decision="dismissed") == 1
    assert await listed(web, "state=waiting") == [later.id]


async def test_dismissing_a_group_does_not_hide_a_runs_other_fault(web, database):
    (run,) = await store(database, make_run("refund", flags=["repeated_call", "policy-first"]))
    await resolve(web, "repeated_call", decision="dismissed")
    assert await groups(web) == {"support policy-first refund": 1}
    assert (await review_of(web, run))["decision"] is None

    await resolve(web, "policy-first", decision="dismissed")
    assert (await review_of(web, run))["decision"] == "dismissed"
    assert await listed(web, "state=waiting") == []


async def test_a_note_keeps_the_run_waiting_and_never_replaces_who_decided(web, database):
    (run,) = await store(database, make_run(flags=["repeated_call"]))
    path = f"/api/v1/trajectories/{run.id}/reviews"
    await web.post(path, json={"note": "Odd.", "by": "ana"})
    assert await listed(web, "state=waiting") == [run.id]
    await web.post(path, json={"decision": "confirmed", "by": "bo"})
    await web.post(path, json={"note": "Fixed in 1.2.", "by": "cy"})

    history = (await web.get(path)).json()["reviews"]
    assert [review["by"] for review in history] == ["ana", "bo", "cy"]
    assert await review_of(web, run) == history[1] | {"note": "Fixed in 1.2.", "causes": None}
    assert await groups(web) == {}


async def test_a_new_fault_reopens_a_decided_run_but_the_same_verdict_again_does_not(web, database):
    (run,) = await store(database, make_run())
    await give_verdict(database, run, "fail")
    await web.post(f"/api/v1/trajectories/{run.id}/reviews", json={"decision": "dismissed"})
    await give_verdict(database, run, "fail")
    assert await groups(web) == {}
    await give_verdict(database, run, "fail", rubric="safety")
    assert await groups(web) == {"support safety on-task": 1}


async def test_a_run_that_passes_when_judged_again_leaves_the_queue(web, database):
    cleared, still = await store(database, make_run(), make_run("refund", flags=["policy-first"]))
    for verdict in ("fail", "pass"):
        await give_verdict(database, cleared, verdict)
        await give_verdict(database, still, verdict)
    assert await groups(web) == {"support policy-first refund": 1}
    assert await listed(web, "flagged=false") == [cleared.id]
    assert await listed(web, "state=waiting") == [still.id]
    assert await listed(web, "criterion=on-task") == []


async def test_next_goes_down_the_list_that_the_run_was_opened_from(web, database):
    async def after(run, query=""):
        return (await web.get(f"/trajectories/{run.id}/next?{query}")).headers["location"]

    first, clean, last = await store(database, make_run(flags=["a"]), make_run(), make_run(flags=["b"]))
    assert await after(last) == f"/trajectories/{first.id}"
    assert await after(first) == f"/trajectories/{last.id}"
    assert await after(last, "agent=support") == f"/trajectories/{clean.id}?agent=support"
    assert await after(first, "agent=support") == "/runs?agent=support"
    await web.post(f"/api/v1/trajectories/{last.id}/reviews", json={"decision": "confirmed"})
    assert await after(first) == "/queue"


async def test_only_a_whole_run_of_a_known_task_can_be_an_accepted_path(web, database):
    hidden = (Gap(kind="lost", message="Lost spans.", hides_calls=True),)
    whole, nameless, partial = await store(database, make_run(task="t"), make_run(), make_run(task="t", gaps=hidden))
    assert "toolwatch.task" in (await web.put(f"/api/v1/paths/{nameless.id}")).json()["error"]
    assert "does not show every call" in (await web.put(f"/api/v1/paths/{partial.id}")).json()["error"]

    await web.put(f"/api/v1/paths/{whole.id}", json={"by": "ana"})
    (path,) = (await web.get("/api/v1/paths?task=t")).json()["paths"]
    assert (path["by"], path["calls"]) == ("ana", [{"tool": "check_order", "args": {"order_id": "A17"}}])
    assert [(await web.delete(f"/api/v1/paths/{whole.id}")).status_code for _ in range(2)] == [200, 404]
    assert (await web.get("/api/v1/paths")).json() == {"paths": []}
