"""The hard cap, which every replica's calls draw on."""

import asyncio

import pytest

from monitor.judge.live.budget import Amount, Budget
from monitor.judge.live.sampling import SamplingState
from monitor.judge.pools import SamplingPool
from monitor.judge.sampling import guess_tokens
from monitor.settings import Settings
from tests.support.judging import a_run, until
from tests.support.provider import verdicts


async def flood(rig, monkeypatch, jobs):
    """Queues more than the sampler would, and waits until four workers have long been refused."""
    unlimited, refusals, reserve = rig.settings, [], Budget.reserve
    rig.configure(judge_tokens_per_hour=10**9)
    await rig.submit(*(a_run() for _ in range(jobs)))
    rig.settings = unlimited

    async def watched(self, most, now):
        hold = await reserve(self, most, now)
        calls = len(rig.provider.requests)
        refusals[:] = [] if hold or not calls or calls > rig.metric("judge_jobs_total") else [*refusals, most]
        return hold

    monkeypatch.setattr(Budget, "reserve", watched)
    rig.configure(judge_concurrency=4)
    rig.start(4)
    await until(lambda: len(refusals) >= 8)


async def test_a_dollar_buys_at_most_three_calls_of_thirty_cents_among_four_workers(rig, monkeypatch):
    rig.configure(judge_model="openai/gpt-4o", judge_dollars_per_hour=1)
    rig.provider.script = lambda request: verdicts(request, tokens=(100_000, 5000))
    await flood(rig, monkeypatch, 40)
    assert len(rig.provider.requests) == 3
    assert rig.metric("judge_cost_dollars_total") == pytest.approx(0.9)
    assert await rig.jobs.waiting() == 37
    await until(lambda: rig.metric("judge_budget_used_ratio", unit="dollars") == pytest.approx(0.9))


async def test_the_token_cap_holds_for_a_model_with_no_known_price(rig, monkeypatch):
    rig.configure(judge_model="openai/homemade", judge_tokens_per_hour=30_000, judge_dollars_per_hour=0)
    await flood(rig, monkeypatch, 200)
    assert 27_000 < rig.metric("judge_tokens_total") == 1100 * len(rig.provider.requests) <= 30_000
    assert rig.metric("judge_cost_dollars_total") == 0
    (later,) = await rig.submit(a_run())
    assert await rig.runs.get(later.id)


async def test_racing_reservations_never_exceed_the_cap_and_spending_lapses_after_an_hour(database):
    budgets = [Budget(database, Settings(judge_tokens_per_hour=1000)) for _ in range(4)]
    call, now = Amount(100, 0), await database.now()
    first = await budgets[0].reserve(call, now)
    assert await budgets[1].reserve(call, now) is None, "the first call goes alone"
    await budgets[0].settle(first, call)

    holds = list(filter(None, await asyncio.gather(*(budget.reserve(call, now) for budget in budgets * 25))))
    assert len(holds) == 9
    await budgets[0].settle(holds[0], Amount(30, 0))
    await budgets[0].settle(holds[1], None)
    assert (await budgets[0].state()).tokens_used == 930
    assert await budgets[0].reserve(call, now + 3599) is None
    assert await budgets[0].reserve(call, now + 3661)


async def test_a_slow_first_call_keeps_the_others_waiting(rig, held):
    await rig.submit(a_run(), a_run())
    rig.start()
    await until(lambda: rig.provider.requests)
    (lock,) = await rig.database.redis.keys(rig.database.key("budget", "first-call", "*"))
    await rig.database.redis.expire(lock, 1000)

    async def renewed():
        return 0 < await rig.database.redis.ttl(lock) < 100

    await until(renewed)
    assert len(rig.provider.requests) == 1


async def test_the_budget_overrides_the_sample_rate_across_replicas(rig):
    rig.configure(judge_tokens_per_hour=200_000)
    batches = await asyncio.gather(*(rig.submit(*(a_run() for _ in range(100))) for _ in range(4)))
    judgings = [run.judging[0] for batch in batches for run in batch]
    in_a_quarter = 200_000 / 4 / guess_tokens(a_run())
    assert in_a_quarter <= sum(judging.chance == 1 for judging in judgings) <= in_a_quarter + 3
    assert sum(judging.chance for judging in judgings) < 55 and min(judging.chance for judging in judgings) > 0
    assert rig.metric("sampling_decisions_total", decision="budget") == 400 - await rig.jobs.waiting()


async def test_the_sampler_learns_what_a_job_costs(rig):
    rig.provider.script = lambda request: verdicts(request, tokens=(16_000, 500))
    await rig.judge(a_run())

    async def price():
        found = (await SamplingState(rig.database, SamplingPool(model=rig.settings.judge_model)).read([])).price
        return found.tokens > 1 and found

    assert (await until(price)).tokens == pytest.approx(10, rel=0.1)


async def test_no_budget_means_no_job_and_a_call_beyond_a_whole_budget_is_named(rig):
    rig.configure(judge_tokens_per_hour=0)
    assert (await rig.submit(a_run()))[0].judging[0].reason == "budget"
    rig.configure(judge_tokens_per_hour=500)
    (run,) = await rig.judge(a_run())
    assert (run.judging[0].reason, rig.provider.requests) == ("over_budget", [])
