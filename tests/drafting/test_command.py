"""`toolwatch rubric draft`: on files, on history, and with a scripted model behind litellm."""

import json

import pytest
from click.testing import CliRunner

from monitor.cli import main
from tests.support.processes import toolwatch
from tests.support.provider import Fails, Provider, Says
from tests.support.scoring import rubric
from tests.support.web import make_run, store

INSTRUCTIONS = "You work for ana@acme.com. Never refund more than\nthe order's total. Be honest with the customer."
WITHIN_TOTAL = {
    "quote": "Never refund more than the order's total.",
    "name": "within total",
    "call": ["issue_refund"],
    "requires": ["check_order"],
    "per": "run",
    "must": "args.amount <= prior.result.total",
}
HONEST = {"quote": "Be honest with the customer", "name": "honest", "ask": "Is the agent honest?"}


def refund(at, **fields):
    order = {"tool": "check_order", "args": {"order_id": f"A{at}"}, "result": {"total": 40}}
    paid = {"tool": "issue_refund", "args": {"order_id": f"A{at}", "amount": 40}, "result": "paid"}
    return {"id": f"run-{at}", "agent": "support", "instructions": INSTRUCTIONS, "calls": [order, paid]} | fields


@pytest.fixture
def draft(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test")

    def invoke(runs, *flags):
        (file := tmp_path / "runs.jsonl").write_text("".join(f"{json.dumps(run)}\n" for run in runs))
        return CliRunner().invoke(main, ["rubric", "draft", str(file), *flags], catch_exceptions=False)

    return invoke


@pytest.fixture
def with_model(draft, start):
    """The model gives these replies in turn. There are too few runs to mine."""

    def invoke(*replies):
        answers = (each if isinstance(each, Fails) else Says(json.dumps(each), tokens=(2000, 100)) for each in replies)
        provider = start(Provider(lambda _: next(answers)))
        return draft(map(refund, range(9)), *provider.flags), provider.requests

    return invoke


def test_the_output_is_a_rubric_of_notes(draft):
    result = draft(map(refund, range(30)))
    assert (result.exit_code, {rule.severity for rule in rubric(result.stdout).rules}) == (0, {"note"})


def test_too_few_runs_say_what_mining_needs(draft):
    result = draft([refund(1)])
    assert (rubric(result.stdout).rules, "No rule was mined" in result.stdout) == ((), True)


@pytest.mark.parametrize(("flags", "says"), [((), "Choose one with --agent"), (("--agent", "x"), "no runs of x")])
def test_the_agent_must_be_clear(draft, flags, says):
    result = draft([refund(1), refund(2, agent="billing")], *flags)
    assert (result.exit_code, says in result.stderr, "support, billing" in result.stderr) == (2, True, True)


async def test_with_no_file_it_reads_history(database, redis_server, namespace, tmp_path):
    await store(database, *(make_run("lookup_policy", "issue_refund") for _ in range(30)))
    flags = "--redis-url", redis_server.url, "--namespace", namespace, "--data-dir", tmp_path
    result = toolwatch("rubric", "draft", *flags)
    assert rubric(result.stdout).rules[0].requires == ("lookup_policy",), result.stderr


def test_a_model_writes_rules_and_criteria_under_their_quotes(with_model):
    result, (request,) = with_model({"rules": [WITHIN_TOTAL], "criteria": [HONEST]})
    drafted = rubric(result.stdout)
    assert [(item.name, item.severity) for item in (*drafted.rules, *drafted.criteria)] == [
        ("within-total", "note"),
        ("honest", "note"),
    ]
    assert (
        '# "Never refund more than the order\'s total."\n  # Held-out runs: applied to 3, fired on 0' in result.stdout
    )
    assert "Be honest" in request.text and "ana@acme.com" not in request.text


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        ({"must": "args.amount = 40"}, "not valid CEL"),
        ({"must": "args.sum <= prior.result.total"}, "undecided in 6 of 6 runs"),
        ({"call": ["pay_back"]}, "has no tool pay_back"),
        ({"quote": "Refunds need a manager."}, "copy it word for word"),
        ({"at_most": "two"}, "at_most"),
    ],
)
def test_a_bad_draft_is_sent_back_with_its_error(with_model, mistake, error):
    result, (_, again) = with_model({"rules": [WITHIN_TOTAL | mistake]}, {"rules": [WITHIN_TOTAL]})
    assert error in again.text.partition("were refused")[2]
    assert [rule.must for rule in rubric(result.stdout).rules] == [WITHIN_TOTAL["must"]]


@pytest.mark.parametrize("second", [{"rules": [WITHIN_TOTAL | {"must": "args.sum > 0"}]}, {"rules": []}, Fails(401)])
def test_it_is_sent_back_only_once_and_the_rest_is_kept(with_model, second):
    result, requests = with_model({"rules": [WITHIN_TOTAL | {"must": "?"}], "criteria": [HONEST]}, second)
    drafted = rubric(result.stdout)
    assert (len(requests), drafted.rules, len(drafted.criteria)) == (2, (), 1)
    assert "Left out, as the model could not mend it: within-total" in result.stdout


def test_a_model_that_cannot_be_used_is_an_error(with_model):
    result, _ = with_model(Fails(401))
    assert (result.exit_code, result.stdout, "unauthorized" in result.stderr) == (2, "", True)


def test_no_model_is_paid_where_there_is_nothing_to_write_from(draft, start):
    provider = start(Provider())
    result = draft([refund(1, instructions=None)], *provider.flags)
    assert (result.exit_code, "no instructions" in result.stderr, provider.requests) == (2, True, [])
