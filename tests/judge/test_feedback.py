"""Negative feedback gets a reason from the judge, and moves no estimate."""

import httpx
import pytest

from monitor.judge.live import dispatch
from monitor.judge.live.calibration import Calibration
from monitor.judge.live.ungrouped import Ungrouped
from monitor.web import create_app
from tests.support.judging import RUBRIC, a_run
from tests.support.provider import verdicts
from tests.support.web import text_of

OF_CONVERSATIONS = RUBRIC + "scope: conversation"


@pytest.fixture
async def connect(rig, open_history):
    """Makes a client of the API, with the rig's present settings and rubrics."""
    history, clients = open_history(rig.database), []

    def connect():
        app = create_app(rig.settings, rig.database, history, rig.rubrics)
        clients.append(httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost"))
        return clients[-1]

    yield connect
    for client in clients:
        await client.aclose()


@pytest.fixture
def dislike(connect):
    async def dislike(*runs):
        web = connect()
        for run in runs:
            response = await web.post("/api/v1/feedback", json={"name": "thumbs", "value": False, "run_id": run.id})
            assert response.json() == {"run_id": run.id}

    return dislike


def fail_all(rig):
    rig.provider.script = lambda request: verdicts(request, fail=request.criteria, calls=[0])


def turn(at, conversation="chat"):
    return a_run(f"Question {at}.", conversation_id=conversation, started=f"2026-01-01T00:00:0{at}Z")


async def go_quiet(rig):
    rig.configure(conversation_idle=0)
    await rig.dispatcher.close_conversations(rig.rubrics.current)


async def estimates(rig, web):
    """The pass rates, what alerts rest on, and the shares of the judge's problems that are above 0."""
    rates = [(rate.criterion, rate.judged, rate.judge) for rate in await Calibration(rig.database).pass_rates()]
    counts = [rig.metric(name) for name in ("verdicts_total", "verdicts_weighted_total", "judge_score_count")]
    found = (await web.get("/api/v1/problems")).json()
    shares = [each["share"] for each in found["problems"] if each["source"] != "check" and each["share"]]
    grades = rig.metric("tool_call_grades_total", basis="judge")
    return rates, counts, grades, found["judged"], [share for share in shares if share["rate"]]


@pytest.fixture(autouse=True)
def no_grouping(monkeypatch):
    """It would move verdicts between problems while a test compares their shares."""
    monkeypatch.setattr(Ungrouped, "add", lambda *_: None)


@pytest.mark.parametrize("text", [RUBRIC, OF_CONVERSATIONS], ids=["run", "conversation"])
async def test_a_reason_for_a_run_outside_the_sample_moves_no_estimate(rig, connect, dislike, text):
    rig.write_rubrics(text)
    await rig.submit(turn(0, "good"))
    await go_quiet(rig)
    await rig.drain()
    fail_all(rig)
    await rig.submit(turn(1))
    await go_quiet(rig)
    await rig.drain()
    rig.configure(sample_rate=1e-9)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("monitor.judge.sampling.QUIET_AGENT_RUNS_PER_HOUR", 0)
        later = await rig.submit(turn(2), turn(3))
        await go_quiet(rig)
    before = await estimates(rig, connect())
    assert [share["rate"] for share in before[-1]] == [0.5]

    await dislike(*later)
    *_, last = await rig.drain(later)
    assert (last.judging[0].reason, last.verdicts[0].verdict) == ("feedback", "fail")
    assert await estimates(rig, connect()) == before


@pytest.mark.parametrize("text", [RUBRIC, OF_CONVERSATIONS], ids=["run", "conversation"])
async def test_the_samples_verdict_stays_though_the_rubric_has_changed(rig, connect, dislike, text):
    rig.write_rubrics(text)
    runs = await rig.submit(turn(0), turn(1))
    await go_quiet(rig)
    await rig.drain()
    await rig.stop()
    before = await estimates(rig, connect())
    rig.write_rubrics(text.replace("polite?", "kind?"))
    await dislike(*runs)
    assert (await rig.jobs.waiting(), await estimates(rig, connect())) == (0, before)


async def test_a_disliked_conversation_that_is_drawn_is_judged_once_whole_and_in_the_sample(rig, dislike):
    rig.write_rubrics(OF_CONVERSATIONS)
    fail_all(rig)
    runs = await rig.submit(turn(0), turn(1))
    await dislike(*runs)
    await go_quiet(rig)
    _, last = await rig.drain(runs)
    assert (last.judging[0].chance, len(rig.provider.requests), rig.metric("verdicts_weighted_total")) == (1, 1, 2)


async def test_feedback_changes_no_conversations_chance_and_the_undrawn_get_a_reason(rig, dislike, monkeypatch):
    monkeypatch.setattr("monitor.judge.sampling.QUIET_AGENT_RUNS_PER_HOUR", 0)
    monkeypatch.setattr(dispatch, "draw", lambda name: 0.1 if name.endswith("drawn") else 0.9)
    rig.write_rubrics(OF_CONVERSATIONS)
    rig.configure(sample_rate=0.2)
    runs = await rig.submit(turn(0, "drawn"), turn(0, "disliked"), turn(0, "other"))
    await dislike(*runs[:2])
    await go_quiet(rig)
    assert [(run.judging[0].reason, run.judging[0].chance, bool(run.verdicts)) for run in await rig.drain(runs)] == [
        ("conversation", 0.2, True),
        ("feedback", None, True),
        ("not_sampled", 0.2, False),
    ]


async def test_a_task_is_counted_alike_if_feedback_comes_before_its_verdict(rig, dislike):
    rig.configure(judge_concurrency=1)
    rig.write_rubrics(RUBRIC, RUBRIC.replace("refunds", "second") + "judge: {sample_rate: 0}")
    runs = await rig.submit(a_run(task="refund"))
    await dislike(*runs)
    await rig.drain()
    assert (rig.metric("task_runs_total"), rig.metric("task_runs_total", outcome="pass")) == (1, 1)
    assert rig.metric("tool_call_grades_total", basis="judge") == len(runs[0].calls)


async def test_a_flood_of_feedback_leaves_the_queue_to_the_sample(rig, connect, dislike, monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_WAITING_FOR_FEEDBACK", 2)
    rig.configure(sample_rate=0)
    fail_all(rig)
    await dislike(*await rig.submit(*(a_run() for _ in range(4))))
    assert await rig.jobs.waiting() == 2
    await rig.drain()
    page = await text_of(connect(), "/queue")
    assert "4 runs waiting" in page and "not in the sample" in page


async def test_asking_about_an_earlier_turn_gives_its_conversation_no_second_place_in_the_sample(rig, connect):
    rig.write_rubrics(OF_CONVERSATIONS)
    first, _ = await rig.submit(turn(0), turn(1))
    await go_quiet(rig)
    await rig.drain()
    web, label = connect(), {"rubric": "refunds", "answers": {"on-task": "pass"}}
    (await web.post(f"/api/v1/trajectories/{first.id}/labels", json=label)).raise_for_status()
    (await web.post("/api/v1/calibration/rejudge", json={})).raise_for_status()
    assert (await rig.drain([first]))[0].verdicts
    assert (await web.get("/api/v1/problems")).json()["judged"] == 1
