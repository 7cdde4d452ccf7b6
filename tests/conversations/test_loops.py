"""A tool loop that no span encloses, so that each model call and tool call is a trace of its own."""

import os
import random

import pytest

from monitor.dialects import Reading
from monitor.otlp import decode
from monitor.rebuild import rebuild_all
from tests.support import traces
from tests.support.pipeline import Pipeline, dropped
from tests.support.processes import toolwatch

TOOLS = [tool for tool, _, _ in traces.REFUND]


@pytest.fixture
def pipeline(database):
    return Pipeline(database)


def alone(span, **attributes):
    copy = type(span).FromString(span.SerializeToString())
    copy.trace_id, copy.span_id, copy.parent_span_id = os.urandom(16), os.urandom(8), b""
    copy.attributes.extend(traces.pairs(attributes))
    return copy


def loop(*calls, tool_spans=True, **options):
    return [alone(span) for span in traces.run(*calls, **options)[: -1 : 1 if tool_spans else 2]]


def summary(runs):
    return [([call.tool for call in run.calls], len(run.trace_ids), [gap.kind for gap in run.gaps]) for run in runs]


@pytest.mark.parametrize("tool_spans", [True, False])
async def test_interleaved_loops_are_the_runs_that_eval_gives(pipeline, tool_spans):
    loops = [loop(tool_spans=tool_spans) for _ in range(3)]
    for steps in zip(*loops, strict=True):
        assert await pipeline.drain() == []
        await pipeline.send(list(steps))
    live = await pipeline.drain()

    from_files = rebuild_all(decode.records(traces.request([span for own in loops for span in own])), Reading())
    assert {run.id: (run.calls, run.messages) for run in live} == {r.id: (r.calls, r.messages) for r in from_files}
    assert summary(live) == [(TOOLS, len(loops[0]), [])] * 3
    assert await pipeline.spooled_bytes() == 0


async def test_steps_in_any_order_are_joined_and_resending_them_changes_nothing(pipeline):
    steps = loop(tool_spans=False)
    random.Random(3).shuffle(steps)
    for step in steps:
        await pipeline.send([step])
        runs = await pipeline.drain()
    assert summary(runs) == [(TOOLS, 4, [])]

    with dropped("duplicate") as duplicates:
        await pipeline.send(steps)
        assert await pipeline.drain() == runs
    assert duplicates.count == 4


async def test_a_loop_that_never_answers_is_stored_after_idle(pipeline):
    await pipeline.send(loop()[:4])
    assert await pipeline.drain() == []
    await pipeline.pass_time(300)
    assert summary(await pipeline.drain()) == [(TOOLS[:2], 4, [])]


async def test_a_failed_model_call_and_its_retry_stay_in_the_loop(pipeline):
    first, second, *rest = loop(tool_spans=False)
    failed = alone(second)
    failed.start_time_unix_nano -= 10**7
    failed.status.code = failed.status.STATUS_CODE_ERROR
    failed.attributes.remove(next(pair for pair in failed.attributes if pair.key == "gen_ai.output.messages"))
    for step in (first, failed, second, *rest):
        await pipeline.send([step])
        runs = await pipeline.drain()
    assert [(summary([run]), run.error) for run in runs] == [([(TOOLS, 5, [])], None)]


async def test_a_model_call_that_asks_for_nothing_does_not_wait(pipeline):
    await pipeline.send(loop([]))
    assert summary(await pipeline.drain()) == [([], 1, [])]


async def test_a_loop_that_repeats_a_frameworks_run_is_not_stored(pipeline):
    spans = traces.run()
    with dropped("duplicate") as duplicates:
        await pipeline.send([*spans, *map(alone, spans[::2])])
        assert summary(await pipeline.drain()) == [(TOOLS, 1, [])]
    assert duplicates.count == 4


async def test_forget_removes_a_loop_that_is_still_going(pipeline, redis_server, namespace, tmp_path):
    await pipeline.send([alone(span, **{"user.id": "ana"}) for span in loop()[:3]])
    await pipeline.drain()
    assert await pipeline.spooled_bytes() > 0
    toolwatch(
        "forget", "--user", "ana", "--redis-url", redis_server.url, "--namespace", namespace, "--data-dir", tmp_path
    )
    assert await pipeline.spooled_bytes() == 0
