"""Where a trace says two things about one call, the better evidence wins."""

import pytest

from monitor.scoring import score
from tests.support.spans import Trace, ask, assistant, reply, user

ARGS = {"title": "Dune"}


def checks(run):
    return [finding.check for finding in score(run, ()).findings]


def one_call(asked=ARGS, result="done", **options):
    trace = Trace()
    top = trace.agent()
    offered = [{"name": "find", "parameters": {"type": "object", "properties": {"title": {"type": "string"}}}}]
    trace.chat(top, [user("Find Dune.")], ask("find", "c1", asked), more={"gen_ai.tool.definitions": offered})
    return trace, trace.tool(top, "find", "c1", ARGS, result, **options)


@pytest.mark.parametrize("damaged", ["", '{"title": "Du', '"{\\"title\\": \\"Dune\\"}"'])
def test_a_tool_that_ran_well_had_its_arguments_whole(damaged):
    run = one_call(damaged)[0].run()

    assert ([(call.args, call.malformed_args) for call in run.calls], checks(run)) == ([(ARGS, None)], [])


def test_broken_arguments_stay_the_models_when_the_tool_failed():
    assert checks(one_call('{"title": "Du', error="bad JSON")[0].run())[0] == "invalid_arguments"


@pytest.mark.parametrize(("code", "status"), [("-32602", "error"), (-32603, "error"), ("OK", "ok")])
def test_an_mcp_servers_status_code_fails_the_call(code, status):
    trace, tool = one_call()
    trace.add("tools/call find", {"mcp.method.name": "tools/call", "rpc.status_code": code}, tool)

    assert [call.status for call in trace.run().calls] == [status]


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ("meta=None content=[TextContent(type='text', text='No.')] isError=True", "error"),
        ("CallToolResult(content=[TextContent(type='text', text='No.')], is_error=True)", "error"),
        ("meta=None content=[TextContent(type='text', text='Set isError=True')] isError=False", "ok"),
    ],
)
def test_the_error_flag_in_the_repr_of_an_mcp_result(result, status):
    assert [call.status for call in one_call(result=result)[0].run().calls] == [status]


@pytest.mark.parametrize(("summary", "found"), [("The order is ORD-48213.", []), ("No order yet.", ["ungrounded"])])
def test_an_id_in_a_compaction_summary_is_grounded(summary, found):
    trace = Trace()
    top, request = trace.agent(), ask("refund", "c1", {"order_id": "ORD-48213"})
    history = [assistant({"type": "compaction", "content": summary}), user("Refund it.")]
    trace.chat(top, history, request, tools=["refund"])
    trace.chat(top, [*history, assistant(request), reply("c1", "done")], "Done.", tools=["refund"])

    run = score(trace.run(), ())
    assert run.findings == ()
    assert ["ungrounded" for unknown in run.undecided if unknown.check == "ungrounded_argument"] == found
