"""The parts of the pipeline benchmark that measure memory and waiting."""

import collections
import gzip
import http.client
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc

from bench import rig
from bench.rig import MB
from bench.workload import Workload, restamp
from tests.support.provider import Provider

FLOOD_CLIENTS, FLOOD_SECONDS = 200, 10


def sidecar(options):
    with rig.deployment("--roles", "receive") as (toolwatch, _):
        starts = []
        for _ in range(5):
            toolwatch.kill()
            began = time.monotonic()
            toolwatch.start()
            starts.append(time.monotonic() - began)
        idle = rig.resident_bytes(toolwatch) / MB
    print(f"A receive sidecar is ready in {statistics.median(starts):.2f} s (median of 5) and idles at {idle:.0f} MB.")

    usual, large = Workload().request(0), Workload(runs_per_request=640).request(0)
    bomb = gzip.compress(bytes(2**22)) * 1024
    floods = {
        "1.6 MB requests over HTTP": lambda server: _over_http(server, usual),
        "1.6 MB requests over gRPC": lambda server: _over_grpc(server, usual),
        "1.9 MB requests as JSON": lambda server: _over_http(server, rig.as_json(usual), rig.JSON),
        "16 MB requests over HTTP": lambda server: _over_http(server, large),
        "4 GiB gzip bombs": lambda server: _over_http(server, bomb, {"content-encoding": "gzip"}),
    }
    for name, flood in floods.items():
        with rig.deployment("--roles", "receive") as (toolwatch, _):
            answers = _flood(flood(toolwatch))
            print(f"  {FLOOD_CLIENTS} clients, {name}: peak {rig.peak_bytes(toolwatch) / MB:.0f} MB; {answers}")
    for kind, body, headers in (("protobuf", large * 4, None), ("JSON", rig.as_json(large * 3), rig.JSON)):
        with rig.deployment("--roles", "receive") as (toolwatch, _):
            rig.send(toolwatch.http_port, [body], headers=headers)
            print(f"  One request of {len(body) / MB:.0f} MB, {kind}: peak {rig.peak_bytes(toolwatch) / MB:.0f} MB")


def _flood(connect):
    answers, deadline = collections.Counter(), time.monotonic() + FLOOD_SECONDS

    def client(_):
        export = connect()
        while time.monotonic() < deadline:
            answers[export()] += 1

    with ThreadPoolExecutor(FLOOD_CLIENTS) as pool:
        list(pool.map(client, range(FLOOD_CLIENTS)))
    return dict(answers)


def _over_http(server, body, headers=None):
    def connect():
        connection = http.client.HTTPConnection("127.0.0.1", server.http_port, timeout=120)
        return lambda: rig.post(connection, body, headers)

    return connect


def _over_grpc(server, body):
    def connect():
        channel = grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", [("grpc.use_local_subchannel_pool", 1)])
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        return lambda: export.future(body, timeout=120).code().name

    return connect


def scaling(options):
    pairs = {
        "longer texts": (Workload(runs_per_request=1, text_scale=150), Workload(runs_per_request=1, text_scale=1500)),
        "more steps": (Workload(runs_per_request=1, steps=60), Workload(runs_per_request=1, steps=200)),
    }
    for name, pair in pairs.items():
        small, large = map(_cost_of_one_run, pair)
        size, seconds, memory = (b / a for a, b in zip(small, large, strict=True))
        print(
            f"A run with {name}, {small[0] / MB:.1f} to {large[0] / MB:.1f} MB: {size:.1f} times the bytes, "
            f"{seconds:.1f} times the CPU ({large[1]:.2f} s), {memory:.1f} times the memory ({large[2] / MB:.0f} MB)."
        )


def _cost_of_one_run(workload, repeats=10):
    bodies = [workload.request(seed) for seed in range(repeats)]
    with rig.deployment("--settle", 0) as (toolwatch, redis):
        rig.send(toolwatch.http_port, [Workload().request(10**6)])
        rig.await_runs(toolwatch, 64)
        idle, before = rig.resident_bytes(toolwatch), rig.cpu_seconds(toolwatch) + rig.cpu_seconds(redis)
        for done, body in enumerate(bodies, start=1):
            rig.send(toolwatch.http_port, [body])
            rig.await_runs(toolwatch, 64 + done)
        seconds = rig.cpu_seconds(toolwatch) + rig.cpu_seconds(redis) - before
        return len(bodies[0]), seconds / repeats, rig.peak_bytes(toolwatch) - idle


def stalls(options):
    """How long a probe and a small export wait while one process evaluates and judges as fast as it can."""
    provider = Provider().start()
    flags = [*provider.flags, "--sample-rate", 1, "--judge-tokens-per-hour", 10**10, "--judge-dollars-per-hour", 10**6]
    waits, small = collections.defaultdict(list), Workload(runs_per_request=1).request(0)
    with rig.deployment(*flags, env={"OPENAI_API_KEY": "none"}) as (toolwatch, _):
        bodies = [Workload().request(seed) for seed in range(150)]
        load = threading.Thread(target=rig.send, args=(toolwatch.http_port, bodies), kwargs={"clients": 1})
        load.start()
        actions = {"/healthz": lambda: toolwatch.web.get("/healthz"), "export": lambda: toolwatch.send(restamp(small))}
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            for name, action in actions.items():
                began = time.monotonic()
                action().raise_for_status()
                waits[name].append((time.monotonic() - began) * 1000)
            time.sleep(0.05)
        load.join()
        runs, calls = toolwatch.metric("trajectories_total"), len(provider.requests)
    provider.kill()
    print(f"One process, while it evaluated {runs:,.0f} runs and made {calls:,} judge calls in 30 s:")
    for name, times in waits.items():
        median, slow = statistics.median(times), statistics.quantiles(times, n=100)[98]
        print(f"  {name}: median {median:.0f} ms, 99th percentile {slow:.0f} ms, longest {max(times):.0f} ms")


def fsync(options, requests=500):
    """What `appendfsync always` adds to a sender's wait, which depends on the disk, and to Redis's CPU."""
    bodies = [Workload(runs_per_request=1).request(seed) for seed in range(requests)]
    for appendfsync in ("everysec", "always"):
        with rig.deployment(appendfsync=appendfsync) as (toolwatch, redis):
            connection, waits = http.client.HTTPConnection("127.0.0.1", toolwatch.http_port), []
            before = rig.cpu_seconds(redis)
            for body in bodies:
                began = time.monotonic()
                assert rig.post(connection, body) == 200
                waits.append((time.monotonic() - began) * 1000)
            rig.await_runs(toolwatch, requests)
            cpu = (rig.cpu_seconds(redis) - before) / requests * 1e6
        median, slow = statistics.median(waits), statistics.quantiles(waits, n=100)[98]
        print(f"{appendfsync}: an export takes {median:.1f} ms, 99th percentile {slow:.1f}; Redis, {cpu:.0f} µs a run.")


def soak(options, runs_a_second=64):
    """Steady load on a store that is brought to its cap first."""
    bodies, provider = [Workload().request(seed) for seed in range(50)], Provider().start()
    print(f"{runs_a_second} runs a second, --retention-mb 192, judging on. In MB:")
    print(f"{'minute':>6} {'runs':>9} {'Toolwatch':>10} {'Redis':>7}")
    with rig.deployment("--retention-mb", 192, *provider.flags, env={"OPENAI_API_KEY": "none"}) as (toolwatch, redis):
        while not toolwatch.metric("runs_expired_total"):
            rig.send(toolwatch.http_port, [restamp(body) for body in bodies[:5]], clients=1)
            time.sleep(1)
        began, sent, spent = time.monotonic(), 0, (rig.cpu_seconds(toolwatch), rig.cpu_seconds(redis))
        for minute in range(1, int(options.minutes) + 1):
            while time.monotonic() < began + 60 * minute:
                rig.send(toolwatch.http_port, [restamp(bodies[sent % len(bodies)])], clients=1)
                sent += 1
                with suppress(ValueError):
                    time.sleep(began + sent * 64 / runs_a_second - time.monotonic())
            provider.requests.clear()
            own, used = rig.resident_bytes(toolwatch) / MB, redis.client.info("memory")["used_memory"] / MB
            print(f"{minute:6} {toolwatch.metric('trajectories_total'):9,.0f} {own:10.0f} {used:7.1f}", flush=True)
        for name, server, before in zip(("Toolwatch", "Redis"), (toolwatch, redis), spent, strict=True):
            print(f"{name} took {(rig.cpu_seconds(server) - before) / (sent * 64) * 1e6:,.0f} µs of CPU a run.")
    provider.kill()
