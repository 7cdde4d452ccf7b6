import json
import subprocess
import sys
import uuid
from datetime import UTC, datetime

import pytest

import monitor
from tests.support.processes import ROOT, free_port

REFUNDS = ROOT / "rubrics" / "refunds.yaml"
ORDER = {"tool": "check_order", "args": {"order_id": "A17"}}


def refund(amount):
    return {"tool": "issue_refund", "args": {"order_id": "A17", "amount": amount}}


def chat(*calls):
    messages = [{"role": "user", "content": "Refund A17"}]
    for call in calls:
        asked = {
            "id": "1",
            "type": "function",
            "function": {"name": call["tool"], "arguments": json.dumps(call["args"])},
        }
        messages += [
            {"role": "assistant", "tool_calls": [asked]},
            {"role": "tool", "tool_call_id": "1", "content": "ok"},
        ]
    return messages


class AIMessage:
    """Dumps as LangChain's does."""

    def model_dump(self):
        return {"type": "ai", "content": "", "tool_calls": [{"name": "check_order", "args": ORDER["args"], "id": "1"}]}


FORMS = [[ORDER], (ORDER,), {"calls": [ORDER]}, chat(ORDER), {"messages": chat(ORDER)}, [AIMessage()]]


@pytest.mark.parametrize("form", [*FORMS, monitor.evaluate([[ORDER]]).trajectories[0]])
def test_a_run_and_a_reference_may_each_come_in_any_form(form):
    assert monitor.match(form, [ORDER]).matched and monitor.match([ORDER], form).matched
    assert monitor.match(form, [refund(40)]).matched is False


def test_a_match_can_be_asserted_and_an_unknown_one_is_not_true():
    results = [monitor.match([call], [refund(40)]) for call in (refund(40), refund(45), refund(0) | {"args": None})]
    assert [(bool(result), result.matched) for result in results] == [(True, True), (False, False), (False, None)]


def test_a_rubric_that_applies_to_no_run_is_a_warning():
    with pytest.warns(UserWarning, match="refunds applies to none of these runs"):
        monitor.evaluate([[ORDER]], rubrics=REFUNDS)
    with pytest.warns(UserWarning, match="outputs can name their `agent`"):
        monitor.langsmith_evaluator(rubrics=REFUNDS)({"calls": [ORDER]}, {})


def test_match_takes_the_options_of_a_reference():
    run, reference = [refund(45), ORDER], [ORDER, refund(40)]
    assert not monitor.match(run, reference, mode="unordered").matched
    assert monitor.match(run, reference, mode="unordered", args={"issue_refund": "ignore"}).matched
    assert monitor.match(run, reference, mode="unordered", ignore_keys=["amount"]).matched


def test_load_raises_on_an_unreadable_record_unless_asked_to_go_on(tmp_path):
    file, problems = tmp_path / "runs.jsonl", []
    file.write_text(json.dumps({"id": "a", "calls": [ORDER]}) + "\n{oops\n")
    with pytest.raises(monitor.InputError, match=r"runs\.jsonl:2"):
        monitor.load(file)
    assert [run.id for run in monitor.load(str(file), on_problem=problems.append)] == ["a"]
    assert len(problems) == 1


def test_evaluate_applies_rubrics_and_sums_up():
    runs = [{"agent": "support", "task": "t", "messages": chat(*calls)} for calls in ([ORDER], [ORDER, refund(40)])]
    with pytest.warns(UserWarning, match="names lookup_policy, which no run offers or calls|tasks have no run"):
        evaluation = monitor.evaluate(runs, rubrics=REFUNDS)
    assert [finding.check for finding in evaluation.trajectories[1].findings] == ["policy-first"]
    assert (evaluation.summary.pass_k, evaluation.summary.tasks[0].failing) == ({1: 0.5, 2: 0}, ("run-2",))


def test_pass_k_counts_combinations_and_is_no_power_of_the_pass_rate():
    assert monitor.pass_k([[True, True, True, False]], 2) == 0.5
    assert monitor.pass_k({"always": [True] * 4, "never": [False] * 4, "once": [True]}, 4) == 0.5


@pytest.mark.parametrize(
    ("misuse", "says"),
    [
        (lambda: monitor.match([], [], mode="any"), "use one of strict, unordered"),
        (lambda: monitor.match([], [], args={"t": "loose"}), "use one of exact, ignore"),
        (lambda: monitor.match("runs.jsonl", []), "a run is a Trajectory"),
        (lambda: monitor.match([{"tool": "t", "args": object()}], []), "not JSON"),
        (lambda: monitor.evaluate("runs.jsonl"), "evaluate\\(load"),
        (lambda: monitor.pass_k([True, False], 1), "for each task"),
        (lambda: monitor.pass_k([[True]], 2), "at least 2 runs"),
        (lambda: monitor.pass_k([[True]], 0), "k is 0"),
    ],
)
def test_misuse_names_its_remedy(misuse, says):
    with pytest.raises(monitor.InputError, match=says):
        misuse()


@pytest.mark.filterwarnings("ignore:.*is in beta")
def test_langsmith_evaluate_takes_the_evaluator_as_it_is(tmp_path):
    import langsmith
    from langsmith.schemas import Example

    (tmp_path / "shop.yaml").write_text("rules: [{name: small, call: issue_refund, must: args.amount < 42}]")
    examples = [
        Example(
            id=uuid.uuid4(),
            dataset_id=uuid.UUID(int=1),
            created_at=datetime.now(UTC),
            inputs={"amount": amount},
            outputs={"messages": chat(ORDER, refund(40))},
        )
        for amount in (40, 45)
    ]
    rows = langsmith.evaluate(
        lambda inputs: {"messages": chat(refund(inputs["amount"]), ORDER)},
        data=examples,
        evaluators=[monitor.langsmith_evaluator(mode="unordered", rubrics=tmp_path)],
        client=langsmith.Client(
            api_url=f"http://127.0.0.1:{free_port()}", api_key="none", auto_batch_tracing=False, info={}
        ),
        upload_results=False,
    )
    results = {
        row["example"].inputs["amount"]: {r.key: r for r in row["evaluation_results"]["results"]} for row in rows
    }
    assert [result.score for result in results[40].values()] == [True, True, 1, 1, 1]
    assert {key: result.score for key, result in results[45].items()} == {
        "tool_checks": False,
        "tool_match": False,
        "tool_precision": 0.5,
        "tool_recall": 0.5,
        "tool_name_recall": 1,
    }
    assert "amount is 45 but should be 40" in results[45]["tool_match"].comment


def test_an_example_with_no_calls_to_compare_is_checked_but_not_matched():
    checks, match = monitor.langsmith_evaluator()({"calls": [ORDER]}, {"answer": "It cost $40."})["results"]
    assert (checks["score"], match["score"], "hold no list" in match["comment"]) == (True, None, True)


def test_importing_the_package_loads_no_scoring_and_using_it_no_server():
    program = (
        "import sys, monitor; assert 'monitor.scoring' not in sys.modules; from monitor import *; match([], []);"
        "assert not {'litellm', 'redis', 'scipy', 'cel', 'langsmith'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_a_schema_that_the_caller_has_edited_is_read_again():
    tool = {"name": "check_order", "parameters": {"properties": {"order_id": {"title": "To be edited"}}}}
    call = {"tool": "check_order", "args": {"order_id": "ZX9001"}}
    [run] = monitor.evaluate([{"messages": chat(call), "tools": [tool]}]).trajectories
    assert [finding.check for finding in run.findings] == ["ungrounded_argument"]
    run.tools[0].parameters["properties"]["order_id"]["enum"] = ["ZX9001"]
    assert monitor.evaluate([run]).trajectories[0].findings == ()
