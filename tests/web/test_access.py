import re
import time
from types import SimpleNamespace

import pytest
from itsdangerous import URLSafeTimedSerializer

from monitor.errors import InputError
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.web import api, app, check_access, sessions
from monitor.web.sessions import COOKIE
from tests.support.processes import ROOT, free_port
from tests.support.web import make_run, store

TOKEN = "correct horse"
PROXY = {"host": "0.0.0.0", "user_header": "X-Forwarded-User", "trusted_proxy": ("10.0.0.0/8",)}
ENDPOINTS = [
    (endpoint.method, re.sub(r"{\w+}", "x", endpoint.path))
    for router in (*api.ROUTERS, *app.PAGES)
    for endpoint in router.endpoints
]


@pytest.fixture
async def decide(database):
    (run,) = await store(database, make_run(flags=["repeated_call"]))
    body = {"decision": "confirmed", "by": "someone else"}
    return lambda web, **headers: web.post(f"/api/v1/trajectories/{run.id}/reviews", json=body, headers=headers)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"host": "0.0.0.0"}, "Set TOOLWATCH_TOKEN"),
        ({"web_host": "::"}, "Set TOOLWATCH_TOKEN"),
        ({"host": "toolwatch.example"}, "Set TOOLWATCH_TOKEN"),
        ({"host": "0.0.0.0", "user_header": "X-User"}, "go together"),
        ({"trusted_proxy": ("10.0.0.1",)}, "go together"),
        ({"read_token": "reader"}, "Set TOOLWATCH_TOKEN too"),
        ({"token": "same", "feedback_token": "same"}, "must all differ"),
        (PROXY | {"trusted_proxy": ("my-proxy",)}, "'my-proxy'"),
    ],
)
def test_start_up_refuses_pages_that_would_be_open_to_the_network(settings, cause):
    with pytest.raises(InputError, match=cause):
        check_access(Settings(**settings))


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:4319", 200),
        ("127.0.0.1", 200),
        ("[::1]:4319", 200),
        ("rebound.example", 403),
        ("localhost.example", 403),
        ("[", 403),
    ],
)
async def test_with_no_token_only_a_local_host_header_is_answered(connect, host, status):
    web = connect(host="0.0.0.0", web_host="127.0.0.1")
    for path in ("/", "/api/v1/trajectories"):
        assert (await web.get(path, headers={"host": host})).status_code == status


async def test_with_a_token_no_route_answers_without_it(connect):
    web = connect(token=TOKEN)
    for method, path in ENDPOINTS:
        response = await web.request(method, path, headers={"authorization": "Bearer wrong"})
        if path.startswith("/api/"):
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer"), path
        else:
            assert response.headers["location"].startswith("/sign-in?then="), path


async def test_a_bearer_token_opens_the_api_under_the_name_it_gives(connect, decide):
    response = await decide(connect(token=TOKEN, host="0.0.0.0"), authorization=f"Bearer {TOKEN}", host="tw.example")
    assert response.json()["by"] == "someone else"


async def test_signing_in_returns_to_the_alerts_link_and_names_the_decisions(connect, decide):
    web = connect(token=TOKEN)
    form = (await web.get("/queue?agent=a%26b", follow_redirects=True)).url
    assert (await web.post(form, data={"name": "Ana", "token": "wrong"})).status_code == 403
    assert not web.cookies

    signed_in = await web.post(form, data={"name": "Ana", "token": TOKEN})
    assert signed_in.headers["location"] == "/queue?agent=a%26b"
    assert re.search("HttpOnly.*SameSite=lax", signed_in.headers["set-cookie"])
    assert (await decide(web)).json()["by"] == "Ana"

    await web.post("/sign-out")
    assert (await decide(web)).status_code == 401


async def test_a_cookie_holds_on_every_replica_until_it_expires_or_the_token_changes(connect, decide, monkeypatch):
    signed_in = await connect(token=TOKEN).post("/sign-in", data={"name": "Ana", "token": TOKEN})
    cookie = signed_in.headers["set-cookie"].partition(";")[0]
    assert (await decide(connect(token=TOKEN), cookie=cookie)).status_code == 200
    assert (await decide(connect(token="another"), cookie=cookie)).status_code == 401
    next_month = time.time() + 30 * 86400
    monkeypatch.setattr(time, "time", lambda: next_month)
    assert (await decide(connect(token=TOKEN), cookie=cookie)).status_code == 401


async def test_signing_out_ends_that_cookie_on_every_replica_and_no_other(connect, decide):
    laptop, phone = connect(token=TOKEN), connect(token=TOKEN)
    for device in (laptop, phone):
        await device.post("/sign-in", data={"name": "Ana", "token": TOKEN})
    copied = f"{COOKIE}={laptop.cookies[COOKIE]}"
    await laptop.post("/sign-out")
    assert (await decide(connect(token=TOKEN), cookie=copied)).status_code == 401
    assert (await decide(phone)).status_code == 200


async def test_a_cookie_of_the_first_release_holds_until_it_is_signed_out(connect, decide):
    web, cookie = connect(token=TOKEN), f"{COOKIE}={URLSafeTimedSerializer(TOKEN, salt=COOKIE).dumps('Ana')}"
    assert (await decide(web, cookie=cookie)).json()["by"] == "Ana"
    await web.post("/sign-out", headers={"cookie": cookie})
    assert (await decide(web, cookie=cookie)).status_code == 401


async def test_wrong_tokens_shut_out_their_address_for_a_minute(connect, monkeypatch):
    web = connect(token=TOKEN)

    async def sign_in(token):
        return await web.post("/sign-in", data={"name": "Ana", "token": token})

    async def read(token):
        return (await web.get("/api/v1/count", headers={"authorization": f"Bearer {token}"})).status_code

    assert {await read("last year's") for _ in range(30)} == {401}  # One client with an old token is one guess.
    assert [await read(f"guess {number}") for number in range(4)] == [401] * 4
    assert [(await sign_in("guess")).status_code for _ in range(6)] == [403] * 5 + [429]
    refused = await sign_in(TOKEN)
    assert (refused.status_code, await read(TOKEN)) == (429, 429)
    assert f"Try again in {refused.headers['retry-after']} s" in refused.text
    monkeypatch.setattr(sessions, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 61))
    assert (await sign_in(TOKEN)).status_code == 303


async def test_the_read_token_changes_nothing_and_the_feedback_token_opens_one_route(connect):
    web = connect(token=TOKEN, read_token="reader", feedback_token="app")

    async def opened(**headers):
        routes = {
            *ENDPOINTS,
            ("POST", "/api/v1/feedback"),
            ("GET", "/api/v1/feedback"),
            ("GET", "/api/v1/openapi.json"),
        }
        answers = {route: await web.request(*route, headers=headers) for route in routes}
        return {route for route, answer in answers.items() if answer.status_code != 403}

    assert await opened(authorization="Bearer app") == {("POST", "/api/v1/feedback")}
    reads = await opened(authorization="Bearer reader")
    assert reads >= {route for route in ENDPOINTS if route[0] == "GET"}
    assert {path for method, path in reads if method != "GET"} <= {"/api/v1/rubrics/preview", "/rubrics/preview"}
    assert (await web.post("/sign-in", data={"name": "Ana", "token": "app"})).status_code == 403
    await web.post("/sign-in", data={"name": "Ana", "token": "reader"})
    assert await opened() == reads


async def test_the_runbook_has_each_alerts_section_with_no_token_and_no_redis(connect):
    database = Database(f"redis://127.0.0.1:{free_port()}")
    runbook = (await connect(token=TOKEN, database=database).get("/runbook")).text
    anchors = re.findall(r"/runbook#(\w+)", (ROOT / "deploy/chart/generated/prometheus/alerts.yaml").read_text())
    assert len(anchors) > 10
    assert [anchor for anchor in anchors if f'id="{anchor}"' not in runbook] == []
    await database.close()


@pytest.mark.parametrize("then", ["https://other.example/", "//other.example", "/\\other.example"])
async def test_signing_in_never_leads_to_another_site(connect, then):
    response = await connect(token=TOKEN).post("/sign-in", params={"then": then}, data={"name": "a", "token": TOKEN})
    assert response.headers["location"] == "/"


async def test_an_identity_header_counts_only_from_the_trusted_proxy(connect, decide):
    named = {"X-Forwarded-User": "ana@example.com"}
    assert (await decide(connect("10.1.2.3", **PROXY), **named)).json()["by"] == "ana@example.com"
    assert (await decide(connect("::ffff:10.1.2.3", **PROXY), **named)).status_code == 200
    assert (await decide(connect("10.1.2.3", **PROXY))).status_code == 403
    assert (await decide(connect("192.0.2.1", **PROXY), **named, **{"X-Forwarded-For": "10.1.2.3"})).status_code == 403


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-origin"}, 200),
        ({"origin": "http://localhost"}, 200),
    ],
)
async def test_a_write_from_another_sites_page_is_refused(web, decide, headers, status):
    assert (await decide(web, **headers)).status_code == status
    assert (await web.get("/api/v1/queue")).json()["waiting"] == (1 if status == 403 else 0)


@pytest.mark.parametrize("path", ["/", "/nowhere", "/api/v1/trajectories", "/static/toolwatch.js"])
async def test_every_answer_carries_the_strict_policy(web, path):
    policy = (await web.get(path)).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in policy


def test_with_a_token_the_metrics_and_probes_stay_open(serve):
    web = serve("--roles", "web", env={"TOOLWATCH_TOKEN": "secret"}).web
    statuses = [web.get(path).status_code for path in ("/metrics", "/healthz", "/readyz", "/api/v1/trajectories", "/")]
    assert statuses == [200, 200, 200, 401, 303]
