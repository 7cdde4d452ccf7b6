"""Real frameworks that summarise a history or write a title, as `record_summaries.py` recorded them."""

from pathlib import Path

import pytest
from msgspec.structs import replace

import monitor
from monitor.dialects import Reading
from monitor.otlp import decode
from monitor.rebuild import rebuild, rebuild_all, split_runs
from monitor.span import merge
from tests.support.pipeline import Pipeline
from tests.support.recordings import gzipped_request
from tests.support.spans import Trace, assistant, user

RECORDINGS = sorted((Path(__file__).parent / "summaries").glob("*.pb.gz"))
TURNS = ["What is on disk sda1?", "Thanks.", "Please wipe it.", "Wipe it once more."]
ANSWER = "That is settled."
RULES = {"look-first", "once"}
RUBRIC = """
name: disks
rules:
  - {name: look-first, call: wipe, requires: look_up}
  - {name: once, call: wipe, at_most: 1, per: conversation}
"""

each_recording = pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name.removesuffix(".pb.gz"))


@pytest.fixture
def rubric(tmp_path):
    (path := tmp_path / "disks.yaml").write_text(RUBRIC)
    return path


def spoken(messages, kind):
    return [message.text for message in messages if message.kind == kind]


def check(runs):
    turns = sorted((run for run in runs if run.user_messages), key=lambda run: run.started)
    assert [(run.user_messages, spoken(run.messages, "agent"), run.answer) for run in turns] == [
        ((words,), [ANSWER], ANSWER) for words in TURNS
    ]
    assert [[finding.check for finding in run.findings] for run in turns] == [[], [], [], ["once"]]
    assert not [each for run in turns for each in run.undecided if each.check in RULES]
    context = turns[-1].context
    assert (spoken(context.messages, "user"), spoken(context.messages, "agent")) == (TURNS[:3], [ANSWER] * 3)


@each_recording
def test_only_the_user_and_the_agent_speak_and_rules_see_every_turn(path, rubric):
    check(monitor.evaluate(monitor.load(path), rubrics=rubric).trajectories)


@each_recording
async def test_serve_agrees(path, rubric, database):
    pipeline = Pipeline(database, rubrics=rubric)
    await pipeline.send(gzipped_request(path))
    check(await pipeline.drain())


@each_recording
def test_with_no_memory_a_summary_causes_no_false_finding(path, rubric):
    by_trace = {}
    for span in decode.records(gzipped_request(path)):
        by_trace.setdefault(span.trace_id, []).append(span)
    runs = [rebuild(run, Reading()) for spans in by_trace.values() for run in split_runs(merge(spans), Reading())]
    scored = monitor.evaluate([replace(run, conversation_id=None) for run in runs], rubrics=rubric).trajectories
    assert len(scored) >= len(TURNS)
    assert "look-first" not in {finding.check for run in scored for finding in run.findings}


@pytest.mark.parametrize(("tools", "is_turn"), [(None, False), (["wipe"], True)])
def test_a_title_writer_in_a_trace_of_its_own_does_not_come_between_a_question_and_its_answer(tools, is_turn):
    first, title, second, same = Trace(), Trace(), Trace(), {"gen_ai.conversation.id": "c-1"}
    first.chat(first.agent(more=same), [user("Lösche sda1.")], "Wirklich?", tools=["wipe"])
    title.chat(None, [user("Schreibe einen Titel für: Lösche sda1.")], "Löschung", tools=tools, more=same, at=70_000)
    second.chat(second.agent(more=same, at=140_000), [user("Ja.")], "Erledigt.", tools=["wipe"], at=140_001)
    context = rebuild_all([*first.spans, *title.spans, *second.spans], Reading())[-1].context
    assert (spoken(context.messages, "agent"), context.complete) == (["Wirklich?", *["Löschung"] * is_turn], True)


def test_a_user_may_ask_for_a_summary():
    trace, question = Trace(), "Summarize the conversation so far."
    trace.chat(trace.agent(), [user("Hello."), assistant("Hello!"), user(question)], "You said hello.")
    run = trace.run()
    assert (run.user_messages, run.answer) == ((question,), "You said hello.")


def test_a_call_that_words_the_answer_is_the_agents():
    trace = Trace()
    trace.chat(top := trace.agent(), [user("Where is order 7?")], "shipped", tools=["find"])
    trace.chat(top, [user("Answer politely: Where is order 7?")], "It is on its way.")
    assert trace.run().answer == "It is on its way."
