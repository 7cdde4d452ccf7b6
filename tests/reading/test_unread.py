"""Nothing that may hold a call is skipped in silence."""

import json
import random
import re
from collections import Counter

import pytest
from msgspec import structs

from monitor.dialects import definitions
from monitor.rebuild import rebuild_all
from monitor.span import Span
from tests.support.conventions import CONVENTIONS
from tests.support.hosted import HOSTED
from tests.support.recordings import captures, cases, recordings
from tests.support.spans import PLAIN, Trace, ask, cut_to, gap_kinds, user

# A part's type: the value of "type" in JSON or a repr, however often it was quoted, or the one key that names a part.
TYPE = re.compile(
    r"""(?<=type)\\*["']: ?\\*["'](?!string|object|integer|number|boolean|array)([\w-]+)"""
    r"""|["'](function_?[cC]all|toolUse|toolRequest|tool_call|executableCode)\\*["']: ?\{"""
)
NEW_NAMES = ("{}_v2", "future", "beta_{}", "x_call", "x_result", "text", "reasoning", "image")


def renamed(value, old, new):
    if isinstance(value, dict):
        return {
            new if key == old and isinstance(item, dict) else key: renamed(item, old, new)
            if item != old or not key.endswith("type")
            else new
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [renamed(item, old, new) for item in value]
    if isinstance(value, str):
        return TYPE.sub(lambda found: found[0].replace(old, new) if old in found.groups() else found[0], value)
    return value


def with_type_renamed(record, old, new):
    def in_event(event):
        return structs.replace(
            event, attributes=renamed(event.attributes, old, new), body=renamed(event.body, old, new)
        )

    if not isinstance(record, Span):
        return structs.replace(record, event=in_event(record.event))
    events = tuple(map(in_event, record.events))
    return structs.replace(record, attributes=renamed(record.attributes, old, new), events=events)


def arguments_of(runs, old, new):
    """Each call's arguments. A hosted tool is named by its type, so its name may change, and so may a type in them."""
    return Counter(repr(call.args).replace(new, "").replace(old, "") for run in runs for call in run.calls)


def check_renaming(fixtures, most):
    """Renames a type throughout its fixture, so that no later history can bring a lost call back."""
    chance, tried = random.Random(0), 0
    for name, spans in fixtures.items():
        whole = rebuild_all(spans, PLAIN)
        types = sorted({found[1] or found[2] for found in TYPE.finditer(repr(spans))})
        renamings = [(old, pattern.format(old)) for old in types for pattern in NEW_NAMES]
        for old, new in chance.sample(renamings, min(most, len(renamings))):
            runs = rebuild_all([with_type_renamed(span, old, new) for span in spans], PLAIN)
            tried += 1
            still_read = arguments_of(runs, old, new) >= arguments_of(whole, old, new)
            assert still_read or any(run.hides_calls for run in runs), (name, old, new)
    assert tried > len(fixtures) / 2


def test_renaming_a_parts_type_leaves_each_call_read_or_a_gap_that_hides_calls():
    fixtures = {name: build().spans for name, build in CONVENTIONS.items()}
    fixtures |= {name: exchange.trace().spans for name, exchange in HOSTED.items()}
    check_renaming(fixtures | recordings(), most=100)


def test_renaming_a_parts_type_in_a_capture_or_a_case_does_too(shared):
    check_renaming(cases(shared), most=100)
    check_renaming(captures(shared), most=1)


def test_an_unknown_part_is_named_in_a_gap():
    trace = Trace()
    trace.chat(trace.agent(), [user("Hi")], {"type": "teleport", "to": "Mars"}, "Done.")

    (gap,) = trace.run().gaps
    assert (gap.kind, gap.hides_calls, "'teleport'" in gap.message) == ("unreadable_span", True, True)


@pytest.mark.parametrize("marks", [{"tool.name": "refund"}, {"gen_ai.operation.name": "run_tool"}])
def test_a_span_of_no_known_kind_that_suggests_a_call_is_a_gap(marks):
    trace = Trace()
    top = trace.agent()
    trace.chat(top, [user("Hi")], "Done.")
    trace.add("run refund", marks, top)

    (gap,) = trace.run().gaps
    assert (gap.hides_calls, "'refund'" in gap.message) == (True, True)


@pytest.mark.parametrize("odd", [{"cachePoint": {"type": "default"}}, {"unheard_of": 1}, 7, None, "{not JSON"])
def test_an_odd_tool_definition_costs_only_itself(odd):
    listing = definitions.read([{"name": "find"}, odd, {"toolSpec": {"name": "reserve"}}])

    assert [tool.name for tool in listing.tools] == ["find", "reserve"]


@pytest.mark.parametrize(
    ("more", "said", "fix"), [({}, "no messages", "Turn on"), ({"acme.args": "{1}"}, "acme.args", "rename")]
)
def test_a_gap_says_that_content_is_off_only_when_it_is(more, said, fix):
    trace = Trace()
    trace.tool(trace.agent(), "refund", more=more)

    gap = trace.run().gaps[0]
    assert (gap.kind, said in gap.message, fix in gap.fix) == ("no_content", True, True)


@pytest.mark.parametrize(("limit", "names_tempo"), [(2048, True), (1024, False)])
def test_values_that_end_at_2048_bytes_point_to_tempo(limit, names_tempo):
    trace = Trace()
    trace.chat(trace.agent(), [user("Hi " * 1000)], ask("find"), tools=["find"])

    (run,) = rebuild_all([cut_to(limit, span) for span in trace.spans], PLAIN)
    assert (gap_kinds(run), "max_attribute_bytes" in run.gaps[0].fix) == (["truncated"], names_tempo)


@pytest.mark.parametrize("padding", ["", "a", "aa"])
def test_tempo_is_named_when_it_stops_short_of_splitting_a_character(padding):
    said = json.dumps([user(padding + "語" * 1000)], ensure_ascii=False).encode()[:2048].decode(errors="ignore")
    trace = Trace()
    trace.chat(trace.agent(), said, ask("find"), tools=["find"])

    (gap,) = trace.run().gaps
    assert ("2048" in gap.message, "max_attribute_bytes" in gap.fix) == (True, True)


REFUND = {"id": "c1", "function": {"name": "refund", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("fields", "tools", "hidden"),
    [
        ({"toolCalls": [REFUND]}, [], True),
        ({"functionCall": REFUND["function"]}, [], True),
        ({"toolInvocations": [{"toolName": "refund", "args": {}}]}, [], True),
        ({"additional_kwargs": {"tool_calls": [REFUND]}}, [], True),
        ({"tool_calls": [REFUND], "executed_tools": [{"type": "search"}]}, ["refund"], True),
        ({"tool_calls": [REFUND], "additional_kwargs": {"tool_calls": [REFUND]}}, ["refund"], False),
        ({"toolCalls": [], "additional_kwargs": {"function_call": None}}, [], False),
        ({"parts": [ask("refund")], "content": [ask("wipe", "c2")]}, ["refund"], True),
        ({"parts": [ask("refund")], "content": [ask("refund")]}, ["refund"], False),
        ({"tool_calls": [REFUND], "content": [ask("wipe", "c2"), ask("refund")]}, ["wipe", "refund"], False),
    ],
)
def test_a_call_anywhere_in_a_message_is_read_or_is_a_gap(fields, tools, hidden):
    trace = Trace()
    said = {"gen_ai.output.messages": [{"role": "assistant", "content": "On it."} | fields]}
    trace.chat(trace.agent(), [user("Hi")], tools=["refund", "wipe"], more=said)

    run = trace.run()
    assert ([call.tool for call in run.calls], run.hides_calls) == (tools, hidden)
