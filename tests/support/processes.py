"""Real servers for tests, on loopback, each ended by its own id."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[2]
TOOLWATCH = [sys.executable, "-m", "monitor"]
_handed_out = set()


def free_port():
    """Below the ephemeral range, so that no outgoing connection takes it before its server starts."""
    first = 10000 + os.getpid() % 100 * 200
    for port in (*range(first, 32000), *range(10000, first)):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port
    raise RuntimeError("no free port")


def program(*names):
    """The path of an installed program; skips the test without it, except in CI."""
    path = os.pathsep.join([str(ROOT / ".tools" / "bin"), os.environ["PATH"], str(Path(sys.executable).parent)])
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed; .ci/run installs it")
    return found


def eventually(probe, *, seconds=60):
    """Polls until `probe` returns something true, and returns that."""
    deadline, last, pause = time.monotonic() + seconds, None, 0.05
    while time.monotonic() < deadline:
        try:
            if last := probe():
                return last
        except (httpx.TransportError, redis.ConnectionError, redis.TimeoutError) as error:
            last = error
        time.sleep(pause)
        pause = min(pause * 1.2, 0.5)  # Polling a slow server hard takes the CPU that it needs.
    raise AssertionError(f"still not true after {seconds} s; last saw {last!r}")


def toolwatch(*arguments, env=None, **options):
    return subprocess.run(
        [*TOOLWATCH, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), **options
    )


class Process:
    def __init__(self, command, log, env=None):
        self.command, self._log, self._env = [str(part) for part in command], Path(log), env or {}

    def start(self, *, seconds=60):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=os.environ | self._env)
        try:
            eventually(self._came_up, seconds=seconds)
        except BaseException:
            self.kill()
            raise
        return self

    def ready(self):
        return True

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    def _came_up(self):
        assert self.process.poll() is None, f"{self.command[0]} ended:\n{self.log}"
        return self.ready()


class RedisServer(Process):
    def __init__(self, folder, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        command = [program("redis-server", "valkey-server"), "--bind", "127.0.0.1", "--port", self.port]
        super().__init__([*command, "--dir", folder, "--save", "", *options], Path(folder) / f"redis-{self.port}.log")

    def ready(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True


class PostgresServer(Process):
    """PostgreSQL refuses to run as root, so under root it runs as `nobody`, in a folder which that user can reach."""

    def __init__(self, *options, folder=None):
        debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/postgres")))
        server = Path(program("postgres", *debian)).resolve()
        self.programs = server.parent
        self.port, self.folder = free_port(), folder or Path(tempfile.mkdtemp(prefix="toolwatch-postgres-"))
        self.folder.mkdir(exist_ok=True)
        self.url, data = f"postgresql://postgres@127.0.0.1:{self.port}/postgres", self.folder / "data"
        user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.getuid() == 0 else []
        if user:
            shutil.chown(self.folder, "nobody")
        initdb = [*user, server.with_name("initdb"), "--no-sync", "--auth=trust", "--username=postgres", "-E", "UTF8"]
        if not data.exists():
            subprocess.run([*initdb, data], check=True, capture_output=True, cwd=self.folder)
        address = ["-h", "127.0.0.1", "-p", self.port, "-k", ""]
        super().__init__([*user, server, "-D", data, *address, "-F", *options], self.folder / "postgres.log")

    def ready(self):
        import psycopg

        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True

    def sql(self, statement, database="postgres"):
        import psycopg

        with psycopg.connect(self.url, dbname=database, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def add_database(self, password):
        """The database `toolwatch`, whose owner of the same name is no superuser and must give this password."""
        self.sql(f"CREATE ROLE toolwatch LOGIN PASSWORD '{password}'")
        self.sql("CREATE DATABASE toolwatch OWNER toolwatch")
        access = self.folder / "data" / "pg_hba.conf"
        access.write_text("host all toolwatch all scram-sha-256\n" + access.read_text())
        self.sql("SELECT pg_reload_conf()")

    def empty(self):
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'toolwatch'"
            )
            for (name,) in connection.execute("SELECT schemaname FROM pg_tables WHERE tablename = 'state'").fetchall():
                connection.execute(f'DROP SCHEMA "{name}" CASCADE')

    def stop(self):
        """Like a crash, but its children end too. `start` brings it back."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def kill(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


class Serve(Process):
    """`toolwatch serve`, or `demo`, on free ports."""

    def __init__(self, folder, *flags, env=None, command="serve"):
        self.grpc_port, self.http_port, self.web_port = free_port(), free_port(), free_port()
        self.otlp_url, self.web_url = f"http://127.0.0.1:{self.http_port}", f"http://127.0.0.1:{self.web_port}"
        self.web = httpx.Client(base_url=self.web_url, timeout=30, verify=False, limits=httpx.Limits())
        ports = ["--grpc-port", self.grpc_port, "--http-port", self.http_port, "--web-port", self.web_port]
        data = ["--data-dir", Path(folder) / "data"] if command == "serve" else []
        super().__init__([*TOOLWATCH, command, *ports, *data, *flags], Path(folder) / f"serve-{self.web_port}.log", env)

    def ready(self):
        return self.web.get("/readyz").is_success

    def send(self, body, *, signal="traces", content_type="application/x-protobuf", headers=None):
        """Posts bytes, or a protobuf request, to the OTLP port."""
        content = body.SerializeToString() if hasattr(body, "SerializeToString") else body
        headers = {"content-type": content_type} | (headers or {})
        return self.web.post(f"{self.otlp_url}/v1/{signal}", content=content, headers=headers)

    def trajectories(self, **filters):
        found, cursor = [], {}
        while True:
            page = self.web.get("/api/v1/trajectories", params={"limit": 200, **filters, **cursor})
            found += page.raise_for_status().json()["trajectories"]
            if not (following := page.json()["next"]):
                return found
            cursor = {"cursor": following}

    def wait_for(self, count, **filters):
        return eventually(lambda: len(found := self.trajectories(**filters)) >= count and found)

    def metric(self, name, /, **labels):
        """The sum of the series of toolwatch_<name> that have these labels."""
        lines = self.web.get("/metrics").text.split("\n")
        # Tests poll this, and parsing every line would cost more than the scrape.
        families = text_string_to_metric_families("\n".join(line for line in lines if f"toolwatch_{name}" in line))
        samples = (sample for family in families for sample in family.samples if sample.name == f"toolwatch_{name}")
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
