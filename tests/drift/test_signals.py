"""Each kind of change gives one episode, led by its cause."""

import pytest
from msgspec.structs import replace

from monitor.drift.observation import observe
from monitor.trajectory import Call, Finding, Gap
from tests.support.drift import Traffic, Watch, calls


def each(tool, **fields):
    return lambda made, draw: [replace(call, **fields) if call.tool == tool else call for call in made]


def sometimes(share, bend):
    return lambda made, draw: bend(made, draw) if draw() < share else made


CHANGES = {
    "dropped": ({"policy": 0.41}, "lookup_policy", "usage"),
    "vanished": ({"policy": 0}, "lookup_policy", "usage"),
    "spread": ({"policy": 0.95}, "lookup_policy", "usage"),
    "new": ({"bend": sometimes(0.05, lambda made, _: [Call(tool="escalate"), *made])}, "escalate", "usage"),
    "errors": ({"errors": 0.15}, "check_order", "errors"),
    "order": ({"bend": lambda made, _: [made[0], *made[:0:-1]]}, "issue_refund", "order"),
    "invalid": (
        {"bend": sometimes(0.2, each("issue_refund", args=None, malformed_args="{", status="error"))},
        "issue_refund",
        "arguments",
    ),
    "argument left out": ({"bend": each("issue_refund", args={"order_id": "A17"})}, "issue_refund", "arguments"),
    "argument added": ({"bend": each("lookup_policy", args={"topic": "", "lang": ""})}, "lookup_policy", "arguments"),
    "loop": ({"bend": lambda made, _: [made[0]] * 12 + made}, "check_order", "volume"),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("behaviour", "tool", "signal"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_one_episode_that_names_its_cause_and_ends_after_a_fix(behaviour, tool, signal, seed):
    watch = Watch(seed).send(100).send(1000, **behaviour)
    assert (watch.episode.tool, watch.episode.signal, watch.episode.ended) == (tool, signal, None)
    assert watch.send(1000).episode.ending == "recovered"


def test_five_times_the_calls_is_volume_and_not_order():
    assert Watch().send(100, bend=lambda made, _: made * 5).episode.signal == "volume"


def test_many_more_calls_spread_over_many_tools_is_a_signal_of_the_whole_run():
    def some(count):
        return lambda _, draw: [Call(tool=f"tool_{int(draw() * 30)}") for _ in range(count)]

    episode = Watch(bend=some(3)).send(50, bend=some(15)).episode
    assert (episode.tool, episode.signal) == ("", "volume")
    assert episode.summary == "support 1.4.2 makes 12 or more tool calls in 100% of runs, up from 0%"


def test_a_drop_is_seen_sooner_in_the_runs_that_always_had_the_tool():
    def policy_before_refunds(kept):
        def bend(made, draw):
            return [made[0], Call(tool="lookup_policy"), made[1]] if len(made) == 2 and draw() < kept else made

        return {"policy": 0, "bend": bend}

    episode = Watch(**policy_before_refunds(1)).send(100, **policy_before_refunds(0.7)).episode
    assert (episode.tool, episode.signal) == ("lookup_policy", "usage")


def test_an_episode_tells_the_rates_the_start_and_examples_of_each_side():
    watch = Watch().send(1000).send(1500, version="1.5.0", policy=0.41)
    episode = watch.episode
    assert episode.before == pytest.approx(0.66, abs=0.03)
    assert episode.after == pytest.approx(0.41, abs=0.03)
    assert episode.summary == (
        f"support 1.5.0 calls lookup_policy in {episode.after:.0%} of runs, down from {episode.before:.0%}"
    )
    assert 1400 <= episode.runs <= 1500
    assert episode.began < episode.detected
    before, after = ([watch.seen[run] for run in ids] for ids in (episode.examples_before, episode.examples_after))
    assert [(run.version, calls(run, "lookup_policy")) for run in before] == [("1.4.2", True)] * 5
    assert [(run.version, calls(run, "lookup_policy")) for run in after] == [("1.5.0", False)] * 5
    assert [point.period for point in episode.series].count("before") >= 30
    assert sum(point.runs for point in episode.series if point.period == "after") == episode.runs
    assert [(peer.version, peer.runs) for peer in episode.peers] == [("1.4.2", 1000)]


def test_an_unrelated_change_during_an_episode_opens_its_own():
    watch = Watch().send(100, policy=0).send(700, policy=0, errors=0.4)
    assert [(episode.tool, episode.signal, episode.ended) for episode in watch.episodes] == [
        ("lookup_policy", "usage", None),
        ("check_order", "errors", None),
    ]


def test_what_is_still_wrong_after_a_partial_fix_raises_its_own_alarm():
    watch = Watch().send(300, policy=0, errors=0.2).send(700, errors=0.2)
    assert [(episode.signal, episode.ending) for episode in watch.episodes] == [
        ("usage", "recovered"),
        ("errors", None),
    ]


def test_half_a_recovery_does_not_end_an_episode():
    assert Watch().send(300, policy=0).send(3000, policy=0.4).episode.ended is None


def test_the_rate_of_an_ended_episode_is_not_diluted_by_the_recovery():
    assert Watch().send(300, policy=0.1).send(1000).episode.after == pytest.approx(0.1, abs=0.06)


def test_fewer_errors_are_no_cause_for_alarm():
    assert Watch(errors=0.3).send(1000, errors=0).episodes == []


def test_telemetry_that_stops_showing_arguments_and_statuses_is_not_drift():
    assert Watch().send(1000, bend=lambda made, _: [Call(tool=call.tool) for call in made]).episodes == []


def test_arguments_that_break_the_schema_count_as_invalid():
    finding = Finding(check="invalid_arguments", call=0, severity="flag", message="")
    summary = Watch().send(50, findings=(finding,)).episode.summary
    assert summary == "support 1.4.2 gives check_order invalid arguments in 100% of runs that call it, up from 0%"


def test_invented_tools_are_seen_even_if_no_name_comes_twice():
    finding = Finding(check="unknown_tool", call=0, severity="flag", message="")
    watch = Watch()
    for _ in range(30):
        watch.send(9).send(1, bend=lambda made, draw: [Call(tool=f"tool_{draw()}"), *made], findings=(finding,))
    assert watch.episode.behaviour == "calls a tool that it was not offered"


def test_only_a_gap_that_hides_calls_leaves_a_run_out():
    run = Traffic().run()
    assert observe(replace(run, gaps=(Gap(kind="sealed", message="", hides_calls=True),))) is None
    assert observe(replace(run, gaps=(Gap(kind="no_content", message=""),))) == observe(run)


@pytest.mark.parametrize("tool", ["a\tb", "{detail}", "{", "", "x" * 5000])
def test_a_tool_s_name_is_only_text(tool):
    episode = Watch(baseline=500).send(25, bend=lambda made, _: [*made, Call(tool=tool, args={tool: 1})]).episode
    assert episode.behaviour == "calls " + tool[:100].replace("\t", " ")
