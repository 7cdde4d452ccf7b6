import gc
import os
import uuid
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from monitor.settings import Settings
from monitor.store.database import Database
from tests.support.processes import ROOT, PostgresServer, RedisServer, Serve

os.environ |= {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LANGSMITH_TRACING": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_PROXY": "127.0.0.1,localhost",
    "GOGC": "400",  # promtool, Helm and the API server then collect garbage less often.
}
gc.set_threshold(50_000)  # At the default, a worker keeps scanning its imports and the tests' large inputs.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# These have the long files. Started first, they overlap the others instead of running alone at the end.
SLOWEST = ("survival", "demo", "deploy", "release", "live", "web")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.parent.name not in SLOWEST)


@pytest.fixture(scope="session")
def shared():
    """Third-party test data, read in place."""
    folder = ROOT.parent / "shared"
    if not (folder / "runs").is_dir():
        pytest.skip("the recorded traces and runs are not in ../shared")
    return folder


@pytest.fixture
def start():
    """Starts a process from tests.support.processes, and ends it with the test."""
    with ExitStack() as stack:

        def started(process):
            stack.callback(process.start().kill)
            return process

        yield started


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Shared by the tests of a worker. One that flushes, fills or stops Redis starts its own."""
    server = RedisServer(tmp_path_factory.mktemp("redis")).start()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def postgres_server():
    """Shared by the tests of a worker; each namespace has a schema of its own."""
    server = PostgresServer().start()
    yield server
    server.kill()


@pytest.fixture(params=["sqlite", "postgres"])
def sql(request, tmp_path):
    """The settings that put this test's history in one database, and then in the other."""
    server = request.getfixturevalue("postgres_server") if request.param == "postgres" else None
    yield {"database_url": server and server.url, "data_dir": tmp_path / "data"}
    if server:
        server.empty()


@pytest.fixture
def sql_flags(sql):
    return ["--data-dir", sql["data_dir"], *(["--database-url", sql["database_url"]] if sql["database_url"] else [])]


@pytest.fixture
def open_history(sql):
    """Opens the history that follows a `Database`, with any further settings."""
    from monitor.history import History

    with ExitStack() as stack:

        def opened(database, **settings):
            namespace = database.key().strip("{}:")
            redis_url = "redis://{host}:{port}".format_map(database.redis.get_connection_kwargs())
            history = History(Settings(**sql | {"namespace": namespace, "redis_url": redis_url} | settings), database)
            stack.callback(history.close)
            return history

        yield opened


@pytest.fixture
def history(open_history, database):
    return open_history(database)


@pytest.fixture
def namespace():
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture
async def database(redis_server, namespace):
    database = Database(redis_server.url, namespace=namespace)
    yield database
    await database.close()


@pytest.fixture
def serve(start, redis_server, namespace, tmp_path):
    """Starts a replica of `toolwatch serve` in this test's namespace. Later flags override the defaults."""
    defaults = ["--redis-url", redis_server.url, "--namespace", namespace, "--settle", 0.3]
    return lambda *flags, **options: start(Serve(tmp_path, *defaults, *flags, **options))
