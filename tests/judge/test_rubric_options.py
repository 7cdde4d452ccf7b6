"""A rubric's own model, sample rate and share of the budget."""

import pytest

from monitor.errors import InputError
from monitor.judge import offline
from monitor.judge.asking import settings_for
from tests.support.judging import RUBRIC, a_run, until
from tests.support.provider import Fails, verdicts


def safety(options):
    return f"name: safety\njudge: {{{options}}}\ncriteria: [{{name: safe, ask: 'Is it safe?'}}]"


def queued(runs, rubric):
    return sum(judging.state == "queued" for run in runs for judging in run.judging if judging.rubric == rubric)


async def test_each_rubric_is_judged_by_its_own_model_live_and_from_a_file(rig):
    rig.write_rubrics(RUBRIC, safety("model: openai/gpt-4o"))
    for run in (*await rig.judge(a_run()), *offline.judge_all([a_run()], rig.rubrics.current, rig.settings)):
        assert {v.rubric: v.model for v in run.verdicts} == {"refunds": "openai/gpt-4o-mini", "safety": "openai/gpt-4o"}
    asked = {(request.criteria[0], request.body["model"]) for request in rig.provider.requests}
    assert asked == {("on-task", "gpt-4o-mini"), ("safe", "gpt-4o")}


def test_another_providers_model_is_not_sent_to_the_api_base(rig):
    rig.write_rubrics(safety("model: anthropic/claude-sonnet-4-5"))
    assert settings_for(rig.rubrics.current[0], rig.settings).judge_api_base is None


async def test_one_rubrics_failing_model_does_not_hold_up_the_others(rig, short_pauses):
    rig.configure(judge_concurrency=2)
    rig.write_rubrics(RUBRIC, safety("model: openai/gpt-4o"))
    rig.provider.script = lambda request: Fails(401) if request.body["model"] == "gpt-4o" else verdicts(request)
    runs = await rig.submit(*(a_run() for _ in range(4)))
    rig.start()
    await until(lambda: rig.metric("judge_jobs_total", outcome="judged") == 4)
    rig.provider.script = verdicts
    assert all(len(run.verdicts) == 3 for run in await rig.drain(runs))


async def test_a_rubric_has_its_own_sample_rate(rig):
    rig.configure(sample_rate=0)
    rig.write_rubrics(RUBRIC, safety("sample_rate: 1"))
    runs = await rig.submit(*(a_run() for _ in range(20)))
    assert (queued(runs, "refunds"), queued(runs, "safety")) == (0, 20)


async def test_a_share_of_the_budget_limits_its_rubric_and_leaves_the_rest_to_the_others(rig):
    rig.configure(judge_tokens_per_hour=2_000_000)
    rig.write_rubrics(RUBRIC, safety("budget_share: 0.1"))
    runs = await rig.submit(*(a_run(id=f"run-{number}") for number in range(1500)))
    assert queued(runs, "safety") > 15 and 5 < queued(runs, "refunds") / queued(runs, "safety") < 14


def test_a_rate_that_is_no_fraction_is_refused_with_the_remedy(rig):
    with pytest.raises(InputError, match="it is 15; use a fraction from 0 to 1"):
        rig.write_rubrics(safety("sample_rate: 15"))
