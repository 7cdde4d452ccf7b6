"""No span, however odd, can crash the rebuild or spoil another trace."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from monitor.dialects import ACTIVITY_KEYS, link_keys
from monitor.rebuild import rebuild_all
from monitor.span import Span
from monitor.trajectory import Trajectory
from tests.support.conventions import CONVENTIONS
from tests.support.recordings import recordings
from tests.support.spans import PLAIN, Trace, ask, user

TRACES = [build().spans for build in CONVENTIONS.values()]
TRACES += [[record for record in records if isinstance(record, Span)] for records in recordings().values()]
BYSTANDER = CONVENTIONS["genai_attributes"]()
KEYS = sorted({key for spans in TRACES for span in spans for key in span.attributes} | ACTIVITY_KEYS | link_keys(PLAIN))
WORDS = [
    "role",
    "type",
    "content",
    "parts",
    "text",
    "name",
    "id",
    "arguments",
    "args",
    "input",
    "output",
    "response",
    "result",
    "function",
    "tool_calls",
    "kwargs",
    "data",
    "messages",
    "choices",
    "message",
    "user",
    "assistant",
    "tool",
    "system",
    "constructor",
    "tool_call",
    "tool_call_id",
    "isError",
    "value",
    "json",
    "status",
]
NASTY = [
    *(
        None,
        True,
        0,
        -1,
        2**70,
        1.5,
        float("nan"),
        "",
        " ",
        "\x00",
        "\ud800",
        "²",
        [],
        {},
        [[]],
        [None],
        [{}],
        {"": {}},
    ),
    *('"\\ud800"', '{"\\udc00": NaN}', '{"a": 1e999}', "[" + "9" * 5000 + "]", "[" + "9" * 400 + "]", "{'a': {1, 2}}"),
    *("{'a': 0x" + "f" * 9000 + "}", "{'a': b'x', (1, 2): 1j}", "{'a': " + "-" * 9000 + "1}", "[{'", '{"a'),
    *("[" * 100_000, "[" * 300 + "]" * 300, '{"input":' * 300 + "1" + "}" * 300, '"\\"\\\\\\"x\\\\\\"\\""'),
]

words = st.sampled_from(WORDS)
leaves = st.sampled_from(NASTY) | words | st.text(max_size=5)
values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4), max_leaves=8
)


def depth(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inner is None else 1 + max(map(depth, inner), default=0)


def assert_harmless(spans):
    runs = rebuild_all([*spans, *BYSTANDER.spans], PLAIN)
    assert BYSTANDER.run() in runs
    for run in runs:
        encoded = msgspec.json.encode(run)
        assert msgspec.json.decode(encoded, type=Trajectory) == run
        assert depth(json.loads(encoded)) <= 64


def variants(value, replacement):
    """The value with each of its parts replaced in turn, inside JSON text too."""
    yield replacement
    if isinstance(value, str) and value.startswith(('{"', "[")):
        yield from map(json.dumps, variants(json.loads(value), replacement))
    elif isinstance(value, dict):
        yield from ({**value, key: other} for key in value for other in variants(value[key], replacement))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from ([*value[:at], other, *value[at + 1 :]] for other in variants(item, replacement))


def damaged(span, replacement):
    for attributes in list(variants(span.attributes, replacement))[1:]:
        yield structs.replace(span, attributes=attributes)
    for at, event in enumerate(span.events):
        changes = [{"attributes": attributes} for attributes in list(variants(event.attributes, replacement))[1:]]
        for change in (*changes, *({"body": body} for body in variants(event.body, replacement))):
            yield structs.replace(
                span, events=(*span.events[:at], structs.replace(event, **change), *span.events[at + 1 :])
            )


@settings(max_examples=400)
@given(st.sampled_from(TRACES), st.randoms(use_true_random=True), values, st.sampled_from(KEYS), st.booleans())
def test_no_attribute_value_can_crash_the_rebuild(spans, random, value, key, as_json):
    spans, value = list(spans), json.dumps(value) if as_json else value
    at, other = random.randrange(len(spans)), random.randrange(len(spans))
    spans[at] = random.choice([spans[at], *damaged(spans[at], value)])
    if random.random() < 0.5:
        spans[other] = structs.replace(spans[other], attributes={**spans[other].attributes, key: value})
    assert_harmless(spans)


@pytest.mark.parametrize("value", NASTY, ids=range(len(NASTY)))
def test_odd_arguments_results_and_states_survive_storage(value):
    trace = Trace()
    top = trace.agent(more={"toolwatch.state": value, "toolwatch.task": value})
    trace.chat(top, [user(value)], ask("f", "c1", value), more={"gen_ai.system_instructions": value})
    trace.tool(top, "g", "c2", value, value, {"gen_ai.tool.json_schema": value})

    assert [call.tool for call in trace.run().calls] == ["f", "g"]
    assert_harmless(trace.spans)


@settings(max_examples=150)
@given(st.lists(st.sampled_from([span for spans in TRACES for span in spans]), max_size=12), st.data())
def test_no_tangle_of_parents_and_times_can_crash_the_rebuild(spans, data):
    ids, times = st.none() | st.integers(0, 12).map("{:016x}".format), st.sampled_from([0, 1, 2, 10**18, 2**64 - 1])
    assert_harmless(
        [
            structs.replace(
                span,
                trace_id="e" * 32,
                span_id=f"{at:016x}",
                parent_id=data.draw(ids),
                start_ns=data.draw(times),
                end_ns=data.draw(times),
                failed=data.draw(st.booleans()),
            )
            for at, span in enumerate(spans)
        ]
    )


@pytest.mark.parametrize("shape", ["chain", "cycle", "wide"])
def test_ten_thousand_spans_in_any_shape_are_read(shape):
    trace = Trace()
    above = top = trace.agent(**({"parent_id": f"{10_001:016x}"} if shape == "cycle" else {}))
    for number in range(10_000):
        above = trace.tool(top if shape == "wide" else above, "step", f"c{number}", {"n": number})

    assert len(trace.run().calls) == 10_000
