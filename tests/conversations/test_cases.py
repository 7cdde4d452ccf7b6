"""Conversations of a real LangGraph agent that trims, summarises and pauses, from files and through `serve`."""

import gzip
import json
import random
import subprocess
import sys
from collections import Counter
from itertools import permutations

import msgspec
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import monitor
from monitor.store.database import Database
from tests.support.pipeline import Pipeline
from tests.support.processes import TOOLWATCH


@pytest.fixture(scope="module")
def folder(shared):
    return shared / "cases" / "conversations"


def files(case):
    return sorted(case.glob("*.pb.gz"))


def request(path):
    return ExportTraceServiceRequest.FromString(gzip.decompress(path.read_bytes()))


def cases(folder):
    return sorted(path.parent for path in folder.glob("*/expected.json"))


def expected_findings(case):
    return Counter(json.loads((case / "expected.json").read_text())["findings"])


def findings(runs):
    return Counter(finding["check"] for run in msgspec.to_builtins(runs) for finding in run["findings"])


def test_every_case_is_right_from_files(shared, folder):
    scorer = [sys.executable, shared / "tools" / "score-cases", folder, "--command", " ".join(map(str, TOOLWATCH))]
    assert subprocess.run(scorer, capture_output=True, text=True).stdout.strip() == "12/12 cases right"


async def test_serve_gives_the_runs_that_eval_gives(folder, database):
    pipeline = Pipeline(database, rubrics=folder / "rubric.yaml", no_redact=True)
    for path in (path for case in cases(folder) for path in files(case)):
        await pipeline.send(request(path))
        live = await pipeline.drain()
    runs = monitor.load(*(path for case in cases(folder) for path in files(case)))
    from_files = monitor.evaluate(runs, rubrics=folder / "rubric.yaml").trajectories

    assert {run.id: msgspec.structs.replace(run, judging=()) for run in live} == {run.id: run for run in from_files}
    assert findings(live) == sum(map(expected_findings, cases(folder)), Counter())


async def test_no_order_of_arrival_gives_a_false_finding(folder, redis_server, namespace):
    """Each trace is stored before the next arrives, so nothing can wait for an earlier turn."""
    for case in cases(folder):
        orders = list(permutations(map(request, files(case))))
        for number, order in enumerate(random.Random(1).sample(orders, min(len(orders), 8))):
            database = Database(redis_server.url, namespace=f"{namespace}-{case.name}-{number}")
            pipeline = Pipeline(database, rubrics=folder / "rubric.yaml")
            for trace in order:
                await pipeline.send(trace)
                runs = await pipeline.drain()
            await database.close()
            assert len(runs) == len(order)
            assert findings(runs) <= expected_findings(case), (case.name, number)


def test_shuffled_over_two_replicas_they_give_no_false_finding(folder, serve):
    replicas = [serve("--rubrics", folder / "rubric.yaml") for _ in range(2)]
    paths = [path for case in cases(folder) for path in files(case)]
    random.Random(2).shuffle(paths)
    for at, path in enumerate(paths):
        replicas[at % 2].send(request(path)).raise_for_status()
    runs = replicas[0].wait_for(len(paths))

    assert len(runs) == len(paths)
    for case in cases(folder):
        own = {monitor.load(path)[0].id for path in files(case)}
        assert findings([run for run in runs if run["id"] in own]) <= expected_findings(case), case.name
    assert findings(runs)
