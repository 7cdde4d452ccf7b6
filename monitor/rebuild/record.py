"""A run to its trajectory."""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import chain

from msgspec import structs

from monitor.dialects import ACTIVITY_KEYS, Reading, summaries
from monitor.dialects.attributes import environment, own_attributes
from monitor.dialects.reading import CONVERSATION, STATE, SUCCESS, TASK, USER, VERSION, named
from monitor.dialects.shapes import Text
from monitor.dialects.step import Failure, failure
from monitor.dialects.values import is_cut, label, structured, text
from monitor.rebuild.approvals import with_rejected_calls
from monitor.rebuild.attributes import attribute_holders
from monitor.rebuild.calls import finish
from monitor.rebuild.dispatching import pair_inner_spans, with_inner_tools
from monitor.rebuild.gaps import gaps
from monitor.rebuild.history import closing_words
from monitor.rebuild.offered import offered
from monitor.rebuild.repeats import without_repeats
from monitor.rebuild.runs import ACTIVE, Run
from monitor.rebuild.timeline import LONGEST_NAME, Timeline, build_timeline
from monitor.span import Attributes
from monitor.trajectory import Call, Context, Tool, Trajectory, timestamp

_TRUTHS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


def rebuild(run: Run, reading: Reading) -> Trajectory:
    """The run's trajectory, not yet scored or redacted."""
    nodes = without_repeats(run.nodes, reading)
    timeline = build_timeline(nodes)
    timeline.lines = pair_inner_spans(timeline.lines, reading)
    head, resource = run.spans[0], nodes[0].step.span.resource
    facts = reading.facts(_holders(run, timeline))
    agent = (
        named(facts, reading.agent_attributes) or _agent(timeline) or label(resource.get("service.name")) or "unknown"
    )
    agent, start_ns = agent[:LONGEST_NAME], head.start_ns
    end_ns = run.top.end_ns if run.top else max(node.step.span.end_ns for node in nodes)
    tools, listed = offered(nodes, timeline, agent)
    messages, calls = finish(timeline.lines, reading, start_ns, agent)
    calls = _doubt_refused(calls, tools if listed else None)
    answer = _answer(timeline)
    own_models = [node.step for node in timeline.own if node.step.model]
    holders = attribute_holders(run)
    record = Trajectory(
        id=blake2b(f"{head.trace_id}{head.span_id}".encode(), digest_size=12).hexdigest(),
        trace_ids=tuple(dict.fromkeys([*(span.trace_id for span in run.spans), *run.joined_traces])),
        span_id=head.span_id,
        started=timestamp(start_ns // 1000 / 1e6) if 0 < start_ns < 2**64 else None,
        duration_seconds=max(0, end_ns - start_ns) / 1e9,
        agent=agent,
        version=named(facts, (*reading.version_attributes, *VERSION)) or label(resource.get("service.version")),
        model=next((step.model for step in own_models if step.kind == "model"), None)
        or next((step.model for step in own_models), None),
        conversation_id=named(facts, reading.conversation_attributes) or _conversation(facts, timeline),
        user_id=named(facts, USER),
        task=named(facts, (TASK,)),
        environment=environment(holders),
        attributes=own_attributes(holders),
        instructions=timeline.instructions,
        tools=tools,
        context=_context(timeline, reading),
        user_messages=tuple([message.text for message in messages if message.kind == "user" and message.text]),
        messages=messages,
        calls=calls,
        answer=answer,
        error=_error(run, timeline, answered=answer is not None),
        input_tokens=_total([step.input_tokens for step in (*timeline.models, *timeline.side_calls)]),
        output_tokens=_total([step.output_tokens for step in (*timeline.models, *timeline.side_calls)]),
        success=_truth(facts.get(SUCCESS)),
        state=None if is_cut(state := facts.get(STATE)) else structured(state),
    )
    found = tuple(gaps(run, [node.step for node in nodes], timeline, record, listed))
    return with_inner_tools(with_rejected_calls(structs.replace(record, gaps=found) if found else record), reading)


def _doubt_refused(calls: tuple[Call, ...], tools: tuple[Tool, ...] | None) -> tuple[Call, ...]:
    """A call with no span, and with broken arguments or a tool that was not offered, was probably refused.

    Its reply then only tells the model so, and is no sign of success.
    """
    if all(call.span_id for call in calls):
        return calls
    names = None if tools is None else {tool.name for tool in tools}

    def is_doubtful(call: Call) -> bool:
        unrunnable = call.malformed_args is not None or (names is not None and call.tool not in names)
        return unrunnable and call.status == "ok" and call.span_id is None

    return tuple([structs.replace(call, status="unknown") if is_doubtful(call) else call for call in calls])


def _holders(run: Run, timeline: Timeline) -> list[Attributes]:
    """Where facts about the run may be, best first. A sub-agent's spans speak of the sub-agent, so they come last."""
    own = [node.step.span.attributes for node in timeline.own]
    own[0] = own[0] or run.spans[0].attributes
    others = [span.attributes for span in run.spans] if len(run.spans) > len(own) else []
    outer = [span.attributes for span in run.ancestors]
    about_the_run = ({key: values[key] for key in (TASK, SUCCESS, STATE, *USER) if key in values} for values in others)
    return [*own[:1], *outer, *own[1:], *about_the_run, timeline.own[0].step.span.resource]


def _agent(timeline: Timeline) -> str | None:
    """The agent that acted first, or else the workflow."""
    acting = (node.agent for node in timeline.own if node.step.kind in ACTIVE)
    top = timeline.own[0].step
    stopped = (node.agent for node in timeline.own if node.solo)  # By a guardrail, before it could act.
    return next(filter(None, chain(acting, stopped)), None) or (None if top.kind in ACTIVE else top.agent or top.name)


def _conversation(facts: Attributes, timeline: Timeline) -> str | None:
    keys = [key for key in CONVERSATION if key in facts]
    return named(facts, keys) or next((node.step.conversation for node in timeline.own if node.step.conversation), None)


def _context(timeline: Timeline, reading: Reading) -> Context:
    messages, calls = finish(timeline.context, reading) if timeline.context else ((), ())
    calls = tuple([structs.replace(call, result=None) if summaries.is_blanked(call.result) else call for call in calls])
    return Context(
        messages=messages, calls=calls, complete=timeline.has_whole_history, graph_steps=timeline.graph_steps
    )


def _answer(timeline: Timeline) -> str | None:
    dialogue, top = timeline.main, timeline.own[0].step
    if dialogue.answers not in ([], [dialogue.answer]) and top.kind not in ACTIVE:
        # The last model call may be a guardrail's or write a title; the run's own output knows which one answered.
        stated = [item.text.strip() for item in closing_words(top) if isinstance(item, Text)]
        if answer := next((words for words in reversed(dialogue.answers) if [words.strip()] == stated[-1:]), None):
            return answer
    return dialogue.answer


def _error(run: Run, timeline: Timeline, *, answered: bool) -> str | None:
    """Why the run itself failed. Frameworks may mark only the step that it ended in, which counts if no answer came."""
    problems = [failure(timeline.own[0].step.span)] if run.top else []
    if not answered:
        problems += _failures_around_the_end(run, timeline)
    found = [problem for problem in problems if problem]
    if not found or any(problem.paused for problem in found):
        return None
    return next((problem.message for problem in found if problem.message), "A span of the run has status ERROR.")


def _failures_around_the_end(run: Run, timeline: Timeline) -> Iterator[Failure | None]:
    """The failure of the last step, and of each span that holds it. A tool's error is not the run's."""
    last = next((node.step for node in reversed(timeline.own) if node.step.kind in ACTIVE), timeline.own[-1].step)
    if last.kind != "tool":
        yield failure(last.span)
    elif (problem := failure(last.span)) and problem.paused:
        yield problem
    around = {span.span_id: span for span in (*run.spans, *run.ancestors[: 0 if run.top else 1])}
    span = last.span
    while parent := around.pop(span.parent_id or "", None):
        span = parent
        whole = not ACTIVITY_KEYS.isdisjoint(span.attributes)
        yield failure(span if whole else structs.replace(span, attributes={}, events=()))


def _total(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _truth(value: object) -> bool | None:
    return None if value is None else _TRUTHS.get(text(value).lower())
