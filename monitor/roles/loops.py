"""Brings the lone steps of a loop together in `serve`, where each arrives as a trace of its own.

A lone model call names its loop by its history, and is moved to that loop's spool. It leaves a note for each call that
it asks for, by which a lone tool span finds the same spool.
"""

from collections.abc import Sequence
from datetime import datetime

from monitor.rebuild.loops import digest
from monitor.roles.outcome import Outcome
from monitor.store.spool import Spool
from monitor.trajectory import Trajectory

_CLOCK_SLACK_SECONDS = 0.1


class Loops:
    def __init__(self, spool: Spool, *, may_wait: bool) -> None:
        self._spool, self._may_wait = spool, may_wait
        self._has_seen_one = False  # Until then, runs leave no notes, so that most installations pay nothing.

    async def route(self, outcomes: Sequence[Outcome]) -> None:
        self._has_seen_one |= any(outcome.action == "move" or outcome.claim.is_loop for outcome in outcomes)
        tool_spans = [outcome for outcome in outcomes if outcome.call_key]
        if not (self._has_seen_one or tool_spans):
            return
        joined = [outcome for outcome in outcomes if outcome.claim.is_loop]
        for outcome in outcomes:
            if not (outcome.claim.is_loop or outcome.call_key):
                outcome.notes |= {_first_call(run): _period(run) for run in outcome.runs if run.calls and run.started}
        wanted = [outcome.call_key or "" for outcome in tool_spans]
        wanted += [_first_call(run) for outcome in joined for run in outcome.runs if run.calls]
        notes = await self._spool.notes(wanted)
        notes |= {key: note for outcome in outcomes for key, note in outcome.notes.items()}

        for outcome in tool_spans:
            if loop := notes.get(outcome.call_key or ""):
                outcome.move_to(loop)
            elif self._may_wait and outcome.claim.may_wait:  # The model call may be on its way.
                outcome.put_off("recheck")
        for outcome in joined:
            own = [run for run in outcome.runs if not _is_repeat(run, notes)]
            outcome.dropped["duplicate"] += sum(len(run.trace_ids) for run in outcome.runs if run not in own)
            outcome.runs = own


def _is_repeat(loop: Trajectory, notes: dict[str, str]) -> bool:
    """Whether a stored run has these steps already. A model client's instrumentation may repeat a framework's."""
    if not (loop.calls and loop.started and (note := notes.get(_first_call(loop)))):
        return False
    start, end = map(float, note.split())
    return start - _CLOCK_SLACK_SECONDS <= datetime.fromisoformat(loop.started).timestamp() <= end


def _first_call(run: Trajectory) -> str:
    return digest(run.user_messages[:1], run.calls[0].tool, run.calls[0].id, run.calls[0].args)


def _period(run: Trajectory) -> str:
    start = datetime.fromisoformat(run.started or "").timestamp()
    return f"{start} {start + (run.duration_seconds or 0)}"
