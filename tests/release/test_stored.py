"""What each released format stored still opens, whole, and the work that was waiting in it gets done."""

import base64
import gzip
import json

import pytest

from monitor.store.transaction import FORMAT
from tests.release import stored
from tests.support.processes import RedisServer, Serve, eventually, toolwatch
from tests.support.provider import Provider


@pytest.fixture(params=range(1, FORMAT))
def data(request):
    return json.loads(gzip.decompress((stored.FOLDER / f"format-{request.param}.json.gz").read_bytes()))


@pytest.fixture
def redis(start, tmp_path):
    return start(RedisServer(tmp_path))


@pytest.fixture
def serve(start, tmp_path, redis, data):
    common = ["--redis-url", redis.url, *stored.flags(tmp_path, data["rubrics"])]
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


def test_a_stored_namespace_opens_whole_and_its_waiting_work_is_done(data, redis, serve, start):
    for key, dump in data["keys"].items():
        redis.client.restore(key, 0, base64.b64decode(dump))
    web = serve("--roles", "web")
    assert_answers(web, data["api"])
    agreements = web.web.get("/api/v1/calibration").json()["agreements"]
    assert ("on-task", 1) in [(agreement["criterion"], agreement["labels"]) for agreement in agreements]
    for path in ("/", "/queue", "/drift", *(f"/trajectories/{run['id']}" for run in web.trajectories())):
        assert web.web.get(path, follow_redirects=True).status_code == 200, path

    assert toolwatch("requeue", "--redis-url", redis.url).returncode == 0
    serve("--roles", "evaluate,judge", "--settle", 0.3, "--conversation-idle", 0, *start(Provider()).flags)

    def judged():
        return {(run["user_messages"][0][:5], v["rubric"]) for run in web.trajectories() for v in run["verdicts"]}

    waiting = {("Spool", "refunds"), ("Queue", "refunds"), ("Queue", "chats"), ("Refus", "refunds")}
    eventually(lambda: judged() == waiting | {("Caref", "refunds"), ("Hasty", "refunds")})
    # The key behind the placeholders is the same, so a person can still be found and forgotten.
    assert toolwatch("forget", "--user", "pat@example.com", "--redis-url", redis.url).returncode == 0
    assert ("Caref", "refunds") not in judged()


def test_a_stored_backup_imports_whole(data, redis, serve):
    imported = toolwatch("import", "-", "--redis-url", redis.url, input=data["backup"])
    assert imported.returncode == 0, imported.stderr
    entered = {
        path: then for path, then in data["api"].items() if path.endswith(("reviews", "labels", "paths", "episodes"))
    }
    assert len(entered) == 4
    assert_answers(serve("--roles", "web"), entered)
