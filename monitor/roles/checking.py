"""Checks and redacts a batch's runs, each with the earlier turns of its conversation. No I/O."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from monitor import scoring
from monitor.rebuild import memory
from monitor.redact import Redactor
from monitor.roles.outcome import Outcome, stand_in
from monitor.rubric import Rubric
from monitor.scoring.redacting import score_and_redact
from monitor.store import memories
from monitor.trajectory import ExpectedCall, Trajectory

# The built-in checks whose findings no earlier turn could explain.
_WITHIN_ONE_RUN = frozenset({*scoring.CHECKS, "reference"} - {"ungrounded_argument"})


class _Entry(Struct, gc=False):
    """One run of the batch."""

    outcome: Outcome
    index: int
    key: str | None  # Of its conversation's memory.

    @property
    def run(self) -> Trajectory:
        return self.outcome.runs[self.index]


class RunBatch:
    def __init__(self, outcomes: Sequence[Outcome], secret: bytes) -> None:
        self._entries = [
            _Entry(outcome, index, memories.storage_key(run, secret))
            for outcome in outcomes
            for index, run in enumerate(outcome.runs)
        ]
        self._outcomes = outcomes
        self.memory_keys = {entry.key for entry in self._entries if entry.key}

    def check_and_redact(
        self,
        rubrics: Sequence[Rubric],
        accepted: Mapping[str, Sequence[Sequence[ExpectedCall]]],
        stored_memories: Mapping[str, bytes],
        redactor: Redactor,
    ) -> None:
        """Replaces each run with its checked and redacted copy, and sets each outcome's `memories`."""
        known: dict[str, memory.Memory] = {}

        def check(run: Trajectory, key: str | None) -> Trajectory:
            if key:
                if key not in known:
                    known[key] = ()  # Stays if decoding fails, so that a damaged memory spoils only one run.
                    known[key] = memories.decode(stored_memories[key])
                run = memory.recall(run, known[key])
            paths = accepted.get(redactor.text(run.task), ()) if run.task else ()
            run = score_and_redact(
                run, rubrics, redactor, accepted=paths, has_own_placeholders=bool(key and known[key])
            )
            if key:
                known[key] = memory.remember(known[key], run)
            return run

        # Oldest first, since a turn needs the memory of those before it.
        for entry in sorted(self._entries, key=lambda entry: entry.run.started or ""):
            try:
                entry.outcome.runs[entry.index] = check(entry.run, entry.key)
            except Exception as error:
                entry.outcome.runs[entry.index] = stand_in(entry.outcome.claim, entry.run.id, error)
                entry.key = None
        for outcome in self._outcomes:
            for run_id, top in outcome.late_tops.items():
                try:
                    outcome.late_tops[run_id] = check(top, None)
                except Exception as error:
                    outcome.late_tops[run_id] = replace(stand_in(outcome.claim, run_id, error), agent="")
        changes = {
            key: memories.MemoryUpdate(stored_memories[key], memories.encode(turns)) for key, turns in known.items()
        }
        for entry in self._entries:
            if entry.key in changes:
                entry.outcome.memories[entry.key] = changes[entry.key]

    def doubtful(self) -> list[Outcome]:
        """Those with a run that a missing turn would explain. Turns may arrive out of order, so it may yet come."""
        entries = (entry for entry in self._entries if entry.key and _may_lack_a_turn(entry.run))
        return list({entry.outcome.claim.trace_id: entry.outcome for entry in entries}.values())


def _may_lack_a_turn(run: Trajectory) -> bool:
    return (
        any(finding.check not in _WITHIN_ONE_RUN for finding in run.findings)
        or (bool(run.undecided) and not run.context.complete and run.has_content)
        or any(call.resumed and not call.first_seen_in for call in run.calls)
    )
