"""One call is one call, whatever the clocks say and however many instrumentations record it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.rebuild import rebuild_all
from tests.support.conventions import CONVENTIONS
from tests.support.spans import MS, PLAIN, Trace, ask, assistant, moved, reply, user


def loop(cities, *, ids, tool_spans):
    """A step a second, so that a moved span stays inside the agent's."""
    trace = Trace()
    top, history = trace.agent(), [user("Rain?")]
    for step, city in enumerate(cities):
        call_id = {"unique": f"c{step}", "reused": "c", "none": None}[ids]
        request = ask("forecast", call_id, {"city": city})
        trace.chat(top, history, request, tools=["forecast"], at=10_000 + 1000 * step)
        if tool_spans:
            trace.tool(top, "forecast", call_id, {"city": city}, f"Dry in {city}", at=10_500 + 1000 * step)
        history = [*history, assistant(request), reply(call_id, f"Dry in {city}")]
    trace.chat(top, history, "No.", tools=["forecast"], at=10_000 + 1000 * len(cities))
    return trace


def summary(run):
    return [(c.tool, c.args, c.result, c.status) for c in run.calls], run.user_messages, run.answer, run.gaps


loops = st.builds(
    loop,
    st.lists(st.sampled_from(["Oslo", "Bergen", "Bodø"]), min_size=1, max_size=4),
    ids=st.sampled_from(["unique", "reused", "none"]),
    tool_spans=st.booleans(),
)


@settings(max_examples=600)
@given(loops | st.sampled_from(list(CONVENTIONS.values())).map(lambda build: build()), st.data())
def test_moving_any_spans_clock_by_up_to_five_seconds_changes_nothing(trace, data):
    spans = list(trace.spans)
    at = data.draw(st.integers(0, len(spans) - 1))
    spans[at] = moved(spans[at], data.draw(st.integers(-50, 50)) * 100 * MS)

    (run,) = rebuild_all(spans, PLAIN)
    shows_order = trace.scope != "opentelemetry.instrumentation.openai_agents"  # Its inputs are all alike.
    compared = slice(None if shows_order else 1)
    assert summary(run)[compared] == summary(trace.run())[compared]


def test_a_call_that_wrong_clocks_may_have_doubled_is_a_gap_that_disables_rules():
    trace = Trace()
    top = trace.agent(at=5000)
    trace.chat(top, [user("Hi")], ask("refund", "c1", {"order": 1}), tools=["refund"], at=5010)
    trace.tool(top, "refund", "other", {"order": 1, "retry": False}, "done", at=3000)
    trace.tool(top, "refund", "c2", {"order": 2}, "done", at=5020)

    run = trace.run()
    assert len(run.calls) == 3
    assert run.disables("rules").kind == "clock_skew"


@pytest.mark.parametrize("outer", [[ask("f", None, {"a": 1})], ["One moment.", ask("f", "c1", {})]])
def test_two_instrumentations_under_different_parents_record_one_call(outer):
    trace = Trace()
    main = trace.add("main")
    top = trace.agent(parent=main, ms=1000)
    trace.chat(top, [user("Hi")], *outer, at=100, ms=50)
    trace.chat(main, [user("Hi")], ask("f", "c1", {"a": 1}), at=101, ms=48, scope="client")
    trace.tool(top, "f", None, {"a": 1}, "done", at=200)

    run = trace.run()
    assert [(call.tool, call.args, call.status) for call in run.calls] == [("f", {"a": 1}, "ok")]


@pytest.mark.parametrize("ms", [-5000, -100, 100, 2000])
@pytest.mark.parametrize("at", range(7))
def test_two_instrumentations_record_one_call_though_a_clock_is_wrong(at, ms):
    trace = Trace()
    main = trace.add("main", at=9000, ms=2000)
    top = trace.agent(parent=main, at=10_000, ms=200)
    request = ask("f", "c1", {"a": 1})
    later = [user("Hi"), assistant(request), reply("c1", "done")]
    for parent, scope in ((top, trace.scope), (main, "client")):
        trace.chat(parent, [user("Hi")], request, tools=["f"], at=10_010, ms=50, scope=scope)
        trace.chat(parent, later, "Done.", tools=["f"], at=10_100, ms=50, scope=scope)
    trace.tool(top, "f", "c1", {"a": 1}, "done", at=10_070, ms=10)
    spans = list(trace.spans)
    spans[at] = moved(spans[at], ms * MS)

    (run,) = rebuild_all(spans, PLAIN)
    assert summary(run) == ([("f", {"a": 1}, "done", "ok")], ("Hi",), "Done.", ())


def test_the_same_call_by_two_clients_counts_twice_if_their_inputs_differ():
    trace = Trace()
    top = trace.agent()
    trace.chat(top, [user("Hi")], ask("f", None, {"a": 1}), at=100, ms=50)
    trace.chat(top, [user("Hi again")], ask("f", None, {"a": 1}), at=200, ms=50, scope="client")

    assert [call.tool for call in trace.run().calls] == ["f", "f"]


def test_an_early_tool_span_is_one_call_when_the_models_span_has_only_its_words():
    trace = Trace()
    top, request = trace.agent(at=1000, ms=500), ask("f", "c1", {"a": 1})
    trace.chat(top, [user("Hi")], "One moment.", tools=["f"], at=1100, ms=50)
    trace.tool(top, "f", None, {"a": 1}, "done", at=1050)
    trace.chat(top, [user("Hi"), assistant("One moment.", request), reply("c1", "done")], "Done.", tools=["f"], at=1200)

    assert summary(trace.run()) == ([("f", {"a": 1}, "done", "ok")], ("Hi",), "Done.", ())


def test_overlapping_model_calls_that_ask_for_different_calls_both_count():
    trace = Trace()
    top = trace.agent()
    trace.chat(top, [user("Hi")], ask("f", "c1", {"a": 1}), at=100, ms=50)
    trace.chat(top, [user("Hi")], ask("f", "c2", {"a": 1}), at=101, ms=48, scope="client")

    assert [call.id for call in trace.run().calls] == ["c1", "c2"]
