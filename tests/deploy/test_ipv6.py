"""What a pod with an IPv6 address does, on IPv6's loopback."""

import socket

import grpc
import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from tests.support import traces
from tests.support.processes import PostgresServer, RedisServer, Serve


def test_spans_both_stores_and_the_pages_all_work_over_ipv6(start, tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    redis = start(RedisServer(tmp_path, "--bind", "127.0.0.1", "::1"))
    flags = ["--host", "::1", "--redis-url", f"redis://[::1]:{redis.port}", "--settle", 0.2]
    postgres = start(PostgresServer("-h", "127.0.0.1,::1"))
    flags += ["--database-url", postgres.url.replace("127.0.0.1", "[::1]")]
    toolwatch = Serve(tmp_path, *flags, "--roles", "receive,evaluate,web")
    toolwatch.otlp_url = f"http://[::1]:{toolwatch.http_port}"
    toolwatch.web = httpx.Client(base_url=f"http://[::1]:{toolwatch.web_port}", trust_env=False, timeout=30)
    start(toolwatch)

    toolwatch.send(traces.request(traces.run())).raise_for_status()
    with grpc.insecure_channel(f"[::1]:{toolwatch.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        TraceServiceStub(channel).Export(traces.request(traces.run()), timeout=30)
    assert len(toolwatch.wait_for(2)) == 2
