"""A failing provider pauses judging, and costs no job."""

import asyncio
import email.utils
import gc
import threading
import time
import warnings

import pytest

from monitor.judge import asking
from monitor.judge import model as models
from monitor.judge.errors import CallError, CircuitBreaker, retry_after
from monitor.judge.live.budget import Budget
from monitor.judge.model import Model
from monitor.settings import Settings
from tests.support.judging import a_run, until
from tests.support.provider import MODEL, Fails, Sends, verdicts


def a_request(model, rubric):
    question = asking.question(a_run(), rubric)
    return model.request(question.write, question.reply_tokens, window=model.window)


@pytest.mark.parametrize(
    ("status", "outcome"), [(None, "unreachable"), (503, "server_error"), (401, "unauthorized"), (404, "unknown_model")]
)
async def test_jobs_wait_out_an_outage(rig, short_pauses, status, outcome):
    """More attempts fail than any job is allowed. bench/judge.py does the same for two minutes."""
    if status:
        rig.provider.script = lambda request: Fails(status)
    else:
        rig.provider.kill()
    runs = await rig.submit(a_run(), a_run())
    rig.start()
    await until(lambda: rig.metric("judge_calls_total", outcome=outcome) >= 14 and rig.metric("judge_paused"))
    assert await rig.jobs.waiting() == 2

    rig.provider.script = verdicts
    if not status:
        rig.provider.start()
    assert all(run.verdicts for run in await rig.drain(runs))
    assert await rig.jobs.dead_letters() == []
    assert (await Budget(rig.database, rig.settings).state()).tokens_used == 2200
    await until(lambda: not rig.metric("judge_paused"))


async def test_retry_after_is_obeyed_and_litellm_adds_no_retries_of_its_own(rig, short_pauses):
    replies = iter([Fails(429, "Slow down.", {"Retry-After": 1})])
    rig.provider.script = lambda request: next(replies, None) or verdicts(request)
    await rig.judge(a_run(), a_run())
    refused, *answered = rig.provider.requests
    assert len(answered) == 2 and answered[0].at - refused.at >= 1
    assert rig.metric("judge_calls_total", outcome="rate_limited") == 1


async def test_a_call_that_times_out_is_repeated_and_stays_charged(rig):
    await rig.judge(a_run())
    await rig.stop()
    rig.configure(judge_timeout=1)
    release = threading.Event()
    rig.provider.script = lambda request: release.wait(120) and verdicts(request)
    runs = await rig.submit(a_run())
    rig.start()
    await until(lambda: rig.metric("judge_calls_total", outcome="timeout"))
    release.set()
    assert (await rig.drain(runs))[0].verdicts
    assert (await Budget(rig.database, rig.settings).state()).tokens_used > 2200 + 1000


@pytest.mark.parametrize(("status", "reason"), [(500, "server_error"), (403, "unauthorized")])
async def test_a_job_that_fails_while_others_succeed_is_dead_lettered(rig, short_pauses, status, reason):
    rig.configure(judge_concurrency=1)
    rig.provider.script = lambda request: Fails(status) if "poison" in request.text else verdicts(request)
    (poison,) = await rig.submit(a_run("poison"))
    rig.start()

    async def given_up():
        (good,) = await rig.submit(a_run())

        async def judged():
            return (await rig.runs.get(good.id)).verdicts

        await until(judged)
        return await rig.jobs.dead_letters()

    (letter,) = await until(given_up)
    assert (letter.job.run_ids, letter.reason) == ((poison.id,), reason)


async def test_a_provider_that_rejects_every_request_pauses_judging_after_two_dead_letters(rig, short_pauses):
    rig.provider.script = lambda request: Fails(400, "Your credit balance is too low.")
    runs = await rig.submit(*(a_run() for _ in range(6)))
    rig.start()
    await until(lambda: rig.metric("judge_calls_total", outcome="all_rejected") >= 8 and rig.metric("judge_paused"))
    rig.provider.script = verdicts
    assert sum(bool(run.verdicts) for run in await rig.drain(runs)) == 4
    assert await rig.dispatcher.requeue() == (2, 0)


@pytest.mark.parametrize("name", [MODEL, "anthropic/claude-sonnet-4-5"])
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Fails(400, "Unknown field 'connector' in: our rate limit is 5"), "rejected"),
        (Fails(402, "No balance.", type="invalid_request_error"), "unauthorized"),
        (Fails(413), "too_long"),
        (Fails(429, "Request too large for this model on tokens per min: Limit 30000, Requested 31538."), "too_long"),
        (Fails(504), "timeout"),
        (Fails(529, "Overloaded"), "server_error"),
        (Sends(b"<html>Sign in</html>", "text/html"), "server_error"),
        (Sends(b"{}"), "server_error"),
    ],
)
async def test_an_error_takes_one_request_and_is_named_by_what_the_provider_sent(
    provider, rubric, monkeypatch, name, reply, reason
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropic-test-key")
    provider.script = lambda request: reply
    model = await Model.load(Settings(judge_model=name, judge_api_base=provider.url.removesuffix("/v1")))
    with pytest.raises(CallError) as error:
        await model.complete(a_request(model, rubric))
    assert (error.value.reason, len(provider.requests)) == (reason, 1)
    assert "Traceback" not in str(error.value)


async def test_calls_in_flight_reach_the_limit_and_never_pass_it(rig):
    rig.configure(judge_concurrency=4)
    await rig.judge(a_run())
    together, in_flight, most = threading.Barrier(4, timeout=60), set(), []

    def script(request):
        in_flight.add(id(request))
        most.append(len(in_flight))
        together.wait()
        time.sleep(0.05)
        in_flight.remove(id(request))
        return verdicts(request)

    rig.provider.script = script
    await rig.judge(*(a_run() for _ in range(12)))
    assert max(most) == 4


def test_a_pause_grows_with_each_failed_probe_and_not_with_the_calls_that_were_in_flight():
    now = 0
    breaker, down = CircuitBreaker(64, clock=lambda: now), CallError("unreachable", "")
    for _ in range(64):
        breaker.failed(down)
    pauses = []
    for _ in range(7):
        began = now
        while not breaker.allows_call:
            now += 0.5
        pauses.append(now - began)
        breaker.in_flight = 1
        assert not breaker.allows_call
        breaker.failed(down)
        breaker.in_flight = 0
    assert pauses == [0.5, 1, 2, 4, 8, 15, 15]

    breaker.answered()
    assert breaker.paused_by and not breaker.allows_call
    now += 15
    breaker.answered()
    breaker.in_flight = 63
    assert breaker.allows_call and not breaker.paused_by


def test_retry_after_is_seconds_or_a_date_and_is_bounded():
    assert retry_after(email.utils.formatdate(time.time() + 100, usegmt=True)) == pytest.approx(100, abs=30)
    assert [retry_after(text) for text in ("2.5", "-1", "99999999", "soon", "nan")] == [2.5, 0, 600, None, None]


@pytest.mark.parametrize("name", [MODEL, "anthropic/claude-sonnet-4-5", "hosted_vllm/judge"])
async def test_a_call_cancelled_while_litellm_prepares_it_prints_no_warning(provider, rubric, monkeypatch, name):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropic-test-key")
    model = await Model.load(Settings(judge_model=name, judge_api_base=provider.url))
    request = a_request(model, rubric)
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        main = models._litellm.__wrapped__().main  # pytest has undone the filter that the first import set.
        prepare, prepared, cancelled = main.completion, threading.Event(), threading.Event()

        def slowly(*args, **options):
            coroutine = prepare(*args, **options)
            prepared.set()
            cancelled.wait(60)
            return coroutine

        monkeypatch.setattr(main, "completion", slowly)
        call = asyncio.create_task(model.complete(request))
        await until(prepared.is_set)
        call.cancel()
        await asyncio.sleep(0.1)
        cancelled.set()
        await asyncio.sleep(0.1)
        gc.collect()
    assert [str(warning.message) for warning in shown if warning.category is RuntimeWarning] == []
