"""What is mined from runs, and what is not."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from monitor.drafting.draft import Draft, exact, to_yaml
from monitor.drafting.mining import MOST_RULES, changes_something, mine
from monitor.drafting.rubric import draft_against, draft_rubric
from monitor.drafting.trial import hold_out, try_rule
from monitor.rubric import Rule
from monitor.scoring import score
from tests.support.scoring import call, rubric, run


def refunds(count, *, careless=0, **fields):
    """The first few skip the policy."""
    return [refund(at, reads_policy=at >= careless, **fields) for at in range(count)]


def refund(at, *, reads_policy=True, order=None, card=None, times=1, **fields):
    found = call("get_order", {"cards": [{"id": f"card-{at}"}]}, order_id=f"A{at}")
    paid = call("issue_refund", order_id=order or f"A{at}", card_id=card or f"card-{at}", note="as asked")
    return run(*[call("lookup_policy")] * reads_policy, found, *[paid] * times, id=f"run-{at}", **fields)


def broken_by(incident, runs):
    return [draft.item.name for draft in mine(runs) if try_rule(draft.item, [incident]).fired]


@pytest.mark.parametrize(
    ("fault", "rules"),
    [
        ({}, []),
        ({"reads_policy": False}, ["lookup-policy-before-issue-refund"]),
        ({"order": "B7"}, ["get-order-before-issue-refund"]),
        ({"card": "card-3"}, ["issue-refund-known-card-id"]),
        ({"times": 2}, ["issue-refund-once"]),
    ],
)
def test_each_kind_of_fault_breaks_one_mined_rule(fault, rules):
    assert broken_by(refund(99, **fault), refunds(30)) == rules


@pytest.mark.parametrize(("runs", "careless", "is_mined"), [(100, 5, True), (100, 15, False), (14, 0, False)])
def test_a_rule_must_nearly_always_hold_in_enough_runs(runs, careless, is_mined):
    assert bool(broken_by(refund(999, reads_policy=False), refunds(runs, careless=careless))) is is_mined


def test_under_the_cap_every_tool_gets_a_rule():
    writes = [call(f"update_{letter}") for letter in "abcdefghijklmnopqrst"]
    drafts = mine([run(call("get_order"), *writes)] * 15)
    assert (len(drafts), len({draft.item.call for draft in drafts})) == (MOST_RULES, len(writes))


@pytest.mark.parametrize(
    ("tool", "changes"),
    [("issue_refund", True), ("crm.getOrder", False), ("add_to_list", True), ("list_updates", False), ("pay", True)],
)
def test_the_first_known_verb_says_whether_a_tool_changes_something(tool, changes):
    assert changes_something(tool) is changes


@pytest.mark.parametrize("key", ["task", "conversation_id"])
def test_no_task_or_conversation_is_on_both_sides(key):
    seen, held_out = hold_out([run(id=str(at), **{key: f"group-{at % 9}"}) for at in range(45)])
    assert (len(seen), len(held_out)) == (30, 15)
    assert {getattr(each, key) for each in seen}.isdisjoint(getattr(each, key) for each in held_out)


def test_held_out_runs_are_counted_and_never_written_from():
    runs = refunds(60)
    careless = {each.id for each in hold_out(runs)[1]}
    runs = [refund(at, reads_policy=False, success=at % 2 == 0) if r.id in careless else r for at, r in enumerate(runs)]
    failed = sum(each.success is False for each in runs)
    assert (
        "  # Mined: it held in 40 of 40 runs.\n"
        "  # Held-out runs: applied to 20, fired on 20, undecided on 0.\n"
        f"  # Where it fired: {failed} failed, {20 - failed} succeeded.\n"
        "  - name: lookup-policy-before-issue-refund\n"
    ) in draft_rubric("support", runs)


def test_a_rule_in_force_is_not_drafted_again():
    in_force = rubric("rules: [{name: policy-first, call: issue_refund, requires: lookup_policy, severity: page}]")
    rules = rubric(draft_rubric("support", refunds(30), in_force=[in_force])).rules
    assert [rule.requires for rule in rules if rule.requires] == [("get_order",)]


@pytest.mark.parametrize(
    "name", ["a*b[0]", "Acme, Inc", "yes", "007", "x: y # z", "two\nlines: 1", "\x1b[2Jé\u2028", "- " * 60]
)
def test_names_from_a_trace_stay_names(name):
    runs = [run(call("get_order"), call(name), id=str(at), agent=name) for at in range(30)]
    text = draft_rubric(name, runs)
    drafted = rubric(text)
    assert drafted.applies(runs[0]) and not drafted.applies(run(agent="axb0"))
    assert [try_rule(rule, runs).held for rule in drafted.rules] == [30, 30]
    assert text.replace("\n", "").isprintable()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text(" a#:'\"\\é-\n,", max_size=12), max_size=12).map(" ".join))
def test_folding_a_long_condition_does_not_change_it(words):
    rule = Rule(name="long", call=exact(f"t{words}"), must=f"args.text == {json.dumps(words)}", severity="note")
    assert rubric(to_yaml("support", [Draft(rule, words)])).rules == (rule,)


def test_an_incident_gets_only_the_rules_that_it_breaks_from_the_runs_that_keep_them():
    incident = refund(99, reads_policy=False)
    text = draft_against([incident], [("of 2.0", refunds(30, careless=15)), ("of 1.0", refunds(30))])
    assert [rule.name for rule in rubric(text).rules] == ["lookup-policy-before-issue-refund"]
    assert "20 runs of 1.0" in text


def test_an_incident_that_breaks_no_habit_gets_a_rule_against_repeating_it():
    incident = replace(refund(99), answer="I paid it twice.")
    (rule,) = rubric(draft_against([incident], [("of 1.0", refunds(30))])).rules
    assert [try_rule(rule, runs).fired for runs in ([incident], refunds(30, answer="Paid."))] == [1, 0]


def test_a_rule_that_few_of_a_problems_runs_break_is_not_offered_for_it():
    incidents = [refund(90 + at, reads_policy=at > 0, answer="I paid it twice.") for at in range(5)]
    (rule,) = rubric(draft_against(incidents, [("of 1.0", refunds(30))])).rules
    assert rule.name.startswith("not-again")


def test_examples_that_never_call_a_rules_tool_do_not_count_against_it():
    incidents = [*(run(id=f"chat-{at}") for at in range(3)), *(refund(90 + at, reads_policy=False) for at in range(2))]
    (rule,) = rubric(draft_against(incidents, [("of 1.0", refunds(30))])).rules
    assert rule.name == "lookup-policy-before-issue-refund"


def test_a_draft_says_what_flags_its_incident_already():
    incident = score(refund(99), [rubric("rules: [{name: no-refunds, forbid: issue_refund}]")])
    assert draft_against([incident], [("of 1.0", refunds(30))]).startswith("# Flagged already, by no-refunds.")
    assert "already" not in draft_against([refund(99)], [("of 1.0", refunds(30))])
