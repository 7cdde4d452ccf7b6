"""Recorded traces of real frameworks give the same trajectories live as from files."""

import json
import random

from tests.support.processes import eventually, toolwatch
from tests.support.recordings import RECORDINGS

SPREAD_OVER_TRACES = ("_noroot", "_double")


def comparable(runs):
    return {run["id"]: run | {"judging": None} for run in runs}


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


def test_a_run_spread_over_traces_is_reported_as_a_gap_with_its_fix(shared, serve):
    files = sorted((shared / "captures" / "openai_otel_v2_noroot" / "happy").glob("[0-9]*"))
    sidecar = serve()
    send_shuffled_with_repeats(sidecar, files)
    runs = sidecar.wait_for(4)
    assert all(any(gap["fix"] and gap["hides_calls"] for gap in run["gaps"]) for run in runs)
    assert not any(run["findings"] for run in runs)
    eventually(lambda: "telemetry gap" in sidecar.log)
