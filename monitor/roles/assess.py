"""From claimed traces to their runs, not yet checked or redacted. No I/O."""

import traceback
from collections.abc import Sequence
from hashlib import blake2b
from typing import Literal

import msgspec
import structlog
from msgspec import Struct, field, structs

from monitor import scoring
from monitor.dialects import Reading
from monitor.otlp import parcels
from monitor.rebuild import closing, rebuild
from monitor.store.memories import Change
from monitor.store.spool import MOST_CLAIMS, Claim
from monitor.trajectory import Gap, Trajectory

_log = structlog.get_logger()
_decode_state = msgspec.msgpack.Decoder(closing.TraceState).decode
# Traces that pass each stage together, so that its code and their data stay in the processor's caches: a tenth faster.
_GROUP = 32

_SEALED = Gap(
    kind="sealed",
    message="The trace reached its limit of size or age while this run was still going; the rest is not here.",
    fix="Look for a loop in the agent, or start a trace for each run.",
    hides_calls=True,
)
_UNREADABLE = Gap(
    kind="unreadable_trace",
    message="Toolwatch failed on this trace, so nothing is known about its run. The fault is Toolwatch's.",
    fix="Report it, with the lines of the log that name this trace.",
    disables=(*scoring.CHECKS, "rules", "judge"),
    hides_calls=True,
)


# What becomes of a trace's spool:
# - release: its runs are over, so it is deleted.
# - keep: a run is still open.
# - recheck: its runs are not stored yet, as earlier turns of their conversation may be on their way.
# - retry: another evaluator changed their conversation's memory meanwhile.
Action = Literal["release", "keep", "recheck", "retry"]


class Outcome(Struct, gc=False):
    """All that one claimed trace comes to."""

    claim: Claim
    state: bytes  # The trace's new `TraceState`.
    runs: list[Trajectory] = field(default_factory=list)
    late: dict[str, int] = field(default_factory=dict)  # Records, by the stored run that they missed.
    dropped: dict[str, int] = field(default_factory=dict)  # Records, by reason.
    action: Action = "release"
    memories: dict[str, Change] = field(default_factory=dict)  # Of its runs' conversations, by key.

    def put_off(self, action: Literal["recheck", "retry"]) -> None:
        """Stores none of the trace's runs this time. One to be rechecked is still remembered, for its later turns."""
        self.action, self.runs, self.late, self.dropped = action, [], {}, {}
        if action == "retry":
            self.memories = {}


def rebuild_claims(claims: Sequence[Claim], reading: Reading) -> list[Outcome]:
    groups = (claims[at : at + _GROUP] for at in range(0, len(claims), _GROUP))
    return [outcome for group in groups for outcome in _rebuild(group, reading)]


def _rebuild(claims: Sequence[Claim], reading: Reading) -> list[Outcome]:
    try:
        if any(claim.claims > MOST_CLAIMS for claim in claims):
            raise RuntimeError("every evaluator that took this trace has died")
        records = [list(parcels.unpack(claim.trace_id, claim.parcels)) for claim in claims]
        states = [_decode_state(claim.state) if claim.state else closing.TraceState() for claim in claims]
        closings = [
            closing.close(own, state, reading, idle=claim.idle, sealed=claim.sealed)
            for claim, own, state in zip(claims, records, states, strict=True)
        ]
        return [_outcome(*trace, reading) for trace in zip(claims, map(len, records), states, closings, strict=True)]
    except Exception as error:
        if len(claims) > 1:  # Only the trace at fault is given up.
            return [outcome for claim in claims for outcome in _rebuild([claim], reading)]
        (claim,) = claims
        run = stand_in(claim, blake2b(claim.head, digest_size=12).hexdigest(), error)
        return [Outcome(claim, claim.state, [run], dropped={"unreadable": claim.agent_spans})]


def _outcome(
    claim: Claim, examined: int, state: closing.TraceState, closed: closing.Closing, reading: Reading
) -> Outcome:
    runs = [rebuild(run, reading) for run in closed.runs]
    for cut_short in (rebuild(run, reading) for run in closed.cut_short):
        runs.append(structs.replace(cut_short, gaps=(*cut_short.gaps, _SEALED)))
    stored = list(zip((run.id for run in runs), closed.runs + closed.cut_short, strict=True))
    late = {run_id: len(ids) for run_id, ids in closed.late.items()}
    return Outcome(
        claim,
        msgspec.msgpack.encode(closing.state_after(state, closed, stored, examined)),
        runs,
        late,
        {"duplicate": closed.duplicates, "late": sum(late.values()), "no_agent_activity": closed.unused},
        "keep" if closed.waiting else "release",
    )


def stand_in(claim: Claim, run_id: str, error: Exception) -> Trajectory:
    """The run that is stored in place of one that could not be evaluated."""
    # The error's own text may quote the trace, which is not redacted yet.
    where = "".join(traceback.format_tb(error.__traceback__, limit=-5))
    _log.error("cannot evaluate a trace", trace_id=claim.trace_id, error=type(error).__name__, where=where)
    return Trajectory(id=run_id, trace_ids=(claim.trace_id,), agent="unknown", gaps=(_UNREADABLE,))
