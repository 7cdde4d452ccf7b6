"""A run's faults, and what people have decided about each. All of it follows from the run and its reviews."""

from collections.abc import Sequence
from hashlib import blake2b

from msgspec import structs

from monitor.trajectory import Feedback, Finding, Record, Review, Trajectory, Verdict

WHOLE_RUN = "run"  # In place of a cause id, where someone decided a run that nothing had flagged.
FEEDBACK = "feedback:"  # With a name after it, the check of a finding that negative feedback makes.


class Cause(Record, kw_only=True, omit_defaults=True):
    """One fault of one agent: a check or rule, with the tool it fired on, or a criterion that failed."""

    agent: str
    check: str | None = None
    tool: str | None = None
    rubric: str | None = None
    criterion: str | None = None

    @property
    def id(self) -> str:
        """Stored in reviews and backups, so it must never change."""
        return blake2b(repr(structs.astuple(self)).encode(), digest_size=10).hexdigest()

    @property
    def problem(self) -> str:
        """The id of the problem that holds a check's faults on every tool, or a criterion's until they are grouped."""
        key = repr(structs.astuple(structs.replace(self, tool=None))).encode()
        return blake2b(key, digest_size=10, person=b"problem").hexdigest()


def flags(verdict: Verdict) -> bool:
    return verdict.verdict == "fail" and verdict.severity == "flag"


def cause_of(run: Trajectory, evidence: Finding | Verdict) -> Cause:
    if isinstance(evidence, Verdict):
        return Cause(agent=run.agent, rubric=evidence.rubric, criterion=evidence.criterion)
    # Invented names are endless, and inventing them is one fault.
    if evidence.call is None or evidence.check == "unknown_tool":
        return Cause(agent=run.agent, check=evidence.check)
    return Cause(agent=run.agent, check=evidence.check, tool=run.calls[evidence.call].tool)


def problem_of(run: Trajectory, evidence: Finding | Verdict) -> str:
    return (isinstance(evidence, Verdict) and evidence.problem) or cause_of(run, evidence).problem


def causes_of(run: Trajectory) -> list[Cause]:
    """Why a run is flagged, each cause once."""
    causes = [cause_of(run, finding) for finding in run.findings if finding.severity == "flag"]
    causes += [cause_of(run, verdict) for verdict in run.verdicts if flags(verdict)]
    return list(dict.fromkeys(causes))


def problems_of(run: Trajectory) -> dict[Cause, str]:
    """The id of the problem that each of a run's faults belongs to."""
    grouped = {cause_of(run, verdict): verdict.problem for verdict in run.verdicts if verdict.problem}
    return {cause: grouped.get(cause, cause.problem) for cause in causes_of(run)}


def waiting(run: Trajectory) -> list[Cause]:
    """The faults that no one has decided."""
    return [cause for cause in causes_of(run) if cause.id not in run.decisions]


def with_feedback(run: Trajectory, later: Sequence[Feedback]) -> Trajectory:
    """Each source's latest value stands, and a `false` is a finding that flags the run."""
    if not later:
        return run
    standing = tuple({(each.name, each.by): each for each in (*run.feedback, *later)}.values())
    findings = tuple(finding for finding in run.findings if not finding.check.startswith(FEEDBACK))
    findings += tuple(
        Finding(check=FEEDBACK + each.name, severity="flag", message=each.comment or "The feedback is false.")
        for each in standing
        if each.value is False
    )
    run = structs.replace(run, feedback=standing, findings=findings)
    return structs.replace(run, flagged=bool(causes_of(run)))


def with_reviews(run: Trajectory, reviews: Sequence[Review]) -> Trajectory:
    """Fills in `decisions` and `review`, from the run's reviews, oldest first. The run must have its verdicts.

    A run is confirmed once any fault is, and dismissed once all are. Its note is the latest one.
    """
    if not reviews:
        return run
    faults = [cause.id for cause in causes_of(run)]
    latest: dict[str, Review] = {}
    for review in reviews:
        if review.causes or review.decision:
            latest |= dict.fromkeys(review.causes or faults or [WHOLE_RUN], review)
    decisions = {cause: latest[cause] for cause in (*faults, WHOLE_RUN) if cause in latest and latest[cause].decision}
    standing = [review for review in reviews if review in decisions.values()]
    deciding = [review for review in standing if review.decision == "confirmed"]
    if not deciding and decisions.keys() >= set(faults):
        deciding = standing
    summary = deciding[-1] if deciding else structs.replace(reviews[-1], decision=None)
    note = next((review.note for review in reversed(reviews) if review.note), None)
    return structs.replace(run, decisions=decisions, review=structs.replace(summary, note=note, causes=None))
