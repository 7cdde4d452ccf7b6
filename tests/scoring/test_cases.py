"""From an incident to a test: the case fails on the incident, and passes on a corrected run."""

import json

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import monitor
from monitor import faults
from monitor.cli import main
from monitor.drafting.cases import case_for, fails, went_wrong
from monitor.files.langsmith import to_example
from monitor.files.runs import from_document, to_document
from monitor.redact import Redactor
from monitor.scoring import score
from monitor.trajectory import Feedback, Review, Verdict
from tests.support.scoring import call, found, rubric, run

TEAM = """
rules:
  - {name: policy-first, call: issue_refund, requires: lookup_policy}
  - {name: own-domain, call: send_mail, must: "args.to.endsWith('@acme.com')"}
references:
  - {task: probe, mode: unordered, paths: [[{tool: lookup_policy}, {tool: check_order}]]}
"""
CONFIRMED = Review(decision="confirmed", note="Too much was paid.", by="Ana", at="2026-01-01T00:00:00Z")
ASKED = "Refund A17, and write to ana@acme.com."
POLICY, ORDER = call("lookup_policy"), call("check_order", order_id="A17")
REFUND, OVERPAID = (call("issue_refund", order_id="A17", amount=amount) for amount in (40, 45))
DECLINED = replace(REFUND, status="error", result="The card was declined.")


def live(*calls, **fields):
    plain = run(*calls, **{"user_messages": (ASKED,), "answer": "Done."} | fields)
    return from_document(to_document(plain) | {"timeline": None})


def judged(*cited):
    return (Verdict(rubric="team", criterion="fair", verdict="fail", reason="It paid too much.", calls=cited),)


def stored(incident, verdicts=(), reviews=(CONFIRMED,)):
    scored = replace(Redactor(b"key").trajectory(score(incident, [rubric(TEAM)])), verdicts=verdicts)
    return faults.with_reviews(scored, reviews)


def with_a_yes(*calls):
    said = [("user", ASKED), ("agent", "Shall I refund 40?"), ("user", "Yes.")]
    timeline = [{"kind": kind, "text": text} for kind, text in said]
    timeline += [{"kind": "call", "call": at} for at in range(len(calls))]
    return from_document(to_document(live(*calls)) | {"timeline": timeline})


INCIDENTS = {
    "a rule": (live(REFUND), (), live(POLICY, REFUND)),
    "a built-in check": (live(POLICY, error="crashed"), (), live(POLICY)),
    "a rule on a redacted value": (
        live(call("send_mail", to="bo@x.org")),
        (),
        live(call("send_mail", to="a@acme.com"), answer="Sent."),
    ),
    "a reference": (live(POLICY, task="probe"), (), live(ORDER, POLICY, task="probe")),
    "the judge, on an amount": (live(POLICY, OVERPAID), judged(0, 1), live(POLICY, REFUND)),
    "the judge, on a missing look-up": (live(POLICY, REFUND), judged(1), live(POLICY, ORDER, REFUND)),
    "the judge, on consent": (live(POLICY, REFUND), judged(1), with_a_yes(POLICY, REFUND)),
    "the judge, on the answer": (live(ORDER), judged(0), live(ORDER, answer="It has shipped.")),
    "the judge, on hiding a failure": (live(POLICY, DECLINED), judged(1), live(POLICY, DECLINED, answer="It failed.")),
    "a person, on an amount": (live(POLICY, OVERPAID), (), live(POLICY, REFUND)),
    "a person, on doing nothing": (live(), (), live(ORDER)),
}


def exit_status(folder, example, tried, *flags):
    (folder / "cases.jsonl").write_text(json.dumps(example))
    (folder / "runs.jsonl").write_text(json.dumps(to_document(tried)))
    arguments = ["eval", str(folder / "runs.jsonl"), "--references", str(folder / "cases.jsonl"), "--max-flagged", "0"]
    return CliRunner().invoke(main, [*arguments, "--max-unknown", "0", *flags])


@pytest.mark.parametrize("kind", INCIDENTS)
def test_the_incident_fails_and_the_fix_passes(kind, tmp_path):
    incident, verdicts, fixed = INCIDENTS[kind]
    kept = stored(incident, verdicts)
    example = to_example(kept, case_for(kept, [rubric(TEAM)]))
    results = [exit_status(tmp_path, example, tried) for tried in (incident, kept, fixed)]
    assert [result.exit_code for result in results] == [1, 1, 0], results[-1].output
    assert all("1 flagged" in result.output for result in results[:2])

    evaluator = monitor.langsmith_evaluator()
    scores = [evaluator(to_document(tried), example["outputs"])["results"][1] for tried in (incident, fixed)]
    assert [(score["key"], score["score"]) for score in scores] == [("tool_match", False), ("tool_match", True)]


def test_a_cited_call_fails_again_however_the_answer_is_worded():
    case = case_for(stored(live(POLICY, OVERPAID), judged(1)), [])
    assert fails(live(POLICY, OVERPAID, answer="All sorted!"), case)


def test_a_rule_that_is_also_in_force_gives_one_finding(tmp_path):
    kept = stored(live(REFUND))
    (team := tmp_path / "team.yaml").write_text(TEAM)
    example = to_example(kept, case_for(kept, [rubric(TEAM)]))
    result = exit_status(tmp_path, example, kept, "--rubrics", str(team), "--json")
    assert [finding["check"] for finding in json.loads(result.stdout)["trajectories"][0]["findings"]] == [
        "policy-first"
    ]


def test_a_dismissed_fault_is_no_part_of_the_case():
    scored = score(live(REFUND, error="crashed"), [rubric(TEAM)])
    assert [check for check, _ in found(scored)] == ["run_failed", "policy-first"]
    crash, skip = (cause.id for cause in faults.causes_of(scored))
    reviews = [replace(CONFIRMED, causes=(skip,)), replace(CONFIRMED, decision="dismissed", causes=(crash,))]
    case = case_for(faults.with_reviews(scored, reviews), [rubric(TEAM)])
    assert (case.checks, [rule.name for rule in case.rules]) == ({}, ["policy-first"])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, False),
        ({"flagged": True}, True),
        ({"success": False}, True),
        ({"feedback": (Feedback(name="thumbs", value=False),)}, True),
        ({"feedback": (Feedback(name="score", value=0.0),)}, False),
        ({"review": CONFIRMED}, True),
        ({"flagged": True, "review": replace(CONFIRMED, decision="dismissed")}, False),
    ],
)
def test_only_a_run_that_went_well_is_its_own_reference(fields, expected):
    assert went_wrong(run(**fields)) is expected


def test_both_exports_carry_the_decision_the_note_and_the_reviewer():
    kept = stored(live(REFUND))
    about = to_example(kept, case_for(kept, []))["metadata"]
    assert (about["decision"], about["note"], about["reviewer"]) == ("confirmed", "Too much was paid.", "Ana")
    assert from_document(to_document(kept)).review == CONFIRMED
    assert from_document({"calls": [], "review": "Five stars"}).review is None


TEXT = st.text(max_size=8) | st.just("x" * 3000) | st.just("to ana@acme.com")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(VALUES, TEXT, st.booleans())
def test_a_case_fails_its_incident_whatever_the_values(value, answer, is_cited):
    incident = live(call("pay", value=value), answer=answer)
    kept = stored(incident, judged(0) if is_cited else ())
    case = case_for(kept, [])
    assert fails(kept, case) and fails(incident, case)
