"""A run that waits for an earlier turn is evaluated again only if that could change its result."""

import pytest

from monitor.roles import rebuilding, rechecks
from tests.conversations.test_memory import CHECK, REFUND, RUBRIC, answers, turns
from tests.support.pipeline import Pipeline


@pytest.fixture
def replica(database, tmp_path):
    (rubric := tmp_path / "shop.yaml").write_text(RUBRIC)
    return lambda: Pipeline(database, rubrics=rubric, settle=3600)


@pytest.fixture
def rebuilt(monkeypatch):
    """Every claim that was rebuilt."""
    seen, rebuild = [], rebuilding.rebuild_claims
    monkeypatch.setattr(rebuilding, "rebuild_claims", lambda claims, *how: seen.extend(claims) or rebuild(claims, *how))
    return seen


async def after_settle(pipeline):
    await pipeline.end_leases()
    return await pipeline.drain()


@pytest.mark.parametrize(("case", "times"), [("kept", 1), ("no room", 2), ("another replica", 2)])
async def test_with_no_earlier_turn_the_result_is_the_same(replica, rebuilt, monkeypatch, case, times):
    if case == "no room":
        monkeypatch.setattr(rechecks, "_MOST_BYTES", 100)
    pipeline = replica()
    await pipeline.send(*turns([REFUND]))
    assert await after_settle(pipeline) == []

    [run] = await after_settle(replica() if case == "another replica" else pipeline)
    assert answers(run) == (["check-first"], [])
    assert "ana@example.com" not in repr(run)
    assert (len(rebuilt), await pipeline.spooled_bytes()) == (times, 0)


async def test_an_earlier_turn_that_another_replica_stored_meanwhile_counts(replica, database):
    pipeline, other, (check, refund) = replica(), replica(), turns([CHECK], [REFUND])
    await pipeline.send(refund)
    assert await after_settle(pipeline) == []
    await other.send(check)
    await database.redis.zadd(database.key("spool-due"), {check[0].trace_id.hex(): 0})
    assert len(await other.drain()) == 1

    assert [answers(run) for run in await after_settle(pipeline)] == [([], [])] * 2


async def test_a_span_that_comes_meanwhile_counts(replica):
    pipeline, [spans] = replica(), turns([REFUND, ("notify", {}, "sent")])
    [late] = (span for span in spans if span.name == "execute_tool notify")
    await pipeline.send([span for span in spans if span is not late])
    assert await after_settle(pipeline) == []
    await pipeline.send([late])

    await after_settle(pipeline)
    [run] = await after_settle(pipeline)
    assert run.calls[1].span_id == late.span_id.hex()


async def test_a_rubric_that_is_edited_meanwhile_counts(replica, tmp_path):
    pipeline = replica()
    await pipeline.send(*turns([REFUND]))
    assert await after_settle(pipeline) == []
    (tmp_path / "shop.yaml").write_text(RUBRIC.replace("check-first", "check-before"))
    pipeline.rubrics.reload()
    pipeline.rubrics.reload()  # An edit applies once it has stayed the same for one poll.

    assert [answers(run) for run in await after_settle(pipeline)] == [(["check-before"], [])]
