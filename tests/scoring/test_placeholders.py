"""A redacted run gets the answer that the real one got, or none."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.redact import Redactor
from monitor.rubric import Rubric, Rule
from monitor.scoring import score
from monitor.trajectory import Context, ExpectedCall, Message, Tool
from tests.support.scoring import answer, call, found, run, undecided

REDACTOR = Redactor(b"key")
ANA, BOB = "ana@acme.com", "bob@other.org"


def rule(must):
    return Rule(name="rule", call=("send",), must=must)


def answers(must, **args):
    """Live; stored, with the key; and exported, without it."""
    live, stored = call("send", **args), call("send", **REDACTOR.value(args))
    return (
        answer(rule(must), live),
        answer(rule(must), stored, stands_for=REDACTOR.stands_for),
        answer(rule(must), stored),
    )


@pytest.mark.parametrize(
    ("must", "expected"),
    [
        ("args.to.endsWith('@acme.com')", "pass unknown unknown"),
        ("!args.to.contains('email')", "pass unknown unknown"),
        ("args.to.matches('^[^@]*$')", "fail unknown unknown"),
        ("size(args.to) == 12 && args.to.size() == 12", "pass unknown unknown"),
        ("args.to.split('@')[1] == 'acme.com'", "pass unknown unknown"),
        ("args.to < 'b'", "pass unknown unknown"),
        ("args.to == 'ana@acme.com'", "pass pass unknown"),
        ("args.to.lowerAscii() != 'bob@other.org'", "pass pass unknown"),
        ("args.to in ['bob@other.org', 'ana@acme.com']", "pass pass unknown"),
        ("args.to == args.cc[0] && args.to != args.cc[1] && args.to in args.cc", "pass pass pass"),
        ("args.to != '' && args.to != 'nobody' && args.to != null", "pass pass pass"),
        ("args.password == 'hunter22'", "pass pass unknown"),
        ("args.password.upperAscii() == 'HUNTER22'", "pass unknown unknown"),
        ("args.to.endsWith('@acme.com') || size(args.cc) == 2", "pass pass pass"),
        ("size(args.to) > 3 && args.n > 1", "fail fail fail"),
        ("args.body.startsWith('Yes') && args.body.matches('(?i)^yes') && args.body.endsWith('now')", "pass pass pass"),
        ("args.body.startsWith('No')", "fail fail fail"),
        ("args.body.matches('to $')", "fail unknown unknown"),
        ("args.body.contains(args.to)", "pass pass pass"),
        ("[args.to, 'yes'].exists(text, text.matches('^yes'))", "pass pass pass"),
        ("(args.n > 0 ? {'a': args.to} : {}) == {'a': args.cc[0]} // it's (the) same", "pass pass pass"),
    ],
)
def test_only_equality_sees_through_a_placeholder(must, expected):
    args = {"to": ANA, "cc": [ANA, BOB], "password": "hunter22", "n": 1, "body": f"Yes, write to {ANA} now"}
    assert " ".join(answers(must, **args)) == expected


TEXTS = st.lists(st.sampled_from([ANA, BOB, "yes", "acme", "email", "<"]), max_size=3).map(" ".join)
TERMS = st.sampled_from(["args.a", "args.b", "args.a.upperAscii()", "args.b.trim()", "(args.a + args.b)"]) | TEXTS.map(
    repr
)
QUESTIONS = st.builds(
    str.format,
    st.sampled_from(
        [
            *("{} == {}", "{} != {}", "{} <= {}", "{} in [{}, 'yes']", "size({}) > size({})", "{}.indexOf({}) == 0"),
            *(
                "{}.contains({})",
                "{}.startsWith({})",
                "{}.endsWith({})",
                "{}.matches({})",
                "{}.matches('^' + {} + '$')",
            ),
        ]
    ),
    TERMS,
    TERMS,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.builds(str.format, st.sampled_from(["{} && {}", "!({}) || {}"]), QUESTIONS, QUESTIONS), TEXTS, TEXTS)
def test_redaction_never_changes_an_answer(must, a, b):
    live, *redacted = answers(must, a=a, b=b)
    assert live != "unknown"
    assert set(redacted) <= {live, "unknown"}


@pytest.mark.parametrize(("to", "expected"), [(ANA, ["once"]), (BOB, ["looked-up", "own", "ungrounded_argument"])])
def test_a_live_value_is_compared_with_a_remembered_one(to, expected):
    earlier = run(call("find", {"email": ANA}, to=ANA), call("send", to=ANA))
    remembered = Context(messages=(Message(kind="user", text="Hello"),), calls=REDACTOR.trajectory(earlier).calls)
    rules = (
        Rule(name="looked-up", call=("send",), requires=("find",), same=("to",)),
        Rule(name="once", call=("send",), same=("to",), at_most=1, per="conversation"),
        Rule(name="own", call=("send",), requires=("find",), must="args.to == prior.result.email"),
    )
    live = run(call("send", to=to), context=remembered)
    scored = score(live, [Rubric(name="mail", rules=rules)], stands_for=REDACTOR.stands_for)
    assert sorted(check for check, _ in found(scored)) == expected


def test_a_placeholder_breaks_no_schema_and_no_reference():
    tools = (Tool(name="send", parameters={"properties": {"to": {"pattern": "@"}}}),)
    reference = (ExpectedCall(tool="send", args={"to": ANA, "n": 1}),)
    exported = REDACTOR.value(ANA)
    scored = score(run(call("send", to=exported, n=1), tools=tools, reference=reference), ())
    assert (scored.flagged, undecided(scored, "invalid_arguments"), scored.match.matched) == (False, [0], None)
    assert score(run(call("send", to=exported, n=2), reference=reference), ()).match.matched is False
