"""What a run's telemetry lacks, which checks that disables, and the setting that brings it back."""

from collections import Counter
from collections.abc import Iterator

from monitor.dialects import Step, fixes
from monitor.dialects.unknown import unread_content
from monitor.dialects.values import is_cut, text
from monitor.rebuild.calls import PartialCall
from monitor.rebuild.order import is_misplaced
from monitor.rebuild.runs import ACTIVE, Run
from monitor.rebuild.timeline import Timeline
from monitor.trajectory import Call, Gap, Trajectory

GROUNDING = ("ungrounded_argument",)
NEED_ARGUMENTS = ("invalid_arguments", "repeated_call", *GROUNDING)

_NO_CONTENT = "The spans have no messages, arguments or results."
_NO_ENCLOSING_SPAN = Gap(
    kind="no_enclosing_span",
    message="One step of a tool loop is a trace of its own: no span encloses the loop, "
    "or a second instrumentation repeats the step.",
    fix=fixes.LONE_SPAN,
    disables=("repeated_call", "run_failed", "judge"),
    hides_calls=True,
)


def gaps(run: Run, steps: list[Step], timeline: Timeline, record: Trajectory, tools_listed: bool) -> Iterator[Gap]:
    active = [step for step in steps if step.kind in ACTIVE] or steps
    scope = (timeline.models or active)[0].span.scope
    damage = list(_damage(run, steps, timeline))
    yield from damage
    if run.possible_calls and (gap := _unread_calls(run, timeline)):
        yield gap
    if any(map(is_misplaced, run.nodes)) and _has_unpaired_request(timeline):
        yield Gap(
            kind="clock_skew",
            message="The spans' clocks disagree, and their messages do not settle the order. A call may be here twice.",
            fix="Synchronise the clocks of the hosts that send this agent's spans.",
            disables=("repeated_call", *GROUNDING, "rules"),
        )
    if gap := _missing_content(timeline, record, active, scope, explained=bool(damage)):
        yield gap
    if record.calls and (gap := _missing_definitions(run, record, tools_listed, scope)):
        yield gap
    if gap := _missing_spans(run, timeline):
        yield gap
    mid_turn = record.context.calls and not record.user_messages
    if is_lone(run) and (record.calls or mid_turn):
        yield _NO_ENCLOSING_SPAN


def _missing_spans(run: Run, timeline: Timeline) -> Gap | None:
    if run.orphans:
        return Gap(
            kind="missing_spans",
            message=f"The parent of {_spans(run.orphans)} never arrived, so other spans may be missing too.",
            fix=fixes.LOST_SPANS,
            disables=("unknown_tool", *GROUNDING, *(() if run.top else ("run_failed",))),
            hides_calls=True,
        )
    if timeline.lost_models:
        return Gap(
            kind="missing_spans",
            message=f"The history shows model calls for which {_spans(timeline.lost_models)} never arrived.",
            fix=fixes.LOST_SPANS,
            disables=("unknown_tool", *GROUNDING),
        )
    if timeline.starts_mid_loop and not run.top and not is_lone(run):
        return Gap(
            kind="missing_spans",
            message="The first model call is given the results of calls that are in no span of this run.",
            fix=f"Open one span around the whole turn. {fixes.LOST_SPANS}",
            hides_calls=True,
        )
    return None


def is_lone(run: Run) -> bool:
    """A model or tool span that is the root of its trace, with no other step but copies of itself."""
    kind = run.nodes[0].step.kind
    alone = all(node.step.kind == kind and node.parent for node in run.nodes[1:])
    return run.top is None and run.spans[0].parent_id is None and alone


def _damage(run: Run, steps: list[Step], timeline: Timeline) -> Iterator[Gap]:
    without_output = {id(step) for step in timeline.without_output}
    if run.length_limit and (cut := [step for step in steps if _was_cut(step)]):
        yield Gap(
            kind="truncated",
            message=f"Values in {_spans(len(cut))} are cut to {run.length_limit} characters.",
            fix=fixes.for_length_limit(run.length_limit),
            disables=GROUNDING,
            hides_calls=any(id(step) in without_output for step in cut),
        )
    if over := [step for step in steps if step.span.dropped_attributes]:
        lost = any(id(step) in without_output or step.partial_history or step.kind == "tool" for step in over)
        yield Gap(
            kind="dropped_attributes",
            message=f"The SDK dropped attributes from {_spans(len(over))}.",
            fix=fixes.COUNT_LIMIT,
            disables=GROUNDING if lost else (),
            hides_calls=any(id(step) in without_output for step in over),
        )
    if unread := [step for step in steps if step.problem]:
        span = unread[0].span
        yield Gap(
            kind="unreadable_span",
            message=f"{_spans(len(unread))} could not be read in full. In span {span.span_id}, {unread[0].problem}.",
            fix=f"Check what {text(span.scope) or 'the agent'} writes there, and what rewrites it on the way.",
            disables=GROUNDING,
            hides_calls=any(step.hides_calls or id(step) in without_output for step in unread),
        )


def _has_unpaired_request(timeline: Timeline) -> bool:
    """A request with no outcome, or with no span where others have one. Its span may stand as a call of its own."""
    calls = [line for line in timeline.lines if isinstance(line, PartialCall) and not line.paused and not line.handoff]
    traced = any(call.ran for call in calls)
    return any(call.is_open or (traced and not call.ran) for call in calls)


def _unread_calls(run: Run, timeline: Timeline) -> Gap | None:
    """Spans of no known kind matter only if they suggest more calls of a tool than the run has."""
    known = Counter(line.tool for line in timeline.lines if isinstance(line, PartialCall))
    known.update(node.step.name for node in run.nodes if node.step.name and node.step.name in node.step.answer_tools)
    # One call may have several such spans, as for its permission check and its execution.
    suggested = Counter((call.tool, call.span.name) for call in run.possible_calls)
    unread = [call for call in run.possible_calls if suggested[call.tool, call.span.name] > known[call.tool]]
    if not unread:
        return None
    span, tool, attribute = unread[0]
    return Gap(
        kind="unreadable_span",
        message=f"Span {span.span_id} is of no known kind, but its {attribute} suggests a call of {tool[:60]!r}.",
        fix=fixes.UNKNOWN_CONVENTION,
        disables=GROUNDING,
        hides_calls=True,
    )


def _was_cut(step: Step) -> bool:
    holders = (step.span.attributes, *(event.attributes for event in step.span.events))
    return any(is_cut(value) for attributes in holders for value in attributes.values())


def _missing_content(
    timeline: Timeline, record: Trajectory, active: list[Step], scope: str, explained: bool
) -> Gap | None:
    """`explained` says that another gap, such as a length limit, already accounts for what is missing."""
    calls = record.calls
    argless = sum(call.args is None and call.malformed_args is None for call in calls)
    no_tool_spans = all(step.kind != "tool" for step in active)
    hidden = timeline.may_hide_calls or (bool(timeline.without_output) and no_tool_spans)
    spoken = any(message.text for message in record.messages if message.kind != "handoff")
    if not spoken and argless == len(calls) and all(call.result is None for call in calls):
        return _no_content(active, scope, explained=explained, hides_calls=hidden)
    if explained:
        return None
    last_step = len(timeline.models) + timeline.lost_models - 1
    lacking = {
        "the model's input": not any(step.inputs for step in timeline.models),
        "the model's output": hidden
        or (bool(timeline.without_output) and record.answer is None and record.error is None),
        "the arguments of some calls": bool(argless),
        "the results of some calls": no_tool_spans and any(_lacks_result(call, last_step) for call in calls),
    }
    if not any(lacking.values()):
        return None
    unread, fix = _unread_attributes(active), fixes.for_content(scope)
    return Gap(
        kind="partial_content",
        message=f"The spans lack {', and '.join(what for what, lacks in lacking.items() if lacks)}.{unread}",
        fix=fixes.UNKNOWN_CONVENTION
        if unread
        else fix
        if timeline.models
        else f"Instrument the model client too. {fix}",
        disables=NEED_ARGUMENTS if calls and argless == len(calls) else GROUNDING,
        hides_calls=hidden,
    )


def _no_content(active: list[Step], scope: str, *, explained: bool, hides_calls: bool) -> Gap:
    unread = "" if explained else _unread_attributes(active)
    return Gap(
        kind="no_content",
        message=f"No messages, arguments or results were read.{unread}" if unread else _NO_CONTENT,
        fix=None if explained else fixes.UNKNOWN_CONVENTION if unread else fixes.for_content(scope),
        disables=(*NEED_ARGUMENTS, "judge"),
        hides_calls=hides_calls,
    )


def _unread_attributes(steps: list[Step]) -> str:
    """A sentence that names the attributes that seem to hold content, though no dialect reads them."""
    keys = sorted({text(key)[:80] for step in steps if step.kind != "handoff" for key in unread_content(step)})
    return f" These attributes may hold content, in a form that is not known: {', '.join(keys[:8])}." if keys else ""


def _lacks_result(call: Call, last_step: int) -> bool:
    """Not a hosted call whose status is known: providers often withhold those results, and no setting helps."""
    return call.result is None and call.step != last_step and call.status == "unknown"


def _missing_definitions(run: Run, record: Trajectory, listed: bool, scope: str) -> Gap | None:
    schemas = any(tool.parameters is not None for tool in record.tools or ())
    if listed and (schemas or not record.tools):
        return None
    # Arguments that are not JSON can be found without a schema.
    blind = not schemas and all(call.malformed_args is None for call in record.calls)
    return Gap(
        kind="no_tool_definitions",
        message="The tools' parameters are not in the spans." if listed else "The spans do not list all tools offered.",
        fix=fixes.for_length_limit(run.length_limit) if run.length_limit else fixes.for_definitions(scope),
        disables=(*(() if listed else ("unknown_tool",)), *(("invalid_arguments",) if blind else ())),
    )


def _spans(count: int) -> str:
    return f"{count} span{'' if count == 1 else 's'}"
