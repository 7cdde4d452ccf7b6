import json
import sys

import pytest

import monitor
from monitor.files import langsmith, sources

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

DUNE = {"title": "Dune"}
SCHEMA = {"type": "object", "properties": {"title": {"type": "string"}}}


def calls(run):
    return [(call.tool, call.args, call.result, call.status) for call in run.calls]


def sample(number=1, epoch=1, **more):
    messages = [
        {"role": "user", "content": "Is Dune in?", "source": "input"},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "a", "function": "find_book", "arguments": DUNE}]},
        {"role": "tool", "tool_call_id": "a", "content": "", "error": {"type": "timeout", "message": "too slow"}},
        {"role": "assistant", "content": [{"type": "text", "text": "attachment://1"}]},
    ]
    return {"id": number, "epoch": epoch, "messages": messages, "attachments": {"1": "I cannot tell."}, **more}


def inspect_log(*samples):
    return {"version": 2, "eval": {"task": "desk", "model": "m"}, "samples": list(samples)}


def inspect_archive(path, *samples, header="header.json"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr(header, json.dumps({"version": 2, "eval": {"task": "desk", "model": "m"}}))
        for number, content in enumerate(samples):
            archive.writestr(f"samples/{number}.json", content if isinstance(content, str) else json.dumps(content))
    return path


def test_an_inspect_sample_is_a_run_and_its_epochs_are_trials(write, load):
    offer = {"event": "model", "tools": [{"name": "find_book", "description": "attachment://1", "parameters": SCHEMA}]}
    scored = [sample(epoch=n, scores={"s": {"value": v}}, events=[offer]) for n, v in enumerate(["C", "I", 1.0], 1)]
    runs = load(write(inspect_log(*scored)))
    assert [(run.id, run.task, run.success) for run in runs] == [
        ("desk/1/1", "desk/1", True),
        ("desk/1/2", "desk/1", False),
        ("desk/1/3", "desk/1", None),
    ]
    assert calls(runs[0]) == [("find_book", DUNE, "too slow", "error")]
    assert runs[0].answer == runs[0].tools[0].description == "I cannot tell."


def test_a_call_in_an_inspect_samples_input_is_not_the_agents(write, load):
    example = sample()
    example["messages"] = [{**message, "source": "input"} for message in example["messages"]]
    example["messages"] += [
        {"role": "user", "content": "Emma?", "source": "input"},
        {"role": "assistant", "content": "No"},
    ]
    (run,) = load(write(inspect_log(example)))
    assert (run.calls, run.user_messages, [call.tool for call in run.context.calls]) == ((), ("Emma?",), ["find_book"])


def test_inspects_hosted_and_unparsed_calls_are_read(write, load):
    hosted = {"type": "tool_use", "id": "w", "name": "web_search", "arguments": '{"q": "Dune"}', "result": "A novel"}
    broken = {"id": "b", "function": "find_book", "arguments": {}, "parse_error": "Error parsing: {title"}
    (run,) = load(
        write(inspect_log(sample(messages=[{"role": "assistant", "content": [hosted], "tool_calls": [broken]}])))
    )
    assert calls(run)[0] == ("web_search", {"q": "Dune"}, "A novel", "ok")
    assert run.calls[1].malformed_args == "Error parsing: {title"


def test_a_call_that_only_inspects_events_show_is_a_gap(write, load):
    shown, hidden = load(write(inspect_log(*(sample(events=[{"event": "tool", "id": name}]) for name in "az"))))
    assert (shown.hides_calls, hidden.hides_calls) == (False, True)


@pytest.mark.parametrize("header", ["header.json", "_journal/start.json"])
def test_an_inspect_archive_reads_as_its_json_does(write, load, tmp_path, header):
    archive = inspect_archive(tmp_path / "desk.eval", sample(1), sample(2), header=header)
    assert load(archive) == load(write(inspect_log(sample(1), sample(2))))


def test_a_bad_sample_costs_only_itself(attempt, tmp_path):
    runs, problems = attempt(inspect_archive(tmp_path / "desk.eval", sample(1, messages=7), "{", sample(3)))
    assert [run.task for run in runs] == ["desk/3"]
    assert "sample '1' is not valid" in problems[0]
    assert "not JSON" in problems[1]


def test_an_archive_that_is_empty_damaged_or_too_large_says_so(attempt, write, tmp_path, monkeypatch):
    assert "has no samples" in attempt(inspect_archive(tmp_path / "empty.eval"))[1][0]
    whole = inspect_archive(tmp_path / "desk.eval", sample(padding=" " * 2000))
    content = whole.read_bytes()
    assert "not a whole Inspect log" in attempt(write(content[:-30]))[1][0]
    assert "damaged" in attempt(write(content[:45] + bytes(8) + content[53:]))[1][0]
    monkeypatch.setattr(sources, "MOST_RECORD_BYTES", 1000)
    assert "more than the limit" in attempt(whole)[1][0]


def atif(*steps, **more):
    return {"schema_version": "ATIF-v1.7", "session_id": "s", "agent": {"name": "desk"}, "steps": list(steps), **more}


def atif_step(*ids, results=(), **more):
    listed = [{"tool_call_id": name, "function_name": "find_book", "arguments": DUNE} for name in ids]
    return {"source": "agent", "message": "", "tool_calls": listed, "observation": {"results": list(results)}, **more}


def test_copied_atif_steps_are_context(write, load):
    result = {"source_call_id": "b", "content": "two"}
    (run,) = load(write(atif(atif_step("a", is_copied_context=True), atif_step("b", results=[result]))))
    assert calls(run) == [("find_book", DUNE, "two", "ok")]
    assert (len(run.context.calls), run.context.complete) == (1, False)


def test_an_atif_result_with_no_id_answers_the_steps_last_call(write, load):
    (run,) = load(write(atif(atif_step("a", "b", results=[{"content": "screen"}]))))
    assert [call.result for call in run.calls] == [None, "screen"]


def test_work_outside_an_atif_trajectorys_calls_is_a_gap(write, load):
    inner = atif(atif_step("b"), trajectory_id="inner")
    outer, delegated, acted = load(
        write(atif(atif_step("a"), subagent_trajectories=[inner]), atif(atif_step(results=[{"content": "done"}])))
    )
    assert [run.hides_calls for run in (outer, delegated, acted)] == [True, False, True]
    assert (delegated.id, delegated.context.complete) == ("inner", False)


def test_an_invalid_atif_trajectory_names_the_place(write, attempt):
    assert "not a valid ATIF trajectory" in (problem := attempt(write(atif({"source": "robot"})))[1][0])
    assert "steps[0].source" in problem


def line(uuid, role, content, reply=None, **more):
    message = {"role": role, "content": content, "id": reply, "usage": {"input_tokens": 5, "output_tokens": 2}}
    return {"type": role, "sessionId": "s", "uuid": uuid, "message": message, **more}


def use(name, tool="Read"):
    return [{"type": "tool_use", "id": name, "name": tool, "input": {"path": name}}]


def answer(name, **more):
    return [{"type": "tool_result", "tool_use_id": name, "content": "text", **more}]


def test_a_claude_code_session_is_one_run(write, load):
    (run,) = load(
        write(
            {"type": "summary", "summary": "Reading", "leafUuid": "7"},
            {"type": "queue-operation", "sessionId": "s"},
            line("0", "user", "Caveat", isMeta=True),
            line("1", "user", "Read a and b"),
            line("2", "assistant", use("a"), "m1"),
            line("3", "user", answer("a")),
            line("4", "assistant", use("b"), "m1"),
            line("5", "user", answer("b", is_error=True)),
            line("4", "assistant", use("b"), "m1"),
            line("6", "user", "This session is being continued", isCompactSummary=True),
            line("7", "assistant", [{"type": "text", "text": "Done."}], "m2"),
            line("8", "user", "<local-command-stdout>Bye</local-command-stdout>"),
        )
    )
    assert [(call.args["path"], call.status, call.step) for call in run.calls] == [("a", "ok", 0), ("b", "error", 0)]
    assert (run.user_messages, run.answer, run.input_tokens, run.hides_calls) == (("Read a and b",), "Done.", 10, False)
    assert run.disables("ungrounded_argument")


def test_a_claude_code_sub_agent_is_a_run_and_an_api_error_ends_one(write, load):
    outer, inner = load(
        write(
            line("1", "assistant", use("a", "Agent"), "m1"),
            line("2", "assistant", use("b"), "m2", isSidechain=True, agentId="x"),
            line("3", "assistant", "API Error: 529", "m3", isApiErrorMessage=True),
        )
    )
    assert (outer.hides_calls, outer.error, outer.answer) == (True, "API Error: 529", None)
    assert (inner.id, inner.context.complete, len(inner.calls)) == ("s/x", False, 1)


def test_a_message_line_that_cannot_be_read_is_reported(write, attempt):
    _, problems = attempt(write(line("1", "assistant", "Hello"), line("2", "assistant", 7)))
    assert problems[0].startswith("input:2: not a valid line of a Claude Code transcript")


def test_a_responses_request_is_read_with_its_output(write, load):
    call = {"type": "function_call", "call_id": "a", "name": "find_book", "arguments": json.dumps(DUNE)}
    tools = [{"type": "function", "name": "find_book", "parameters": SCHEMA}]
    request = {
        "model": "m",
        "instructions": "Be kind.",
        "input": "Dune?",
        "tools": tools,
        "output": [call],
        "task": "t",
    }
    whole, continued = load(write(request, {**request, "previous_response_id": "resp_1"}))
    assert calls(whole) == [("find_book", DUNE, None, "unknown")]
    assert (whole.instructions, whole.user_messages, whole.task) == ("Be kind.", ("Dune?",), "t")
    assert (whole.context.complete, continued.context.complete) == (True, False)


@pytest.mark.parametrize("part", [{"text": ""}, {"text": "Hm.", "thought": True}])
def test_a_gemini_reply_with_no_words_is_no_mistake(write, load, part):
    contents = [{"role": "user", "parts": [{"text": "Is Dune in?"}]}, {"role": "model", "parts": [part]}]
    (run,) = load(write({"contents": contents}))
    assert (run.user_messages, run.answer) == (("Is Dune in?",), None)


def test_a_gemini_request_is_read_with_its_candidate(write, load):
    contents = [
        {"parts": [{"text": "Dune?"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "find_book", "args": DUNE}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "find_book", "response": {"copies": 2}}}]},
    ]
    settings = {
        "systemInstruction": {"parts": [{"text": "Be kind."}]},
        "tools": [{"functionDeclarations": [{"name": "find_book", "parameters": SCHEMA}]}],
    }
    request = {"contents": contents, "candidates": [{"content": {"role": "model", "parts": [{"text": "Two."}]}}]}
    for run in load(write(request | settings, request | {"config": settings})):
        assert calls(run) == [("find_book", DUNE, {"copies": 2}, "ok")]
        assert (run.instructions, run.user_messages, run.answer) == ("Be kind.", ("Dune?",), "Two.")
        assert [tool.name for tool in run.tools] == ["find_book"]


def test_the_calls_that_geminis_sdk_ran_itself_are_read(write, load):
    contents = [{"role": "user", "parts": [{"text": "Dune?"}]}]
    history = [
        *contents,
        {"role": "model", "parts": [{"function_call": {"name": "find_book", "args": DUNE}}]},
        {"role": "user", "parts": [{"function_response": {"name": "find_book", "response": {"copies": 2}}}]},
    ]
    response = {"automatic_function_calling_history": history, "candidates": [{"content": {"parts": [{"text": "2"}]}}]}

    (run,) = load(write({"contents": contents} | response))
    assert calls(run) == [("find_book", DUNE, {"copies": 2}, "ok")]
    assert (run.user_messages, run.answer) == (("Dune?",), "2")


def test_a_gemini_request_may_be_plain_text_and_its_answer_blocked(write, load):
    (run,) = load(write({"model": "gemini", "contents": "Dune?", "candidates": [{"finishReason": "SAFETY"}]}))
    assert (run.user_messages, run.answer, run.gaps) == (("Dune?",), None, ())


ASKED = {"role": "assistant", "tool_calls": [{"id": "c1", "name": "find_book", "args": DUNE}]}


@pytest.mark.parametrize("appended", [[], [ASKED]])
def test_a_chat_response_beside_its_request_is_read_once(write, load, appended):
    (run,) = load(
        write({"messages": [{"role": "user", "content": "Dune?"}, *appended], "choices": [{"message": ASKED}]})
    )
    assert [call.tool for call in run.calls] == ["find_book"]


@pytest.mark.parametrize(("answered", "hidden"), [(["c1"], False), (["c1", "c1"], False), (["c1", "c2"], True)])
def test_a_result_whose_call_is_missing_is_a_gap(write, load, answered, hidden):
    results = [{"role": "tool", "tool_call_id": id, "content": "2"} for id in answered]

    (run,) = load(write({"messages": [ASKED, *results]}))
    assert run.hides_calls == hidden


@pytest.mark.parametrize(("listed", "hidden"), [(["find_book"], False), (["find_book", "wipe"], True)])
def test_listed_calls_that_the_messages_lack_are_a_gap(write, load, listed, hidden):
    asked = {"role": "assistant", "tool_calls": [{"name": "find_book", "args": DUNE}]}

    (run,) = load(write({"messages": [asked], "calls": [{"tool": tool} for tool in listed]}))
    assert run.hides_calls == hidden


def observation(name, kind, second, parent=None, **more):
    times = {
        "startTime": f"2026-09-21T10:00:0{second}Z",
        "endTime": f"2026-09-21T10:00:0{9 if not parent else second}.5Z",
    }
    return (
        {"id": f"id-{name}", "traceId": "a-uuid", "parentObservationId": parent, "name": name, "type": kind}
        | times
        | more
    )


TRACE = {"id": "a-uuid", "name": "desk", "userId": "u1", "environment": "staging", "metadata": {"tenant": "acme"}}
OBSERVATIONS = [
    observation("desk", "AGENT", 1, input="Dune?", output="No idea."),
    observation("find_book", "TOOL", 2, "id-desk", input=DUNE, level="ERROR", statusMessage="down"),
]


@pytest.mark.parametrize(
    "document",
    [
        {"trace": TRACE, "observations": OBSERVATIONS},
        {**TRACE, "observations": OBSERVATIONS},
        {"data": [{**TRACE, **each} for each in OBSERVATIONS], "meta": {}},
    ],
    ids=["download", "trace", "observations"],
)
def test_langfuse_exports_are_traces(write, load, document):
    (run,) = load(write(document))
    assert [(call.tool, call.args, call.status, call.error) for call in run.calls] == [
        ("find_book", DUNE, "error", "down")
    ]
    assert (run.agent, run.user_id, run.environment, run.attributes["tenant"]) == ("desk", "u1", "staging", "acme")


def test_a_damaged_langfuse_export_names_the_place(write, attempt):
    _, problems = attempt(write({"trace": TRACE, "observations": [observation("desk", "AGENT", 1, startTime="noon")]}))
    assert "not a Langfuse export" in problems[0]
    assert "startTime" in problems[0]


@pytest.mark.parametrize(("user", "assistant"), [("user", "assistant"), ("User", " ASSISTANT")])
def test_a_langsmith_dataset_with_the_chat_schema_gives_references(write, user, assistant):
    call = {"id": "a", "type": "function", "function": {"name": "find_book", "arguments": json.dumps(DUNE)}}
    asked = [{"role": user, "content": "Dune?"}]
    example = {"inputs": {"messages": asked}, "outputs": {"message": {"role": assistant, "tool_calls": [call]}}}
    (run,) = monitor.load(write({"messages": asked}, name="run"))
    (found,) = langsmith.read_dataset(write(example)).examples_for(run)
    assert [(call.tool, call.args) for call in found.reference] == [("find_book", DUNE)]
