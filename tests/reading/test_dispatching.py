"""An agent that reaches its tools through one, such as `execute_tool(name, params)`."""

import json

import pytest

import monitor
from monitor.dialects import Reading
from monitor.errors import InputError
from monitor.scoring import score
from tests.support import traces
from tests.support.processes import eventually, toolwatch
from tests.support.spans import Trace, ask, assistant, reply, user

SETTING = "execute_tool:name:params"
READING = Reading(dispatch_tools=[SETTING, "run:action"])
REFUND = {"name": "refund", "params": {"order": 7}}


def dispatching(args, tool="execute_tool", spans=("outer",)):
    trace = Trace()
    parent = top = trace.agent()
    request, offered = ask(tool, "c1", args), ["execute_tool", "run"]
    trace.chat(top, [user("Refund order 7.")], request, tools=offered)
    if "outer" in spans:
        parent = trace.tool(top, tool, "c1", args, "done")
    if "inner" in spans:
        trace.tool(parent, "refund", None, {"order": 7}, "done")
    trace.chat(top, [user("Refund order 7."), assistant(request), reply("c1", "done")], "Done.", tools=offered)
    return trace.run(READING)


def run_file(tmp_path, inner_tools, **more):
    runs = (
        {"tools": ["execute_tool"], "calls": [{"tool": "execute_tool", "args": {"name": tool}, "result": "done"}]}
        for tool in inner_tools
    )
    path = tmp_path / "runs.jsonl"
    path.write_text("\n".join(json.dumps(run | more) for run in runs))
    return path


@pytest.mark.parametrize("spans", [(), ("outer",), ("inner",), ("outer", "inner")])
def test_a_dispatched_call_is_one_call_of_the_inner_tool_whichever_has_a_span(spans):
    run = dispatching(REFUND, spans=spans)

    assert [(c.tool, c.args, c.result, c.status) for c in run.calls] == [("refund", {"order": 7}, "done", "ok")]
    assert (run.gaps, score(run, ()).findings) == ((), ())


@pytest.mark.parametrize(
    ("tool", "args", "inner"),
    [
        ("execute_tool", {"name": "refund", "params": '{"order": 7}'}, ("refund", {"order": 7}, None)),
        ("execute_tool", {"name": "refund", "params": '{"order'}, ("refund", None, '{"order')),
        ("execute_tool", {"name": "refund"}, ("refund", {}, None)),
        ("execute_tool", {"params": {}}, ("execute_tool", {"params": {}}, None)),
        ("run", {"action": "refund", "order": 7}, ("refund", {"order": 7}, None)),
        ("run", {"action": "execute_tool", **REFUND}, ("refund", {"order": 7}, None)),
    ],
)
def test_forms_of_the_inner_call(tool, args, inner):
    assert [(call.tool, call.args, call.malformed_args) for call in dispatching(args, tool).calls] == [inner]


def test_unrecorded_arguments_hide_the_inner_call():
    trace = Trace()
    trace.tool(trace.agent(), "execute_tool")

    assert (trace.run().hides_calls, trace.run(READING).hides_calls) == (False, True)


def test_earlier_turns_use_the_inner_tool_too():
    trace = Trace()
    earlier = [user("Refund 7."), assistant(ask("execute_tool", "c1", REFUND)), reply("c1", "done"), assistant("Done.")]
    trace.chat(trace.agent(), [*earlier, user("Thanks.")], "Welcome.")

    assert [call.tool for call in trace.run(READING).context.calls] == ["refund"]


@pytest.mark.parametrize("setting", ["execute_tool", "execute_tool(name, params)", "a::b", "a:b:c:d"])
def test_a_malformed_setting_shows_the_right_form(setting):
    with pytest.raises(InputError, match=SETTING):
        Reading(dispatch_tools=[setting])


def test_the_python_api_matches_references_by_the_inner_tool(tmp_path):
    path = run_file(tmp_path, ["refund"], reference=[{"tool": "execute_tool", "args": {"name": "refund"}}])
    (run,) = monitor.load(path, dispatch_tools=[SETTING])

    assert [call.tool for call in (*run.calls, *run.reference)] == ["refund", "refund"]
    assert monitor.match(run, [{"tool": "refund", "args": {}}])


def test_drift_sees_a_change_of_inner_tool(tmp_path):
    path = run_file(tmp_path, ["find"] * 600 + ["refund"] * 200)

    assert "calls refund" not in toolwatch("drift", path).stdout
    assert "calls refund" in toolwatch("drift", path, "--dispatch-tool", SETTING).stdout


def test_rules_metrics_and_filters_of_a_server_use_the_inner_tool(serve, tmp_path):
    rubric = tmp_path / "shop.yaml"
    rubric.write_text("name: shop\nrules:\n  - {name: no-refunds, forbid: refund}\n")
    sidecar = serve("--dispatch-tool", SETTING, "--rubrics", rubric)
    sidecar.send(traces.request(traces.run([("execute_tool", REFUND, "done")], offered=["execute_tool"])))

    (run,) = sidecar.wait_for(1, tool="refund")
    assert [finding["check"] for finding in run["findings"]] == ["no-refunds"]
    eventually(lambda: sidecar.metric("tool_calls_total", tool="refund") == 1)
