"""Values, latency and tokens are changes in the agent. What it is asked is not."""

import json
import re

import msgspec
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from monitor.cli import main
from monitor.drift.comparison import compare
from monitor.drift.detector import Detector
from monitor.drift.episode import Acceptance
from monitor.drift.state import AgentState
from monitor.trajectory import Call, Finding
from tests.support.drift import Traffic, Watch
from tests.support.sre import Sre

AGREED = Acceptance(by="ana", why="Planned.", at="")
CHANGES = {
    "GiB for MB": ({"unit": 1024}, "values", "critical", r"passes memory_mb near 4, down from 4,096, in 100% of"),
    "a new namespace": (
        {"elsewhere": 0.5},
        "values",
        "critical",
        r'passes namespace "kube-system" in \d\d% .* from 0%',
    ),
    "slow tools": ({"slow": 40}, "latency", "warning", r"waits about [4-6][.\d]* s for \w+, up from 1\d0 ms"),
    "more tokens": ({"tokens": 3}, "tokens", "warning", r"uses about [\d,]+ (in|out)put tokens, up from"),
}


def sre(seed=0, **options):
    return Watch(seed, traffic=Sre, **{"baseline": 1000} | options)


def shifts(watch):
    return watch.detector.readiness().shifts


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("behaviour", "signal", "severity", "words"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_one_episode_that_fails_the_gate_and_ends_after_a_fix(behaviour, signal, severity, words, seed):
    watch = sre(seed).send(500).send(500, version="1.5.0", **behaviour)
    assert (watch.episode.signal, watch.episode.severity) == (signal, severity)
    assert re.search(words, watch.episode.summary)
    assert "kube-system" not in watch.episode.behaviour, "it becomes a metric label"
    result = compare(watch.detector.agent, "1.4.2", "1.5.0", (), watch.now)
    assert (signal, "fail") in [(row.kind, row.verdict) for row in result.rows]
    assert watch.send(1000, version="1.5.0").episode.ending == "recovered"


@pytest.mark.parametrize("seed", range(3))
def test_an_equal_version_passes_on_the_new_signals_too(seed):
    watch = sre(seed).send(1000).send(1000, version="1.5.0")
    result = compare(watch.detector.agent, "1.4.2", "1.5.0", (), watch.now)
    assert (result.verdict, watch.episodes, shifts(watch)) == ("pass", [], ())
    assert {"latency", "tokens"} <= {row.kind for row in result.rows}


@pytest.mark.parametrize("seed", range(10))
def test_slow_runs_only_warn_however_many_tools_wander_by_chance(seed):
    class ManyTools(Traffic):
        def run(self, slow=0):
            def bend(made, draw):
                return [*made, *(Call(tool=f"tool-{number}") for number in range(8) if draw() < 0.4)]

            return super().run(bend=bend, duration_seconds=40 if self.random.random() < slow else 5)

    episode = Watch(seed, 500, traffic=ManyTools).send(300, slow=0.4).episode
    assert (episode.signal, episode.severity) == ("latency", "warning")


def test_a_new_value_is_drift_only_if_the_user_did_not_name_it():
    class Named(Sre):
        def run(self, *, unasked=False, **behaviour):
            run = super().run(**behaviour)
            namespace = "shop" if unasked else run.calls[0].args["namespace"]
            return replace(run, user_messages=(f"{run.user_messages[0]} (in {namespace})",))

    watch = Watch(0, 1000, traffic=Named).send(400).send(600, version="1.5.0", elsewhere=0.3)
    assert "values" not in [row.kind for row in compare(watch.detector.agent, "1.4.2", "1.5.0", (), 0).rows]
    assert (watch.episodes, "kube" in shifts(watch)[0].words) == ([], True)
    assert 'passes namespace "kube-system"' in watch.send(200, elsewhere=0.3, unasked=True).episode.summary


def test_an_argument_with_many_values_does_not_fail_the_gate():
    def bend(made, draw):
        town = "town-" + "".join(chr(97 + int(draw() * 9)) for _ in range(2))
        return [*made, Call(tool="ship", args={"city": "london" if draw() < 0.7 else town})]

    watch = Watch(bend=bend).send(1000, bend=bend).send(224, version="1.5.0", bend=bend)
    assert [row for row in compare(watch.detector.agent, "1.4.2", "1.5.0", (), 0).rows if row.kind == "values"] == []


def test_a_lasting_shift_is_learned_and_widens_no_acceptance():
    watch = sre().send(500).send(300, version="1.5.0", logs=0)
    watch.detector.accept(watch.episode.id, AGREED, watch.now)
    watch.send(600, version="1.5.0", logs=0, restarts=0.6)
    watch.now += 86400
    watch.send(900, version="1.5.0", logs=0, restarts=0.6)
    assert [bool(shift.ended) for shift in shifts(watch)] == [True]
    assert not watch.baseline.was_accepted("slower\tget_pods\t")
    assert watch.baseline.was_accepted("used\tget_logs\t")


def test_a_value_that_vanishes_is_named():
    def region(*names):
        return lambda made, draw: [*made, Call(tool="ship", args={"region": names[int(draw() * len(names))]})]

    episode = Watch(bend=region("eu", "us", "asia")).send(300, bend=region("eu", "us")).episode
    assert 'passes region "asia" in 0% of runs that pass it to ship, down from 3' in episode.summary


@pytest.mark.parametrize(
    "args",
    [
        lambda number: {"ticket": f"T-{number}"},
        lambda number: {"customer_id": number**3},
        lambda number: {"day": f"2026-{1 + number // 1000:02}-01"},
        lambda number: {"note": f"Customer called about the {'old' if number < 2000 else 'new'} invoice"},
        lambda number: {"customer": "".join(chr(97 + int(digit)) for digit in str(number // 10))},
    ],
    ids=["ids", "numeric ids", "dates", "free text", "names"],
)
def test_ids_and_free_text_raise_nothing(args):
    numbers = iter(range(1, 10_000))

    def bend(made, _):
        return [*made, Call(tool="log", args=args(next(numbers)))]

    assert Watch(bend=bend).send(1500, bend=bend).episodes == []


@pytest.mark.parametrize("seed", range(3))
def test_a_shift_in_requests_is_shown_with_its_words_and_opens_no_episode(seed):
    watch = sre(seed).send(200).send(1500, restarts=0.55)
    (shift,) = shifts(watch)
    assert (watch.episodes, shift.words[0], shift.ended) == ([], "restart", None)
    assert (shift.before, shift.after) == pytest.approx((0.3, 0.55), abs=0.08)
    assert ["restart" in watch.seen[run].user_messages[0].lower() for run in shift.examples] == [True] * 5
    assert shifts(watch.send(600))[0].ended


def test_a_skipped_step_is_seen_during_a_shift_in_requests():
    episode = sre().send(600, restarts=0.55).send(500, restarts=0.55, logs=0.5).episode
    assert (episode.tool, episode.signal) == ("get_logs", "usage")


def test_a_new_kind_of_request_that_the_agent_refuses_is_shown():
    watch = sre().send(1000, refused=0.25)
    (shift,) = shifts(watch)
    assert watch.episodes == []
    assert re.fullmatch(
        r'sre gets a new kind of request: "certificate" .* calls no tool for 100% of those', shift.summary
    )


def test_an_alert_s_sentence_has_the_figures_that_fired_it():
    """Overall use barely moves, as more requests need the tool and fewer of them get it."""
    episode = sre().send(600, restarts=0.45, logs=0.6).episode
    assert (episode.tool, episode.before > 0.9, episode.after < 0.7) == ("get_logs", True, True)


def test_accepting_a_change_learns_neither_the_failure_nor_the_values_that_came_later():
    watch = sre().send(300, logs=0).send(300, logs=0, failing="restart_pod")
    watch.send(300, logs=0, failing="restart_pod", unit=1024)
    skipped, *others = watch.episodes
    assert {(episode.signal, episode.tool) for episode in others} == {
        ("errors", "restart_pod"),
        ("values", "set_memory"),
    }
    watch.detector.accept(skipped.id, AGREED, watch.now)
    watch.send(1500, logs=0, failing="restart_pod", unit=1024)
    assert [episode.ending for episode in watch.episodes] == ["accepted", None, None]
    watch.send(500, version="1.5.0", logs=0, failing="restart_pod")
    assert [(episode.signal, episode.version) for episode in watch.episodes[3:]] == [("errors", "1.5.0")]


def test_errors_that_came_with_a_change_are_not_accepted_by_the_way():
    watch = sre().send(300, logs=0, failing="set_memory")
    for _ in range(3):
        for episode in watch.episodes:
            if episode.signal != "errors" and not episode.ended:
                watch.detector.accept(episode.id, AGREED, watch.now)
        watch.send(500, logs=0, failing="set_memory")
    assert [(episode.signal, episode.tool) for episode in watch.episodes if not episode.ended] == [
        ("errors", "set_memory")
    ]


def test_a_new_tool_that_was_not_offered_is_one_episode():
    watch, finding = Watch(), Finding(check="unknown_tool", severity="flag", message="")
    watch.canary(1000, 0.05, bend=lambda made, _: [*made, Call(tool="invented")], findings=(finding,))
    assert (watch.episode.tool, "not offered" in watch.episode.others[0]) == ("invented", True)


def test_a_baseline_of_format_1_keeps_detecting_while_the_new_signals_learn():
    def as_released(state):
        baseline = state["baselines"][0]
        old = ("run", "used", "with", "repeats", "calls", "before", "again", "answered", "failed", "visible", "passed")
        baseline["counts"] = {key: runs for key, runs in baseline["counts"].items() if key.split("\t")[0] in old}
        fields = ("counts", "forgotten", "buckets", "squares", "dispersion", "lately")
        return {"name": "sre", "baselines": {0: {name: baseline[name] for name in fields}}, "usual_models": ["model-a"]}

    def upgraded():
        watch = sre(baseline=4000)
        watch.detector = Detector(msgspec.convert(as_released(msgspec.to_builtins(watch.detector.agent)), AgentState))
        return watch

    assert upgraded().send(200, logs=0).episode.tool == "get_logs"
    watch = upgraded().send(1200).send(800, restarts=0.55)
    assert (watch.episodes, len(shifts(watch))) == ([], 1)
    assert watch.send(300, unit=1024).episode.signal == "values"


def test_forgotten_runs_leave_no_words_and_no_examples():
    watch = sre(baseline=0).send(310)
    watch.detector.forget(set(watch.seen))
    assert b"crashing" not in msgspec.msgpack.encode(watch.detector.agent)
    watch = sre().send(600, restarts=0.6)
    watch.detector.forget(set(watch.seen))
    assert b"run-1" not in msgspec.msgpack.encode(shifts(watch))


def test_a_backtest_keeps_alarms_and_shifts_apart(tmp_path):
    def line(run):
        calls = [{"tool": call.tool, "args": call.args, "status": call.status} for call in run.calls]
        return json.dumps({"id": run.id, "agent": "sre", "user_messages": run.user_messages, "calls": calls})

    traffic, path = Sre(), tmp_path / "runs.jsonl"
    path.write_text("\n".join(map(line, traffic.runs(1000) + traffic.runs(600, restarts=0.55))))
    result = CliRunner().invoke(main, ["drift", str(path), "--json"])
    found = json.loads(result.stdout)
    assert (result.exit_code, found["alarms"], [shift["words"][0] for shift in found["shifts"]]) == (0, [], ["restart"])
    assert "a change in requests, not in the agent" in CliRunner().invoke(main, ["drift", str(path)]).stdout
