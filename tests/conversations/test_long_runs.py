"""Traces that pass the spool's limits of size and age."""

import random

import pytest
from msgspec.structs import replace

from monitor.dialects import Reading
from monitor.errors import Unavailable
from monitor.otlp import compaction, decode, parcels
from monitor.otlp.compaction import Compactor
from monitor.rebuild import rebuild_all
from monitor.roles.assessor import Assessor
from monitor.span import Parcel
from monitor.store.spool import MOST_RAW_BYTES, MOST_SPANS, PIECE_BYTES
from tests.support import traces
from tests.support.long_runs import ERROR, USER, coding_run, in_requests
from tests.support.pipeline import Pipeline, dropped, request_in
from tests.support.processes import toolwatch


@pytest.fixture
def pipeline(database):
    return Pipeline(database)


def gaps(run):
    return [gap.kind for gap in run.gaps]


def poll(parent, **placement):
    return traces.span("poll", {"gen_ai.operation.name": "execute_tool"}, parent=parent, **placement)


async def test_300_calls_that_repeat_182_mib_of_history_are_one_whole_run(pipeline):
    most_spooled = 0
    for request in in_requests(coding_run(300)):
        await pipeline.send(request)
        await pipeline.drain()
        most_spooled = max(most_spooled, await pipeline.spooled_bytes())
    [run] = await pipeline.drain()

    assert (run.agent, run.user_id, run.error, len(run.calls), gaps(run)) == ("coder", USER, ERROR, 300, [])
    assert {finding.check for finding in run.findings} == {"unknown_tool", "run_failed"}
    assert most_spooled < 33 * 2**20
    assert await pipeline.spooled_bytes() == 0


async def test_open_runs_are_compacted_before_they_fill_the_spool(database):
    """Else nothing would be due, and every sender would be refused until --idle cut these runs short."""
    pipeline = Pipeline(database, spool_mb=4)
    for request in in_requests(coding_run(170), most_bytes=2**20):
        await pipeline.send(request)
        await pipeline.drain()
    assert [(len(run.calls), gaps(run)) for run in await pipeline.drain()] == [(170, [])]


async def test_spans_that_come_during_compaction_are_kept_and_do_not_undo_it(pipeline, monkeypatch):
    *steps, root = coding_run(20)
    await pipeline.send(steps[:30])
    await pipeline.pass_time(3600)
    await pipeline.send(steps[30:34])
    before = await pipeline.spooled_bytes()

    async def assess_as_spans_come(*arguments):
        monkeypatch.undo()
        await pipeline.send([steps[35]])
        assert await pipeline.spool.claim() == ([], False)  # The lease holds.
        return await Assessor.assess(*arguments)

    monkeypatch.setattr(Assessor, "assess", assess_as_spans_come)
    assert await pipeline.drain() == []
    assert await pipeline.spooled_bytes() < before
    assert await pipeline.spool.recount() == 0

    with dropped("duplicate") as duplicates:
        await pipeline.send([steps[0], steps[34], *steps[36:], root])
        [run] = await pipeline.drain()
    assert ([call.status for call in run.calls], gaps(run), duplicates.count) == (["ok"] * 20, [], 1)


async def test_of_two_evaluators_that_compact_one_trace_only_one_commits(pipeline, database, monkeypatch):
    *steps, root = coding_run(5)
    await pipeline.send(steps[:4])
    await pipeline.pass_time(3600)
    await pipeline.send(steps[4:6])

    async def assess_past_the_lease(*arguments):
        monkeypatch.undo()
        await pipeline.end_leases()
        await Pipeline(database).drain()
        await pipeline.send(steps[6:])
        return await Assessor.assess(*arguments)

    monkeypatch.setattr(Assessor, "assess", assess_past_the_lease)
    await pipeline.drain()
    await pipeline.send([root])
    assert [([call.status for call in run.calls], gaps(run)) for run in await pipeline.drain()] == [(["ok"] * 5, [])]


async def test_a_session_of_3000_turns_in_one_trace_loses_none(pipeline):
    session = traces.span("a session, which is still open")
    spans = [
        span
        for at in range(3000)
        for span in traces.run(traces.REFUND[:1], parent=session, start=session.start_time_unix_nano + at * 10**9)
    ]
    for start in range(0, len(spans), 1001):  # So a turn is under way when the trace reaches its limit.
        assert await pipeline.send(spans[start : start + 1001]) == (0, "")
        if start + 1001 > MOST_SPANS:
            await pipeline.drain()
    await pipeline.send([session])
    runs = await pipeline.drain()
    assert (len(runs), {(len(run.calls), run.gaps) for run in runs}) == (3000, {(1, ())})


async def test_a_run_past_the_limit_is_stored_at_once_and_later_takes_its_name_user_and_error(
    pipeline, history, redis_server, namespace, tmp_path
):
    *_, root = coding_run(0)
    await pipeline.send([poll(root) for _ in range(MOST_SPANS)])
    [run] = await pipeline.drain()
    assert (len(run.calls), run.user_id) == (MOST_SPANS, None)
    assert "sealed" in gaps(run)
    await history.get(run.id)

    await pipeline.send([poll(root), root])
    [run] = await pipeline.drain()
    assert (run.agent, run.user_id, run.error, run.flagged) == ("coder", USER, ERROR, True)
    assert [finding.check for finding in run.findings] == ["run_failed"]
    assert await history.get(run.id) == run

    toolwatch(
        "forget", "--user", USER, "--redis-url", redis_server.url, "--namespace", namespace, "--data-dir", tmp_path
    )
    assert await pipeline.drain() == []
    assert await history.get(run.id) is None


async def test_a_late_agent_span_is_redacted(database):
    pipeline, own = Pipeline(database, idle=0), {"gen_ai.operation.name": "invoke_agent", "user.id": "ana@example.com"}
    root = traces.span("invoke_agent", own, error="No account for ana@example.com")
    for span in (poll(root), root):
        await pipeline.send([span])
        [run] = await pipeline.drain()
    assert run.error == f"No account for {run.user_id}"
    assert "ana@" not in repr(run)


@pytest.mark.parametrize(("hours", "stored"), [(5, []), (7, [True])])
async def test_a_run_that_is_still_going_is_cut_short_after_six_hours(pipeline, hours, stored):
    *_, root = coding_run(0)
    await pipeline.send([poll(root)])
    await pipeline.pass_time(3600)
    await pipeline.send([poll(root, start=root.start_time_unix_nano + hours * 3600 * 10**9)])
    assert ["sealed" in gaps(run) for run in await pipeline.drain()] == stored


async def test_a_trace_that_outruns_the_evaluators_must_wait_and_others_need_not(pipeline):
    *_, root = coding_run(0)
    await pipeline.send([poll(root)] * 3 * MOST_SPANS)
    with pytest.raises(Unavailable, match="one trace is growing faster"):
        await pipeline.send([poll(root), *traces.run(agent="other")])
    assert [run.agent for run in await pipeline.drain()] == ["other"]
    assert await pipeline.send([poll(root)]) == (0, "")


async def test_a_full_trace_whose_evaluator_died_takes_spans_again_within_a_minute(pipeline):
    *_, root = coding_run(0)
    [parcel] = parcels.pack(traces.request([poll(root)]), frozenset()).parcels
    await pipeline.spool.add([replace(parcel, raw_bytes=2 * MOST_RAW_BYTES)])
    assert len((await pipeline.spool.claim())[0]) == 1
    with pytest.raises(Unavailable):
        await pipeline.send([root])

    await pipeline.pass_time(60)
    await pipeline.drain()
    await pipeline.send([root])
    assert [(run.agent, len(run.calls)) for run in await pipeline.drain()] == [("coder", 1)]


async def test_a_trace_that_was_refused_for_longer_than_idle_is_still_one_run(pipeline):
    *_, root = coding_run(0)
    [parcel] = parcels.pack(traces.request([poll(root)]), frozenset()).parcels
    await pipeline.spool.add([replace(parcel, raw_bytes=2 * MOST_RAW_BYTES)])
    await pipeline.pass_time(600)  # No evaluator is running.
    assert await pipeline.drain() == []
    await pipeline.send([poll(root), root])
    assert [(run.agent, len(run.calls)) for run in await pipeline.drain()] == [("coder", 2)]


@pytest.mark.parametrize("meanwhile", ["appended to", "ended"])
async def test_a_large_spool_is_read_in_pieces_so_that_no_reply_times_out(pipeline, database, monkeypatch, meanwhile):
    data = random.Random(1).randbytes(2 * PIECE_BYTES + 1000)
    parcel = Parcel("ab" * 16, data, len(data), 1, 1, has_root=True)
    await pipeline.spool.add([parcel])
    getrange, sizes = database.redis.getrange, []

    async def getrange_as_it_changes(key, *span):
        sizes.append(len(reply := await getrange(key, *span)))
        await (database.redis.delete(key) if meanwhile == "ended" else pipeline.spool.add([replace(parcel, data=b"+")]))
        return reply

    monkeypatch.setattr(database.redis, "getrange", getrange_as_it_changes)
    claims, _ = await pipeline.spool.claim()
    assert await pipeline.spool.read(claims) == ({} if meanwhile == "ended" else {parcel.trace_id: data})
    assert max(sizes) == PIECE_BYTES


def test_compaction_changes_no_captured_run(shared, monkeypatch):
    monkeypatch.setattr(compaction, "SHORTEST_SPLIT", 400)
    captures = sorted((shared / "captures").glob("*/*/"))
    assert len(captures) > 300
    for capture in captures:
        records = [record for path in sorted(capture.glob("[0-9]*")) for record in decode.records(request_in(path))]
        compactor = Compactor()
        packed, _ = compactor.pack(list(map(compactor.add, records)))
        assert rebuild_all(Compactor().load(packed), Reading()) == rebuild_all(records, Reading()), capture
