"""The one place where a run passes from real values to redacted ones."""

from collections.abc import Sequence

from monitor.redact import Redactor
from monitor.rubric import Rubric
from monitor.rubric.records import ArgsMode, Mode
from monitor.scoring import score
from monitor.trajectory import ExpectedCall, Trajectory


def score_and_redact(
    run: Trajectory,
    rubrics: Sequence[Rubric],
    redactor: Redactor,
    *,
    mode: Mode | None = None,
    args: ArgsMode | None = None,
    accepted: Sequence[Sequence[ExpectedCall]] = (),
    has_own_placeholders: bool = False,
) -> Trajectory:
    """Checks see the real values. What is returned has none, not even where a finding quotes one.

    `has_own_placeholders` says that this redactor made the placeholders already in the run, as in a remembered turn.
    """
    stands_for = redactor.stands_for if has_own_placeholders else None
    scored = score(run, rubrics, mode=mode, args=args, accepted=accepted, redact=redactor.value, stands_for=stands_for)
    return redactor.trajectory(scored)
