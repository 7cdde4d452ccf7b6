"""The judge measured against reviewers' labels."""

import pytest

from monitor.errors import InputError
from monitor.judge.estimates import OVERALL, Pair, WeightSums, agreement, corrected_rate, judged_rate
from monitor.judge.live.auditing import Auditing
from monitor.judge.live.audits import Audits
from monitor.judge.live.calibration import Calibration
from monitor.judge.live.labels import Labels
from monitor.judge.live.metrics import show_calibration
from tests.support.judging import RUBRIC, a_run, until
from tests.support.provider import MODEL, verdicts

PASS = {"on-task": "pass", "polite": "pass"}


def failing(*words):
    return lambda request: verdicts(request, fail=["on-task"] * any(word in request.text for word in words))


async def audit_all(rig):
    """As a reviewer who fails every run that is wrong."""
    labels = Labels(rig.database)
    while drawn := await (auditing := await Auditing.read(rig.database)).draw(auditing.progress, "reviewer"):
        wrong = "wrong" in (await rig.runs.get(drawn.run_id)).user_messages[0]
        answers = PASS | {"on-task": "fail" if wrong else "pass"}
        await labels.record(drawn.run_id, rig.rubrics.current[0], answers, by="reviewer", audit=True)


async def test_audits_measure_a_lenient_judge_and_a_new_judge_is_measured_apart_on_the_same_labels(rig):
    rig.provider.script = failing("plainly wrong")
    await rig.judge(*map(a_run, ["right"] * 12 + ["plainly wrong"] * 4 + ["subtly wrong"] * 4))
    await rig.stop()
    await audit_all(rig)
    show_calibration(await Calibration(rig.database).report())

    old = {"rubric_version": rig.rubrics.current[0].version, "model": MODEL, "criterion": "on-task"}
    assert rig.metric("judge_audit_labels", **old) == 20
    assert rig.metric("judge_agreement_ratio", **old) == pytest.approx(0.8)
    assert rig.metric("judge_kappa", **old) == pytest.approx(6 / 11)
    assert rig.metric("pass_ratio", **old, basis="judge", bound="estimate") == pytest.approx(0.8)
    low, rate, high = (rig.metric("pass_ratio", **old, basis="corrected", bound=b) for b in ("low", "estimate", "high"))
    assert low < rate == pytest.approx(0.6) and rate < high

    rig.write_rubrics(RUBRIC.replace("serve the request", "truly serve the request"))
    rig.configure(judge_model="openai/gpt-4o")
    rig.provider.script = failing("plainly wrong", "subtly wrong")
    assert await rig.dispatcher.judge_labelled(rig.rubrics.current) == 20
    await rig.drain()
    await rig.stop()
    assert await rig.dispatcher.judge_labelled(rig.rubrics.current) == 0

    new = {"rubric_version": rig.rubrics.current[0].version, "model": "openai/gpt-4o", "criterion": "on-task"}
    rig.start()
    await until(lambda: rig.metric("judge_agreement_ratio", **new) == 1)
    assert (rig.metric("judge_kappa", **new), rig.metric("judge_audit_labels", **new)) == (1, 20)
    assert rig.metric("judge_agreement_ratio", **old) == pytest.approx(0.8)
    assert rig.metric("pass_ratio", **new) == 0 and rig.metric("verdicts_weighted_total") == 40


async def test_only_a_run_drawn_for_audit_measures_the_judge(rig):
    labels, rubric = Labels(rig.database), rig.rubrics.current[0]
    (sampled,) = await rig.judge(a_run())
    rig.configure(sample_rate=0)
    (chosen,) = await rig.submit(a_run())
    with pytest.raises(InputError, match="not drawn for an audit"):
        await labels.record(chosen.id, rubric, PASS, by="reviewer", audit=True)
    await labels.record(sampled.id, rubric, PASS, by="reviewer")
    assert (await Calibration(rig.database).report()).agreements == []

    await labels.record(sampled.id, rubric, PASS | {"polite": "unknown"}, by="reviewer", audit=True)
    report = await Calibration(rig.database).report()
    assert [(entry.criterion, entry.labels, entry.kappa) for entry in report.agreements] == [("on-task", 1, None)]
    assert {(rate.criterion, rate.corrected) for rate in report.pass_rates} == {(c, None) for c in (*PASS, OVERALL)}


@pytest.mark.parametrize(
    ("answers", "cause"),
    [({"tone": "pass"}, "not a criterion"), ({"polite": "yes"}, "use one of"), ({"polite": "pass"}, "for on-task")],
)
async def test_a_wrong_label_is_refused_with_its_cause(database, rubric, answers, cause):
    with pytest.raises(InputError, match=cause):
        await Labels(database).record("run", rubric, answers, by="reviewer", audit=True)


async def test_the_pool_for_audit_is_bounded_and_keeps_its_head(rig):
    audits, step, now = Audits(rig.database), rig.database.transaction(), await rig.database.now()
    for _ in range(300):
        audits.add(step, a_run(), "refunds", 1, now)
    await step.commit()
    (whole,) = (await audits.pools()).values()
    await audits.trim(rig.settings, now)
    assert list((await audits.pools()).values()) == [whole[:200]]
    assert await rig.database.redis.zcard(rig.runs.pins_key) == 200


def test_kappa_and_the_interval_match_textbook_values():
    table = {(True, True): 20, (True, False): 5, (False, True): 10, (False, False): 15}
    pairs = [Pair(*cell, 1) for cell, count in table.items() for _ in range(count)]
    assert agreement(pairs) == pytest.approx((0.7, 0.4))
    wilson = judged_rate(WeightSums(81, 81, 81), WeightSums(182, 182, 182))
    assert (wilson.low, wilson.high) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_a_judge_that_passes_everything_leaves_the_labels_own_rate():
    pairs = [Pair(index < 30, True, 1) for index in range(100)]
    assert corrected_rate(WeightSums(5000, 5000, 5000), WeightSums(), pairs).rate == pytest.approx(0.3)
