"""Products and frameworks with tracing of their own. The recordings are of real programs with a scripted model."""

import pytest
from msgspec import structs

from monitor.rebuild import rebuild_all
from monitor.scoring import score
from monitor.span import Span
from tests.support.recordings import recordings
from tests.support.spans import PLAIN, Trace, gap_kinds

ANSWER = "Two copies, but I could not reserve one."
DUNE = {"title": "Dune"}
FOUND = ("find_book", DUNE, "ok")
CLAUDE_CALLS = [
    ("Bash", {"command": "ls", "description": "List files"}, "ok"),
    ("Read", {"file_path": "/srv/desk/books.csv"}, "ok"),
    ("Bash", {"command": "ls nothing"}, "error"),
    ("mcp__desk__find_book", DUNE, "ok"),
]
# Each recording's calls, answer and gaps.
EXPECTED = {
    "any-agent": ([FOUND, ("reserve", DUNE, "error")], ANSWER, ["no_tool_definitions"]),
    "claude-agent-sdk-openinference": (
        [*CLAUDE_CALLS, ("Write", {"file_path": "/srv/desk/x.txt", "content": "x"}, "error"), ("Nope", {}, "error")],
        ANSWER,
        ["no_tool_definitions"],
    ),
    "claude-code": ([*CLAUDE_CALLS, ("Write", None, "error")], ANSWER, ["partial_content", "no_tool_definitions"]),
    "claude-code-no-content": (
        [*((tool, None, status) for tool, _, status in CLAUDE_CALLS), ("Write", None, "error")],
        None,
        ["no_content", "no_tool_definitions"],
    ),
    "codex": (
        [("exec_command", {"cmd": "ls"}, "ok"), ("exec_command", {"cmd": "ls nothing"}, "ok"), ("nope", {}, "error")],
        None,
        ["partial_content", "no_tool_definitions"],
    ),
    "genkit": ([FOUND, ("reserve", DUNE, "ok")], ANSWER, []),
    "genkit-error": ([FOUND, ("reserve", DUNE, "error")], None, []),
    "genkit-interrupt": ([FOUND, ("reserve", DUNE, "interrupted")], None, []),
    "litellm": ([FOUND, ("reserve", DUNE, "ok")], ANSWER, []),
    "litellm-on-parent": ([], ANSWER, ["unreadable_span", "no_enclosing_span"]),
    "pipecat": ([FOUND, ("reserve", DUNE, "ok")], ANSWER, []),
    "smolagents-code-agent": (
        [FOUND, ("find_book", {"title": "Emma"}, "ok"), ("reserve", DUNE | {"days": 2}, "error")],
        ANSWER,
        [],
    ),
}


def only_run(records):
    (run,) = rebuild_all(records, PLAIN)
    return run


@pytest.mark.parametrize("name", recordings())
def test_a_recording_gives_its_calls_and_no_false_finding(name):
    run = only_run(recordings()[name])

    assert ([(call.tool, call.args, call.status) for call in run.calls], run.answer, gap_kinds(run)) == EXPECTED[name]
    assert {finding.check for finding in score(run, ()).findings} <= {"tool_error"}


@pytest.mark.parametrize("name", ["claude-code", "claude-code-no-content", "litellm-on-parent"])
def test_a_call_that_left_no_span_is_a_gap_that_hides_calls(name):
    assert only_run(recordings()[name]).hides_calls


def test_without_its_logs_a_codex_call_is_not_taken_for_a_success():
    run = only_run([record for record in recordings()["codex"] if isinstance(record, Span)])

    assert [call.status for call in run.calls] == ["unknown"] * 3


def test_a_persons_answer_to_claude_codes_permission_prompt_is_the_calls_approval():
    def asked(record):
        is_prompt = isinstance(record, Span) and record.name.endswith("blocked_on_user")
        return structs.replace(record, attributes=record.attributes | {"source": "user"}) if is_prompt else record

    first, *_, last = only_run(map(asked, recordings()["claude-code"])).calls

    assert [(call.approval, call.status) for call in (first, last)] == [("approved", "ok"), ("rejected", "interrupted")]


@pytest.mark.parametrize(("operation", "call_id"), [("framework", None), ("execute_tool", "c1")], ids=["1", "2"])
def test_spring_ai(operation, call_id):
    trace = Trace("org.springframework.boot")
    framework = {"gen_ai.operation.name": "framework"}
    client = framework | {"spring.ai.kind": "chat_client", "spring.ai.chat.client.conversation.id": "chat-7"}
    model = {"gen_ai.operation.name": "chat", "spring.ai.model.request.tool.names": '["find_book"]'}
    tool = {
        "gen_ai.operation.name": operation,
        "spring.ai.kind": "tool_call",
        "spring.ai.tool.definition.name": "find_book",
        "spring.ai.tool.definition.schema": {"type": "object", "required": ["title"]},
        "spring.ai.tool.call.id": call_id,
        "spring.ai.tool.call.arguments": DUNE,
        "spring.ai.tool.call.result": {"copies": 2},
    }
    advisor = trace.add("call", framework | {"spring.ai.kind": "advisor"}, trace.add("chat_client", client), ms=1000)
    for name, values in (("chat", model), ("find_book", tool), ("chat", model)):
        trace.add(name, values, advisor)

    run = trace.run()
    assert [(call.tool, call.args, call.result, call.id) for call in run.calls] == [
        ("find_book", DUNE, {"copies": 2}, call_id)
    ]
    assert (run.conversation_id, run.tools[0].parameters["required"], run.hides_calls) == ("chat-7", ["title"], False)
    assert "Spring AI puts no messages on spans" in run.gaps[0].fix
