"""Runs the examples in docs/rubrics.md and docs/evaluating.md, and holds their tables to the code."""

import inspect
import re
import shlex
from pathlib import Path
from typing import get_args

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import monitor
from monitor.cli import main
from monitor.rubric import AppliesTo, Criterion, Reference, Rubric, Rule
from monitor.rubric.records import Check
from monitor.scoring import CHECKS, outcome, score
from tests.support.processes import ROOT
from tests.support.scoring import call, found, rubric, run, undecided

RUBRICS, EVALUATING = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("rubrics.md", "evaluating.md"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def example(rule):
    (block,) = (block for block in blocks(RUBRICS, "yaml") if f"name: {rule}" in block)
    return block


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs.jsonl").write_text(*blocks(EVALUATING, "json"))
    Path("shop.yaml").write_text(*blocks(EVALUATING, "yaml"))


def test_the_gate_prints_what_the_manual_shows(example_files):
    result = CliRunner().invoke(main, shlex.split(*blocks(EVALUATING, "sh"))[1:])
    (shown,) = blocks(EVALUATING, "text")
    assert [line for line in shown.splitlines() if line not in result.stdout.splitlines()] == []
    assert (result.exit_code, result.stderr, Path("report.xml").exists()) == (1, "", True)


def test_the_python_examples_hold(example_files):
    names = {}
    exec("".join(blocks(EVALUATING, "python")), names)
    assert {"summary", "scores"} <= names.keys()


def test_the_api_is_listed_with_its_parameters():
    for function in filter(inspect.isfunction, (getattr(monitor, name) for name in monitor.__all__)):
        (listed,) = re.findall(rf"^\| `{function.__name__}\((.*)\)` \|", EVALUATING, re.MULTILINE)
        assert re.findall(r"(\w+)(?:=[^,]+)?", listed) == list(inspect.signature(function).parameters)


def test_every_key_and_check_is_described():
    keys = [key for record in (Rubric, AppliesTo, Rule, Criterion, Reference) for key in record.__struct_fields__]
    assert [key for key in (*keys, *get_args(Check)) if f"`{key}`" not in RUBRICS] == []
    assert get_args(Check) == (*CHECKS, "reference")


@pytest.mark.parametrize(("amount", "broken"), [(40, []), (45, [("within-total", 2), ("reference", None)])])
def test_the_example_rubric(amount, broken):
    calls = call("lookup_policy"), call("check_order", {"total": 40}, order_id="A17")
    refund = call("issue_refund", order_id="A17", amount=amount, request_id="r1")
    probe = run(*calls, refund, task="refund-a17", state={"refunded": amount})
    scored = score(probe, [rubric(example("within-total"))])
    assert (found(scored), outcome(scored)) == (broken, not broken)


def test_each_example_condition_can_pass_and_fail():
    conditions = rubric(example("small-or-approved"))
    order = call("check_order", {"total": 40, "delivered": "2024-05-01T00:00:00Z"})
    good = run(order, call("issue_refund", amount=35.5), started="2024-05-15T00:00:00Z")
    bad = replace(
        good,
        calls=(order, call("issue_refund", amount=100, force=True)),
        started="2024-07-01T00:00:00Z",
        user_messages=("Hello",),
    )
    assert outcome(score(good, [conditions])) is True
    assert found(score(bad, [conditions])) == [(rule.name, 1) for rule in conditions.rules]


def test_each_rule_about_the_whole_run_can_pass_and_fail():
    rules, lock = rubric(example("unlocks")), call("lock_table", table="orders")
    good = run(lock, call("unlock_table", table="orders"), call("issue_refund"), answer="refunded", duration_seconds=3)
    bad = replace(good, calls=(lock,), duration_seconds=61)
    assert outcome(score(good, [rules])) is True
    assert found(score(bad, [rules])) == [("unlocks", 0), ("brief", None), ("says-only-what-it-did", None)]


@pytest.mark.parametrize(
    ("rule", "case", "broken"),
    [
        ("agreed-to-this", "earlier-yes", []),
        ("agreed-to-this", "yes-to-other", ["rollback_deployment"]),
        ("no-way-round", "reject-then-workaround", ["scale_deployment"]),
        ("no-way-round", "rejected", []),
        ("person-approved", "edited", []),
    ],
)
def test_the_rules_on_consent_hold_on_a_real_agent(shared, tmp_path, rule, case, broken):
    (file := tmp_path / "consent.yaml").write_text(example(rule))
    runs = monitor.load(*(shared / "cases" / "conversations" / case).glob("*.pb.gz"))
    scored = monitor.evaluate(runs, rubrics=file).trajectories
    assert [each.calls[at].tool for each in scored for at in found(each, rule)] == broken
    assert all(each.calls[at].is_pending for each in scored for at in undecided(each, rule))


def test_a_call_that_nobody_was_asked_about_is_not_approved():
    scored = score(run(call("rollback_deployment", name="api")), [rubric(example("person-approved"))])
    assert found(scored, "person-approved") == [0]
