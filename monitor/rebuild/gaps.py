"""What a run's telemetry lacks, which checks that disables, and the setting that brings it back."""

from collections import Counter
from collections.abc import Iterator

from monitor.dialects import Step, fixes
from monitor.dialects.unknown import unread_content
from monitor.dialects.values import is_cut, text
from monitor.rebuild.order import is_misplaced
from monitor.rebuild.runs import ACTIVE, Run
from monitor.rebuild.story import Story
from monitor.rebuild.timeline import Draft
from monitor.trajectory import Call, Gap, Trajectory

GROUNDING = ("ungrounded_argument",)
NEED_ARGUMENTS = ("invalid_arguments", "repeated_call", *GROUNDING)

_NO_CONTENT = "The spans have no messages, arguments or results."


def gaps(run: Run, steps: list[Step], story: Story, record: Trajectory, tools_listed: bool) -> Iterator[Gap]:
    active = [step for step in steps if step.kind in ACTIVE] or steps
    scope = (story.models or active)[0].span.scope
    damage = list(_damage(run, steps, story))
    yield from damage
    if run.possible_calls and (gap := _unread_calls(run, story)):
        yield gap
    if any(map(is_misplaced, run.nodes)) and _has_unpaired_request(story):
        yield Gap(
            kind="clock_skew",
            message="The spans' clocks disagree, and their messages do not settle the order. A call may be here twice.",
            fix="Synchronise the clocks of the hosts that send this agent's spans.",
            disables=("repeated_call", *GROUNDING, "rules"),
        )
    if gap := _missing_content(story, record, active, scope, explained=bool(damage)):
        yield gap
    if record.calls and (gap := _missing_definitions(run, record, tools_listed, scope)):
        yield gap
    if run.orphans:
        yield Gap(
            kind="missing_spans",
            message=f"The parent of {_spans(run.orphans)} never arrived, so other spans may be missing too.",
            fix=fixes.LOST_SPANS,
            disables=("unknown_tool", *GROUNDING, *(() if run.top else ("run_failed",))),
            hides_calls=True,
        )
    elif story.lost:
        yield Gap(
            kind="missing_spans",
            message=f"The history shows model calls for which {_spans(story.lost)} never arrived.",
            fix=fixes.LOST_SPANS,
            disables=("unknown_tool", *GROUNDING),
        )
    elif story.resumed and not run.top and not is_lone(run):
        yield Gap(
            kind="missing_spans",
            message="The first model call is given the results of calls that are in no span of this run.",
            fix=f"Open one span around the whole turn. {fixes.LOST_SPANS}",
            hides_calls=True,
        )
    mid_turn = record.context.calls and not record.user_messages
    if is_lone(run) and (record.calls or mid_turn):
        yield Gap(
            kind="no_enclosing_span",
            message="One step of a tool loop is a trace of its own: no span encloses the loop, "
            "or a second instrumentation repeats the step.",
            fix=fixes.LONE_SPAN,
            disables=("repeated_call", "run_failed", "judge"),
            hides_calls=True,
        )


def is_lone(run: Run) -> bool:
    """A model or tool span that is the root of its trace, with no other step but copies of itself."""
    kind = run.nodes[0].step.kind
    alone = all(node.step.kind == kind and node.above for node in run.nodes[1:])
    return run.top is None and run.spans[0].parent_id is None and alone


def _damage(run: Run, steps: list[Step], story: Story) -> Iterator[Gap]:
    unheard = {id(step) for step in story.unheard}
    if run.length_limit and (cut := [step for step in steps if _was_cut(step)]):
        yield Gap(
            kind="truncated",
            message=f"Values in {_spans(len(cut))} are cut to {run.length_limit} characters.",
            fix=fixes.for_length_limit(run.length_limit),
            disables=GROUNDING,
            hides_calls=any(id(step) in unheard for step in cut),
        )
    if over := [step for step in steps if step.span.dropped_attributes]:
        lost = any(id(step) in unheard or step.partial_history or step.kind == "tool" for step in over)
        yield Gap(
            kind="dropped_attributes",
            message=f"The SDK dropped attributes from {_spans(len(over))}.",
            fix=fixes.COUNT_LIMIT,
            disables=GROUNDING if lost else (),
            hides_calls=any(id(step) in unheard for step in over),
        )
    if unread := [step for step in steps if step.problem]:
        span = unread[0].span
        yield Gap(
            kind="unreadable_span",
            message=f"{_spans(len(unread))} could not be read in full. In span {span.span_id}, {unread[0].problem}.",
            fix=f"Check what {text(span.scope) or 'the agent'} writes there, and what rewrites it on the way.",
            disables=GROUNDING,
            hides_calls=any(step.hides_calls or id(step) in unheard for step in unread),
        )


def _has_unpaired_request(story: Story) -> bool:
    """A request with no outcome, or with no span where others have one. Its span may stand as a call of its own."""
    drafts = [line for line in story.lines if isinstance(line, Draft) and not line.paused and not line.handoff]
    traced = any(draft.ran for draft in drafts)
    return any(draft.is_open or (traced and not draft.ran) for draft in drafts)


def _unread_calls(run: Run, story: Story) -> Gap | None:
    """Spans of no known kind matter only if they suggest more calls of a tool than the run has."""
    known = Counter(line.tool for line in story.lines if isinstance(line, Draft))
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


def _missing_content(story: Story, record: Trajectory, active: list[Step], scope: str, explained: bool) -> Gap | None:
    calls = record.calls
    argless = sum(call.args is None and call.malformed_args is None for call in calls)
    no_tool_spans = all(step.kind != "tool" for step in active)
    hidden = story.fruitless or (bool(story.unheard) and no_tool_spans)
    spoken = any(message.text for message in record.messages if message.kind != "handoff")
    if not spoken and argless == len(calls) and all(call.result is None for call in calls):
        unread = "" if explained else _unread_attributes(active)
        return Gap(
            kind="no_content",
            message=f"No messages, arguments or results were read.{unread}" if unread else _NO_CONTENT,
            fix=None if explained else fixes.UNKNOWN_CONVENTION if unread else fixes.for_content(scope),
            disables=(*NEED_ARGUMENTS, "judge"),
            hides_calls=hidden,
        )
    if explained:
        return None
    last_step = len(story.models) + story.lost - 1
    lacking = {
        "the model's input": not any(step.inputs for step in story.models),
        "the model's output": hidden or (bool(story.unheard) and record.answer is None and record.error is None),
        "the arguments of some calls": bool(argless),
        "the results of some calls": no_tool_spans and any(_lacks_result(call, last_step) for call in calls),
    }
    if not any(lacking.values()):
        return None
    unread, fix = _unread_attributes(active), fixes.for_content(scope)
    return Gap(
        kind="partial_content",
        message=f"The spans lack {', and '.join(what for what, lacks in lacking.items() if lacks)}.{unread}",
        fix=fixes.UNKNOWN_CONVENTION if unread else fix if story.models else f"Instrument the model client too. {fix}",
        disables=NEED_ARGUMENTS if calls and argless == len(calls) else GROUNDING,
        hides_calls=hidden,
    )


def _unread_attributes(steps: list[Step]) -> str:
    """A sentence, if content seems to be on, under names that no dialect knows."""
    keys = sorted({text(key)[:80] for step in steps if step.kind != "handoff" for key in unread_content(step)})
    return f" These attributes may hold content, in a form that is not known: {', '.join(keys[:8])}." if keys else ""


def _lacks_result(call: Call, last_step: int) -> bool:
    """A provider says how its own tools ended, and often keeps what they returned. No setting brings that back."""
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
