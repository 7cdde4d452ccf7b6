"""Recorded traces of real frameworks give the same trajectories live as from files."""

import json
import random

import pytest

import monitor
from tests.support.pipeline import Pipeline, request_in
from tests.support.processes import toolwatch
from tests.support.recordings import RECORDINGS

SPREAD_OVER_TRACES = ("_noroot", "_double")


def comparable(runs):
    # The captures reuse conversation ids, so what is remembered of a conversation depends on which arrives first.
    return {
        run["id"]: run | {"judging": None, "context": None if run["conversation_id"] else run["context"]}
        for run in runs
    }


def send_shuffled_with_repeats(sidecar, files):
    draw = random.Random(7)
    bodies = files + draw.sample(files, len(files) // 3)
    draw.shuffle(bodies)
    for path in bodies:
        _, signal, encoding = path.name.split(".")
        content_type = "application/json" if encoding == "json" else "application/x-protobuf"
        assert sidecar.send(path.read_bytes(), signal=signal, content_type=content_type).status_code == 200


def test_serve_and_eval_agree_on_every_capture(shared, serve):
    stacks = [stack for stack in (shared / "captures").iterdir() if not stack.name.endswith(SPREAD_OVER_TRACES)]
    files = sorted(path for stack in stacks if stack.is_dir() for path in stack.glob("*/[0-9]*"))
    expected = comparable(json.loads(toolwatch("eval", *files, "--json", "--no-redact").stdout)["trajectories"])
    assert len(expected) > 300

    # Evaluation starts after the last request, as the shuffle spreads a run over more than --settle.
    send_shuffled_with_repeats(serve("--roles", "receive"), files)
    central = serve("--roles", "evaluate,web", "--no-redact", "--idle", 0)
    live = comparable(central.wait_for(len(expected)))
    assert live.keys() == expected.keys()
    for run_id, run in expected.items():
        assert live[run_id] == run


def test_serve_and_eval_agree_on_every_recording(serve):
    files = RECORDINGS.values()
    expected = comparable(json.loads(toolwatch("eval", *files, "--json", "--no-redact").stdout)["trajectories"])
    assert len(expected) == len(files)

    receiver = serve("--roles", "receive")
    for body in (line for path in files for line in path.read_bytes().splitlines()):
        signal = "logs" if body.startswith(b'{"resourceLogs"') else "traces"
        assert receiver.send(body, signal=signal, content_type="application/json").status_code == 200
    central = serve("--roles", "evaluate,web", "--no-redact", "--idle", 0)
    assert comparable(central.wait_for(len(expected))) == expected


@pytest.mark.parametrize("kind", SPREAD_OVER_TRACES)
async def test_a_run_spread_over_traces_has_its_calls_once_as_in_eval(shared, database, kind):
    pipeline, expected = Pipeline(database, no_redact=True), []
    for capture in sorted((shared / "captures").glob(f"*{kind}/*/")):
        files = sorted(capture.glob("[0-9]*"))
        expected += [run for run in monitor.load(*files) if run.calls]
        await pipeline.send(*map(request_in, files))
        await pipeline.drain()
        await pipeline.pass_time(300)
        live = [run for run in await pipeline.drain() if run.calls]
    assert len(expected) > 3
    assert {run.id: (run.messages, run.calls, run.answer) for run in live} == {
        run.id: (run.messages, run.calls, run.answer) for run in expected
    }
