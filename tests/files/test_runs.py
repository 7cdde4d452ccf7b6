import json
import re

import langsmith.schemas
import msgspec
import pytest
from msgspec import structs

from monitor import scoring
from monitor.dialects import Reading
from monitor.errors import InputError
from monitor.files import langsmith as datasets
from monitor.files.runs import from_document, to_document
from monitor.trajectory import ExpectedCall
from tests.support import samples, traces
from tests.support.processes import ROOT


def outcomes(run):
    return [(call.tool, call.args, call.result, call.status) for call in run.calls]


def test_a_run_keeps_its_environment_and_attributes_through_an_export():
    run = from_document({"calls": [], "environment": "prod", "attributes": {"tenant": "acme", "seats": 7, "x": None}})
    for kept in (run, from_document(to_document(run))):
        assert (kept.environment, kept.attributes) == ("prod", {"tenant": "acme", "seats": "7"})


def test_a_chat_of_many_turns_is_one_run():
    run = from_document(samples.CHAT_RUN)
    assert outcomes(run) == [
        ("check_order", {"order_id": "A17"}, {"total": 40}, "ok"),
        ("check_order", {"order_id": "B2"}, "no such order", "error"),
        ("issue_refund", None, None, "unknown"),
        ("issue_refund", {"order_id": "A17", "amount": 40}, "refunded", "ok"),
    ]
    assert run.calls[2].malformed_args == '{"order_id": "A1'
    assert (run.id, run.task, run.success, run.started) == (
        "chat-1",
        "refund-a17",
        False,
        "2024-05-15T20:00:00.000000Z",
    )
    assert (run.instructions, len(run.user_messages), run.answer) == ("Help customers.", 4, "Done.")
    assert [tool.name for tool in run.tools] == ["check_order", "issue_refund"]
    assert run.reference == (ExpectedCall(tool="issue_refund", args={"order_id": "A17", "amount": 40}),)


def test_listed_calls_follow_one_another_and_claim_no_more_than_is_stated():
    run = from_document(samples.CALLS_RUN)
    assert outcomes(run) == [
        ("list_orders", {}, None, "unknown"),
        ("check_order", {"order_id": "A17"}, {"total": 40}, "ok"),
        ("issue_refund", {"amount": 40}, "declined", "error"),
        ("issue_refund", {"amount": 40}, None, "interrupted"),
    ]
    assert [call.step for call in run.calls] == [0, 1, 2, 3]
    assert (run.tools, run.started, run.success, run.reference) == (None, None, None, None)
    assert [finding.check for finding in scoring.score(run, ()).findings] == ["tool_error"]


def test_listed_calls_stand_between_a_question_and_its_answer():
    said = [{"role": " User", "content": "Hello"}, {"role": "ASSISTANT", "content": "Done."}]
    run = from_document({"messages": said, "calls": [{"tool": "t"}]})
    assert ([line.kind for line in run.messages], run.answer) == (["user", "call", "agent"], "Done.")


def test_the_error_pattern_applies_to_both_forms():
    reading = Reading(tool_error_pattern="^refunded|total")
    assert from_document(samples.CHAT_RUN, reading=reading).calls[3].status == "error"
    assert from_document(samples.CALLS_RUN, reading=reading).calls[1].status == "error"


@pytest.mark.parametrize(
    "started", ["2024-05-15T20:00:00Z", "2024-05-15 20:00", "2024-05-15T22:00:00+02:00", 1715803200, 1715803200000]
)
def test_a_start_is_read_as_utc(started):
    assert from_document({"calls": [], "started": started}).started == "2024-05-15T20:00:00.000000Z"


@pytest.mark.parametrize(("stated", "success"), [(1.0, True), ("TRUE", True), (0, False), ("false", False), ("", None)])
def test_success_is_read_as_spreadsheets_and_benchmarks_write_it(stated, success):
    assert from_document({"calls": [], "success": stated}).success is success


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"calls": None}, 'a list under "messages" or "calls"'),
        ({"messages": "Hello"}, "got `str` - at `messages`"),
        ({"messages": [{"role": "customer", "content": "Hello"}]}, "messages[0].role is 'customer'"),
        ({"messages": [{"role": "assistant", "tool_calls": "[]"}]}, "messages[0].tool_calls must be a list"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"id": "c"}]}]}, "each with a function's name"),
        ({"calls": [{"args": {}}]}, "calls[0] names no tool"),
        ({"calls": [{"tool": "t", "status": "fine"}]}, "calls[0].status is 'fine'"),
        ({"calls": [{"tool": "t", "step": "first"}]}, "at `calls[0].step`"),
        ({"reference": [{"tool": "t", "args": "a=1"}]}, "reference[0] are text that is not JSON"),
        ({"reference": [{"name": "t", "kwargs": {"a": 1}}]}, "reference[0] has no \"args\"; rename 'kwargs'"),
        ({"calls": [{"tool": "t", "input": {"a": 1}}]}, "calls[0] has no \"args\"; rename 'input'"),
        ({"refrence": []}, "'refrence' is not read; did you mean 'reference'"),
        ({"messages": [], "tool_calls": [{"name": "t", "args": {}}]}, '"tool_calls" is read only inside a message'),
        ({"Success ": False}, "did you mean 'success'"),
        ({"tools": [{"description": "x"}]}, "tools[0] has no name"),
        ({"tools": ["a", ""]}, "tools[1] has no name"),
        ({"started": "01/02/2024"}, "started is '01/02/2024'"),
        ({"success": 0.5}, "success is '0.5'"),
        ({"timeline": [{"kind": "call", "call": 0}]}, "points at a call"),
    ],
)
def test_a_mistake_in_a_run_is_named(keys, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        from_document({"calls": [], **keys})


def test_keys_of_a_teams_own_are_ignored():
    own = {"preference": "a", "source": "b", "reward": 0, "successor": None, "reference": [], "references": ["doi"]}
    assert from_document({"calls": [], **own}) == from_document({"calls": [], "reference": []})


def test_an_exported_run_loads_back_the_same(write, load):
    runs = load(write(traces.request(traces.run()).SerializeToString()))
    runs += [from_document(samples.CHAT_RUN), from_document(samples.CALLS_RUN)]
    runs = [structs.replace(run, labels={"refunds/on-task": "fail"}) for run in runs]
    scored = [scoring.score(run, ()) for run in runs]
    assert load(write(*map(to_document, scored))) == runs
    assert load(write(msgspec.json.encode({"trajectories": scored, "next": None}))) == runs


def test_every_capture_survives_an_export(shared, write, load):
    runs = load(shared / "captures")
    assert len(runs) >= 335
    assert load(write(*map(to_document, runs))) == runs


def test_the_manuals_runs_load(write, load):
    examples = re.findall(r"```json\n(.*?)```", (ROOT / "docs" / "files.md").read_text(), re.DOTALL)
    assert [outcomes(load(write(example))[0]) for example in examples] == [
        [("check_order", {"order_id": "A17"}, {"total": 40}, "ok")]
    ] * 2


def test_a_run_written_as_a_langsmith_example_is_its_own_reference(write):
    run = from_document(samples.CHAT_RUN)
    example = datasets.to_example(run)
    assert langsmith.schemas.ExampleBase(dataset_id="0" * 32, **example).outputs["answer"] == "Done."
    dataset = datasets.read_dataset(write(example))
    (by_task,) = dataset.examples_for(structs.replace(run, user_messages=()))
    assert [(call.tool, call.args) for call in by_task.reference] == [(call.tool, call.args) for call in run.calls]
    assert dataset.examples_for(structs.replace(run, task=None)) == [by_task]
    assert dataset.examples_for(structs.replace(run, task="other", user_messages=("Hello",))) == []


def test_a_question_is_found_however_its_accents_and_spaces_are_encoded(write):
    dataset = datasets.read_dataset(write({"inputs": {"q": "Un cafe\u0301\u00a0noir "}, "outputs": {"calls": []}}))
    assert dataset.examples_for(from_document({"calls": [], "user_messages": ["Un café noir"]}))


@pytest.mark.parametrize(
    "outputs",
    [
        {"calls": [{"tool": "t", "args": {"a": 1}}]},
        {"tool_calls": [{"name": "t", "args": {"a": 1}}]},
        {"messages": [samples.asking(("c", "t", '{"a": 1}'))]},
        {"messages": [{"type": "ai", "content": "", "tool_calls": [{"name": "t", "args": {"a": 1}, "id": "c"}]}]},
    ],
)
def test_an_examples_calls_are_read_in_the_usual_shapes(outputs):
    assert datasets.calls_in(outputs) == (ExpectedCall(tool="t", args={"a": 1}),)


def test_an_example_without_calls_stops_the_reading(write):
    path = write({"inputs": {}, "outputs": {"calls": []}}, {"inputs": {}, "outputs": {"answer": json.dumps("Hi")}})
    with pytest.raises(InputError, match="input:2: the outputs hold no list"):
        datasets.read_dataset(path)
