"""Decides which runs of a trace are over, given what was already stored from it."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field

from monitor.dialects import Reading
from monitor.rebuild import loops
from monitor.rebuild.late import late_spans, late_tops
from monitor.rebuild.runs import Run, children_by_parent, is_agent_span, split_runs
from monitor.rebuild.trace_state import TraceState
from monitor.span import LogRecord, Span, SpanOrLog, merge

# Which runs to close:
# - none: spans are still arriving, so even a run whose root has come may lack some.
# - rooted: those whose trace's root span has come.
# - finished: also those whose own agent span has come, as the turns of a session whose span is still open.
# - all: the rest too.
Reach = Literal["none", "rooted", "finished", "all"]


class Closing(Struct, gc=False):
    runs: list[Run] = field(default_factory=list)
    unfinished: list[Run] = field(default_factory=list)  # Closed with no sign that they had ended.
    late: dict[str, list[str]] = field(default_factory=dict)  # SpanOrLog ids, by the stored run that they missed.
    late_tops: dict[str, Run] = field(default_factory=dict)  # Agent spans, likewise.
    duplicates: int = 0
    unused: int = 0  # Agent spans and log records that are part of no run.
    waiting: bool = False  # Something is still open, so the spool stays.
    fresh: dict[str, SpanOrLog] = field(default_factory=dict)  # The records that are in no stored run, by id.
    log_ids: dict[str, list[str]] = field(default_factory=dict)  # By span id.

    def open_records(self) -> list[SpanOrLog]:
        """Those that a later run may yet need."""
        closed = {span.span_id for run in (*self.runs, *self.unfinished) for span in run.spans}
        return [record for record in self.fresh.values() if record.span_id not in closed]


def close(records: Sequence[SpanOrLog], state: TraceState, reading: Reading, reach: Reach) -> Closing:
    owners = state.owners()
    closing, spans = _begin(records, state, owners)
    runs, rooted = split_runs(spans, reading), _rooted(spans)
    if state.runs:
        # A loose step may yet get an agent span of its own, so it is not called late before it could close.
        strays = [run for run in runs if not run.top and (reach == "all" or _is_rooted(run, rooted))]
        late = late_spans(spans, runs, strays, state, owners)
        closing.late_tops = late_tops(spans, late, state)
        _set_aside_late(closing, owners := owners | late)
        spans = [span for span in spans if span.span_id not in owners]
        runs = split_runs(spans, reading)

    for run in runs:
        is_finished = run.top is not None and reach in ("finished", "all")
        _place(closing, run, reach, is_over=is_finished or _is_rooted(run, rooted))
    _count_unused(closing, spans, runs, rooted, reach)
    return closing


def close_loop(records: Sequence[SpanOrLog], state: TraceState, reading: Reading, reach: Reach) -> Closing:
    """As `close`, for the traces of one loop, each of which is a single step."""
    closing, spans = _begin(records, state, state.owners())
    traces: dict[str, list[Span]] = {}
    for span in filter(is_agent_span, spans):
        traces.setdefault(span.trace_id, []).append(span)
    for run in loops.chained(run for own in traces.values() for run in split_runs(own, reading)):
        _place(closing, run, reach, is_over=loops.is_whole(run))
    return closing


def _begin(records: Sequence[SpanOrLog], state: TraceState, owners: dict[str, str]) -> tuple[Closing, list[Span]]:
    """Sets duplicates aside. Returns the other spans with their log records, and the stored runs' ancestors."""
    closing, spans, logs = Closing(), list(state.ancestors), list[LogRecord]()
    for position, record in enumerate(records):
        key = record.span_id if isinstance(record, Span) else record.identity
        if key in owners or key in closing.fresh:
            closing.duplicates += position >= state.examined
            continue
        closing.fresh[key] = record
        if isinstance(record, Span):
            spans.append(record)
        else:
            logs.append(record)
            closing.log_ids.setdefault(record.span_id, []).append(key)
    return closing, merge(spans, logs)


def _set_aside_late(closing: Closing, owners: dict[str, str]) -> None:
    for key, record in list(closing.fresh.items()):
        if owner := owners.get(record.span_id):
            del closing.fresh[key]
            if isinstance(record, LogRecord) or is_agent_span(record):
                closing.late.setdefault(owner, []).append(key)


def _place(closing: Closing, run: Run, reach: Reach, *, is_over: bool) -> None:
    if is_over and reach != "none":
        closing.runs.append(run)
    elif reach == "all":
        closing.unfinished.append(run)
    else:
        closing.waiting = True


def _count_unused(closing: Closing, spans: list[Span], runs: list[Run], rooted: set[str], reach: Reach) -> None:
    """Counts the records that are in no run, unless the spans that would put them in one may yet come."""
    used = {span.span_id for run in runs for span in (*run.spans, *run.ancestors)}
    spare = [span for span in spans if span.span_id not in used and is_agent_span(span)]
    spare_logs = sum(
        key in closing.fresh for span_id in closing.log_ids.keys() - used for key in closing.log_ids[span_id]
    )
    if reach != "all" and (spare_logs or any(span.span_id not in rooted for span in spare)):
        closing.waiting = True
    if not closing.waiting:
        closing.unused = len(spare) + spare_logs


def _is_rooted(run: Run, rooted: set[str]) -> bool:
    return run.top.span_id in rooted if run.top else all(span.span_id in rooted for span in run.spans)


def _rooted(spans: list[Span]) -> set[str]:
    """The spans whose highest ancestor here is a local root.

    A remote parent that has come is followed, so a sub-agent then waits for its caller.
    """
    children, arrived, rooted = children_by_parent(spans), {span.span_id for span in spans}, set[str]()
    pending = [span for span in spans if span.is_local_root and span.parent_id not in arrived]
    while pending:
        rooted.add(span_id := pending.pop().span_id)
        pending += children[span_id]
    return rooted
