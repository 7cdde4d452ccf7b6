"""Follows the two walk-throughs in docs/drafting.md."""

import json
import re
import shlex
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from monitor.cli import main
from monitor.drafting.cases import example_for
from monitor.files.runs import to_document
from monitor.rubric import load_rubrics
from monitor.scoring import score
from tests.support.processes import ROOT
from tests.support.scoring import call, rubric, run

PAGE = (ROOT / "docs" / "drafting.md").read_text(encoding="utf-8")
DRAFT, COMMENTED_RULE, EVAL, REASON = map(textwrap.dedent, re.findall(r"```\w+\n(.*?) *```", PAGE, re.DOTALL))
CAREFUL, CARELESS = (call("lookup_policy"), call("issue_refund")), (call("issue_refund"),)


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shell(command, file, runs):
    Path(file).write_text("".join(f"{json.dumps(to_document(each))}\n" for each in runs))
    return CliRunner().invoke(main, shlex.split(command)[1:], catch_exceptions=False)


def test_from_no_rules_to_a_rubric():
    command, output = map(str.strip, DRAFT.split(">"))
    drafted = shell(command, "runs.jsonl", (run(*CAREFUL, id=str(at)) for at in range(60))).stdout
    assert textwrap.indent(COMMENTED_RULE, "  ") in drafted

    for text, flags in ((drafted, False), (drafted.replace("    severity: note\n", ""), True)):
        Path(output).write_text(text)
        assert score(run(*CARELESS), load_rubrics(Path(output))).flagged is flags


def test_from_an_incident_to_a_test():
    in_force = [rubric("rules: [{name: policy-first, call: issue_refund, requires: lookup_policy}]")]
    Path("cases.jsonl").write_text(json.dumps(example_for(score(run(*CARELESS), in_force), in_force)))

    again, fixed = (shell(EVAL, "retry.jsonl", [run(*calls, id="retry")]) for calls in (CARELESS, CAREFUL))

    assert (again.exit_code, fixed.exit_code) == (1, 0)
    assert REASON in again.stdout
