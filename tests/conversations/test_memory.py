"""An agent that gives its model only the current turn, through the receiver, Redis and the evaluator."""

import gzip
import json
import os
import time
from collections import Counter

import pytest
from msgspec.structs import replace

import monitor
from monitor.dialects import Reading
from monitor.otlp import decode
from monitor.rebuild import memory, rebuild_all
from monitor.roles.assessor import Assessor
from monitor.settings import Settings
from monitor.store import memories
from monitor.store.memories import Memories
from monitor.trajectory import timestamp
from tests.support import traces
from tests.support.pipeline import Pipeline
from tests.support.processes import ROOT, toolwatch

RUBRIC = """
name: shop
rules:
  - {name: check-first, call: issue_refund, requires: check_order, same: [customer]}
  - {name: one-refund, call: issue_refund, at_most: 1, per: conversation}
"""
ANA = "ana@example.com"
AIRLINE_NOW = 1_715_803_200  # The time that the airline's policy states.
CHECK, REFUND = ("check_order", {"customer": ANA}, "paid"), ("issue_refund", {"customer": ANA}, "refunded")


@pytest.fixture
def rubric(tmp_path):
    (path := tmp_path / "shop.yaml").write_text(RUBRIC)
    return path


@pytest.fixture
def pipeline(database, rubric):
    return Pipeline(database, rubrics=rubric)


def turns(*calls, conversation="c-1", opening=f"I am {ANA}.", **attributes):
    """One trace for each list of calls, a minute apart. Only the first question names the customer."""
    start, attributes = time.time_ns(), {"gen_ai.conversation.id": conversation, **attributes}
    return [
        traces.run(own, question="Go on." if at else opening, attributes=attributes, start=start + at * 60 * 10**9)
        for at, own in enumerate(calls)
    ]


async def one_by_one(pipeline, spans_by_turn):
    """The stored runs, oldest first."""
    for spans in spans_by_turn:
        await pipeline.send(spans)
        runs = await pipeline.drain()
    return sorted(runs, key=lambda run: run.started)


def answers(run):
    return [finding.check for finding in run.findings], [undecided.check for undecided in run.undecided]


async def test_rules_see_earlier_turns_through_their_placeholders(pipeline, database):
    runs = await one_by_one(pipeline, turns([CHECK], [REFUND], [REFUND]))
    assert list(map(answers, runs)) == [([], []), ([], []), (["one-refund"], [])]
    assert [call.tool for call in runs[-1].context.calls] == ["check_order", "issue_refund"]

    [(key, value)] = (await database.redis.hgetall(database.key("conversation-memory"))).items()
    remembered = repr(memories.decode(value))
    assert ANA not in remembered
    assert "<email:" in remembered
    assert b"c-1" not in key


async def test_the_manuals_example(database, rubric):
    rubric.write_text((ROOT / "docs" / "conversations.md").read_text().split("```yaml")[1].partition("```")[0])
    check, refund = ([(tool, {"order_id": "A17"}, "done")] for tool in ("check_order", "issue_refund"))
    runs = await one_by_one(Pipeline(database, rubrics=rubric), turns(check, refund, refund, opening="Order A17."))
    assert [answers(run)[0] for run in runs] == [[], [], ["one-refund"]]


async def test_the_check_of_another_customer_does_not_count(pipeline):
    other = ("check_order", {"customer": "bob@example.com"}, "paid")
    assert answers((await one_by_one(pipeline, turns([other], [REFUND])))[-1]) == (["check-first"], [])


async def test_environments_do_not_share_a_memory(pipeline):
    [check, _] = turns([CHECK], [], **{"deployment.environment.name": "staging"})
    [_, refund] = turns([], [REFUND], **{"deployment.environment.name": "production"})
    assert (await one_by_one(pipeline, [check, refund]))[-1].context.calls == ()


async def test_a_flagged_turn_waits_once_for_an_earlier_one_that_is_on_its_way(database, rubric):
    pipeline, (check, refund) = Pipeline(database, rubrics=rubric, settle=3600), turns([CHECK], [REFUND])

    async def after_settle():
        await pipeline.end_leases()
        return await pipeline.drain()

    await pipeline.send(refund, turns([REFUND], conversation="never checked")[0])
    assert await after_settle() == []
    await pipeline.send(check)
    found = sorted((run.conversation_id, *answers(run)) for run in await after_settle())
    assert found == [("c-1", [], []), ("c-1", [], []), ("never checked", ["check-first"], [])]


async def test_of_two_replicas_with_one_conversation_the_slower_starts_again(pipeline, database, rubric, monkeypatch):
    check, first, second = turns([CHECK], [REFUND], [REFUND])
    await one_by_one(pipeline, [check])
    await pipeline.send(second)

    async def assess_while_the_other_commits(*arguments):
        monkeypatch.undo()
        outcomes = await Assessor.assess(*arguments)
        await one_by_one(Pipeline(database, rubrics=rubric), [first])
        return outcomes

    monkeypatch.setattr(Assessor, "assess", assess_while_the_other_commits)
    assert len(await pipeline.drain()) == 2
    assert answers((await pipeline.drain())[0]) == (["one-refund"], [])


@pytest.mark.parametrize("cause", ["age", "bytes"])
async def test_once_a_memory_is_dropped_a_trimmed_turn_is_undecided(pipeline, database, monkeypatch, cause):
    check, refund = turns([CHECK], [REFUND])
    await one_by_one(pipeline, [check])
    assert await Memories(database).sweep(Settings()) > 300
    if cause == "age":
        monkeypatch.setattr(memories, "KEPT_SECONDS", -1)
    else:
        await one_by_one(pipeline, turns([("read", {}, os.urandom(2000).hex())], conversation="large"))
        await database.redis.zincrby(database.key("conversation-memory:live"), 1, await largest(database))
    await Memories(database).sweep(Settings(retention_mb=0.02))

    runs = await one_by_one(pipeline, [refund])
    assert answers(runs[-1]) == ([], ["ungrounded_argument", "check-first", "one-refund"])


async def largest(database):
    stored = await database.redis.hgetall(database.key("conversation-memory"))
    return max(stored, key=lambda key: len(stored[key]))


async def test_memories_stay_within_their_share_of_redis_and_leave_nothing_in_the_end(pipeline, database):
    await pipeline.send(*(turns([CHECK], conversation=f"c-{number}")[0] for number in range(200)))
    await pipeline.drain()
    assert 0 < await Memories(database).sweep(Settings(retention_mb=0.1)) <= 0.1 * 2**20 / 8 * 1.25
    await database.redis.zadd(database.key("conversation-memory:live"), {"evicted by Redis itself": 0})
    for name in ("live", "dropped"):
        key = database.key(f"conversation-memory:{name}")
        await database.redis.zadd(key, dict.fromkeys(await database.redis.zrange(key, 0, -1), 0))
    assert await Memories(database).sweep(Settings()) == 0
    assert await database.redis.keys(database.key("conversation-memory*")) == []


async def test_past_its_cap_a_conversation_loses_old_results_and_then_old_turns(pipeline):
    def reading(kilobytes):
        return [("read", {"page": "x" * 1024 * kilobytes}, "y" * 40_000)]

    runs = await one_by_one(pipeline, turns([CHECK], reading(0), reading(0), [REFUND], reading(70), [REFUND]))
    assert answers(runs[3]) == ([], [])
    assert [call.result is None for call in runs[3].context.calls] == [True, True, False]
    assert not runs[5].context.complete
    assert answers(runs[5])[0] == []
    assert len(repr(runs[5].context)) < memory.MOST_BYTES


@pytest.mark.parametrize("chosen", [("--user", ANA), ("--conversation", "c-1")])
async def test_forget_removes_the_memory_even_if_its_runs_are_gone(
    pipeline, database, redis_server, namespace, chosen, tmp_path
):
    runs = await one_by_one(pipeline, [*turns([CHECK], **{"user.id": ANA}), *turns([CHECK], conversation="other")])
    await database.redis.delete(*(database.key("run", run.id) for run in runs))
    done = toolwatch(
        "forget", *chosen, "--redis-url", redis_server.url, "--namespace", namespace, "--data-dir", tmp_path
    )
    assert done.returncode == 0, done.stderr
    [left] = await database.redis.hvals(database.key("conversation-memory"))
    assert memories.decode(left)[0].conversation_id == "other"


def traced(run):
    """A recorded chat as one trace for each of the user's turns, whose history has only that turn."""
    system, *messages = run["messages"]
    starts = [at for at, message in enumerate(messages) if message["role"] == "user"]
    own = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "airline", "gen_ai.conversation.id": run["id"]}
    for start, end in zip([0, *starts[1:]], [*starts[1:], len(messages)], strict=True):
        root = traces.span("invoke_agent", own, start=(AIRLINE_NOW + start) * 10**9, seconds=end - start - 0.5)
        spans, waiting = [root], []
        for at in range(start, end):
            message, values = messages[at], None
            if message["role"] == "assistant":
                history = [system, *messages[start:at]]
                values = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": history}
                values |= {"gen_ai.output.messages": [message]}
                waiting = list(message.get("tool_calls") or ())
            elif message["role"] == "tool":
                call = waiting.pop(0)
                values = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call["function"]["name"]}
                values |= {"gen_ai.tool.call.id": call["id"], "gen_ai.tool.call.result": message["content"]}
                values |= {"gen_ai.tool.call.arguments": call["function"]["arguments"]}
            if values:
                error = message["content"] if message.get("is_error") else None
                spans.append(
                    traces.span(
                        "step",
                        values,
                        parent=root,
                        start=root.start_time_unix_nano + (at - start + 1) * 10**8,
                        seconds=0.05,
                        error=error,
                    )
                )
        yield spans


async def test_airline_runs_give_the_same_rule_findings_in_trimmed_turns_as_whole(shared, database):
    paths = [shared / "runs" / f"{source}.jsonl.gz" for source in ("tau-bench", "tau2-bench")]
    recorded = [json.loads(line) for path in paths for line in gzip.decompress(path.read_bytes()).splitlines()]
    rubric = ROOT / "rubrics" / "airline.yaml"

    def rule_findings(runs):
        return Counter(
            (run.conversation_id or run.id, finding.check, json.dumps(run.calls[finding.call].args, sort_keys=True))
            for run in runs
            for finding in run.findings
            if finding.check not in (*monitor.scoring.CHECKS, "reference")
        )

    # Some rules read the date, which a trace has and these recordings lack.
    dated = [replace(run, started=timestamp(AIRLINE_NOW)) for run in monitor.load(*paths)]
    whole = rule_findings(monitor.evaluate(dated, rubrics=rubric).trajectories)
    requests = [traces.request([span for turn in traced(run) for span in turn]) for run in recorded]
    from_files = rebuild_all((span for request in requests for span in decode.records(request)), Reading())
    pipeline = Pipeline(database, rubrics=rubric)
    await pipeline.send(*requests)

    assert whole.total() > 50
    assert rule_findings(monitor.evaluate(from_files, rubrics=rubric).trajectories) == whole
    assert rule_findings(await pipeline.drain()) == whole
