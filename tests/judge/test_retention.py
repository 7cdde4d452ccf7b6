"""Retention drops clean runs first. It must not decide which runs get a verdict."""

import pytest

from monitor.judge.estimates import OVERALL
from monitor.judge.live.audits import Audits
from monitor.judge.live.calibration import Calibration
from monitor.store.feed import Feed
from monitor.store.retention import Retention
from tests.support.judging import RUBRIC, a_run
from tests.support.provider import verdicts
from tests.support.web import store


@pytest.mark.parametrize("scope", ["run", "conversation"])
async def test_the_pass_rate_is_80_percent_at_the_cap_with_a_judge_slower_than_retention(rig, open_history, scope):
    history = open_history(rig.database, history_gb=1e-9)
    rig.write_rubrics(f"{RUBRIC}scope: {scope}")
    rig.provider.script = lambda request: verdicts(request, fail=["on-task"] * ("Hasty" in request.text))
    rig.configure(conversation_idle=0, retention_mb=0.001)
    runs = [
        a_run("Hasty." if number % 5 == 0 else "Careful.", flagged=number % 5 == 0, conversation_id=f"c{number}")
        for number in range(25)
    ]
    await rig.submit(*runs)
    (unsampled,) = await store(rig.database, a_run())

    async def sweep():
        await history.catch_up()
        await history.writer.report()
        await history.retention.sweep()
        await Retention(rig.database, rig.settings).sweep()

    await sweep()
    await rig.dispatcher.close_conversations(rig.rubrics.current)
    await sweep()
    await rig.drain()

    (rate,) = [rate for rate in await Calibration(rig.database).pass_rates() if rate.criterion == OVERALL]
    assert (rate.judged, rate.unweighted, rate.judge.rate) == (25, 0.8, pytest.approx(0.8))
    assert rig.metric("judge_lost_verdicts_total") == 0
    assert await history.get(unsampled.id) is None
    await Audits(rig.database).forget(run.id for run in runs)
    await sweep()
    assert len(await Feed(rig.database).run_ids()) <= 5  # The failed ones may still wait to be grouped.
