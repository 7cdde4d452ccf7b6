"""Finds the spans that belong to a run that was stored before they came."""

from collections.abc import Mapping, Sequence

from monitor import dialects
from monitor.rebuild.runs import ACTIVE, Node, Run, ancestors_of, children_by_parent, is_agent_span, period
from monitor.rebuild.trace_state import TraceState
from monitor.span import Span


def late_spans(
    spans: Sequence[Span], runs: Sequence[Run], strays: Sequence[Run], state: TraceState, owners: Mapping[str, str]
) -> dict[str, str]:
    """The id of the stored run that each late span belongs to.

    `runs` are what `spans` make when read alone. `strays` are those of them that have no agent span and will get none.
    """
    awaited = {parent: run.id for run in state.runs for parent in run.missing_parents}
    under_an_agent = {span.span_id for run in runs if run.top for span in run.spans}
    ancestors = {span.span_id for span in state.ancestors}
    by_time = _during_stored_runs(strays, state)

    def owner_of(span: Span) -> str | None:
        parent = span.parent_id or ""
        if parent in owners:
            return owners[parent]
        if not is_agent_span(span) or span.span_id in ancestors:
            return None
        if span.span_id in awaited:  # The agent span itself, after its children were stored without it.
            return awaited[span.span_id]
        if span.span_id in under_an_agent or span.is_local_root:
            return None
        return awaited.get(parent) or by_time.get(span.span_id)

    children, late = children_by_parent(spans), dict[str, str]()
    pending = [(span, owner) for span in spans if (owner := owner_of(span))]
    while pending:
        span, owner = pending.pop()
        if span.span_id not in owners and span.span_id not in late:
            late[span.span_id] = owner
            pending += ((child, owner) for child in children[span.span_id])
    return late


def late_tops(spans: Sequence[Span], late: Mapping[str, str], state: TraceState) -> dict[str, Run]:
    """For each run that was stored without its agent span, that span as a run of its own, if it has now come."""
    starts = {run.id: run.start_ns for run in state.runs if run.missing_parents}
    by_id, tops = {span.span_id: span for span in spans}, dict[str, Run]()
    for span in spans:  # They are in order of their start, so the outermost comes first.
        run_id = late.get(span.span_id, "")
        if run_id in starts and run_id not in tops and span.start_ns <= starts[run_id]:
            step = dialects.read([span], by_id).get(span.span_id)
            if step and step.kind not in ACTIVE:
                tops[run_id] = Run(
                    spans=[span], top=span, ancestors=ancestors_of(span, by_id), nodes=[Node(step, None)]
                )
    return tops


def _during_stored_runs(strays: Sequence[Run], state: TraceState) -> dict[str, str]:
    """The id of the stored run within whose time each stray lies, by the ids of the stray's spans."""
    found: dict[str, str] = {}
    for stray in strays:
        start_ns, end_ns = period(stray.spans)
        around = [stored.id for stored in state.runs if stored.start_ns <= start_ns and end_ns <= stored.end_ns]
        if around:
            found |= dict.fromkeys((span.span_id for span in stray.spans), around[-1])
    return found
