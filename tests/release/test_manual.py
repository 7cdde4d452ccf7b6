"""The README's example runs, the reference agrees with the code, and every link leads somewhere."""

import dataclasses
import re
import shlex

import pytest

from monitor.cli.options import FLAGS
from monitor.settings import Settings
from tests.release import surface
from tests.support import traces
from tests.support.processes import ROOT, toolwatch
from tests.support.provider import Provider

PAGES = {page: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
README, REFERENCE = PAGES[ROOT / "README.md"], PAGES[ROOT / "docs/reference.md"]


def prose(page):
    return re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL)


def test_the_readmes_rubric_works_in_ci_and_live(tmp_path, monkeypatch, serve, start):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "refunds.yaml").write_text(re.search(r"```yaml\n(.*?)```", README, re.DOTALL)[1])
    live, gate = (
        shlex.split(line, comments=True)[1:] for line in re.findall(r"^toolwatch .*--rubrics.*", README, re.M)
    )
    hasty = traces.request(traces.run(traces.REFUND[1:]))
    (tmp_path / "traces").mkdir()
    (tmp_path / "traces/hasty.json").write_bytes(traces.as_json(hasty))

    gated = toolwatch(*gate)
    assert (gated.returncode, "policy-first" in gated.stdout) == (1, True)

    provider = ["--judge-api-base", start(Provider()).url, "--sample-rate", 1]
    sidecar = serve(*live[1:], *provider, env={"OPENAI_API_KEY": "none"})
    sidecar.send(hasty)
    (run,) = sidecar.wait_for(1, state="judged")
    assert [finding["check"] for finding in run["findings"]] == ["policy-first"]
    assert [verdict["criterion"] for verdict in run["verdicts"]] == ["on-task"]


def test_the_reference_has_each_setting_with_its_default():
    rows = re.findall(r"^\| (`--.*?) \|(.*?)\|", REFERENCE, re.MULTILINE)
    listed = {flag.replace("-", "_"): row[1].strip() for row in rows for flag in re.findall(r"`--([\w-]+)`", row[0])}
    defaults = {name: str(getattr(Settings(), name) or "").removesuffix(".0") for name in FLAGS}
    assert listed == defaults | {"roles": "all"}
    secrets = {f"TOOLWATCH_{field.name.upper()}" for field in dataclasses.fields(Settings) if field.name not in FLAGS}
    assert set(re.findall(r"^\| `(TOOLWATCH_\w+)`", REFERENCE, re.MULTILINE)) == secrets


def test_the_manual_names_every_command_and_only_flags_that_exist():
    commands = [line.removeprefix("command ") for line in surface.current() if line.startswith("command ")]
    assert [command for command in commands if " -" not in command and f"`{command}" not in REFERENCE] == []
    flags = {word for command in commands for word in command.split()} | {"--help"}
    of_other_programs = {"--set-file", "--reuse-values", "--build-arg", "--password", "--only", "--mlflow"}
    for page in PAGES:
        assert set(re.findall(r"`(--[a-z][\w-]*\w)[` =]", prose(page))) - of_other_programs <= flags, page.name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], path
