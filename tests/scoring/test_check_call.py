"""`monitor.check_call`: the rules, before the call."""

import json
import os
import runpy
import subprocess
import sys

import pytest

import monitor
from tests.support.processes import ROOT

REFUNDS = ROOT / "rubrics" / "refunds.yaml"
POLICY = {"tool": "lookup_policy", "args": {}, "result": "30 days"}
ORDER = {"tool": "check_order", "args": {"order_id": "A17"}, "result": {"total": 40}}


def refund(amount=40, **more):
    return {"tool": "issue_refund", "args": {"order_id": "A17", "amount": amount}, **more}


def check(calls, call, rubrics=REFUNDS, **fields):
    return monitor.check_call({"agent": "support", "calls": calls, **fields}, call, rubrics=rubrics)


@pytest.fixture
def rules(tmp_path):
    def write(*rules):
        (tmp_path / "team.yaml").write_text(f"rules: [{', '.join(rules)}]")
        return tmp_path / "team.yaml"

    return write


@pytest.mark.parametrize(
    ("calls", "call", "broken"),
    [
        ([POLICY, ORDER], refund(), []),
        ([ORDER], refund(), ["policy-first"]),
        ([{**POLICY, "status": "error"}, ORDER], refund(), ["policy-first"]),
        ([POLICY, ORDER], refund(45), ["within-total"]),
        ([POLICY, ORDER, refund(result="done")], refund(), ["one-refund"]),
        ([POLICY, ORDER, refund(error="refused")], refund(), []),
        ([], {"name": "admin_reset", "args": {}}, ["no-admin"]),
        ([refund(result="done")], POLICY, []),
    ],
)
def test_only_the_proposed_call_is_judged(calls, call, broken):
    result = check(calls, call)
    assert [(finding.check, finding.call) for finding in result.findings] == [(name, len(calls)) for name in broken]
    assert (result.allowed, bool(result), bool(result.reason)) == (not broken, not broken, bool(broken))


def test_the_reason_says_what_to_do():
    assert "needs a successful lookup_policy in an earlier step" in check([ORDER], refund()).reason
    assert "args.amount = 45, prior.result.total = 40" in check([POLICY, ORDER], refund(45)).reason


def asking(*calls):
    listed = [{"id": c["id"], "function": {"name": c["tool"], "arguments": json.dumps(c["args"])}} for c in calls]
    return {"role": "assistant", "tool_calls": listed}


def test_a_call_that_the_messages_already_ask_for_counts_once(rules):
    once = rules("{name: once, call: issue_refund, at_most: 1}")
    first, second = refund(id="a"), refund(id="b")
    messages = [{"role": "user", "content": "Refund A17."}, asking(first, second)]
    answers = [monitor.check_call(messages, call, rubrics=once).allowed for call in (first, second, refund())]
    assert answers == [True, False, True]


def test_a_refusal_that_is_marked_as_an_error_leaves_room_for_the_retry(rules):
    once = rules("{name: once, call: issue_refund, at_most: 1}")
    refusal = {"role": "tool", "tool_call_id": "a", "content": "Look up the policy first."}
    histories = [[asking(refund(id="a")), refusal | mark] for mark in ({"is_error": True}, {})]
    assert [monitor.check_call(messages, refund(), rubrics=once).allowed for messages in histories] == [True, False]


def test_a_look_up_in_the_same_step_has_not_been_read():
    both = asking({**POLICY, "id": "a"}, refund(id="b"))
    result = monitor.check_call({"agent": "support", "messages": [both]}, refund(id="b"), rubrics=REFUNDS)
    assert "policy-first" in [finding.check for finding in result.findings]


def test_edited_arguments_are_the_ones_checked(rules):
    small = rules("{name: small, call: issue_refund, must: args.amount < 42}")
    assert monitor.check_call([asking(refund(id="a"))], refund(45, id="a"), rubrics=small).allowed is False


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        ("must: result.ok", None),
        ("must: args.amount < 100 || result.ok", True),
        ("must: args.missing", None),
        ("must: args.missing, severity: note", True),
        ("must: 'false', severity: note", True),
        ("must: 'false', severity: page", False),
        ("then: send_receipt", True),
    ],
)
def test_what_cannot_be_known_yet_is_undecided_and_a_note_refuses_nothing(rules, rule, allowed):
    result = check(
        [], refund(result={"ok": True}), rules(f"{{name: r, call: issue_refund, {rule}}}", "{name: run, must: 'false'}")
    )
    assert (result.allowed, bool(result)) == (allowed, allowed is True)


def test_the_offered_tools_and_their_schemas_are_enforced():
    tools = [{"name": "issue_refund", "parameters": {"properties": {"amount": {"type": "number"}}}}]
    results = [check([POLICY], call, None, tools=tools) for call in (refund(), refund("40"), ORDER)]
    found = [[(finding.check, finding.call) for finding in result.findings] for result in results]
    assert found == [[], [("invalid_arguments", 1)], [("unknown_tool", 1)]]


def test_an_invented_id_is_refused_only_where_a_rubric_says_so(tmp_path):
    (strict := tmp_path / "strict.yaml").write_text("checks: {ungrounded_argument: flag}")
    answers = [
        check([], refund(), rubrics, user_messages=[words]).allowed
        for rubrics, words in ((None, "Refund it."), (strict, "Refund it."), (strict, "Refund A17."))
    ]
    assert answers == [True, False, True]


def test_a_rubric_for_another_agent_is_not_passed_in_silence():
    with pytest.warns(UserWarning, match="give the run its `agent`"):
        monitor.check_call([], refund(), rubrics=REFUNDS)


def test_an_edit_applies_at_once_and_a_broken_one_keeps_the_last_good_version(rules):
    assert check([], refund(), rules("{name: r, forbid: other}")).allowed is True
    assert check([], refund(), rules("{name: r, forbid: issue_refund}")).allowed is False
    with pytest.warns(UserWarning, match="last good version"):
        assert check([], refund(), rules("{name: r, forbd: x}")).allowed is False


@pytest.mark.parametrize(("call", "says"), [("issue_refund", "`call` is a dict"), ({"args": {}}, "names no tool")])
def test_a_bad_call_is_refused(call, says):
    with pytest.raises(monitor.InputError, match=says):
        check([], call)


def test_it_loads_no_server_code():
    server = ["redis", "starlette", "uvicorn", "grpc", "httpx", "litellm", "sqlalchemy", "prometheus_client"]
    server += [
        f"monitor.{name}" for name in ["store", "history", "roles", "web", "runtime", "judge", "metrics", "drift"]
    ]
    program = (
        f"import sys; from monitor import check_call; run = {{'agent': 'support', 'calls': []}};"
        f"assert check_call(run, {refund()}, rubrics={os.fspath(REFUNDS)!r}).allowed is False;"
        f"assert not (loaded := set({server}) & set(sys.modules)), loaded"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_it_agrees_with_eval_on_every_airline_call(shared):
    bench = runpy.run_path(str(ROOT / "bench" / "check_call.py"))
    counts, _ = bench["compare"](list(bench["load"](shared / "runs")))
    assert (counts["calls"], counts["differ"]) == (2040, 0)
    assert counts["refused"] > 50
