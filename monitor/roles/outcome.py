"""What evaluating one claimed trace produces, for the evaluator to commit."""

import traceback
from typing import Literal

import structlog
from msgspec import Struct, field

from monitor import scoring
from monitor.span import Parcel
from monitor.store.memories import MemoryUpdate
from monitor.store.spool import Claim
from monitor.trajectory import Gap, Trajectory

_log = structlog.get_logger()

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
# - compact: it has grown long, so it is replaced by a compact form of what is still open.
# - move: it is one step of a loop, and goes to that loop's spool.
# - recheck: its runs are not stored yet, as earlier turns of their conversation may be on their way.
# - retry: another evaluator changed their conversation's memory meanwhile.
Action = Literal["release", "keep", "compact", "move", "recheck", "retry"]


class Outcome(Struct, gc=False):
    """A trace's finished runs, and the changes to Redis that must be committed with them."""

    claim: Claim
    state: bytes  # The trace's new `TraceState`.
    runs: list[Trajectory] = field(default_factory=list)
    late: dict[str, int] = field(default_factory=dict)  # Records, by the stored run that they missed.
    late_tops: dict[str, Trajectory] = field(default_factory=dict)  # What late agent spans say, likewise.
    dropped: dict[str, int] = field(default_factory=dict)  # Records, by reason.
    action: Action = "release"
    rest: Parcel | None = None  # For "compact".
    loop: str = ""  # For "move".
    call_key: str | None = None  # If it is a lone tool span.
    notes: dict[str, str] = field(default_factory=dict)  # For other traces of its loop.
    memories: dict[str, MemoryUpdate] = field(default_factory=dict)  # Of its runs' conversations, by key.

    def put_off(self, action: Literal["recheck", "retry"]) -> None:
        """Stores none of the trace's runs this time. One to be rechecked is still remembered, for its later turns."""
        self.action, self.runs, self.late, self.late_tops, self.dropped, self.rest = action, [], {}, {}, {}, None
        if action == "retry":
            self.memories = {}

    def move_to(self, loop: str) -> None:
        self.action, self.loop, self.runs, self.state = "move", loop, [], self.claim.state


def stand_in(claim: Claim, run_id: str, error: Exception) -> Trajectory:
    """The run that is stored in place of one that could not be evaluated."""
    # The error's own text may quote the trace, which is not redacted yet.
    where = "".join(traceback.format_tb(error.__traceback__, limit=-5))
    _log.error("cannot evaluate a trace", trace_id=claim.trace_id, error=type(error).__name__, where=where)
    return Trajectory(id=run_id, trace_ids=(claim.trace_id,), agent="unknown", gaps=(_UNREADABLE,))
