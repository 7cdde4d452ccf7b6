import jsonschema_rs
import pytest
from openapi_spec_validator import validate

from monitor.store.database import Database
from tests.support.processes import free_port
from tests.support.web import give_verdict, make_run, store


async def test_the_openapi_description_is_valid_and_the_answers_keep_to_it(web, database):
    (run,) = await store(database, make_run(flags=["repeated_call"], task="t"))
    await give_verdict(database, run, "fail")
    description = (await web.get("/api/v1/openapi.json")).json()
    validate(description)
    (group, _) = (await web.get("/api/v1/queue")).json()["groups"]
    (problem,) = (await web.get("/api/v1/problems?criterion=on-task")).json()["problems"]
    (other,) = await store(database, make_run(flags=["policy-first"]))
    decided = (await web.post(f"/api/v1/trajectories/{other.id}/reviews", json={"decision": "confirmed"})).json()
    queries = {"compare_versions": {"agent": "support", "baseline": "1.0", "candidate": "1.1"}}
    bodies = {
        "resolve_group": {"decision": "confirmed"},
        "review_trajectory": {"note": "Odd."},
        "label_trajectory": {"rubric": "refunds", "answers": {"on-task": "pass"}},
        "announce_change": {"agent": "support", "version": "1.1", "why": "New prompt."},
        "post_feedback": {"name": "thumbs", "value": True, "run_id": run.id},
        "preview_rubric": {"rubric": "{name: draft, rules: [{name: first, call: refund, requires: check}]}"},
        "change_problem": {"title": "Strays from the task"},
        "accept_episode": {"why": "Fine."},
    }
    for template, operations in description["paths"].items():
        for method, operation in operations.items():
            subject = problem["id"] if "/problems/" in template else run.id
            name, path = operation["operationId"], template.format(id=subject, cause=group["id"], at=decided["at"])
            response = await web.request(method, path, params=queries.get(name), json=bodies.get(name))
            assert response.status_code == (404 if "/episodes/" in path else 200), (name, response.text)
            content = operation["responses"]["200" if response.is_success else "4XX"]["content"]
            if schema := content[response.headers["content-type"]].get("schema"):
                jsonschema_rs.validate(schema | {"components": description["components"]}, response.json())
            assert operation["summary"]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("GET", "trajectories?limit=0", "", 400, "`limit`"),
        ("GET", "trajectories?limit=many", "", 400, "`limit`"),
        ("GET", "trajectories?limit=1001", "", 400, "`limit` must be a whole number of at least 1 and at most 1,000."),
        ("GET", "trajectories?flagged=maybe", "", 400, "`flagged` must be true or false."),
        ("GET", "trajectories?agnet=support", "", 400, "Did you mean agent?"),
        ("GET", "trajectories?agent=a&agent=b", "", 400, "'agent' is given more than once"),
        ("GET", "baselines?agent=support", "", 400, "It takes none"),
        ("POST", "trajectories/{id}/reviews?decision=confirmed", '{"note": "x"}', 400, "no parameter 'decision'"),
        ("GET", "trajectories?cursor=nonsense", "", 400, "`cursor`"),
        ("GET", "trajectories?since=yesterday", "", 400, "30m, 6h or 7d"),
        ("GET", "trajectories?cause=../all", "", 400, "`cause`"),
        ("GET", "trajectories/unknown", "", 404, "no such run"),
        ("GET", "export?format=csv", "", 400, "`format`"),
        ("GET", "compare?agent=support", "", 400, "`baseline` is missing"),
        ("GET", "audit?rubric=gone", "", 404, "There are: refunds"),
        ("POST", "trajectories/{id}/reviews", "{}", 400, "Give a decision"),
        ("POST", "trajectories/{id}/reviews", '{"decision": "maybe"}', 400, "decision"),
        ("POST", "trajectories/{id}/reviews", '{"notes": "x"}', 400, "`notes`. Did you mean note?"),
        ("POST", "trajectories/{id}/reviews", "[]", 400, "must be a JSON object"),
        ("POST", "trajectories/{id}/labels", '{"rubric": "refunds", "answers": {"a": 1}}', 400, "each one of fail"),
        ("POST", "trajectories/{id}/reviews", '{"note": ', 400, "truncated"),
        ("POST", "trajectories/{id}/reviews", b'{"note": "\xff"}', 400, "UTF-8"),
        pytest.param("POST", "trajectories/{id}/reviews", " " * 70_000, 413, "64 KiB", id="large"),
        ("POST", "trajectories/unknown/reviews", '{"note": "x"}', 404, "no such run"),
        ("POST", "trajectories/{id}/labels", '{"rubric": "refunds", "answers": {"tone": "pass"}}', 400, "tone"),
        ("POST", "announcements", '{"agent": "a", "version": "1", "why": " "}', 400, "`why`"),
    ],
)
async def test_a_bad_request_is_told_its_cause(web, database, method, path, body, status, cause):
    (run,) = await store(database, make_run())
    response = await web.request(method, f"/api/v1/{path.format(id=run.id)}", content=body)
    assert response.status_code == status
    assert cause in response.json()["error"]


async def test_judge_now_queues_the_run_or_says_why_it_cannot(web, connect, database):
    (run,) = await store(database, make_run())
    path = f"/api/v1/trajectories/{run.id}"
    assert "--judge-model" in (await connect().post(f"{path}/judge")).json()["error"]
    assert (await web.post(f"{path}/judge")).json() == {"rubrics": ["refunds"]}
    assert (await web.get(path)).json()["judging"][0]["state"] == "queued"


async def test_without_redis_pages_and_api_answer_503_and_say_so(connect):
    database = Database(f"redis://127.0.0.1:{free_port()}")
    web = connect(database=database)
    for path in ("/", "/queue", "/trajectories/x", "/drift", "/calibration", "/api/v1/trajectories", "/api/v1/export"):
        response = await web.get(path)
        assert (response.status_code, response.headers["retry-after"]) == (503, "5")
        assert "Redis does not answer" in response.text
    await database.close()
