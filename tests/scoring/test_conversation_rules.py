"""Rules about approvals, consent, what follows a call, and the whole run."""

import pytest
from msgspec.structs import replace

from monitor.errors import InputError
from monitor.trajectory import Context, Message
from tests.support.scoring import LOST_SPAN, answer, call, found, held_to, rubric

LOCK, UNLOCK = call("lock", table="a"), call("unlock", table="a")
SEND = call("send")
PAUSED = replace(SEND, status="interrupted", result=None)
REJECTED = replace(SEND, status="error", approval="rejected")
NO_HISTORY = Context(complete=False)


@pytest.mark.parametrize(
    ("calls", "fields", "expected"),
    [
        ([LOCK, UNLOCK], {}, "pass"),
        ([LOCK, LOCK, UNLOCK], {"context": NO_HISTORY}, "pass"),
        ([replace(LOCK, status="error")], {}, "pass"),
        ([LOCK], {"context": NO_HISTORY}, "fail"),
        ([UNLOCK, LOCK], {}, "fail"),
        ([LOCK, UNLOCK, LOCK], {}, "fail"),
        ([LOCK, call("unlock", table="b")], {}, "fail"),
        ([LOCK, replace(UNLOCK, status="error")], {}, "fail"),
        ([replace(LOCK, step=0), replace(UNLOCK, step=0)], {}, "fail"),
        ([LOCK, replace(UNLOCK, status="unknown")], {}, "unknown"),
        ([LOCK, replace(UNLOCK, args=None)], {}, "unknown"),
        ([replace(LOCK, args=None), UNLOCK], {}, "unknown"),
        ([LOCK, PAUSED], {}, "unknown"),
        ([LOCK], {"gaps": (LOST_SPAN,)}, "unknown"),
    ],
)
def test_then_means_a_successful_call_in_a_later_step(calls, fields, expected):
    assert answer("call: lock, then: unlock, same: table", *calls, **fields) == expected


@pytest.mark.parametrize(
    ("must", "calls", "fields", "expected"),
    [
        ("approval == 'approved'", [replace(SEND, approval="approved")], {"context": NO_HISTORY}, "pass"),
        ("approval == 'approved'", [replace(SEND, approval="edited")], {}, "fail"),
        ("approval != null", [SEND], {}, "fail"),
        ("approval != null", [SEND], {"context": NO_HISTORY}, "unknown"),
        ("approval != null", [PAUSED], {}, "unknown"),
        ("size(rejected) == 0", [REJECTED], {}, "pass"),
        ("size(rejected) == 0", [REJECTED, SEND], {}, "fail"),
        ("!rejected.exists(c, c.tool == 'send')", [SEND], {"context": Context(calls=(REJECTED,))}, "fail"),
        ("size(rejected) == 0", [SEND], {"context": NO_HISTORY}, "unknown"),
        ("size(messages) == 1", [SEND], {}, "pass"),
        ("size(messages) == 1", [SEND], {"context": NO_HISTORY}, "unknown"),
        ("size(messages) == 1", [SEND], {"user_messages": ()}, "unknown"),
        ("earlier.all(run, run.tool == 'lock')", [LOCK, SEND], {}, "pass"),
    ],
)
def test_a_condition_reads_decisions_and_messages(must, calls, fields, expected):
    assert answer(f'call: send, must: "{must}"', *calls, **fields) == expected


def test_messages_are_those_before_the_call_each_with_what_it_answers():
    asked = Context(messages=(Message(kind="user", text="Hi"), Message(kind="agent", text="Send it?")))
    messages = (Message(kind="call", call=0), Message(kind="user", text="yes"), Message(kind="call", call=1))
    rule = "call: send, must: \"messages.exists(m, m.role == 'user' && m.text == 'yes' && m.previous == 'Send it?')\""
    assert found(held_to(rule, SEND, SEND, context=asked, messages=messages), "rule") == [0]


@pytest.mark.parametrize(
    ("must", "fields", "expected"),
    [
        ("size(run.calls) <= 1", {}, "fail"),
        ("size(run.calls) <= 2", {"gaps": (LOST_SPAN,)}, "unknown"),
        ("run.answer.contains('sent')", {"answer": "It is sent.", "gaps": (LOST_SPAN,)}, "pass"),
        ("run.answer.contains('sent')", {}, "unknown"),
        ("run.input_tokens + run.output_tokens < 100", {"input_tokens": 90, "output_tokens": 20}, "fail"),
        ("run.duration_seconds < 30", {"duration_seconds": 2.5}, "pass"),
        ("earlier.map(c, c.tool) == ['lock', 'send']", {}, "pass"),
    ],
)
def test_a_rule_with_no_tool_is_about_the_whole_run(must, fields, expected):
    assert answer(f'must: "{must}"', LOCK, SEND, **fields) == expected


def test_a_finding_on_the_whole_run_quotes_the_figure():
    (finding,) = held_to("must: run.duration_seconds < 30", duration_seconds=41).findings
    assert finding.call is None
    assert finding.message == "The run must satisfy `run.duration_seconds < 30`; here run.duration_seconds = 41."


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ("must: args.n > 1", "names no tool, but reads `args`"),
        ("call: t, must: size(run.calls) > 1", "remove `call`"),
        ("must: run.tokens > 1", "`tokens` is not a known field of `run`"),
        ("then: t", "names no tool"),
    ],
)
def test_a_rule_that_mixes_the_call_and_the_run_is_refused(rule, says):
    with pytest.raises(InputError, match=says):
        rubric(f"rules: [{{name: rule, {rule}}}]")


@pytest.mark.parametrize(
    "must",
    [
        "args.s.trim().upperAscii() == 'A,B'",
        "args.s.trim().split(',').join('+') == 'a+b'",
        "args.s.replace(',', '').substring(1, 3) == 'ab'",
        "args.s.indexOf(' ') == 0 && args.s.lastIndexOf(' ') == 4 && args.s.charAt(1) == 'a'",
        "'sí'.matches(r'^\\w+$') && 1.5e-3 < 1 && 'a' in ['a']",
    ],
)
def test_the_usual_string_functions(must):
    (rule,) = rubric(f"rules:\n- name: rule\n  call: t\n  must: >\n    {must}").rules
    assert answer(rule, call("t", s=" a,b ")) == "pass"
