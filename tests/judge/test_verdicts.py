"""From a stored run to its verdicts, through litellm."""

import json
import os
import socket

import pytest
import structlog

from monitor.errors import InputError
from monitor.judge.model import Model
from monitor.trajectory import Call, Gap, Trajectory
from tests.support import traces
from tests.support.judging import RUBRIC, a_run, until
from tests.support.pipeline import Pipeline
from tests.support.provider import MODEL, Fails, Says, Sends, verdicts


def reply(request, **changes):
    document = json.loads(verdicts(request).text)
    document["on-task"] |= changes
    return Says(json.dumps(document))


async def test_a_verdict_records_its_reason_calls_judge_and_cost(rig):
    rig.provider.script = lambda request: verdicts(request, fail=["on-task"], calls=[1], reason="Too much.")
    (run,) = await rig.judge(a_run())

    version = rig.rubrics.current[0].version
    assert [(v.criterion, v.verdict, v.calls, v.reason, v.rubric_version, v.model) for v in run.verdicts] == [
        ("on-task", "fail", (1,), "Too much.", version, MODEL),
        ("polite", "pass", (), "Too much.", version, MODEL),
    ]
    (judging,) = run.judging
    assert (judging.state, judging.chance, judging.tokens, judging.call_grades) == ("judged", 1, 1100, ("pass", "fail"))
    assert judging.cost_dollars == pytest.approx(1000 * 0.15e-6 + 100 * 0.6e-6)
    assert run.flagged and not judging.scripted
    assert rig.metric("verdicts_total", agent="support", rubric="refunds", criterion="on-task", verdict="fail") == 1
    assert (rig.metric("judge_score_sum"), rig.metric("judge_tokens_total")) == (0.5, 1100)
    assert rig.metric("tool_call_grades_total", basis="judge", tool="issue_refund", grade="fail") == 1

    (request,) = rig.provider.requests
    schema = request.body["response_format"]["json_schema"]["schema"]
    assert schema["required"] == ["on-task", "polite", "_calls"]
    assert list(schema["properties"]["polite"]["properties"]) == ["reason", "calls", "verdict"]
    assert request.body["temperature"] == 0


async def test_a_failed_note_does_not_flag_the_run(rig):
    rig.provider.script = lambda request: verdicts(request, fail=["polite"])
    (run,) = await rig.judge(a_run())
    assert run.verdicts[1].verdict == "fail" and not run.flagged


@pytest.mark.parametrize(("minor", "flagged"), [(", minor: It cost nothing.", False), ("", True)])
async def test_a_minor_failure_is_counted_and_not_queued_but_only_the_rubric_can_allow_one(rig, minor, flagged):
    rig.write_rubrics(RUBRIC.replace('request?"', f'request?"{minor}'))
    rig.provider.script = lambda request: reply(request, verdict="minor")
    (run,) = await rig.judge(a_run())
    assert (run.verdicts[0].verdict, run.flagged) == ("fail", flagged)
    assert rig.metric("verdicts_total", criterion="on-task", verdict="fail") == 1
    assert ("minor when: It cost nothing." in rig.provider.requests[0].text) != flagged


async def test_weighted_verdicts_stand_for_the_runs_not_sampled(rig):
    rig.configure(sample_rate=0.1)
    runs = await rig.judge(*(a_run(id=f"run-{index}") for index in range(200)))
    weights = [1 / run.judging[0].chance for run in runs if run.verdicts]
    assert rig.metric("verdicts_total", criterion="polite") == len(weights) < 80
    assert rig.metric("verdicts_sampled_total", criterion="polite") == len(weights)
    assert rig.metric("verdicts_weighted_total", criterion="polite") == pytest.approx(sum(weights))
    assert rig.metric("sampling_decisions_total") == 200


async def test_two_rubrics_take_a_call_each_and_grade_each_tool_call_once(rig):
    rig.write_rubrics(RUBRIC, "name: other\ncriteria: [{name: très bien, ask: 'Good?'}, {name: _calls, ask: 'Few?'}]")
    (run,) = await rig.judge(a_run())
    assert {verdict.criterion for verdict in run.verdicts} == {"on-task", "polite", "très bien", "_calls"}
    assert len(rig.provider.requests) == rig.metric("tool_call_grades_total", basis="judge") == 2


@pytest.fixture
def loopback_only(monkeypatch):
    """Fails the test if any other host is so much as looked up."""
    look_up, others = socket.getaddrinfo, []

    def guarded(host, *args, **options):
        if host != "127.0.0.1":
            others.append(host)
            raise socket.gaierror(host)
        return look_up(host, *args, **options)

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert others == []


@pytest.mark.usefixtures("loopback_only")
@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-5", "anthropic/some-older-model"])
async def test_an_anthropic_style_provider_gets_the_prompt_and_the_schema(rig, monkeypatch, model):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropic-test-key")
    rig.configure(judge_model=model, judge_api_base=rig.provider.url.removesuffix("/v1"))
    rig.provider.script = lambda request: verdicts(request, fail=["on-task"], calls=[0])
    (run,) = await rig.judge(a_run())

    (request,) = rig.provider.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", "anthropic-test-key")
    assert "QUESTIONS" in json.dumps(request.body["system"]) and request.body["max_tokens"] > 0
    assert '"required": ["on-task", "polite", "_calls"]' in json.dumps(request.body)
    assert [verdict.verdict for verdict in run.verdicts] == ["fail", "pass"]
    assert run.judging[0].tokens == 1100


async def test_a_huge_result_is_cut_to_fit_a_small_window(rig):
    rig.configure(judge_context_tokens=8000)
    rows = [{"row": index, "text": f"item {index * 7919}"} for index in range(30_000)]
    calls = [
        Call(tool=f"step_{index}", args={"n": index}, result=rows if index == 3 else "fine") for index in range(20)
    ]
    (run,) = await rig.judge(a_run(calls=calls))

    (request,) = rig.provider.requests
    model = await Model.load(rig.settings)
    assert 5000 < model._count(request.text) + request.body["max_tokens"] <= 8000
    assert all(f'#{index} step_{index} {{"n":{index}}}' in request.text for index in range(20))
    assert request.body["messages"][1]["content"].count("<cut ") == 1
    assert {verdict.verdict for verdict in run.verdicts} == {"pass"}


async def test_a_provider_with_a_smaller_window_than_known_gets_a_shorter_prompt(rig):
    too_long = Fails(400, "This model's maximum context length is 4096 tokens.")
    rig.provider.script = lambda request: too_long if len(request.text) > 20_000 else verdicts(request)
    (run,) = await rig.judge(a_run(calls=[Call(tool="read", args={}, result="word " * 6000)]))
    assert run.judging[0].state == "judged"
    assert "<cut " in rig.provider.requests[-1].body["messages"][1]["content"]


@pytest.mark.parametrize(
    "wrapping",
    [
        "Here it is:\n```json\nANSWER\n```",
        'The call {"order_id": "A17"} is {fine}, and {"this is not JSON. ANSWER',
        "ANSWER\n\nI hope that this helps {you}.",
        "First I thought DRAFT, but no.\n</think>\n\nANSWER",
        "<think>DRAFT</think>ANSWER In short: ANSWER",
    ],
)
async def test_an_answer_among_prose_or_after_thinking_is_read_and_paid_for_once(rig, wrapping):
    def script(request):
        answer, draft = verdicts(request, reason="``` </think> {"), verdicts(request, fail=["on-task"])
        return Says(wrapping.replace("ANSWER", answer.text).replace("DRAFT", draft.text))

    rig.provider.script = script
    (run,) = await rig.judge(a_run())
    assert [verdict.verdict for verdict in run.verdicts] == ["pass", "pass"] and len(rig.provider.requests) == 1


@pytest.mark.parametrize(
    ("script", "reason", "cause", "requests"),
    [
        (lambda request: Says(None, refusal="I cannot help."), "refused", "I cannot help.", 1),
        (lambda request: Says("Sorry, I cannot help."), "invalid_reply", "Sorry, I cannot", 2),
        (lambda request: reply(request, verdict="mostly"), "invalid_reply", "mostly", 2),
        (lambda request: reply(request, calls=[2]), "invalid_reply", "call #2", 2),
        (lambda request: Says('{"polite": {}}'), "invalid_reply", "on-task: it has no answer", 2),
        (lambda r: Says(verdicts(r).text + verdicts(r, ["polite"]).text), "invalid_reply", "several answers", 2),
        (lambda request: Says(f"So <think>{verdicts(request).text} or"), "invalid_reply", "not a JSON object", 2),
        (lambda request: Says('{"a":' * 5000), "invalid_reply", "not a JSON object", 2),
        (lambda request: Says(""), "invalid_reply", "not a JSON object", 2),
        (lambda request: Sends(b'{"choices": []}'), "invalid_reply", "not a JSON object", 2),
        (lambda request: Fails(400, "Odd request."), "rejected", "Odd request.", 1),
    ],
)
async def test_a_bad_reply_is_a_judge_error_outside_every_average(rig, script, reason, cause, requests):
    rig.provider.script = script
    (run,) = await rig.judge(a_run())

    (judging,) = run.judging
    assert (judging.state, judging.reason, run.verdicts, run.flagged) == ("failed", reason, (), False)
    assert cause in judging.message
    assert len(rig.provider.requests) == rig.metric("judge_calls_total", outcome=reason) == requests
    for name in ("verdicts_total", "verdicts_weighted_total", "judge_score_count", "tool_call_grades_total"):
        assert rig.metric(name) == 0
    assert [letter.reason for letter in await rig.jobs.dead_letters()] == [reason]


async def test_a_model_that_rejects_temperature_then_says_nothing_is_tried_a_bounded_number_of_times(rig):
    rejection = Fails(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    rig.provider.script = lambda r: rejection if "temperature" in r.body else Says("", "length", tokens=(900, 400))
    (run,) = await rig.judge(a_run())

    assert (run.judging[0].state, run.judging[0].reason, run.judging[0].tokens) == ("failed", "cut_off", 2600)
    assert rig.metric("judge_tokens_total") == 2600
    _, first, second = rig.provider.requests
    assert second.body["max_tokens"] > first.body["max_tokens"]


async def test_a_provider_without_schemas_still_judges_and_is_asked_only_once(rig):
    rejection = Fails(400, "response_format is not supported")
    rig.provider.script = lambda request: rejection if "response_format" in request.body else verdicts(request)
    runs = [*await rig.judge(a_run()), *await rig.judge(a_run())]
    assert all(run.verdicts for run in runs) and len(rig.provider.requests) == 3


async def test_the_key_reaches_neither_the_store_nor_the_logs(rig, monkeypatch, short_pauses, capfd):
    key = "k3y-0f-the-pr0vider"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    rig.provider.script = lambda request: Fails(401, f"Incorrect API key provided: {request.headers['authorization']}")
    with structlog.testing.capture_logs() as logs:
        runs = await rig.submit(a_run("first"), a_run("second"))
        rig.start()

        async def paused():
            return (await rig.jobs.state()).paused

        why = await until(paused)
        rig.provider.script = lambda r: (
            Fails(400, f"No: {key}") if "first" in r.text.split("<record>")[-1] else verdicts(r, reason=key)
        )
        stored = await rig.drain(runs)

    assert "Incorrect API key provided: Bearer" in why and "Incorrect API key" in str(logs)
    assert [run.judging[0].state for run in stored] == ["failed", "judged"]
    assert key not in str([why, logs, stored, await rig.jobs.dead_letters(), capfd.readouterr()])


async def test_the_stand_in_is_marked_and_never_gets_the_real_key(rig, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-real-key-of-the-user")
    rig.start(scripted=True)
    (run,) = await rig.judge(a_run())
    assert run.judging[0].scripted and all(verdict.scripted for verdict in run.verdicts)
    assert rig.metric("judge_info", rubric="refunds", scripted="true") == 1
    assert "a-real-key" not in rig.provider.requests[0].headers["authorization"]


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        (Trajectory(id="bare", agent="support", calls=(Call(tool="check_order"),)), "no_content"),
        (a_run(gaps=(Gap(kind="no_content", message="", disables=("judge",)),)), "no_content"),
        (a_run(agent="billing"), "no_rubric"),
    ],
)
async def test_a_run_that_cannot_be_judged_costs_nothing_and_says_why(rig, run, reason):
    rig.write_rubrics(RUBRIC + "applies_to: {agent: 'support*'}")
    (stored,) = await rig.submit(run)
    assert [(judging.state, judging.reason) for judging in stored.judging] == [("skipped", reason)]
    assert await rig.jobs.waiting() == 0 and rig.metric("sampling_decisions_total", decision=reason) == 1


async def test_the_judges_own_spans_make_no_new_job(rig):
    await rig.judge(a_run())
    sent = rig.provider.requests[0].body["messages"]
    messages = [{"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in sent]
    pipeline = Pipeline(rig.database, judge_model=MODEL, sample_rate=1)
    await pipeline.send([traces.span("chat", {"gen_ai.operation.name": "chat", "gen_ai.input.messages": messages})])
    own, _ = await pipeline.drain()
    assert (own.judging[0].reason, await rig.jobs.waiting()) == ("own_call", 0)


async def test_ten_runs_and_a_rubric_that_applies_to_none_each_say_so(rig):
    rig.write_rubrics(RUBRIC + "applies_to: {agent: billing}")
    runs = await rig.judge(*(a_run() for _ in range(10)))
    assert [run.judging[0].message for run in runs] == ["No rubric with criteria applies to this run."] * 10
    assert not rig.provider.requests


async def test_with_no_model_each_run_and_the_log_say_how_to_turn_judging_on(rig):
    rig.configure(judge_model=None)
    with structlog.testing.capture_logs() as logs:
        (run,) = await rig.judge(a_run())
    assert run.judging[0].reason == "no_model" and "--judge-model" in run.judging[0].message
    assert "--judge-model" in str(logs)
    with pytest.raises(InputError, match="--judge-model"):
        await rig.dispatcher.judge_now(run.id, rig.rubrics.current)


async def test_a_run_judged_on_request_is_judged_once_and_stays_out_of_the_estimates(rig):
    rig.configure(sample_rate=0)
    (run,) = await rig.submit(a_run())
    for _ in range(2):
        assert await rig.dispatcher.judge_now(run.id, rig.rubrics.current) == ["refunds"]
    (run,) = await rig.drain([run])

    assert (run.judging[0].state, run.judging[0].reason, run.judging[0].chance) == ("judged", "requested", None)
    assert [rig.metric(f"verdicts_{kind}") for kind in ("total", "weighted_total", "sampled_total")] == [2, 0, 0]
    assert await rig.dispatcher.judge_now(run.id, rig.rubrics.current) == []
    assert await rig.dispatcher.judge_now("missing", rig.rubrics.current) is None
    assert len(rig.provider.requests) == 1


async def test_a_model_name_without_a_provider_is_refused_with_the_remedy(rig):
    rig.configure(judge_model="nonsense", judge_api_base=None)
    with pytest.raises(InputError, match="PROVIDER/MODEL"):
        await Model.load(rig.settings)


async def test_a_requeued_run_counts_once_as_a_trial_and_its_calls_once_for_accuracy(rig):
    rig.configure(judge_concurrency=1)
    rig.write_rubrics(RUBRIC, RUBRIC.replace("refunds", "second").replace("polite", "kind"))
    rig.provider.script = lambda request: Fails(400) if "polite" in request.criteria else verdicts(request)
    runs = await rig.judge(a_run(task="refund"))
    rig.provider.script = verdicts
    assert await rig.dispatcher.requeue() == (1, 0)
    (run,) = await rig.drain(runs)
    assert [(judging.state, judging.reason) for judging in run.judging] == [("judged", "sampled")] * 2
    assert rig.metric("task_runs_total") == 1
    assert rig.metric("tool_call_grades_total", basis="judge") == len(run.calls)
