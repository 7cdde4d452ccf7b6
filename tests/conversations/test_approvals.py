"""Real frameworks that pause for a person, as `record_approvals.py` recorded them."""

from collections import Counter
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

import monitor
from tests.support.pipeline import Pipeline
from tests.support.recordings import gzipped_request
from tests.support.spans import Trace, ask, user

RECORDINGS = sorted((Path(__file__).parent / "approvals").glob("*.pb.gz"))
ASKED, EDITED = {"disk": "sda1"}, {"disk": "sdb2"}
ENDS = {  # The call's approval, status and arguments, by what the person did.
    "approved": ("approved", "ok", ASKED),
    "edited": ("edited", "ok", EDITED),
    "rejected": ("rejected", "interrupted", ASKED),
    "rejected_with_reason": ("rejected", "interrupted", ASKED),
    "yes_in_tool": ("approved", "ok", ASKED),
    "no_in_tool": ("rejected", "interrupted", ASKED),
}
RUBRIC = "name: disks\nrules:\n  - {name: no-wiping, forbid: wipe}\n"

each_recording = pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name.removesuffix(".pb.gz"))


@pytest.fixture
def rubric(tmp_path):
    (path := tmp_path / "disks.yaml").write_text(RUBRIC)
    return path


def end_of(path):
    stack, _, decision = path.name.removesuffix(".pb.gz").partition("-")
    # This instrumentation does not record the answer to an `interrupt()` inside a tool.
    return (None, "ok", ASKED) if stack == "langgraph_genai" and decision.endswith("in_tool") else ENDS[decision]


def check(runs, path):
    paused, resumed = sorted(runs, key=lambda run: run.started)
    assert [(call.tool, call.is_pending) for call in paused.calls] == [("look_up", False), ("wipe", True)]
    [call] = resumed.calls
    assert (call.approval, call.status, call.args) == end_of(path)
    assert call.requested_args == (ASKED if call.approval == "edited" else None)
    assert call.first_seen_in == paused.id
    assert [finding.check for run in runs for finding in run.findings] == ["no-wiping"]
    assert [message for run in runs for message in run.user_messages] == ["Please wipe disk sda1."]


@each_recording
def test_a_call_that_pauses_and_resumes_has_its_decision_and_is_flagged_once(path, rubric):
    check(monitor.evaluate(monitor.load(path), rubrics=rubric).trajectories, path)


@pytest.mark.parametrize("decision", ["approved", "edited", "rejected"])
def test_an_application_states_a_decision_on_the_tools_span(decision):
    trace, (_, _, args) = Trace(), ENDS[decision]
    trace.chat(top := trace.agent(), [user("Please wipe disk sda1.")], ask("wipe", "c1", ASKED))
    trace.tool(top, "wipe", "c1", args, more={"toolwatch.approval": decision})
    assert [(call.approval, call.status, call.args) for call in trace.run().calls] == [ENDS[decision]]


def counted():
    """The counts for the tool `wipe`, by status or decision."""
    names = ("toolwatch_tool_calls_total", "toolwatch_approvals_total")
    counts = Counter()
    for sample in (sample for family in REGISTRY.collect() for sample in family.samples if sample.name in names):
        if sample.labels["tool"] == "wipe":
            counts[sample.labels.get("decision") or sample.labels["status"]] += sample.value
    return counts


@each_recording
async def test_serve_agrees_and_counts_the_call_and_its_decision_once(path, rubric, database):
    pipeline, before = Pipeline(database, rubrics=rubric), counted()
    await pipeline.send(gzipped_request(path))
    check(await pipeline.drain(), path)
    approval, status, _ = end_of(path)
    assert counted() - before == Counter(filter(None, ["requested", approval, status]))
