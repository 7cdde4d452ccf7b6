"""The odds, and the pace that lowers them."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from msgspec import structs

from monitor.judge.pacing import Pace
from monitor.judge.sampling import MOST_WAITING_JOBS, AgentProfile, Sampler, draw
from monitor.trajectory import Call, Finding
from tests.support import simulation
from tests.support.judging import a_run

NOTE = Finding(check="tool_error", severity="note", message="")


def busy(rate):
    traffic, run = AgentProfile(), a_run()
    for second in range(3000):
        traffic.observe(run, rate, second)
    return traffic


@pytest.mark.parametrize(
    ("run", "chance", "reason"),
    [
        (a_run(), 0.05, "sampled"),
        (a_run(flagged=True), 0.5, "findings"),
        (a_run(findings=(NOTE,)), 0.2, "findings"),
        (a_run(version="2"), 0.2, "new_version"),
        (a_run(calls=[Call(tool="delete_order")]), 0.15, "rare_path"),
    ],
)
def test_interesting_runs_get_better_odds(run, chance, reason):
    assert busy(0.05).observe(run, 0.05, 3000) == (pytest.approx(chance), reason)
    assert [busy(rate).observe(run, rate, 3000)[0] for rate in (0, 1)] == [0, 1]


def test_a_version_and_a_path_stop_being_new():
    traffic, run = busy(0.05), a_run(version="2", calls=[Call(tool="delete_order")])
    assert [traffic.observe(run, 0.05, 3000)[1] for _ in range(201)][199:] == ["new_version", "sampled"]


def test_a_quiet_agent_gets_about_ten_verdicts_an_hour():
    traffic, run = AgentProfile(), a_run()
    chances = [traffic.observe(run, 0.01, minute * 60)[0] for minute in range(360)]
    assert chances[0] == 1 and sum(chances[-60:]) == pytest.approx(10, rel=0.05)


def test_what_is_remembered_of_an_agent_is_bounded():
    traffic, run = AgentProfile(), a_run()
    for index in range(5000):
        traffic.observe(structs.replace(run, version=str(index), calls=(Call(tool=str(index)),)), 0.05, 0)
    assert len(traffic.versions) <= 20 and len(traffic.paths) <= 256


async def test_the_choice_follows_from_the_id_and_the_recorded_chance(rig):
    rig.configure(sample_rate=0.2)
    runs = await rig.submit(*(a_run() for _ in range(300)))
    assert all((draw(run.id) < run.judging[0].chance) == (run.judging[0].state == "queued") for run in runs)
    assert 0 < await rig.jobs.waiting() == sum(run.judging[0].state == "queued" for run in runs) < 300


@pytest.mark.parametrize(("rate", "queued"), [(0, 0), (1, 100)])
async def test_a_rate_of_one_judges_all_and_zero_none(rig, rate, queued):
    rig.configure(sample_rate=rate)
    await rig.submit(*(a_run(flagged=index % 2 == 0) for index in range(100)))
    assert await rig.jobs.waiting() == queued


def test_a_filling_queue_sheds_at_known_odds_and_never_overflows():
    sampler, traffic, run = Sampler(1, Pace(), waiting_jobs=MOST_WAITING_JOBS - 10, now=0), AgentProfile(), a_run()
    choices = [sampler.choose(run, traffic, uniform=draw(str(index)), cost=0) for index in range(40_000)]
    assert Counter(choice.reason for choice in choices) == {"sampled": 10, "shed": 39_990}
    assert choices[0].chance == pytest.approx(0.002) and choices[-1].chance == 0


def spend(agents, *, hours, cost=0.002):
    """`agents` maps a name to its runs per second at a given second. Gives each one's (second, chance) pairs."""
    pace, due, chances = Pace(), Counter(), defaultdict(list)
    for second in range(0, hours * 3600, 5):
        pace.advance(second)
        for agent, rate in agents.items():
            due[agent] += 5 * rate(second)
            while due[agent] >= 1:
                due[agent] -= 1
                chances[agent].append((second, pace.admit(agent, cost)))
    return chances


def spent(pairs, first, last, cost=0.002):
    return cost * sum(chance for second, chance in pairs if first * 60 <= second < last * 60)


@pytest.mark.parametrize("per_second", [0.5, 20])
def test_a_flood_spends_a_quarter_at_once_and_the_rest_lasts_the_hour(per_second):
    pairs = spend({"noisy": lambda second: per_second}, hours=3)["noisy"]
    assert [chance for _, chance in pairs[:125]] == [1] * 125
    assert all(0.93 < spent(pairs, minute, minute + 60) <= 1 for minute in (0, 120))
    assert all(spent(pairs, minute, minute + 60) <= 1 for minute in range(0, 120, 10))
    assert all(spent(pairs, minute, minute + 5) > 0.02 for minute in range(0, 180, 5))
    assert max(abs(math.log(later / earlier)) for (_, earlier), (_, later) in pairwise(pairs[140:])) < math.log(1.5)


def test_a_noisy_agent_starves_neither_a_quiet_one_nor_a_second_noisy_one():
    agents = {"noisy": lambda s: 20, "quiet": lambda s: 1 / 120, "late": lambda s: 2 * (s >= 900)}
    chances = spend(agents, hours=1)
    assert {chance for _, chance in chances["quiet"]} == {1}
    assert spent(chances["late"], 40, 60) == pytest.approx(spent(chances["noisy"], 40, 60), rel=0.05)
    assert sum(spent(pairs, 0, 60) for pairs in chances.values()) <= 1


def test_the_odds_recover_after_a_flood():
    pairs = spend({"agent": lambda second: 20 if second < 600 else 1 / 60}, hours=1)["agent"]
    assert {chance for second, chance in pairs if second > 1200} == {1}


def test_weights_undo_the_skew_and_the_interval_covers_the_truth():
    result = simulation.weighting(150)
    assert result["error"] < 1 and abs(result["bias"]) < 0.25 and result["uncorrected_error"] > 5
    assert 92 <= result["coverage"] <= 98


def test_a_hundred_audits_correct_a_recorded_judge(shared):
    pools = simulation.recorded_judges(shared / "runs" / "judge_verdicts.jsonl.gz").values()
    trials = [simulation.correction(pool, range(at * 25, at * 25 + 25)) for at, pool in enumerate(pools)]
    result = simulation.summarize([trial for of_pool in trials for trial in of_pool])
    assert 92 <= result["coverage"] <= 98
    assert abs(result["bias"]) < 1 and result["error"] < 5 < 15 < result["uncorrected_error"]
