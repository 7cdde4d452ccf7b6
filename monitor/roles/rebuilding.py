"""Turns claimed traces into runs that are not yet checked or redacted. No I/O."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b

import msgspec
from msgspec import Struct, structs

from monitor.dialects import Reading
from monitor.otlp import parcels
from monitor.otlp.compaction import Compactor
from monitor.rebuild import Run, loops, rebuild
from monitor.rebuild.closing import Closing, Reach, close, close_loop
from monitor.rebuild.gaps import is_lone
from monitor.rebuild.runs import is_agent_span, period
from monitor.rebuild.trace_state import TraceState
from monitor.roles.outcome import Outcome, stand_in
from monitor.span import Parcel, Span, SpanOrLog
from monitor.store import spool
from monitor.store.spool import Claim
from monitor.trajectory import Gap, Trajectory

_decode_state = msgspec.msgpack.Decoder(TraceState).decode
# Traces go through each stage in groups, which is a tenth faster: code and data stay in the processor's caches.
_GROUP = 32

_SEALED = Gap(
    kind="sealed",
    message="This run passed the limit of size or age while it was still going; its later steps are not here.",
    fix="Look for a loop in the agent, or start a trace for each run.",
    hides_calls=True,
)


class _Trace(Struct, gc=False):
    claim: Claim
    state: TraceState
    records: list[SpanOrLog]
    compactor: Compactor | None

    @classmethod
    def of(cls, claim: Claim, data: bytes) -> "_Trace":
        compactor = Compactor() if claim.long else None
        records = list(parcels.unpack(claim.trace_id, data, compactor))
        return cls(claim, _decode_state(claim.state) if claim.state else TraceState(), records, compactor)


def rebuild_claims(claims: Sequence[Claim], spools: Mapping[str, bytes], reading: Reading) -> list[Outcome]:
    """`spools` has each claim's parcels, by trace id."""
    groups = (claims[at : at + _GROUP] for at in range(0, len(claims), _GROUP))
    return [outcome for group in groups for outcome in _rebuild(group, spools, reading)]


def _rebuild(claims: Sequence[Claim], spools: Mapping[str, bytes], reading: Reading) -> list[Outcome]:
    try:
        if any(claim.claims > spool.MOST_CLAIMS for claim in claims):
            raise RuntimeError("every evaluator that took this trace has died")
        traces = [_Trace.of(claim, spools[claim.trace_id]) for claim in claims]
        closings = [_close(trace, reading) for trace in traces]
        return [_outcome(trace, closed, rest, reading) for trace, (closed, rest) in zip(traces, closings, strict=True)]
    except Exception as error:
        if len(claims) > 1:  # Only the trace at fault is given up.
            return [outcome for claim in claims for outcome in _rebuild([claim], spools, reading)]
        (claim,) = claims
        run = stand_in(claim, blake2b(claim.head, digest_size=12).hexdigest(), error)
        return [Outcome(claim, claim.state, [run], dropped={"unreadable": claim.agent_spans, "duplicate": 0})]


def _close(trace: _Trace, reading: Reading) -> tuple[Closing, Parcel | None]:
    """For a long trace, closes no more than it takes for the rest to fit the limits, and returns that rest too."""
    claim, compactor = trace.claim, trace.compactor

    def closed_to(reach: Reach) -> Closing:
        return (close_loop if claim.is_loop else close)(trace.records, trace.state, reading, reach)

    if claim.idle or not compactor:
        return closed_to("all" if claim.idle else "rooted"), None
    reaches: tuple[Reach, ...] = ("finished",) if claim.old else ("none", "finished")
    for reach in reaches:
        closed = closed_to(reach)
        still_open = closed.open_records() if closed.waiting else []
        rest = parcels.compacted(claim.trace_id, still_open, compactor)
        if _fits(rest, still_open):
            return closed, rest
    return closed_to("all"), parcels.compacted(claim.trace_id, [], compactor)


def _fits(rest: Parcel, records: list[SpanOrLog]) -> bool:
    spans = [record for record in records if isinstance(record, Span) and record.start_ns and is_agent_span(record)]
    start_ns, end_ns = period(spans) if spans else (0, 0)
    return (
        rest.agent_spans < spool.MOST_SPANS
        and rest.raw_bytes < spool.MOST_RAW_BYTES
        and len(rest.data) < spool.MOST_BYTES * 3 / 4  # With less room than this, it would soon be compacted again.
        and end_ns - start_ns < spool.MOST_SECONDS * 1e9
    )


def _outcome(trace: _Trace, closed: Closing, rest: Parcel | None, reading: Reading) -> Outcome:
    claim, lone = trace.claim, _lone_step(trace, closed)
    if lone and (key := loops.loop_key(lone)):
        notes = dict.fromkeys(loops.requested_call_keys(lone), spool.LOOP + key)
        return Outcome(claim, claim.state, action="move", loop=spool.LOOP + key, notes=notes)

    runs = [rebuild(run, reading) for run in closed.runs]
    for run in (rebuild(run, reading) for run in closed.unfinished):
        runs.append(run if claim.idle else structs.replace(run, gaps=(*run.gaps, _SEALED)))
    stored = list(zip((run.id for run in runs), closed.runs + closed.unfinished, strict=True))
    state = trace.state.after(stored, closed.late, closed.log_ids)
    state.examined = rest.agent_records if rest else len(trace.records) if closed.waiting else 0
    late = {run_id: len(ids) for run_id, ids in closed.late.items()}
    return Outcome(
        claim,
        msgspec.msgpack.encode(state),
        runs,
        late,
        {run_id: _top_alone(top, reading) for run_id, top in closed.late_tops.items()},
        {"duplicate": closed.duplicates, "late": sum(late.values()), "no_agent_activity": closed.unused},
        action="compact" if rest else "keep" if closed.waiting else "release",
        rest=rest,
        call_key=loops.call_key(lone) if lone else None,
    )


def _lone_step(trace: _Trace, closed: Closing) -> Run | None:
    """The trace's run, if the whole trace is one model call or tool call."""
    is_all = len(closed.runs) == 1 and not (closed.waiting or trace.state.runs or trace.claim.long)
    return closed.runs[0] if is_all and is_lone(closed.runs[0]) and not trace.claim.is_loop else None


def _top_alone(top: Run, reading: Reading) -> Trajectory:
    """Its `agent` is empty if the span names none, as the stored run may have a better name than the service's."""
    run = rebuild(top, reading)
    is_named = run.agent not in ("unknown", top.spans[0].resource.get("service.name"))
    return run if is_named else structs.replace(run, agent="")
