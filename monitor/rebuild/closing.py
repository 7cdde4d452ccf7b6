"""Decides which runs of a quiet trace are over, given what was already stored from it."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b

from msgspec import Struct, field, structs

from monitor import dialects
from monitor.dialects import Reading
from monitor.rebuild import Run, split_runs
from monitor.span import LogRecord, Span, merge

_MOST_IDS = 50_000  # Remembered for one run, whose late spans may never stop.
_MOST_RUNS = 1000  # Remembered for one trace.


class StoredRun(Struct, array_like=True, gc=False):
    id: str
    records: bytes  # The ids of its spans and log records, 8 bytes each.
    anchors: tuple[str, ...]  # For a run with no agent span: the spans above it, arrived or not.
    end_ns: int
    start_ns: int = 0


class TraceState(Struct, array_like=True, gc=False):
    """What a trace has yielded so far."""

    runs: tuple[StoredRun, ...] = ()
    ancestors: tuple[Span, ...] = ()  # Of those runs; a later run may hang from them too.
    examined: int = 0  # Records at the start of the spool that were already accounted for.


class Closing(Struct, gc=False):
    runs: list[Run] = field(default_factory=list)
    cut_short: list[Run] = field(default_factory=list)  # Closed only because their spool was sealed.
    late: dict[str, list[str]] = field(default_factory=dict)  # Record ids, by the stored run that they missed.
    duplicates: int = 0
    unused: int = 0  # Agent spans and log records that are part of no run.
    waiting: bool = False  # Something is still open, so the spool stays.
    log_ids: dict[str, list[str]] = field(default_factory=dict)  # By span id.


def close(
    records: Sequence[Span | LogRecord], state: TraceState, reading: Reading, *, idle: bool, sealed: bool
) -> Closing:
    closing = Closing()
    owners = {key: run.id for run in state.runs for key in run.records.hex(" ", 8).split()}
    fresh = _fresh(records, state, owners, closing)
    logs = {key: record for key, record in fresh.items() if isinstance(record, LogRecord)}
    for key, log in logs.items():
        closing.log_ids.setdefault(log.span_id, []).append(key)
    spans = merge([*state.ancestors, *(r for r in fresh.values() if isinstance(r, Span))], logs.values())
    runs, rooted, final = split_runs(spans, reading), _rooted(spans), idle or sealed
    if state.runs:
        # A loose step may yet get an agent span of its own, so it is not called late before it could close.
        strays = [run for run in runs if not run.top and (final or _is_over(run, rooted))]
        _note_late(spans, runs, strays, state, owners, closing)
        spans = [span for span in spans if span.span_id not in owners]
        runs = split_runs(spans, reading)

    for run in runs:
        if _is_over(run, rooted):
            closing.runs.append(run)
        elif final:
            (closing.runs if idle or run.top else closing.cut_short).append(run)
        else:
            closing.waiting = True

    used = {span.span_id for run in runs for span in (*run.spans, *run.ancestors)}
    spare = [span for span in spans if span.span_id not in used and _is_agent_span(span)]
    spare_logs = [key for key, log in logs.items() if log.span_id not in used and key not in owners]
    closing.waiting |= not final and (bool(spare_logs) or any(span.span_id not in rooted for span in spare))
    closing.unused = 0 if closing.waiting else len(spare) + len(spare_logs)
    return closing


def state_after(state: TraceState, closing: Closing, stored: Sequence[tuple[str, Run]], examined: int) -> TraceState:
    """The state after `closing`, whose runs are stored under these ids."""
    runs = [
        structs.replace(run, records=(run.records + _packed(closing.late.get(run.id, [])))[-8 * _MOST_IDS :])
        for run in state.runs
    ]
    ancestors = {span.span_id: span for span in state.ancestors}
    for run_id, run in stored:
        own = [span.span_id for span in run.spans]
        logs = [key for span_id in closing.log_ids.keys() & own for key in closing.log_ids[span_id]]
        whole = [run.top] if run.top else [*run.spans, *run.ancestors]
        parents = set() if run.top else {span.parent_id or "" for span in whole if not span.is_local_root}
        anchors = tuple(sorted(parents.difference(own)))
        start_ns, end_ns = _period(whole)
        runs.append(StoredRun(run_id, _packed(own + logs), anchors, end_ns, start_ns))
        ancestors |= {span.span_id: _as_link(span) for span in run.ancestors}
    kept_ancestors = tuple(ancestors.values())[-_MOST_RUNS:]
    return TraceState(tuple(runs[-_MOST_RUNS:]), kept_ancestors, examined if closing.waiting else 0)


def _fresh(
    records: Sequence[Span | LogRecord], state: TraceState, owners: dict[str, str], closing: Closing
) -> dict[str, Span | LogRecord]:
    fresh: dict[str, Span | LogRecord] = {}
    for position, record in enumerate(records):
        key = record.span_id if isinstance(record, Span) else blake2b(repr(record).encode(), digest_size=8).hexdigest()
        if key not in owners and key not in fresh:
            fresh[key] = record
        elif position >= state.examined:
            closing.duplicates += 1
    return fresh


def _note_late(
    spans: list[Span], runs: list[Run], strays: list[Run], state: TraceState, owners: dict[str, str], closing: Closing
) -> None:
    """Gives each span that belongs beneath a stored run to that run, in `owners` and in `closing.late`."""
    anchors = {anchor: run.id for run in state.runs for anchor in run.anchors}
    under_an_agent = {span.span_id for run in runs if run.top for span in run.spans}
    known, during = {span.span_id for span in state.ancestors}, dict[str, str]()
    for stray in strays:
        start_ns, end_ns = _period(stray.spans)
        for stored in state.runs:
            if stored.start_ns <= start_ns and end_ns <= stored.end_ns:
                during = dict.fromkeys((span.span_id for span in stray.spans), stored.id)

    def owner_of(span: Span) -> str | None:
        parent = span.parent_id or ""
        if parent in owners:
            return owners[parent]
        if not _is_agent_span(span) or span.span_id in known:
            return None
        if span.span_id in anchors:  # The agent span itself, after its children were stored without it.
            return anchors[span.span_id]
        if span.span_id in under_an_agent or span.is_local_root:
            return None
        return anchors.get(parent) or during.get(span.span_id)

    children = _children(spans)
    pending = [(span, owner) for span in spans if (owner := owner_of(span))]
    while pending:
        span, owner = pending.pop()
        if span.span_id not in owners:
            owners[span.span_id] = owner
            if _is_agent_span(span):
                closing.late.setdefault(owner, []).append(span.span_id)
            pending += ((child, owner) for child in children[span.span_id])
    for span_id in closing.log_ids.keys() & owners.keys():
        closing.late.setdefault(owners[span_id], []).extend(closing.log_ids[span_id])
        owners.update(dict.fromkeys(closing.log_ids[span_id], owners[span_id]))


def _period(spans: list[Span]) -> tuple[int, int]:
    return min(span.start_ns for span in spans), max(span.end_ns for span in spans)


def _is_over(run: Run, rooted: set[str]) -> bool:
    return run.top.span_id in rooted if run.top else all(span.span_id in rooted for span in run.spans)


def _rooted(spans: list[Span]) -> set[str]:
    """The spans whose highest ancestor here is a local root.

    A remote parent that has come is followed, so a sub-agent then waits for its caller.
    """
    children, arrived, rooted = _children(spans), {span.span_id for span in spans}, set[str]()
    pending = [span for span in spans if span.is_local_root and span.parent_id not in arrived]
    while pending:
        rooted.add(span_id := pending.pop().span_id)
        pending += children[span_id]
    return rooted


def _children(spans: list[Span]) -> defaultdict[str | None, list[Span]]:
    children = defaultdict(list)
    for span in spans:
        children[span.parent_id].append(span)
    return children


def _is_agent_span(span: Span) -> bool:
    return not dialects.ACTIVITY_KEYS.isdisjoint(span.attributes)


def _as_link(span: Span) -> Span:
    return structs.replace(span, attributes={} if _is_agent_span(span) else span.attributes, events=(), resource={})


def _packed(ids: list[str]) -> bytes:
    return bytes.fromhex("".join(ids))
