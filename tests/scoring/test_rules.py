import pytest
from msgspec.structs import replace

from monitor.dialects.values import CUT as CUT_MARK
from monitor.redact import Redactor
from monitor.rubric import Rule, load_rubrics
from monitor.scoring import call_grades, outcome, rules, score
from monitor.trajectory import Call, Context, Gap, Message
from tests.support.processes import ROOT
from tests.support.scoring import LOST_SPAN, answer, call, found, held_to, rubric, run, undecided

POLICY = call("lookup_policy", topic="refund")
ORDER = call("check_order", {"total": 40}, order_id="A17")
REFUND = call("issue_refund", order_id="A17", amount=40)
FIRST = "call: issue_refund, requires: lookup_policy"
SAME = "call: issue_refund, requires: check_order, same: order_id"
WITHIN = f"{SAME}, must: 'args.amount <= prior.result.total'"
ONCE = "call: issue_refund, at_most: 1"
CUT = Gap(kind="truncated", message="Values are cut.", disables=("rules",))
NO_HISTORY = Context(complete=False)


def failed(original):
    return replace(original, status="error")


@pytest.mark.parametrize(
    ("calls", "fields", "expected"),
    [
        ([POLICY, REFUND], {}, "pass"),
        ([POLICY], {}, "pass"),
        ([REFUND], {}, "fail"),
        ([REFUND, POLICY], {}, "fail"),
        ([failed(POLICY), REFUND], {}, "fail"),
        ([failed(REFUND)], {}, "fail"),
        ([replace(POLICY, step=0), replace(REFUND, step=0)], {}, "fail"),
        ([replace(POLICY, step=0), replace(REFUND, step=1)], {}, "pass"),
        ([REFUND], {"context": Context(calls=(POLICY,))}, "pass"),
        ([POLICY, REFUND], {"context": NO_HISTORY, "gaps": (CUT,)}, "pass"),
        ([REFUND], {"context": NO_HISTORY}, "unknown"),
        ([REFUND], {"gaps": (LOST_SPAN,)}, "unknown"),
        ([REFUND], {"gaps": (CUT,)}, "unknown"),
        ([replace(POLICY, status="unknown"), REFUND], {}, "unknown"),
    ],
)
def test_requires_means_a_successful_call_in_an_earlier_step(calls, fields, expected):
    assert answer(FIRST, *calls, **fields) == expected


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([ORDER, call("check_order", order_id="B2"), REFUND], "pass"),
        ([call("check_order", order_id="B2"), REFUND], "fail"),
        ([replace(ORDER, args=None), REFUND], "unknown"),
        ([ORDER, replace(REFUND, args=None)], "unknown"),
        ([replace(REFUND, args=None)], "fail"),
        ([ORDER, Call(tool="issue_refund", malformed_args="{")], "fail"),
    ],
)
def test_same_ties_the_two_calls_together(calls, expected):
    assert answer(SAME, *calls) == expected


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        (SAME.replace("order_id", "orderid"), "it has no argument orderid"),
        (WITHIN.replace("total", "totl"), "there is no prior.result.totl"),
        (WITHIN.replace("amount", "amount * 1.1"), "wrap each in double()"),
    ],
)
def test_a_slip_in_a_rule_is_no_pass_and_is_named(rule, says):
    scored = held_to(rule, ORDER, REFUND)
    assert outcome(scored) is None
    assert says in next(item.reason for item in scored.undecided if item.check == "rule")


@pytest.mark.parametrize(
    ("calls", "fields", "expected"),
    [
        ([ORDER, REFUND], {}, "pass"),
        ([ORDER, call("issue_refund", order_id="A17", amount=40.5)], {}, "fail"),
        ([ORDER, replace(ORDER, result={"total": 10}), REFUND], {}, "fail"),
        ([REFUND], {"context": Context(calls=(replace(ORDER, result={"total": 10}),))}, "fail"),
        ([REFUND], {}, "unknown"),
        ([replace(ORDER, result=None), REFUND], {}, "unknown"),
        ([replace(ORDER, result="Shipped"), REFUND], {}, "unknown"),
        ([ORDER, call("issue_refund", order_id="A17", amount="45")], {}, "unknown"),
        ([replace(ORDER, result={"total": 1}), REFUND], {"gaps": (CUT,)}, "unknown"),
        ([replace(ORDER, result={"total": 1}), replace(ORDER, status="unknown"), REFUND], {}, "unknown"),
        ([replace(ORDER, result={"total": 1}), replace(ORDER, args=None), REFUND], {}, "unknown"),
    ],
)
def test_a_condition_reads_the_latest_prior_call(calls, fields, expected):
    assert answer(WITHIN, *calls, **fields) == expected


@pytest.mark.parametrize(
    ("rule", "calls", "fields", "expected"),
    [
        (ONCE, [REFUND, REFUND], {}, "fail"),
        (ONCE, [failed(REFUND), REFUND], {}, "pass"),
        (ONCE, [replace(REFUND, status="interrupted"), REFUND], {}, "pass"),
        (ONCE, [replace(REFUND, step=0)] * 2, {}, "fail"),
        (ONCE, [REFUND], {"context": Context(calls=(REFUND,))}, "pass"),
        (ONCE, [REFUND], {"context": NO_HISTORY}, "pass"),
        (ONCE, [REFUND], {"gaps": (LOST_SPAN,)}, "unknown"),
        (ONCE, [REFUND, REFUND], {"gaps": (LOST_SPAN,)}, "fail"),
        (f"{ONCE}, per: conversation", [REFUND], {"context": Context(calls=(REFUND,))}, "fail"),
        (f"{ONCE}, per: conversation", [POLICY], {"context": Context(calls=(REFUND, REFUND))}, "pass"),
        (f"{ONCE}, per: conversation", [REFUND], {"context": NO_HISTORY}, "unknown"),
        (f"{ONCE}, same: order_id", [REFUND, call("issue_refund", order_id="B2")], {}, "pass"),
        (f"{ONCE}, same: order_id", [REFUND, replace(REFUND, args=None)], {}, "unknown"),
        ("forbid: 'admin_*'", [call("admin_reset")], {"gaps": (CUT, LOST_SPAN)}, "fail"),
        ("forbid: 'admin_*'", [POLICY], {"context": Context(calls=(call("admin_reset"),))}, "pass"),
        ("forbid: 'admin_*'", [POLICY], {"gaps": (LOST_SPAN,)}, "unknown"),
    ],
)
def test_limits_and_bans(rule, calls, fields, expected):
    assert answer(rule, *calls, **fields) == expected


@pytest.mark.parametrize(
    ("must", "fields", "expected"),
    [
        ("status == 'ok' && result == 'done'", {}, "pass"),
        ("earlier.map(c, c.tool) == ['check_order']", {}, "pass"),
        ("sum(earlier.map(c, c.result.total)) < args.amount", {}, "fail"),
        ("earlier.exists(c, c.tool == 'approve')", {"context": NO_HISTORY}, "unknown"),
        ("args.amount < 50 || earlier.exists(c, c.tool == 'approve')", {"context": NO_HISTORY}, "pass"),
        ("user_message.lowerAscii().contains('refund')", {}, "pass"),
        ("user_message.matches('(?i)^yes')", {"user_messages": ()}, "unknown"),
        ("now == timestamp('2024-05-15T20:00:02Z')", {"started": "2024-05-15T20:00:00.000000Z"}, "pass"),
        ("now > timestamp('2024-01-01T00:00:00Z')", {}, "unknown"),
        ("args.reason == null", {}, "unknown"),
        ("has(args.reason)", {}, "fail"),
        ("args.amount / 0 == 1", {}, "unknown"),
        ("args.amount", {}, "unknown"),
    ],
)
def test_what_a_condition_can_read(must, fields, expected):
    assert answer(f'call: issue_refund, must: "{must}"', ORDER, replace(REFUND, offset_seconds=2), **fields) == expected


def test_user_message_is_the_one_before_the_call():
    said = [Message(kind="user", text=text) for text in ("refund it", "yes")]
    messages = (said[0], Message(kind="call", call=0), said[1], Message(kind="call", call=1))
    rule = "call: issue_refund, must: \"user_message == 'yes'\""
    assert found(held_to(rule, REFUND, REFUND, messages=messages, user_messages=("refund it", "yes")), "rule") == [0]


def test_a_result_that_was_cut_short_proves_nothing():
    rule = "call: t, must: \"result.contains('approved')\""
    assert answer(rule, call("t", "The request is")) == "fail"
    assert answer(rule, call("t", f"The request is{CUT_MARK}")) == "unknown"


def test_a_condition_that_does_not_read_prior_leaves_requires_in_force():
    assert answer(f"{FIRST}, must: 'args.amount < 100'", REFUND) == "fail"


def test_lists_and_work_are_capped(monkeypatch):
    rule = "call: t, must: 'args.items.all(a, args.items.all(b, a == b))'"
    assert "more than 1,000 items" in held_to(rule, call("t", items=[1] * 1001)).undecided[-1].reason
    monkeypatch.setattr(rules, "MOST_WORK", 6000)
    assert undecided(held_to(rule, *[call("t", items=[1] * 50)] * 4), "rule") == [2, 3]


def test_a_finding_names_the_call_and_what_was_expected():
    refunds = load_rubrics(ROOT / "rubrics" / "refunds.yaml")
    calls = (
        ORDER,
        call("issue_refund", order_id="A17", amount=45),
        REFUND,
        call("issue_refund", order_id="B2", amount=1),
    )
    scored = score(run(*calls, user_messages=("A17 and B2",)), refunds)
    messages = {(finding.check, finding.call): finding.message for finding in scored.findings}
    assert list(messages) == [
        *(("policy-first", at) for at in (1, 2, 3)),
        ("same-order", 3),
        ("within-total", 1),
        ("one-refund", 2),
    ]
    assert 'needs a successful check_order with order_id = "B2" in an earlier step' in messages["same-order", 3]
    assert messages["within-total", 1].startswith("A refund may not exceed the order's total.")
    assert "args.amount = 45, prior.result.total = 40" in messages["within-total", 1]
    assert "must satisfy `args.amount <= prior.result.total`" in held_to(WITHIN, *calls).findings[-1].message
    assert "at most once per conversation; this makes 2" in messages["one-refund", 2]
    assert call_grades(scored)["checks"][1:] == ("fail",) * 3


@pytest.mark.parametrize("demand", ["requires: verify, same: password", "must: 'size(args.password) > 8'"])
def test_a_quoted_argument_is_redacted_by_its_key(demand):
    rules = [rubric(f"rules: [{{name: rule, call: login, {demand}}}]")]
    scored = score(run(call("login", password="hunter")), rules, redact=Redactor(b"key").value)
    assert "hunter" not in scored.findings[0].message


def test_rules_give_the_outcome_of_a_run_with_no_reference():
    assert outcome(held_to(FIRST, POLICY, REFUND)) is True
    assert outcome(held_to(FIRST, REFUND)) is False
    assert outcome(held_to(FIRST, REFUND, context=NO_HISTORY)) is None
    assert outcome(held_to(f"{FIRST}, severity: note", REFUND)) is True
    assert outcome(held_to(FIRST, REFUND, success=True)) is True


def test_a_rule_that_pages_gives_a_finding_that_flags():
    team = rubric("owner: '@dba'\nrules: [{name: no-drop, forbid: drop_table, severity: page}]")
    scored = score(run(call("drop_table")), [team])
    assert (team.owner, team.rules[0].severity) == ("@dba", "page")
    assert (scored.findings[0].severity, scored.flagged) == ("flag", True)


@pytest.mark.parametrize(
    "must",
    [
        "earlier.exists(c, c.tool == 'a' && c.result == 2 || c.tool == \"b\")",
        "earlier.exists(c, c.tool == 'a' && c.result == 2 || c.result == 2)",
        "earlier.exists(c, c.tool == 'a' && (c.result == 2 || false) ? false : c.tool == 'b')",
        "earlier.exists(c, c.tool == 'a' == false)",
        "earlier.exists(c, c.tool == '' + 'b')",
        r"earlier.exists(c, c.tool == '\x62')",
        "earlier.exists(c, c.tool == 'a') && size(earlier) == 2",
        "earlier.exists(c, c.tool == 'a' && earlier.exists(d, c.tool == 'a' && d.result == 2))",
        "!earlier.all(c, c.tool == 'a')",
    ],
)
def test_earlier_holds_every_call_that_could_matter(must):
    assert answer(Rule(name="rule", call=("pay",), must=must), call("a", 1), call("b", 2), call("pay")) == "pass"


def test_a_long_run_is_decided_where_the_condition_names_the_tool_that_it_seeks():
    rule = Rule(name="rule", call=("pay",), must="earlier.exists(c, c.tool == 'ask' && c.result == 'yes')")
    assert answer(rule, call("ask", "no"), *[call("read", "text")] * 2000, call("pay")) == "fail"
