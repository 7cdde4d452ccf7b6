"""From claimed traces to checked and redacted trajectories. No I/O."""

import traceback
from collections.abc import Mapping, Sequence
from hashlib import blake2b

import msgspec
import structlog
from msgspec import Struct, field, structs

from monitor import scoring
from monitor.dialects import Reading
from monitor.otlp import parcels
from monitor.rebuild import closing, rebuild
from monitor.redact import Redactor
from monitor.rubric import Rubric
from monitor.store.spool import MOST_CLAIMS, Claim
from monitor.trajectory import ExpectedCall, Gap, Trajectory

_log = structlog.get_logger()
_decode_memory = msgspec.msgpack.Decoder(closing.Memory).decode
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


class Outcome(Struct, gc=False):
    """All that one claimed trace comes to."""

    claim: Claim
    memory: bytes
    runs: list[Trajectory] = field(default_factory=list)
    late: dict[str, int] = field(default_factory=dict)  # Records, by the stored run that they missed.
    dropped: dict[str, int] = field(default_factory=dict)  # Records, by reason.
    waiting: bool = False


def rebuild_claims(claims: Sequence[Claim], reading: Reading) -> list[Outcome]:
    groups = (claims[at : at + _GROUP] for at in range(0, len(claims), _GROUP))
    return [outcome for group in groups for outcome in _rebuild(group, reading)]


def check_and_redact(
    outcomes: Sequence[Outcome],
    rubrics: Sequence[Rubric],
    accepted: Mapping[str, Sequence[Sequence[ExpectedCall]]],
    redactor: Redactor,
) -> None:
    """Replaces each outcome's runs. Real values go no further than this."""

    def check(run: Trajectory) -> Trajectory:
        paths = accepted.get(redactor.text(run.task), ()) if run.task else ()
        return scoring.score(run, rubrics, accepted=paths, redact=redactor.value)

    for stage in (check, redactor.trajectory):
        for outcome in outcomes:
            for index, run in enumerate(outcome.runs):
                try:
                    outcome.runs[index] = stage(run)
                except Exception as error:
                    outcome.runs[index] = _stand_in(outcome.claim, run.id, error)


def _rebuild(claims: Sequence[Claim], reading: Reading) -> list[Outcome]:
    try:
        if any(claim.claims > MOST_CLAIMS for claim in claims):
            raise RuntimeError("every evaluator that took this trace has died")
        records = [list(parcels.unpack(claim.trace_id, claim.parcels)) for claim in claims]
        memories = [_decode_memory(claim.memory) if claim.memory else closing.Memory() for claim in claims]
        closings = [
            closing.close(own, memory, reading, idle=claim.idle, sealed=claim.sealed)
            for claim, own, memory in zip(claims, records, memories, strict=True)
        ]
        return [_outcome(*trace, reading) for trace in zip(claims, map(len, records), memories, closings, strict=True)]
    except Exception as error:
        if len(claims) > 1:  # Only the trace at fault is given up.
            return [outcome for claim in claims for outcome in _rebuild([claim], reading)]
        (claim,) = claims
        stand_in = _stand_in(claim, blake2b(claim.head, digest_size=12).hexdigest(), error)
        return [Outcome(claim, claim.memory, [stand_in], dropped={"unreadable": claim.agent_spans})]


def _outcome(claim: Claim, examined: int, memory: closing.Memory, closed: closing.Closing, reading: Reading) -> Outcome:
    runs = [rebuild(run, reading) for run in closed.runs]
    for cut_short in (rebuild(run, reading) for run in closed.cut_short):
        runs.append(structs.replace(cut_short, gaps=(*cut_short.gaps, _SEALED)))
    stored = list(zip((run.id for run in runs), closed.runs + closed.cut_short, strict=True))
    late = {run_id: len(ids) for run_id, ids in closed.late.items()}
    return Outcome(
        claim,
        msgspec.msgpack.encode(closing.remember(memory, closed, stored, examined)),
        runs,
        late,
        {"duplicate": closed.duplicates, "late": sum(late.values()), "no_agent_activity": closed.unused},
        closed.waiting,
    )


def _stand_in(claim: Claim, run_id: str, error: Exception) -> Trajectory:
    # The error's own text may quote the trace, which is not redacted yet.
    where = "".join(traceback.format_tb(error.__traceback__, limit=-5))
    _log.error("cannot evaluate a trace", trace_id=claim.trace_id, error=type(error).__name__, where=where)
    return Trajectory(id=run_id, trace_ids=(claim.trace_id,), agent="unknown", gaps=(_UNREADABLE,))
