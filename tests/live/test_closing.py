"""Knowing when a run is over. These drive the spool and the evaluator in this process, on a real Redis."""

import os

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from monitor.errors import Unavailable
from monitor.redact import Redactor
from monitor.roles.assessor import Assessor
from monitor.scoring import redacting
from monitor.settings import Settings
from monitor.store.spool import LOOP, MOST_CLAIMS
from tests.support import traces
from tests.support.pipeline import Pipeline, dropped

TOOLS = ["lookup_policy", "check_order", "issue_refund"]


@pytest.fixture
def pipeline(database):
    return Pipeline(database)


def tools(run):
    return [call.tool for call in run.calls]


def gaps(run):
    return [gap.kind for gap in run.gaps]


def tool_span(parent, name="notify", **placement):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    attributes |= {"gen_ai.tool.call.arguments": {}, "gen_ai.tool.call.result": "done"}
    return traces.span(f"execute_tool {name}", attributes, parent=parent, **placement)


async def test_children_then_the_root_then_everything_again_is_one_run(pipeline):
    *children, root = traces.run()
    await pipeline.send(children)
    assert await pipeline.drain() == []
    await pipeline.send([root])
    [run] = await pipeline.drain()

    with dropped("duplicate") as duplicates:
        await pipeline.send([*children, root])
        assert await pipeline.drain() == [run]
    assert (tools(run), gaps(run), duplicates.count) == (TOOLS, [], 8)
    assert await pipeline.spooled_bytes() == 0


async def test_a_run_is_not_read_until_it_can_close(pipeline):
    *children, _ = traces.run()
    await pipeline.send(children)
    assert await pipeline.spool.claim() == ([], False)


async def test_a_run_waits_for_settle_after_its_root(database):
    pipeline = Pipeline(database, settle=3600)
    await pipeline.send(traces.run())
    assert await pipeline.drain() == []


async def test_a_silent_tool_and_a_span_stamped_an_hour_ahead_hold_nothing_up(pipeline):
    *children, root = traces.run()
    root.end_time_unix_nano += 74 * 10**9
    children[1].end_time_unix_nano += 60 * 10**9
    children[-1].start_time_unix_nano += 3600 * 10**9
    children[-1].end_time_unix_nano += 3600 * 10**9
    await pipeline.send(children[:1])
    await pipeline.send(traces.run(agent="later"))
    assert [run.agent for run in await pipeline.drain()] == ["later"]

    await pipeline.send([*children[1:], root])
    assert [(run.agent, tools(run)) for run in await pipeline.drain()] == [("support", TOOLS), ("later", TOOLS)]


async def test_a_span_after_its_run_closed_is_late_once(pipeline):
    spans = traces.run()
    await pipeline.send(spans)
    await pipeline.drain()
    late = tool_span(spans[-1])

    with dropped("late") as counted:
        for _ in range(2):
            await pipeline.send([late])
            [run] = await pipeline.drain()
    assert (tools(run), gaps(run), counted.count) == (TOOLS, ["late_spans"], 1)


async def test_a_late_log_record_is_a_gap_and_a_resent_one_is_not(pipeline):
    spans = traces.run()

    def log(time):
        request = ExportLogsServiceRequest()
        ids = {"trace_id": spans[0].trace_id, "span_id": spans[0].span_id}
        request.resource_logs.add().scope_logs.add().log_records.add(
            event_name="gen_ai.user.message", time_unix_nano=time, **ids
        )
        return request

    await pipeline.send(log(1), spans)
    await pipeline.drain()
    await pipeline.send(log(1))
    assert gaps((await pipeline.drain())[0]) == []
    await pipeline.send(log(2))
    assert gaps((await pipeline.drain())[0]) == ["late_spans"]


async def test_an_empty_root_takes_the_answer_of_its_child(pipeline):
    await pipeline.send(traces.run(answer="Refunded $40."))
    assert [run.answer for run in await pipeline.drain()] == ["Refunded $40."]


async def test_a_second_agent_span_in_the_trace_is_a_second_run(pipeline):
    handler = traces.span("POST /chat", {"gen_ai.conversation.id": "c-1"})
    await pipeline.send([*traces.run(parent=handler, agent="first"), handler])
    await pipeline.drain()
    *children, second = traces.run(parent=handler, agent="second", start=handler.start_time_unix_nano + 10**10)
    await pipeline.send(children)
    assert len(await pipeline.drain()) == 1

    await pipeline.send([second])
    stored = [(run.agent, run.conversation_id, tools(run), gaps(run)) for run in await pipeline.drain()]
    assert stored == [("second", "c-1", TOOLS, []), ("first", "c-1", TOOLS, [])]


async def test_a_remote_parent_makes_a_root_even_when_it_comes_first_and_is_no_agent_span(pipeline):
    handler = traces.span("POST /chat", parent=traces.span("never exported"), remote=True)
    await pipeline.send([handler])
    await pipeline.send(traces.run(parent=handler))
    assert [tools(run) for run in await pipeline.drain()] == [TOOLS]


async def test_a_remote_sub_agent_does_not_close_its_running_caller(pipeline):
    first_step, delegation, *rest = traces.run()
    await pipeline.send([first_step])
    await pipeline.send(traces.request(traces.run(parent=delegation, remote=True, agent="billing"), service="billing"))
    assert [run.agent for run in await pipeline.drain()] == ["billing"]

    with dropped("duplicate") as duplicates:
        await pipeline.send([delegation, *rest])
        caller, billing = await pipeline.drain()
    assert (tools(caller), gaps(caller), duplicates.count) == (TOOLS, [], 0)
    assert caller.trace_ids == billing.trace_ids


async def test_an_agent_that_outlives_its_request_is_stored_whole(pipeline):
    handler = traces.span("POST /jobs")
    *children, agent = traces.run(parent=handler)
    await pipeline.send([handler, *children[:3]])
    assert await pipeline.drain() == []
    await pipeline.send([*children[3:], agent])
    assert [(tools(run), gaps(run)) for run in await pipeline.drain()] == [(TOOLS, [])]


async def test_a_run_whose_root_never_comes_closes_at_idle_and_the_root_is_then_late(database):
    pipeline = Pipeline(database, idle=0)
    *children, root = traces.run()
    await pipeline.send(children)
    [run] = await pipeline.drain()
    assert tools(run) == TOOLS
    assert run.hides_calls

    await pipeline.send([tool_span(root), root])
    [run] = await pipeline.drain()
    assert "late_spans" in gaps(run)


async def test_spans_with_no_agent_activity_schedule_nothing_and_expire(pipeline, database):
    await pipeline.send([traces.span("GET /healthz", {"http.url": "x" * 10_000})])
    assert await pipeline.drain() == []
    [key] = await database.redis.keys(database.key("spool", "*"))
    assert 0 < await database.redis.ttl(key) <= 60
    assert await database.redis.strlen(key) < 200
    assert await pipeline.spool.has_recent_links()


async def test_a_trace_is_sealed_at_32_mib_of_spool(pipeline):
    root = traces.run()[-1]
    span = tool_span(root)
    span.attributes.add(key="blob").value.bytes_value = os.urandom(33 * 2**20)
    await pipeline.send([span])
    assert "sealed" in gaps((await pipeline.drain())[0])


async def test_spans_that_come_during_evaluation_are_not_lost(pipeline, monkeypatch):
    await pipeline.send(spans := traces.run())

    async def assess_as_a_span_comes(*arguments):
        monkeypatch.undo()
        await pipeline.send([tool_span(spans[-1])])
        return await Assessor.assess(*arguments)

    monkeypatch.setattr(Assessor, "assess", assess_as_a_span_comes)
    await pipeline.drain()
    [run] = await pipeline.drain()
    assert (sorted(tools(run)), gaps(run)) == (sorted([*TOOLS, "notify"]), [])


async def test_two_evaluators_with_one_trace_store_it_once(pipeline, database):
    await pipeline.send(traces.run())
    await pipeline.spool.beat()
    [stale], _ = await pipeline.spool.claim()
    await pipeline.end_leases()
    assert len(await pipeline.drain()) == 1

    step = database.transaction()
    pipeline.spool.release(step, [(stale, b"")], await database.now())
    assert await step.commit() == {stale.trace_id}
    assert await pipeline.spooled_bytes() == 0


@pytest.mark.parametrize("resent", [False, True])
async def test_a_trace_that_another_evaluator_stored_since_its_claim_is_not_read(pipeline, database, resent):
    await pipeline.send(spans := traces.run())
    await pipeline.spool.beat()
    [stale], _ = await pipeline.spool.claim()
    await pipeline.end_leases()
    assert len(await pipeline.drain()) == 1
    if resent:
        await pipeline.send(spans, spans)
    assert await Assessor(Settings(), database).assess([stale], ()) == []
    assert await pipeline.spool.copy([(stale, LOOP + "other")]) == {stale.trace_id}


async def test_parcels_that_come_after_a_claim_are_not_read_with_it(pipeline):
    *steps, root = traces.run()
    await pipeline.send([root])
    await pipeline.spool.beat()
    claims, _ = await pipeline.spool.claim()
    before = await pipeline.spool.read(claims)
    await pipeline.send(steps)
    assert await pipeline.spool.read(claims) == before != {}


async def test_a_stored_run_resent_after_its_memory_expired_changes_nothing(pipeline, database):
    spans = traces.run()
    await pipeline.send(spans)
    before = await pipeline.drain()
    await database.redis.delete(database.key("memory", spans[0].trace_id.hex()))
    await pipeline.send(spans, traces.run(agent="new"))
    assert [run for run in await pipeline.drain() if run.agent != "new"] == before
    assert len(await pipeline.drain()) == 2


async def test_a_trace_that_kills_its_evaluators_is_set_aside_and_shown(pipeline):
    await pipeline.send(traces.run())
    for _ in range(MOST_CLAIMS):
        await pipeline.spool.claim()
        await pipeline.end_leases()
    await pipeline.send(traces.run(agent="healthy"))
    stored = {run.agent: gaps(run) for run in await pipeline.drain()}
    assert stored == {"unknown": ["unreadable_trace"], "healthy": []}


async def test_a_damaged_trace_costs_no_other_in_its_batch(pipeline, database):
    damaged = traces.run()
    await pipeline.send(traces.run(agent="before"), damaged, traces.run(agent="after"))
    await database.redis.append(database.key("spool", damaged[0].trace_id.hex()), b"not a frame")
    stored = {run.agent: gaps(run) for run in await pipeline.drain()}
    assert stored == {"before": [], "unknown": ["unreadable_trace"], "after": []}


@pytest.mark.parametrize(("owner", "stage"), [(redacting, "score"), (Redactor, "trajectory")])
async def test_a_run_that_cannot_be_checked_or_redacted_is_stored_without_its_text(pipeline, monkeypatch, owner, stage):
    working = getattr(owner, stage)

    def failing(*args, **options):
        if any(getattr(arg, "agent", None) == "cursed" for arg in args):
            raise ValueError
        return working(*args, **options)

    monkeypatch.setattr(owner, stage, failing)
    await pipeline.send(traces.run(agent="cursed"), traces.run(agent="healthy"))
    stored = {run.agent: (tools(run), gaps(run)) for run in await pipeline.drain()}
    assert stored == {"unknown": ([], ["unreadable_trace"]), "healthy": (TOOLS, [])}


async def test_nothing_closes_for_settle_after_an_outage(database):
    await Pipeline(database).send(traces.run())
    assert await Pipeline(database, settle=3600).drain() == []


async def test_a_full_spool_refuses_until_it_has_drained(database):
    pipeline = Pipeline(database, spool_mb=0.01)
    await pipeline.send([span for _ in range(20) for span in traces.run()])
    with pytest.raises(Unavailable, match="spool is full"):
        await pipeline.send(traces.run())
    assert len(await pipeline.drain()) == 20
    assert await pipeline.send(traces.run()) == (0, "")


async def test_a_running_caller_keeps_its_early_spans_when_its_sub_agent_is_stored_first(pipeline):
    first_step, delegation, *rest = traces.run()
    await pipeline.send([first_step, *traces.run(parent=delegation, remote=True, agent="billing")])
    for span in (delegation, *rest):
        await pipeline.drain()
        await pipeline.send([span])

    stored = {run.agent: (tools(run), run.user_messages, gaps(run)) for run in await pipeline.drain()}
    assert stored == dict.fromkeys(("support", "billing"), (TOOLS, ("Please refund order A17.",), []))


async def test_the_slower_of_two_agents_side_by_side_is_stored_whole(pipeline):
    handler = traces.span("POST /jobs")
    await pipeline.send([handler, *traces.run(parent=handler, agent="quick")])
    for span in traces.run(parent=handler, agent="slow"):
        await pipeline.drain()
        await pipeline.send([span])

    assert [(tools(run), gaps(run)) for run in await pipeline.drain()] == [(TOOLS, [])] * 2


@pytest.mark.parametrize("has_agent_span", [True, False])
async def test_a_late_span_beside_its_run_is_no_second_run(pipeline, has_agent_span):
    handler = traces.span("POST /chat", seconds=9)
    first, second = (traces.span("step", parent=handler) for _ in range(2))
    await pipeline.send([*(traces.run(parent=first) if has_agent_span else [tool_span(first)]), first, handler])
    await pipeline.drain()
    await pipeline.send([tool_span(second, start=handler.start_time_unix_nano + 10**8), second])

    assert ["late_spans" in gaps(run) for run in await pipeline.drain()] == [True]


async def test_a_late_span_whose_parent_never_comes_is_late_at_idle(database):
    pipeline, spans = Pipeline(database, idle=0), traces.run()
    await pipeline.send(spans)
    await pipeline.drain()
    await pipeline.send([tool_span(traces.span("never exported", parent=spans[-1]))])

    assert [gaps(run) for run in await pipeline.drain()] == [["late_spans"]]


async def test_an_agent_span_that_comes_after_idle_is_late_however_far_above_its_steps(database):
    pipeline, agent = Pipeline(database, idle=0), traces.run()[-1]
    step = traces.span("step", parent=agent)
    await pipeline.send([tool_span(step), step])
    await pipeline.drain()
    await pipeline.send([tool_span(agent), agent])

    assert ["late_spans" in gaps(run) for run in await pipeline.drain()] == [True]


async def test_sealing_cuts_short_only_the_run_that_is_still_going(pipeline):
    session = traces.span("a worker's loop, which never ends")
    unfinished = traces.run(parent=session, start=session.start_time_unix_nano + 10**10)[:-1]
    unfinished[0].attributes.add(key="blob").value.bytes_value = os.urandom(33 * 2**20)
    await pipeline.send([*traces.run(parent=session, agent="finished"), *unfinished])

    stored = {run.agent: "sealed" in gaps(run) for run in await pipeline.drain()}
    assert stored == {"finished": False, "support-service": True}
