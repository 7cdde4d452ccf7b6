import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from monitor.errors import InputError
from monitor.rubric import json_schema, load_rubrics
from tests.support.processes import ROOT
from tests.support.scoring import rubric, run

SHIPPED = sorted((ROOT / "rubrics").glob("*.yaml"))
TEXT = (ROOT / "rubrics" / "airline.yaml").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.rstrip().encode(),
        f"---\n{TEXT}\n---\n".encode(),
        TEXT.replace("name: airline", "name: airline  ").encode(),
    ],
    ids=["BOM", "UTF-16", "CRLF", "CR", "no last newline", "document marks", "trailing spaces"],
)
def test_a_rubric_reads_the_same_however_it_is_saved(saved):
    assert rubric(saved) == rubric(TEXT)


def test_unquoted_text_stays_as_it_was_typed():
    loaded = rubric(
        """
        name: 2024-05-15
        applies_to: {agent: no, version: [1.10, 2]}
        checks: {tool_error: off}
        rules:
        references:
          - task: 007
            state: {insurance: yes, country: NO, day: 2024-05-15, at: 12:30, zip: 02134, n: 40, x: -1.50, ok: True,
                    none: null, text: "40", 7: 0x1F}
        """
    )
    assert (loaded.name, loaded.applies_to.agent, loaded.applies_to.version) == ("2024-05-15", ("no",), ("1.10", "2"))
    assert loaded.checks == {"tool_error": "off"}
    assert loaded.tasks["007"].state == {
        "insurance": "yes",
        "country": "NO",
        "day": "2024-05-15",
        "at": "12:30",
        "zip": "02134",
        "n": 40,
        "x": -1.5,
        "ok": True,
        "none": None,
        "text": "40",
        "7": "0x1F",
    }
    assert loaded.applies(run(agent="no", version="1.10")) and not loaded.applies(run(agent="no", version="1.1"))


def test_anchors_and_merges_work():
    first, second = rubric("rules:\n- &base {name: a, call: x, requires: y}\n- {<<: *base, name: b}").rules
    assert (first.name, second.name, second.requires) == ("a", "b", ("y",))


RULE = "rules:\n  - name: a\n    call: x\n"
BOMB = "references:\n- task: t\n  state:\n    a0: &a0 [x, x]\n" + "".join(
    f"    a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (RULE + "    require: y", "team.yaml:4: rules[0].require: unknown key; did you mean `requires`?"),
        ("name: a\nfoo: 1", "team.yaml:2: foo: unknown key; use one of name, scope,"),
        ("name: a\nname: b", "team.yaml:2: name: the key is already on line 1"),
        (
            "rules:\n\t- name: a",
            "team.yaml:2: not valid YAML: found character '\\t' that cannot start any token; indent with spaces",
        ),
        ("checks:\n  tool_errors: off", "team.yaml:2: checks: it is 'tool_errors'; did you mean `tool_error`?"),
        ("checks: {tool_error: no}", "checks.tool_error: it is 'no'; use one of flag, note, off"),
        ("name:\u00a0a", "team.yaml:1: a no-break space"),
        ("rules:\n\u00a0\u00a0- name: a", "team.yaml:2: a no-break space"),
        (RULE + "    must: args.a\u00a0< 1", "'\\xa0'"),
        (
            "rules:\n- name: a\n  forbid: \u201cadmin_*\u201d",
            "team.yaml:3: YAML takes curly quotes as part of the value",
        ),
        ("rules:\n  name: a", "team.yaml:2: rules: a list belongs here"),
        ("criteria:\n  - name: a", "team.yaml:2: criteria[0]: `ask` is missing"),
        ("criteria: [{name: a, ask: Is it red, or blue?}]", "'or blue?' has no value"),
        ("criteria: [{name: a/b, ask: x}]", "criteria[0].name: 'a/b' cannot be a name"),
        ("criteria: [{name: a, ask: x}, {name: a, ask: y}]", "criteria: 'a' comes twice"),
        ("applies_to: {agent: }", "'agent' has no value"),
        ("applies_to:\n  agent: a, b", "team.yaml:2: applies_to.agent: write a list in brackets, as [a, b]"),
        ("rules: [{name: a, forbid: *_admin}]", "put quotes around text"),
        ("rules: [{name: tool_error, forbid: x}]", "tool_error is a built-in check"),
        (RULE, "team.yaml:2: rules[0]: the rule demands nothing"),
        (RULE + "    forbid: y", "team.yaml:4: rules[0].forbid: it takes the place of `call`"),
        (RULE + "    at_most: one", "team.yaml:4: rules[0].at_most: it is 'one'; use a whole number"),
        (RULE + "    at_most: -1", "rules[0].at_most: it is -1"),
        (RULE + "    requires: y\n    per: conversation", "team.yaml:5: rules[0].per: there is nothing to count"),
        (RULE + "    must: arg.n > 1", "team.yaml:4: rules[0].must: `arg` is not a known name; use one of args,"),
        (RULE + "    must: len(args) > 1", "`len` is not a known function"),
        (RULE + "    must: args.a and args.b", "rules[0].must: it is not valid CEL"),
        (RULE + "    must: prior.result == 1", "add `requires: TOOL`"),
        (RULE + "    requires: y\n    must: prior.total == 1", "`total` is not a known field of `prior`"),
        (RULE + "    must: user_message.matches('(?=a)')", "is not a valid pattern"),
        (RULE + "    must: !has(args.force)", "team.yaml:4: YAML reads a leading `!` as a tag"),
        (RULE + "    must: ! has(args.force)", "YAML reads a leading `!` as a tag"),
        (RULE + "    must: " + "earlier.all(c, " * 4 + "true" + ")" * 4, "loops are nested 4 deep"),
        (RULE + "    must: " + "true && " * 300 + "true", "longer than 2000 characters"),
        ("references: [{task: t, paths: [{tool: x}]}]", "references[0].paths[0]: a list belongs here"),
        ("references: [{task: t, state: {total: 1,000}}]", "'000' has no value"),
        ("references: [{task: t, args: {x: loose}}]", "references[0].args.x: it is 'loose'"),
        ("references: [{task: t, state: &a [*a]}]", "nested more than 50 deep"),
        ("name: " + "[" * 2000, "nested more than 50 deep"),
        (BOMB, "expands to more than 200,000 values"),
        ("name: a\n---\nname: b", "team.yaml:3: a second document starts here"),
        ("# nothing yet", "team.yaml: the file is empty"),
        ("name: café".encode("latin-1"), "save it as UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_wrong_rubric_is_refused_with_its_place_and_a_remedy(text, says):
    with pytest.raises(InputError) as refusal:
        rubric(text)
    assert says in str(refusal.value)


def test_a_folder_is_read_as_kubernetes_mounts_it(tmp_path):
    (tmp_path / "..2024_05_15").mkdir()
    (tmp_path / "..2024_05_15" / "billing.yaml").write_text("scope: run")
    (tmp_path / "..data").symlink_to("..2024_05_15")
    (tmp_path / "billing.yaml").symlink_to("..data/billing.yaml")
    (tmp_path / "Other.YML").write_text("name: other")
    (tmp_path / ".#billing.yaml").symlink_to("an editor's lock")
    (tmp_path / "README.md").write_text("Our rubrics")
    assert [each.name for each in load_rubrics(tmp_path)] == ["other", "billing"]


def test_a_folder_that_would_check_less_than_it_seems_is_refused(tmp_path):
    with pytest.raises(InputError, match="no rubric is in this folder"):
        load_rubrics(tmp_path)
    with pytest.raises(InputError, match="missing: the rubric cannot be read: No such file"):
        load_rubrics(tmp_path / "missing")
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text("name: same")
    with pytest.raises(InputError, match=r"b\.yaml: name: 'same' is taken by .*a\.yaml"):
        load_rubrics(tmp_path)
    (tmp_path / "a.yaml").write_text("#" * 2**21)
    with pytest.raises(InputError, match="larger than 1 MiB"):
        load_rubrics(tmp_path)


def test_the_version_follows_only_what_the_judge_is_asked():
    version = rubric("criteria: [{name: a, ask: Is it kind?}]").version
    assert (
        rubric("criteria: [{name: a, ask: Is  it kind?, severity: note}]\nchecks: {run_failed: off}").version == version
    )
    assert rubric("criteria: [{name: a, ask: Is it true?}]").version != version
    assert rubric("criteria: [{name: a, ask: Is it kind?}]\nscope: conversation").version != version


def test_the_default_rubric_asks_about_any_agent():
    (default,) = load_rubrics(None)
    assert default.criteria and default.applies(run(agent="anything"))


def test_the_schema_for_editors_takes_the_shipped_rubrics_and_no_unknown_key():
    schema = jsonschema_rs.validator_for(json_schema())
    for file in SHIPPED:
        schema.validate(YAML(typ="safe").load(file))
    assert not schema.is_valid({"rules": [{"name": "a", "require": "b"}]})
    assert not schema.is_valid({"checks": {"tool_errors": "off"}})


def test_a_name_may_have_its_accents_decomposed(tmp_path):
    (file := tmp_path / "cafe\u0301.yaml").write_text("rules: [{name: re\u0301gle, forbid: x}]", encoding="utf-8")
    (loaded,) = load_rubrics(file)
    assert (loaded.name, loaded.rules[0].name) == ("café", "régle")
