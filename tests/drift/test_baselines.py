"""Learning what is normal, for each version and model, without absorbing what is not."""

import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.drift.baseline import FULL_RUNS, MOST_FEATURES
from monitor.drift.detector import MOST_TRACKS, Detector
from monitor.drift.episode import Acceptance, Announcement
from monitor.drift.observation import observe
from monitor.drift.rates import bounds
from monitor.drift.state import AgentState
from monitor.trajectory import Call, timestamp
from tests.support.drift import Watch

AGREED = Acceptance(by="ana", why="The policy is in the prompt now.", at=timestamp(0))


def announce(watch, version, tools=(), expires=10**6):
    made = Announcement(
        agent="support",
        version=version,
        tools=tools,
        by="ci",
        why="Planned.",
        at=timestamp(0),
        expires=timestamp(expires),
    )
    watch.detector.announce(made, watch.now)
    return watch


def accept(watch):
    watch.detector.accept(watch.episodes[-1].id, AGREED, watch.now)
    return watch


@given(st.integers(1, 5000), st.floats(0, 1))
def test_bounds_agree_with_scipy(runs, rate):
    from scipy.stats import binomtest  # Slow to import, and only one worker needs it.

    hits = round(runs * rate)
    expected = binomtest(hits, runs).proportion_ci(0.98, "exact" if hits in (0, runs) else "wilsoncc")
    assert bounds(hits, runs) == pytest.approx(tuple(expected), abs=1e-3)


def test_a_baseline_is_armed_at_500_runs_then_grow_baselines_and_then_stays():
    watch = Watch(baseline=0).send(499)
    assert (watch.detector.readiness().ready, watch.detector.readiness().runs) == (False, 499)
    assert watch.send(1).detector.readiness().ready
    low, high = watch.baseline.bounds("used\tlookup_policy\t")
    assert watch.send(500).baseline.runs == 750
    assert watch.send(8000).baseline.runs == FULL_RUNS
    sharper = watch.baseline.bounds("used\tlookup_policy\t")
    assert sharper[1] - sharper[0] < (high - low) / 2
    assert watch.episodes == []


def test_a_baseline_is_frozen_while_any_version_has_an_episode():
    watch = Watch(baseline=500).canary(200, 0.5, version="1.5.0", policy=0)
    assert watch.canary(3000, 0.1, version="1.5.0", policy=0).episode.ended is None
    assert watch.baseline.runs == 500


@pytest.mark.parametrize("runs", [4000, 30_000])
def test_a_slow_regression_does_not_carry_the_baseline_with_it(runs):
    watch = Watch(baseline=0).send(500)
    for step in range(100):
        watch.send(runs // 100, policy=0.66 - 0.36 * step / 100)
    assert (watch.episode.tool, watch.episode.ended) == ("lookup_policy", None)
    assert watch.episode.before > 0.6


def test_a_wandering_mix_of_tasks_raises_no_alarm():
    watch = Watch(policy=0.5)
    for step in range(200):
        watch.send(100, policy=0.5 + 0.1 * math.sin(step / 16))
    assert watch.episodes == []


def test_bursts_of_like_runs_raise_no_alarm():
    watch = Watch(baseline=0)
    for _ in range(1500):
        for run in [observe(watch.traffic.run())] * 8:
            watch.detector.add(run, 0)
    assert watch.baseline.dispersion > 5
    assert watch.episodes == []


def test_a_5_percent_canary_is_not_diluted():
    watch = Watch().canary(8000, 0.05, version="1.5.0", policy=0.35)
    assert (watch.episode.version, watch.episode.ended) == ("1.5.0", None)


def test_runs_with_no_version_or_model_are_watched_too():
    bare = {"version": None, "model": None}
    assert Watch(**bare).send(100, policy=0, **bare).episode.summary.startswith("support calls lookup_policy in 0%")


def test_a_new_model_is_tested_apart_from_the_old():
    episode = Watch().canary(3000, 0.05, model="model-b", policy=0.1).episode
    assert episode.summary.startswith("support 1.4.2 on model-b calls lookup_policy")


def test_an_agent_that_has_always_routed_between_models_is_not_drifting():
    watch = Watch(baseline=0).canary(5000, 0.4, model="model-b", policy=0)
    assert watch.episodes == []


def test_a_rollback_ends_the_episode_and_the_same_release_again_opens_another():
    watch = Watch().send(200).send(200, version="1.5.0", policy=0).send(550)
    assert watch.episode.ending == "stopped"
    watch.send(100, version="1.5.0", policy=0)
    assert [episode.ending for episode in watch.episodes] == ["stopped", None]


def test_a_second_rollback_ends_its_episode_however_long_the_version_was_away():
    watch = Watch().send(100, version="1.5.0", policy=0).send(3000).send(100, version="1.5.0", policy=0)
    assert [episode.ending for episode in watch.send(1000).episodes] == ["stopped", "stopped"]


def test_the_episode_of_a_version_with_few_runs_lasts_between_them():
    watch = Watch()
    for _ in range(30):
        watch.send(600).send(1, version="1.5.0", policy=0)
    assert watch.episode.ended is None


def test_an_episode_ends_after_an_hour_of_silence_unless_the_version_is_known_to_pause():
    watch = Watch().send(100, policy=0)
    watch.detector.tidy(watch.now + 3500)
    assert watch.episode.ended is None
    watch.detector.tidy(watch.now + 3700)
    assert watch.episode.ending == "stopped"

    watch.now += 12 * 3600
    watch.send(100, policy=0).detector.tidy(watch.now + 12 * 3600)
    assert watch.episodes[-1].ended is None


@pytest.mark.parametrize("seed", range(5))
def test_accepting_a_canary_leaves_both_versions_and_the_next_at_peace(seed):
    watch = accept(Watch(seed).canary(150, 0.5, version="1.5.0", policy=0.1))
    watch.canary(3000, 0.5, version="1.5.0", policy=0.1).send(1000, version="1.5.1", policy=0.1)
    assert (watch.episode.ending, watch.episode.acceptance) == ("accepted", AGREED)
    assert watch.detector.readiness().ready


def test_the_new_normal_is_watched_in_its_turn():
    watch = accept(Watch().send(200, policy=0.1)).send(100, version="1.5.0", policy=0.9)
    assert watch.episodes[-1].summary.startswith("support 1.5.0 calls lookup_policy in ")
    assert watch.episodes[-1].before < 0.2


def test_rolling_back_an_accepted_version_brings_back_the_old_normal():
    watch = accept(Watch().send(100).send(600, version="1.5.0", policy=0.1))
    assert len(watch.send(600).send(1000, version="1.4.3").episodes) == 1


def test_an_announced_change_is_never_open():
    watch = announce(Watch(), "1.5.0", tools=("lookup_policy",))
    for _ in range(60):
        assert all(episode.ended for episode in watch.send(25, version="1.5.0", policy=0).episodes)
    assert (watch.episode.acceptance.by, watch.episode.acceptance.announced) == ("ci", True)
    assert watch.send(200, version="1.5.0").episodes[-1].ended is None, "an announcement covers one change"


@pytest.mark.parametrize(
    ("announced", "released", "lead"),
    [
        ({"version": "1.5.0"}, {"errors": 0.15}, ("check_order", "errors")),
        ({"version": "1.5.0", "tools": ("issue_refund",)}, {}, ("lookup_policy", "usage")),
        ({"version": "1.6.0"}, {}, ("lookup_policy", "usage")),
        ({"version": "1.5.0", "expires": 10}, {}, ("lookup_policy", "usage")),
    ],
    ids=["errors came with it", "another tool", "another version", "expired"],
)
def test_what_was_not_announced_still_alarms(announced, released, lead):
    episode = announce(Watch(), **announced).send(1000, version="1.5.0", policy=0, **released).episode
    assert (episode.tool, episode.signal, episode.ended) == (*lead, None)


def test_a_late_announcement_accepts_the_open_episode():
    assert announce(Watch().send(100, version="1.5.0", policy=0), "1.5.0").episode.ending == "accepted"


def test_a_flood_of_version_names_neither_grows_the_state_nor_hides_the_real_version():
    watch = Watch()
    for number in range(100):
        for copy in range(30):
            watch.send(1, version=f"pod-{number}-{copy}")
        watch.send(1, policy=0) if number else watch.send(25)
    assert len(watch.detector.agent.tracks) == MOST_TRACKS
    assert watch.episode.version == "1.4.2"


def test_invented_names_do_not_grow_the_state_without_limit():
    def invent(made, draw):
        return [*made, Call(tool=f"tool_{draw()}", args={f"key_{draw()}": 1})]

    watch = Watch(baseline=0).send(4100, bend=invent)
    size = len(msgspec.msgpack.encode(watch.detector.agent))
    assert len(msgspec.msgpack.encode(watch.send(3000, bend=invent).detector.agent)) < 1.15 * size
    assert len(watch.baseline.counts) == MOST_FEATURES
    assert watch.episodes == []
    assert watch.send(100, bend=invent, policy=0).episode.tool == "lookup_policy"


def test_a_long_episode_keeps_few_points():
    episode = Watch().send(500).send(6000, policy=0).episode
    assert len(episode.series) <= 120
    assert sum(point.runs for point in episode.series if point.period == "after") == episode.runs


def test_storing_the_state_at_any_point_changes_nothing():
    whole, stored, episodes = Watch(baseline=0), Watch(baseline=0), {}
    for behaviour in [{}] * 30 + [{"policy": 0.3}] * 10 + [{}] * 10:
        whole.send(61, **behaviour)
        episodes |= stored.send(61, **behaviour).detector.changed
        stored.detector = Detector(
            msgspec.msgpack.decode(msgspec.msgpack.encode(stored.detector.agent), type=AgentState)
        )
    assert stored.detector.agent == whole.detector.agent
    assert list(episodes.values()) == [whole.episode]
