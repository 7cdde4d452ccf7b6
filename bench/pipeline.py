"""Measures `toolwatch serve` as real processes. docs/performance.md has the figures and the method."""

import argparse
import tempfile
import time
from pathlib import Path

from bench import footprint, rig
from bench.workload import Workload
from tests.support.processes import Process, free_port

LOADS = {
    "genai": Workload(),
    "openinference": Workload(style="openinference"),
    "personal-data": Workload(personal_data=True),
    "long-prompt": Workload(runs_per_request=16, long_prompt=True),
    "small-requests": Workload(runs_per_request=1),
    "mostly-other": Workload(runs_per_request=6, other_spans=72),
}
WARM_UP_RUNS = 640


def requests(workload, runs, first_seed=0):
    return [workload.request(first_seed + index) for index in range(runs // workload.runs_per_request)]


def measure(name, workload, runs, *roles, as_json=False):
    """Prints one row, and returns agent spans per CPU-second."""
    warm_up, bodies = requests(workload, WARM_UP_RUNS, 10**6), requests(workload, runs)
    warm_runs, runs = len(warm_up) * workload.runs_per_request, len(bodies) * workload.runs_per_request
    warm_up_sent, sent = (list(map(rig.as_json, part)) if as_json else part for part in (warm_up, bodies))
    with rig.deployment(*roles) as (toolwatch, redis):

        def process(requests, total):
            rig.send(toolwatch.http_port, requests, headers=rig.JSON if as_json else None)
            if not roles:
                rig.await_all_work(toolwatch, total)
            used = redis.client.info("memory")["used_memory"]
            seconds = rig.cpu_seconds(toolwatch), rig.child_cpu_seconds(toolwatch), rig.cpu_seconds(redis)
            return *seconds, used, time.monotonic()

        before, after = process(warm_up_sent, warm_runs), process(sent, warm_runs + runs)
    own, of_worker, of_redis, stored, seconds = (a - b for a, b in zip(after, before, strict=True))
    floor, spans = rig.decode_floor(bodies), runs * workload.agent_spans
    print(
        f"{name:17} {spans / (own + of_redis):9,.0f} {spans / floor:9,.0f} {floor / (own + of_redis):8.3f}"
        f" {(own - of_worker) / runs * 1e6:9,.0f} {of_worker / runs * 1e6:9,.0f} {of_redis / runs * 1e6:9,.0f}"
        f" {stored / runs / 1000:9.1f} {runs / seconds:7,.0f}"
    )
    return spans / (own + of_redis)


def speed(options):
    print("Agent spans per CPU-second, Redis included; the cost of one run; and runs a second, by the clock.")
    print(
        f"{'load':17} {'spans/s':>9} {'floor':>9} {'of floor':>8} {'server µs':>9} {'worker µs':>9} {'Redis µs':>9}"
        f" {'Redis kB':>9} {'runs/s':>7}"
    )
    rates = {name: measure(name, LOADS[name], options.runs) for name in options.load or LOADS}
    measure("receive alone", Workload(), options.runs, "--roles", "receive")
    measure("the same, as JSON", Workload(), options.runs // 5, "--roles", "receive", as_json=True)
    if {"genai", "mostly-other"} <= rates.keys():
        print(f"With 90% other spans, a run costs {rates['genai'] / rates['mostly-other']:.2f} times as much.")
    if options.mlflow and "genai" in rates:
        peer = mlflow(options.mlflow)
        print(f"MLflow: {peer:,.0f} spans per CPU-second. Toolwatch is {rates['genai'] / peer:.1f} times that.")


def mlflow(program):
    port, workload = free_port(), Workload()
    headers = {"x-mlflow-experiment-id": "0"}
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
        command += ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--artifacts-destination", folder]
        quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
        quiet |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        server = Process(command, Path(folder) / "log", quiet).start()
        try:
            rig.await_port(port)
            rig.send(port, requests(workload, 128, 10**6), clients=1, headers=headers)
            before, bodies = rig.cpu_seconds(server), requests(workload, 1920)
            rig.send(port, bodies, headers=headers)
            return 1920 * workload.agent_spans / (rig.cpu_seconds(server) - before)
        finally:
            rig.kill_with_children(server)


PARTS = {"speed": speed, "sidecar": footprint.sidecar, "scaling": footprint.scaling, "stalls": footprint.stalls}
ON_REQUEST = {"fsync": footprint.fsync, "soak": footprint.soak}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS | ON_REQUEST, help="default: all but fsync and soak")
    parser.add_argument("--load", action="append", choices=LOADS, help="for speed; default: all")
    parser.add_argument("--runs", type=int, default=5120, help="for each load")
    parser.add_argument("--minutes", type=float, default=30, help="of the soak")
    parser.add_argument("--mlflow", metavar="PROGRAM", help="also measure this `mlflow` executable")
    options = parser.parse_args()
    for part in options.only or PARTS:
        (PARTS | ON_REQUEST)[part](options)
        print()
