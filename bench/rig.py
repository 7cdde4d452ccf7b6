"""Real processes on loopback, the senders that load them, and their meters."""

import http.client
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import traces
from tests.support.processes import RedisServer, Serve, eventually

MB = 10**6
JSON = {"content-type": "application/json"}


@contextmanager
def deployment(*flags, env=None, appendfsync="everysec"):
    """A Redis that is set up like the bundled one, and one `toolwatch serve`."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options = ("--appendonly", "yes", "--appendfsync", appendfsync, "--rdbcompression", "no")
        redis = RedisServer(folder, *options).start()
        stack.callback(redis.kill)
        toolwatch = Serve(folder, "--redis-url", redis.url, "--settle", 1, *flags, env=env).start()
        stack.callback(toolwatch.kill)
        yield toolwatch, redis


def as_json(body):
    return traces.as_json(ExportTraceServiceRequest.FromString(body))


def post(connection, body, headers=None):
    connection.request("POST", "/v1/traces", body, {"content-type": "application/x-protobuf"} | (headers or {}))
    response = connection.getresponse()
    response.read()
    return response.status


def send(port, bodies, *, clients=4, headers=None):
    """Sends each body until it is accepted, as an exporter would."""

    def send_share(share):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
        for body in share:
            for _ in range(300):
                if (status := post(connection, body, headers)) != 503:
                    break
                time.sleep(1)
            assert status == 200, status

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(send_share, (bodies[index::clients] for index in range(clients))))


def await_runs(toolwatch, total):
    eventually(lambda: time.sleep(0.45) or toolwatch.metric("trajectories_total") >= total, seconds=600)


def await_all_work(toolwatch, total):
    """Until history and drift have these runs too. It asks seldom, since each answer costs the server CPU."""
    for counter in ("history_runs_total", "drift_runs_total"):
        eventually(lambda counter=counter: time.sleep(1) or toolwatch.metric(counter) >= total, seconds=600)


def _family(server):
    process = psutil.Process(server.process.pid)
    return process, *process.children(recursive=True)


def cpu_seconds(server):
    """Of a process and all its children, those that have ended too."""
    return sum(sum(member.cpu_times()[:4]) for member in _family(server))


def child_cpu_seconds(server):
    return sum(sum(member.cpu_times()[:4]) for member in _family(server)[1:])


def resident_bytes(server):
    return sum(member.memory_info().rss for member in _family(server))


def peak_bytes(server):
    """The kernel's own high-water marks, which no sampling can miss. Linux only."""
    statuses = (Path(f"/proc/{member.pid}/status").read_text() for member in _family(server))
    return sum(int(status.partition("VmHWM:")[2].split()[0]) * 1024 for status in statuses)


def decode_floor(bodies):
    """CPU seconds to parse these requests, read every attribute and decode its JSON. The best of three.

    It decodes with msgspec, as Toolwatch does: the standard library's slower decoder would flatter every ratio.
    """

    def decode():
        started = time.process_time()
        for body in bodies:
            for span in ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans:
                attributes = {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}
                for key, value in attributes.items():
                    if key.endswith((".messages", ".arguments", ".result", ".definitions")):
                        msgspec.json.decode(value)
        return time.process_time() - started

    return min(decode() for _ in range(3))


def await_port(port):
    def answers():
        with suppress(OSError):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("GET", "/health")
            return connection.getresponse()

    eventually(answers, seconds=300)


def kill_with_children(server):
    children = psutil.Process(server.process.pid).children(recursive=True)
    server.kill()
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
