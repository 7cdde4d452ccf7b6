"""Times a preview of a rubric over 10,000 stored runs, and the waits of other requests meanwhile."""

import argparse
import asyncio
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import cycle, islice
from pathlib import Path

import psutil
from msgspec import structs

import monitor
from bench import pages
from bench.check_call import RUBRIC as AIRLINE
from bench.check_call import load as load_airline
from monitor.drafting.rubric import draft_rubric
from monitor.history.sql import Sql
from monitor.redact import Redactor
from monitor.settings import Settings
from tests.support.processes import ROOT, Serve

RUNS, LIMIT_SECONDS = 10_000, 5


def airline_runs(folder):
    scored = monitor.evaluate(list(load_airline(folder))).trajectories
    stored = cycle(map(Redactor(bytes(32)).trajectory, scored))
    return (structs.replace(run, id=f"{number:024x}") for number, run in enumerate(stored))


def without_scope(rubric):
    return "\n".join(line for line in rubric.read_text().splitlines() if not line.startswith("applies_to"))


def time_preview(toolwatch, name, text):
    """Prints a row, and returns the seconds that the preview took."""
    process, waits = psutil.Process(toolwatch.process.pid), []
    before, started = process.cpu_times(), time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(toolwatch.web.post, "/api/v1/rubrics/preview", json={"rubric": text}, timeout=120)
        while not answer.done():
            asked = time.perf_counter()
            toolwatch.web.get("/runs").raise_for_status()
            waits.append(1000 * (time.perf_counter() - asked))
            time.sleep(0.1)
    seconds, after = time.perf_counter() - started, process.cpu_times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    result = answer.result().raise_for_status().json()
    print(
        f"{name}: {len(result['rules'])} rules on {result['runs']:,} runs in {seconds:.1f} s ({cpu:.1f} s of CPU), "
        f"{result['fired']:,} fired; meanwhile /runs took {statistics.median(waits):.0f} ms, at worst {max(waits):.0f}"
    )
    return seconds


def measure(recorded):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if recorded:
            runs, whole = airline_runs(recorded), without_scope(AIRLINE)
            one = "{name: checked, call: cancel_reservation, requires: get_reservation_details, same: [reservation_id]}"
        else:
            runs = pages.traffic(asyncio.run(pages.workload_runs(folder)), seed=1)
            whole = without_scope(ROOT / "rubrics" / "refunds.yaml")
            one = "{name: policy-first, call: issue_refund, requires: lookup_policy}"
        sample = list(islice(runs, 275))
        mined = re.sub(r"applies_to:\n.*\n", "", draft_rubric("any", sample))
        with closing(Sql(Settings(data_dir=folder / "data"))) as sql:
            pages.fill(sql, runs, RUNS, [])
        toolwatch = Serve(folder, "--roles", "web", "--retention-days", 365).start()
        stack.callback(toolwatch.kill)
        toolwatch.web.get("/runs").raise_for_status()
        cases = {"One rule": f"rules: [{one}]", "A mined draft": mined, "A rubric": whole}
        return max(time_preview(toolwatch, *case) for case in cases.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recorded", type=Path, nargs="?", help="the folder of recorded runs: use its airline runs")
    if (slowest := measure(parser.parse_args().recorded)) > LIMIT_SECONDS:
        sys.exit(f"A preview took {slowest:.1f} s of {LIMIT_SECONDS}.")
