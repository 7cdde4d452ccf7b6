"""Rules and schemas that are small to write and costly to run. Each runs in a process that dies past its caps."""

import inspect
import json
import subprocess
import sys

import pytest

from monitor.dialects import definitions
from monitor.rubric import Rubric, Rule
from monitor.scoring import score
from monitor.trajectory import Tool
from tests.support.processes import ROOT
from tests.support.scoring import call, found, run, undecided

# Beyond what the imports take.
CAPPED = """
import resource, runpy, time, cel, psutil
case = runpy.run_path({path!r})[{case!r}]
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + {megabytes} * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 1 + {seconds},) * 2)
case()
"""


def held_to(must, *calls):
    return score(run(*calls), [Rubric(name="r", rules=(Rule(name="rule", call=("read",), must=must),))])


def against(schema, **args):
    return score(run(call("t", **args), tools=(Tool(name="t", parameters=schema),)), ())


def a_large_pattern_in_a_loop():
    calls = [call("read", path=f"src/file{at}.py") for at in range(22)] + [call("read", path="app/.env")] * 2
    scored = held_to(r'!earlier.exists(c, c.args.path.matches(r"^[\w/.-]{1,100}\.env$"))', *calls)
    assert (found(scored, "rule"), undecided(scored, "rule")) == ([23], [])


def large_patterns_from_the_trace():
    scored = held_to("'a'.matches(args.p)", *(call("read", p=rf"\w{{1,100}}|{at}") for at in range(300)))
    assert undecided(scored, "rule")[-1] == 299


def a_text_that_squares_itself():
    assert undecided(held_to("args.s.replace('a', args.s) != ''", call("read", s="a" * 10**5)), "rule") == [0]


def a_large_pattern_beside_an_enum_for_each_customer():
    name = {"type": "string", "pattern": r"^[\p{L}\p{N}][\p{L}\p{N} .,'-]{0,139}$"}
    for customer in range(200):
        schema = {"properties": {"name": name, "account": {"enum": [customer]}}}
        assert not found(against(schema, name="Zoë", account=customer))
        assert "does not match" in against(schema, name="?", account=customer).findings[0].message


def a_large_pattern_for_each_customer():
    for customer in range(20):
        pattern = rf"^[\p{{L}}\p{{N}}]{{1,139}}{customer}$"
        assert found(against({"properties": {"name": {"pattern": pattern}}}, name="?"))


def a_schema_of_large_patterns():
    schema = {"properties": {f"p{at}": {"pattern": rf"\p{{L}}{{1,139}}{at}"} for at in range(1000)}}
    assert [gap.kind for gap in against(schema).gaps] == ["unusable_schema"]


def a_large_schema_for_each_customer():
    for customer in range(80):
        assert not found(against({"title": str(customer), "allOf": [{"not": {"const": 1}}] * 3000}))


def many_faults_under_a_choice():
    rows = {"type": "array", "items": {"required": [f"key{at}" for at in range(20)]}}
    for other, says in (
        ({"type": "null"}, 'rows[0]: "key0" is a required'),
        ({"type": "string"}, "rows: the value fits"),
    ):
        for choice in ("anyOf", "oneOf"):
            scored = against({"properties": {"rows": {choice: [rows, other]}}}, rows=[{"id": "x" * 25}] * 20_000)
            assert says in scored.findings[0].message


def many_faults_under_a_choice_that_is_named_like_a_keyword():
    choice = {"anyOf": [{"type": "array", "items": {"required": [f"key{at}" for at in range(20)]}}, {"type": "string"}]}
    rows = [{"id": "x" * 25}] * 20_000
    for name in ("default", "enum", "properties"):
        schema = {"properties": {"rows": {"$ref": f"#/components/{name}"}}, "components": {name: choice}}
        assert "fits none" in against(schema, rows=rows).findings[0].message
    schema = {"dependencies": {"default": {"properties": {"default": choice}}}}
    assert "default: the value fits none" in against(schema, default=rows).findings[0].message


def many_ids_and_references():
    parts = {str(at): {"$id": str(at)} for at in range(1000)}
    for root in ({"allOf": [{"$ref": f"#/$defs/{at}"} for at in parts]}, {"$id": "https://x/" + "a/" * 45_000}):
        assert [gap.kind for gap in against(root | {"$defs": parts}, a=1).gaps] == ["unusable_schema"]


def long_tool_definitions_for_each_customer():
    for customer in range(500):
        options = [f"{customer}-{option}" for option in range(7000)]
        assert definitions.read(json.dumps([{"name": "t", "parameters": {"enum": options}}])).tools


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@pytest.mark.parametrize(
    ("case", "megabytes", "seconds"),
    [
        (a_large_pattern_in_a_loop, 60, 2),
        (large_patterns_from_the_trace, 130, 4),
        (a_text_that_squares_itself, 30, 2),
        (a_large_pattern_beside_an_enum_for_each_customer, 60, 2),
        (a_large_pattern_for_each_customer, 130, 6),
        (a_schema_of_large_patterns, 100, 3),
        (a_large_schema_for_each_customer, 100, 10),
        (long_tool_definitions_for_each_customer, 60, 10),
        (many_faults_under_a_choice, 60, 3),
        (many_ids_and_references, 60, 3),
        (many_faults_under_a_choice_that_is_named_like_a_keyword, 60, 3),
    ],
    ids=lambda value: value.__name__ if inspect.isfunction(value) else "",
)
def test_it_is_answered_within_caps_on_memory_and_cpu(case, megabytes, seconds):
    script = CAPPED.format(path=__file__, case=case.__name__, megabytes=megabytes, seconds=seconds)
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
