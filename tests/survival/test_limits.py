"""Past a limit, a sidecar refuses and lives on, under a cap on its memory that the kernel enforces."""

import gzip
import os
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from google.protobuf.internal.encoder import _VarintBytes

from monitor.otlp.intake import MOST_REQUESTS
from tests.support import traces
from tests.support.processes import RedisServer, Serve, eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="capping another process's memory needs Linux")


@pytest.fixture
def redis(start, tmp_path):
    return start(RedisServer(tmp_path))


@pytest.fixture
def sidecar(start, tmp_path, redis):
    sidecar = start(Serve(tmp_path, "--roles", "receive", "--redis-url", redis.url, "--spool-mb", 2))
    sidecar.send(traces.request(traces.run(answer="x" * 10**6)))  # Threads, and their stacks, exist after this.
    cap = psutil.Process(sidecar.process.pid).memory_info().data + 200 * 2**20
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_DATA, (cap, cap))
    return sidecar


def rootless(count):
    return traces.request(
        [traces.span("chat", {"gen_ai.operation.name": "chat"}, parent=traces.span("")) for _ in range(count)]
    )


def nested(depth):
    value = '{"arrayValue": {"values": [' * depth + "]}}" * depth
    return f'{{"resourceSpans": [{{"resource": {{"attributes": [{{"key": "k", "value": {value}}}]}}}}]}}'.encode()


def test_bombs_and_deep_nesting_are_refused_and_the_next_request_is_served(sidecar):
    bomb = gzip.compress(bytes(2**22)) * 1024
    with ThreadPoolExecutor(8) as pool:
        statuses = set(
            pool.map(lambda _: sidecar.send(bomb, headers={"content-encoding": "gzip"}).status_code, range(16))
        )
    assert statuses <= {413, 503}
    assert sidecar.send(bomb, headers={"content-encoding": "gzip"}).status_code == 413
    for depth, status in ((30, 200), (60, 400), (10**5, 400)):
        assert sidecar.send(nested(depth), content_type="application/json").status_code == status
    assert sidecar.send(traces.request(traces.run())).status_code == 200
    assert "MemoryError" not in sidecar.log


@pytest.mark.parametrize("level", range(3), ids=["resources", "scopes", "spans"])
def test_millions_of_empty_records_are_refused_before_they_are_parsed(sidecar, level):
    binary, text = b"", b""
    for depth, (tag, name) in reversed(list(enumerate([(1, "resourceSpans"), (2, "scopeSpans"), (2, "spans")]))):
        if depth <= level:
            times = 8_000_000 if depth == level else 1
            binary = (bytes([tag << 3 | 2]) + _VarintBytes(len(binary)) + binary) * times
            text = b'{"%s": [%s]}' % (name.encode(), text or b"{}," * 1_500_000 + b"{}")
    for refusal in (sidecar.send(binary), sidecar.send(text, content_type="application/json")):
        assert (refusal.status_code, b"100,000 spans" in refusal.content) == (413, True)
    assert sidecar.send(traces.request(traces.run())).status_code == 200


def test_a_large_resource_shared_by_many_traces_is_refused(sidecar):
    request = rootless(1000)
    request.resource_spans[0].resource.attributes.extend(traces.pairs({"notes": os.urandom(2**19).hex()}))
    refusal = sidecar.send(request)
    assert (refusal.status_code, b"copy of its resource" in refusal.content) == (413, True)


def test_10_000_traces_with_no_root_fill_the_spool_and_no_more(sidecar, redis):
    before = redis.client.info("memory")["used_memory"]
    statuses = [sidecar.send(rootless(100)).status_code for _ in range(100)]
    assert (statuses[0], statuses[-1]) == (200, 503)
    assert sidecar.metric("otlp_requests_total", outcome="spool_full") == statuses.count(503)
    assert redis.client.info("memory")["used_memory"] - before < 3 * 2**20


def test_with_redis_paused_every_sender_gets_a_retryable_refusal(sidecar, redis):
    body, senders = rootless(35).SerializeToString(), MOST_REQUESTS + 44
    redis.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(senders) as pool:
        responses = list(pool.map(lambda _: sidecar.send(body), range(senders)))
    assert {(response.status_code, response.headers["retry-after"]) for response in responses} == {(503, "1")}
    assert sidecar.web.get("/healthz").is_success

    redis.process.send_signal(signal.SIGCONT)
    eventually(lambda: sidecar.send(b"").is_success)
    assert "MemoryError" not in sidecar.log
