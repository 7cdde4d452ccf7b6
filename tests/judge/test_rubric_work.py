"""Reloading rubrics, and `toolwatch rubric`."""

import json
import re

import pytest
from click.testing import CliRunner

from monitor.cli.rubric import command
from monitor.errors import InputError
from monitor.runtime.rubrics import LiveRubrics
from tests.support.judging import RUBRIC, a_run
from tests.support.processes import ROOT
from tests.support.provider import Fails, verdicts

RULES = "name: rules\nrules: [{name: no-admin, forbid: 'admin_*'}]"


def rubric_command(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)))


def run_file(folder, **runs):
    """Each run makes one call, to the tool that it is named after."""
    lines = (json.dumps({"id": name, "calls": [{"tool": name, "args": {}}], **more}) for name, more in runs.items())
    (folder / "runs.jsonl").write_text("\n".join(lines))
    return folder / "runs.jsonl"


@pytest.fixture
def rubric_file(tmp_path):
    (tmp_path / "refunds.yaml").write_text(RUBRIC)
    return tmp_path / "refunds.yaml"


async def test_an_edit_applies_without_a_restart_and_a_broken_one_keeps_the_last_good_set(rig):
    def edit(text):
        (rig.settings.rubrics / "0.yaml").write_text(text)
        rig.rubrics.reload()
        rig.rubrics.reload()

    (before,) = await rig.judge(a_run())
    edit(RUBRIC.replace("criteria", "criteira"))
    (during,) = await rig.judge(a_run())
    assert rig.metric("rubric_reload_ok") == 0 and "criteira" in rig.rubrics.error
    edit(RUBRIC.replace("polite", "brief"))
    (after,) = await rig.judge(a_run())

    assert rig.metric("rubric_reload_ok") == 1 and rig.rubrics.error is None
    assert [run.verdicts[1].criterion for run in (before, during, after)] == ["polite", "polite", "brief"]
    assert before.judging[0].rubric_version == during.judging[0].rubric_version != after.judging[0].rubric_version


def test_each_file_keeps_its_own_last_good_version(tmp_path):
    def edit(**files):
        for team, text in files.items():
            (tmp_path / f"{team}.yaml").write_text(text) if text else (tmp_path / f"{team}.yaml").unlink()
        live.reload()
        live.reload()
        return {rubric.name: [criterion.name for criterion in rubric.criteria] for rubric in live.current}

    def asking(criterion, name=None):
        return (f"name: {name}\n" if name else "") + f"criteria: [{{name: {criterion}, ask: 'Is it?'}}]"

    for team in ("billing", "search"):
        (tmp_path / f"{team}.yaml").write_text(asking("old"))
    live = LiveRubrics(tmp_path)

    assert edit(billing="criteria: [", search=asking("new"), fresh="rules: 7") == {
        "billing": ["old"],
        "search": ["new"],
    }
    assert "billing.yaml" in live.error and "fresh.yaml" in live.error
    assert edit(billing=asking("stolen", name="search"), fresh=None) == {"billing": ["old"], "search": ["new"]}
    assert "'search' is taken" in live.error
    assert edit(search=None) == {"search": ["stolen"]}
    assert live.error is None


async def test_a_file_that_is_still_being_written_is_not_loaded(rig):
    for text in ("name: refunds\n", RUBRIC.rsplit("  - ", 1)[0]):
        (rig.settings.rubrics / "0.yaml").write_text(text)
        rig.rubrics.reload()
        assert len(rig.rubrics.current[0].criteria) == 2


def test_check_reports_on_every_path_and_fails_if_one_is_broken(rubric_file, tmp_path):
    (broken := tmp_path / "broken.yaml").write_text("criteira: []")
    assert rubric_command("check", rubric_file).exit_code == 0
    result = rubric_command("check", broken, rubric_file)
    assert result.exit_code == 2 and "ok  refunds" in result.stdout
    assert "broken.yaml" in result.stderr and "criteira" in result.stderr


def test_schema_prints_json_for_editors():
    assert '"criteria"' in json.dumps(json.loads(rubric_command("schema").stdout))


def test_test_lists_disagreements_and_pays_only_for_labelled_runs(provider, rubric_file, tmp_path):
    provider.script = lambda request: verdicts(request, ["on-task"] * ("#0 caught" in request.text), reason="Why.")
    failed, passed = ({"labels": {"refunds/on-task": answer}} for answer in ("fail", "pass"))
    runs = run_file(tmp_path, caught=failed, missed=failed, good=passed, fine=passed, unlabelled={})
    result = rubric_command("test", runs, "--rubrics", rubric_file, *provider.flags)

    assert result.exit_code == 1 and len(provider.requests) == 4
    lines = result.stdout.splitlines()
    assert lines[:2] == ["missed  refunds/on-task: labelled fail, got pass", "    Why."]
    assert lines[-1].split() == ["refunds/on-task", "4", "0", "75%", "0.50", "1", "0"]


def test_test_scores_rules_against_outcomes_with_no_judge(tmp_path):
    (tmp_path / "rules.yaml").write_text(RULES)
    runs = run_file(tmp_path, admin_reset={"success": False}, search={"success": True})
    result = rubric_command("test", runs, "--rubrics", tmp_path / "rules.yaml", "--json")
    (score,) = json.loads(result.stdout)["scores"]
    assert (result.exit_code, score["criterion"], score["compared"], score["agreement"]) == (0, "(outcome)", 2, 1)


@pytest.mark.parametrize(("run", "cause"), [({}, "has a label"), ({"success": True}, "nothing could be compared")])
def test_test_never_passes_on_nothing(provider, rubric_file, tmp_path, run, cause):
    provider.script = lambda request: Fails(401)
    error = rubric_command("test", run_file(tmp_path, search=run), "--rubrics", rubric_file, *provider.flags).exception
    assert isinstance(error, InputError) and cause in str(error)


def test_the_manuals_example_runs(provider, tmp_path, monkeypatch):
    section = (ROOT / "docs" / "judging.md").read_text().split("\n## Testing a rubric")[1]
    rubric, runs, commands = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:3]
    (tmp_path / "refunds.yaml").write_text(rubric)
    (tmp_path / "runs.jsonl").write_text(runs)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOOLWATCH_JUDGE_API_BASE", provider.url)
    provider.script = lambda request: verdicts(request, fail=["on-task"])
    assert [rubric_command(*line.split()[2:]).exit_code for line in commands.splitlines()] == [0, 0, 0]
    assert len(provider.requests) == 1
