"""The detector on real Redis: once, in order, whoever folds."""

import asyncio
from functools import partial
from itertools import product

import msgspec
import pytest
from msgspec.structs import replace

from monitor.drift.detector import Detector
from monitor.drift.live import queue as drift_queue
from monitor.drift.live import update as drift_update
from monitor.drift.live.queue import DriftQueue
from monitor.drift.live.store import DriftBackup, DriftStore
from monitor.drift.live.update import MOST_SUBJECTS
from monitor.drift.observation import observe
from monitor.drift.state import AgentState
from monitor.errors import InputError
from monitor.judge.live import calibration
from monitor.judge.live.calibration import Calibration
from monitor.store.database import Database
from monitor.store.runs import Runs
from monitor.trajectory import Gap, Verdict
from tests.support.drift import Traffic, observed


async def folded(database, runs, **options):
    await observed(database, runs, **options)
    return await DriftQueue(database).fold()


async def pinned(database):
    return {pin.split()[0].decode() for pin in await database.redis.zrange(Runs(database).pins_key, 0, -1)}


@pytest.fixture
def store(database):
    return DriftStore(database)


@pytest.fixture
def traffic():
    return Traffic()


@pytest.fixture
async def episode(database, store, traffic):
    await folded(database, traffic.runs(600) + traffic.runs(100, version="1.5.0", policy=0))
    (only,) = await store.episodes()
    return only


async def test_racing_replicas_reach_the_state_of_one_detector(database, store, traffic, redis_server, namespace):
    alone, counted, sending = Detector(AgentState("support")), [], True

    async def replica():
        own = Database(redis_server.url, namespace=namespace)
        while sending or (await DriftQueue(own).backlog())[0]:
            counted.append((await DriftQueue(own).fold()).counted)
        await own.close()

    replicas = asyncio.gather(*(replica() for _ in range(3)))
    for number in range(40):
        runs = traffic.runs(37, policy=0.66 if number < 30 else 0.1)
        now = await observed(database, runs)
        for run in runs:
            alone.add(observe(run), now)
    sending = False
    await replicas
    assert sum(counted) == 40 * 37
    assert await drift_update.read_agent(database, "support") == alone.agent
    assert await store.episodes() == list(alone.changed.values()) != []
    assert await DriftQueue(database).backlog() == (0, 0)


async def test_runs_gather_for_a_few_seconds_before_a_fold_is_due(database, traffic, monkeypatch):
    queue, now = DriftQueue(database), await observed(database, traffic.runs(1))
    for waited, due in ((1, False), (60, True)):
        monkeypatch.setattr(database, "now", partial(asyncio.sleep, 0, now + waited))
        assert await queue.due() is due
    await queue.fold()
    assert not await queue.due()


async def test_a_step_that_does_not_commit_counts_nothing(database, store, traffic):
    step = database.transaction()
    store.observe(step, traffic.runs(10), 0)
    step.expect("EXISTS", database.key("absent"), reply=1)
    assert await step.commit()
    assert (await DriftQueue(database).fold()).counted == 0


async def test_runs_with_hidden_calls_are_counted_and_left_out(database, store, traffic):
    gap = Gap(kind="sealed", message="", hides_calls=True)
    result = await folded(database, traffic.runs(500) + traffic.runs(300, policy=0, gaps=(gap,)))
    assert (result.counted, result.hidden) == (500, 300)
    assert await store.episodes() == []


async def test_a_full_queue_drops_its_oldest_and_says_so(database, traffic, monkeypatch):
    monkeypatch.setattr(drift_queue, "MOST_BATCHES", 3)
    for _ in range(5):
        await observed(database, traffic.runs(1))
    assert await DriftQueue(database).backlog() == (3, 2)
    assert (await DriftQueue(database).fold()).counted == 3
    assert await DriftQueue(database).backlog() == (0, 2)


async def test_junk_agent_names_are_capped_and_a_busy_agent_wins_a_place(database, store, traffic):
    await folded(database, traffic.runs(500, agent="nightly"), ago=86400)
    result = await folded(database, [traffic.run(agent=f"junk-{number}") for number in range(300)])
    assert (result.counted, result.unplaced) == (MOST_SUBJECTS - 1, 301 - MOST_SUBJECTS)
    for number in range(5):  # One run at a time, among more junk.
        await folded(database, [traffic.run(), *(traffic.run(agent=f"more-{number}-{copy}") for copy in range(50))])
    await folded(database, traffic.runs(500) + traffic.runs(50, policy=0))
    assert [episode.agent for episode in await store.episodes()] == ["support"]
    names = [baseline.agent for baseline in await store.baselines()]
    assert (len(names), "nightly" in names) == (MOST_SUBJECTS, True)
    assert await database.redis.hlen(database.key("drift", "agents")) == MOST_SUBJECTS
    assert len(await database.redis.keys(database.key("drift", "*"))) == 5


async def test_staging_has_its_own_baseline_and_is_never_critical(database, store, traffic):
    def both(count, **staging):
        return traffic.runs(count, environment="production") + traffic.runs(count, environment="staging", **staging)

    await folded(database, both(500, policy=0.1) + both(500, policy=0.1))
    assert await store.episodes() == []
    await folded(database, both(100, policy=0.1, errors=1))
    (episode,) = await store.episodes()
    assert (episode.environment, episode.severity, episode.signal) == ("staging", "warning", "errors")
    assert (await store.accept(episode.id, by="ana", why="No order service here.")).ending == "accepted"


async def test_production_is_held_to_a_baseline_that_names_no_environment(database, store, traffic):
    await store.seed(("support", None), [observe(run) for run in traffic.runs(1000)])
    await folded(database, [traffic.run(environment=name, policy=0) for name in ("prod-eu", "staging") * 50])
    assert [(episode.environment, episode.severity) for episode in await store.episodes()] == [("prod-eu", "critical")]


async def test_an_announcement_holds_in_every_environment(database, store, traffic):
    names = ("production", "staging")
    await folded(database, [traffic.run(environment=name) for name in names * 500])
    await store.announce("support", "1.5.0", by="ci", why="Planned.")
    await folded(database, [traffic.run(environment=name, version="1.5.0", policy=0) for name in names * 700])
    assert {(it.environment, it.ending) for it in await store.episodes()} == {(name, "accepted") for name in names}


async def test_a_comparison_keeps_to_one_environment(database, store, traffic):
    for environment, errors in (("staging", 0.5), ("production", 0.02)):
        old = traffic.runs(1000, environment=environment)
        await folded(database, old + traffic.runs(1000, environment=environment, version="1.5.0", errors=errors))
    compare = partial(store.compare, "support", baseline="1.4.2", candidate="1.5.0")
    results = [await compare(), await compare(environment="staging")]
    assert [(it.environment, it.verdict) for it in results] == [("production", "pass"), ("staging", "fail")]


async def test_tallies_keep_environments_apart_and_stay_under_their_cap(database, traffic, monkeypatch):
    tallies, step, now = Calibration(database), database.transaction(), await database.now()
    passed = Verdict(rubric="refunds", criterion="on-task", verdict="pass", reason="", model="judge")
    for number in range(100):
        tallies.add(step, traffic.run(agent=f"junk-{number}"), [passed], 1, now)
        tallies.add(step, traffic.run(environment="production"), [passed], 1, now)
        tallies.add(step, traffic.run(environment="staging"), [replace(passed, verdict="fail")], 1, now)
    await step.commit()
    monkeypatch.setattr(calibration, "MOST_FIELDS", 100)
    await tallies.trim()
    (key,) = await database.redis.keys(database.key("tallies", "*"))
    assert await database.redis.hlen(key) <= 100
    for environments, rate in (({"production"}, 1), ({"staging"}, 0), (None, 0.5)):
        assert {found.judge.rate for found in await tallies.pass_rates("support", environments)} == {rate}


async def test_the_gate_keeps_staging_apart_from_a_production_that_names_no_environment(database, store, traffic):
    step, now = database.transaction(), await database.now()
    passed = Verdict(rubric="refunds", criterion="on-task", verdict="pass", reason="", model="judge")
    for environment, version in product((None, "staging"), ("1.4.2", "1.5.0")):
        runs = traffic.runs(1000, environment=environment, version=version)
        verdict = replace(passed, verdict="fail") if (environment, version) == ("staging", "1.5.0") else passed
        for run in runs[:100]:
            Calibration(database).add(step, run, [verdict], 1, now)
        await folded(database, runs)
    await step.commit()
    for environment, rate in ((None, 1), ("unknown", 1), ("staging", 0)):
        result = await store.compare("support", baseline="1.4.2", candidate="1.5.0", environment=environment)
        assert [(row.baseline, row.candidate) for row in result.rows if row.kind == "pass_rate"] == [(1, rate)]


async def test_an_episode_that_a_replica_of_format_1_drops_from_the_state_still_ends(database, store, episode):
    key = database.key("drift", "agents")
    ((field, stored),) = (await database.redis.hgetall(key)).items()
    state = drift_update.unpack(stored)
    for track in state.tracks:
        track.changes = []  # Format 1 knows no such field, so it does not write it back.
    await database.redis.hset(key, field, drift_update.pack(state))
    await DriftQueue(database).fold(tidy=True)
    assert [(found.id, found.ending) for found in await store.episodes()] == [(episode.id, "stopped")]


async def test_the_episode_of_a_version_that_falls_silent_ends(database, store, episode, monkeypatch):
    later = await database.now() + 4000
    monkeypatch.setattr(database, "now", lambda: asyncio.sleep(0, later))
    await DriftQueue(database).fold(tidy=True)
    assert (await store.episode(episode.id)).ending == "stopped"
    assert await store.episodes(open_only=True) == []
    with pytest.raises(InputError, match="nothing to accept"):
        await store.accept(episode.id, by="ana", why="Late.")


async def test_accepting_records_who_and_why_once(database, store, episode, traffic):
    accepted = await store.accept(episode.id, by=" ana ", why="Planned.")
    assert (accepted.ending, accepted.acceptance.by, accepted.acceptance.why) == ("accepted", "ana", "Planned.")
    assert await store.accept(episode.id, by="bo", why="Again.") == accepted
    await folded(database, traffic.runs(1000, version="1.5.0", policy=0))
    assert await store.episodes() == [accepted]
    assert await store.accept("no-such-episode", by="ana", why="Planned.") is None


@pytest.mark.parametrize(("by", "why"), [(" ", "Planned."), ("ana", ""), ("ana", "x" * 3000)])
async def test_accepting_takes_a_name_and_a_reason(store, episode, by, why):
    with pytest.raises(InputError, match=r"`by`|`why`"):
        await store.accept(episode.id, by=by, why=why)
    assert await store.episodes(open_only=True) == [episode]


async def test_an_alert_s_labels_find_its_episode(database, store, traffic):
    await folded(database, traffic.runs(500, version=None) + traffic.runs(50, version=None, policy=0))
    assert await store.episodes("support", "unknown", "lookup_policy", "usage")
    assert not await store.episodes("support", "unknown", "issue_refund", "usage")


async def test_examples_are_pinned_until_forgotten_or_their_episode_is_dropped(
    database, store, episode, traffic, monkeypatch
):
    assert await pinned(database) == episode.examples
    assert len(episode.examples) == 10
    await store.forget([episode.examples_before[0]])
    await store.accept(episode.id, by="ana", why="Planned.")
    await store.forget([episode.examples_after[0]])
    left = episode.examples - {episode.examples_before[0], episode.examples_after[0]}
    assert await pinned(database) == (await store.episode(episode.id)).examples == left

    monkeypatch.setattr(drift_update, "MOST_ENDED", 1)
    await folded(database, traffic.runs(100, errors=1))
    assert await pinned(database) > left
    await folded(database, traffic.runs(200))
    assert [kept.id for kept in await store.episodes()] == [episode.id]
    assert await pinned(database) == left


async def test_a_seed_arms_only_an_agent_that_has_no_baseline(database, store, traffic):
    await folded(database, traffic.runs(30, policy=0))
    assert await store.seed(("support", None), [observe(run) for run in traffic.runs(1000)])
    assert not await store.seed(("support", None), [observe(run) for run in traffic.runs(2000, policy=0)])
    await folded(database, traffic.runs(50, policy=0))
    assert [episode.before for episode in await store.episodes()] == [pytest.approx(0.66, abs=0.04)]


async def test_a_backup_brings_back_decisions_and_the_normal_that_they_made(
    database, store, episode, traffic, redis_server, namespace
):
    accepted = await store.accept(episode.id, by="ana", why="Planned.")
    await folded(database, traffic.runs(600, version="1.5.0", policy=0))
    await store.announce("support", "1.6.0", by="ci", why="A new tool.")
    backup = msgspec.json.decode(msgspec.json.encode(await store.dump()), type=DriftBackup)

    fresh = Database(redis_server.url, namespace=f"{namespace}-restored")
    for _ in range(2):
        await DriftStore(fresh).restore(backup)
    assert await DriftStore(fresh).dump() == backup
    await folded(fresh, traffic.runs(100, version="1.6.0") + traffic.runs(100, version="1.7.0"))
    opened, restored = await DriftStore(fresh).episodes()
    assert (opened.version, opened.before, restored) == ("1.7.0", 0, accepted)
    await fresh.close()


async def test_a_comparison_sets_pass_rates_of_one_judge_side_by_side(database, store, traffic):
    async def judged(version, passes, judge):
        step, run = database.transaction(), traffic.run(version=version)
        verdict = Verdict(rubric="refunds", criterion="on-task", verdict="pass", reason="", model=judge)
        for number in range(200):
            answer = replace(verdict, verdict="pass" if number < passes else "fail")
            Calibration(database).add(step, run, [answer], 1, await database.now())
        await step.commit()
        return await store.compare("support", baseline="1.4.2", candidate="1.5.0")

    await folded(database, traffic.runs(1000) + traffic.runs(1000, version="1.5.0"))
    assert (await store.compare("support", baseline="1.4.2", candidate="1.5.0")).reason.endswith("Nothing was judged.")
    assert (await judged("1.4.2", 180, "lenient")).verdict == "not enough data"
    assert (await judged("1.5.0", 100, "strict")).verdict == "not enough data"
    result = await judged("1.4.2", 160, "strict")
    assert result.reason == "A clear difference in the pass rate for refunds: 50% for 1.5.0, against 80% for 1.4.2."


async def test_a_version_is_not_compared_with_itself(store):
    with pytest.raises(InputError, match="two different versions"):
        await store.compare("support", baseline="1.4.2", candidate="1.4.2")
