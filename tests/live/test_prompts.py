"""Instructions and tools are converted once for all the runs that repeat them, and never mixed up."""

import json
import tracemalloc

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import codec
from monitor.dialects import definitions, instructions
from monitor.dialects.instructions import parse_messages
from monitor.dialects.values import Unreadable, parse
from monitor.otlp import decode
from monitor.rebuild import rebuild_all
from monitor.trajectory import Tool, Trajectory
from tests.support import traces
from tests.support.pipeline import Pipeline
from tests.support.recordings import recordings
from tests.support.spans import PLAIN

POLICY = "Check the policy before any refund.\n" * 20


def run_with(**prompt):
    return Trajectory(id="run", agent="support", **prompt)


def spans_with(policy, place, **options):
    spans = traces.run(**options)
    for span in spans:
        for pair in span.attributes:
            if pair.key == "gen_ai.input.messages" and place == "messages":
                pair.value.string_value = pair.value.string_value.replace('"Help customers."', json.dumps(policy))
        if span.name == "chat" and place == "attribute":
            span.attributes.extend(traces.pairs({"gen_ai.system_instructions": [{"type": "text", "content": policy}]}))
    return spans


def test_a_run_is_stored_as_the_json_that_earlier_releases_read():
    runs = [run for records in recordings().values() for run in rebuild_all(records, PLAIN)]
    assert any(run.instructions and run.tools for run in runs)
    for run in [*runs, run_with(), run_with(tools=(), instructions=""), *runs]:
        assert codec.encode(run) == msgspec.json.encode(run)
        assert codec.decode(codec.encode(run)) == codec.join(*codec.split(run)) == run
    assert codec.decode(b'{"id": "run", "agent": "support"}') == run_with()


def test_a_damaged_prompt_is_an_error_of_decoding():
    with pytest.raises(msgspec.DecodeError):
        codec.decode(b'{"id": "run", "agent": "support", "tools": [7]}')


def test_a_new_schema_is_never_taken_for_one_that_was_freed_or_compares_equal():
    for value in (1, True, 1.0, *range(6000)):
        run = run_with(tools=(Tool(name="pay", parameters={"const": value}),))
        assert codec.encode(run) == msgspec.json.encode(run)


@pytest.mark.parametrize("place", ["messages", "attribute"])
def test_runs_share_one_parsed_and_encoded_prompt(place):
    request = traces.request([*spans_with(POLICY, place), *spans_with(POLICY, place, question="And B2?")])
    one, other = rebuild_all(decode.records(request), PLAIN)
    assert one.instructions == POLICY
    assert one.instructions is other.instructions
    assert codec.prompt_of(one) is codec.prompt_of(other)
    assert codec.decode(codec.encode(one)).tools is codec.decode(codec.encode(other)).tools


def test_a_flattened_list_of_tools_is_read_once():
    listed = [json.dumps({"name": name}) for name in ("pay", "ask")]
    assert [tool.name for tool in definitions.read(listed).tools] == ["pay", "ask"]
    assert definitions.read(listed) is definitions.read(listed.copy())
    assert definitions.read([*listed, '{"name": "cu']).unreadable == 1


@pytest.mark.parametrize("place", ["messages", "attribute"])
async def test_instructions_that_differ_only_at_their_end_are_each_checked_and_redacted(database, place):
    pipeline, calls = Pipeline(database), [("check_order", {"order_id": "ZX900"}, "open")]
    endings = ["Order ZX900.", "Write to ana@example.com.", "Order ZX900.", "Write to ben@example.com."]
    for ending in endings:
        await pipeline.send(spans_with(POLICY + ending, place, calls=calls))
        runs = await pipeline.drain()
    stored = [(run.instructions.removeprefix(POLICY), [each.check for each in run.findings]) for run in runs[::-1]]
    assert stored[0] == stored[2] == ("Order ZX900.", [])
    assert stored[1] != stored[3]
    for ending, checks in stored[1::2]:
        assert (ending.partition(":")[0], checks) == ("Write to <email", ["ungrounded_argument"])


@settings(max_examples=300)
@given(st.integers(0, 120), st.integers(0, 3), st.sampled_from(["", ",", "]", "}", " ", '"', "1", "NaN", "\\ud800"]))
def test_a_known_opening_changes_nothing_that_is_parsed_or_refused(from_end, removed, inserted):
    def outcome(read, source):
        try:
            return repr(read(source))
        except Unreadable:
            return "unreadable"

    whole = json.dumps([{"role": "system", "content": POLICY, "n": 1}, {"role": "user", "content": "Hello"}])
    at = len(whole) - from_end
    for source in (whole, whole[:at] + inserted + whole[at + removed :], whole[:at] + inserted):
        assert outcome(parse_messages, source) == outcome(parse, source)


def test_prompts_that_never_repeat_take_bounded_memory():
    tracemalloc.start()
    try:
        for number in range(1000):
            words = f"{number} " + "x" * 100_000
            parse_messages(json.dumps([{"role": "system", "content": words}]))
            codec.decode(codec.encode(run_with(instructions=words)))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 5 * codec.CACHE_BYTES + 3 * instructions.CACHE_CHARACTERS
