"""What each released format stored still opens, whole, and the work that was waiting in it gets done."""

import base64
import gzip
import json

import psycopg
import pytest

from monitor.history.location import sqlite_file
from monitor.settings import Settings
from monitor.store.transaction import FORMAT
from tests.release import stored
from tests.support.processes import RedisServer, Serve, eventually, toolwatch
from tests.support.provider import Provider


@pytest.fixture(params=range(1, FORMAT + 1))
def data(request):
    return json.loads(gzip.decompress((stored.FOLDER / f"format-{request.param}.json.gz").read_bytes()))


@pytest.fixture
def redis(start, tmp_path):
    return start(RedisServer(tmp_path))


@pytest.fixture
def stores(redis, sql_flags):
    return ["--redis-url", redis.url, *sql_flags]


@pytest.fixture
def serve(start, tmp_path, stores, data):
    common = [*stores, *stored.flags(tmp_path, data["rubrics"])]
    return lambda *flags: start(Serve(tmp_path, *common, *flags, env=stored.KEY))


def as_known_then(now, then):
    """`now`, without the fields that later releases added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_known_then(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_known_then, now, then))
    return now


def assert_answers(web, expected):
    for path, then in expected.items():
        assert as_known_then(web.web.get(f"/api/v1/{path}").json(), then) == then, path


def restore(data, redis, sql):
    for key, dump in data["keys"].items():
        redis.client.restore(key, 0, base64.b64decode(dump))
    if "history" not in data:  # Format 1 had none.
        return
    if sql["database_url"]:
        with psycopg.connect(sql["database_url"]) as connection:
            connection.execute(data["history"]["postgres"])
    else:
        sqlite_file(Settings(redis_url=redis.url, **sql)).write_bytes(base64.b64decode(data["history"]["sqlite"]))


def test_a_stored_namespace_opens_whole_and_its_waiting_work_is_done(data, redis, sql, stores, serve, start):
    restore(data, redis, sql)
    web = serve("--roles", "web")
    assert_answers(web, data["api"])
    agreements = web.web.get("/api/v1/calibration").json()["agreements"]
    assert ("on-task", 1) in [(agreement["criterion"], agreement["labels"]) for agreement in agreements]
    episodes = [f"/drift/{episode['id']}" for episode in data["api"]["episodes"]["episodes"]]
    for path in (
        "/",
        "/queue",
        "/drift",
        "/compare",
        *episodes,
        *(f"/trajectories/{run['id']}" for run in web.trajectories()),
    ):
        assert web.web.get(path, follow_redirects=True).status_code == 200, path

    assert toolwatch("requeue", *stores).returncode == 0
    serve("--roles", "evaluate,judge", "--settle", 0.3, "--conversation-idle", 0, *start(Provider()).flags)

    def judged():
        return {(run["user_messages"][0][:5], v["rubric"]) for run in web.trajectories() for v in run["verdicts"]}

    waiting = {("Spool", "refunds"), ("Queue", "refunds"), ("Queue", "chats"), ("Refus", "refunds")}
    eventually(lambda: judged() == waiting | {("Caref", "refunds"), ("Hasty", "refunds")})
    # The key behind the placeholders is the same, so a person can still be found and forgotten.
    assert toolwatch("forget", "--user", "pat@example.com", *stores).returncode == 0
    assert ("Caref", "refunds") not in judged()


def test_a_stored_backup_imports_whole(data, stores, serve):
    imported = toolwatch("import", "-", *stores, input=data["backup"])
    assert imported.returncode == 0, imported.stderr
    entered = {
        path: then for path, then in data["api"].items() if path.endswith(("reviews", "labels", "paths", "episodes"))
    }
    assert len(entered) == 4
    assert_answers(serve("--roles", "web"), entered)
