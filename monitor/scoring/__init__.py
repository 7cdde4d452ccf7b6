"""Exact, free scoring: checks, rules, matching and pass^k. The same code serves `serve`, `eval` and Python."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from monitor.rubric.placeholders import StandsFor
from monitor.rubric.records import ArgsMode, Mode, Reference, Rubric, Rule
from monitor.scoring.checks import BUILT_IN, levels_of
from monitor.scoring.matching import ExpectedCalls, Matcher, closeness
from monitor.scoring.outcomes import call_grades, outcome, pass_k
from monitor.scoring.rules import apply_rules
from monitor.scoring.scorecard import Scorecard
from monitor.scoring.values import Quoter, Redact
from monitor.trajectory import Call, Finding, Match, Trajectory, Undecided

__all__ = ["CHECKS", "call_grades", "check_rules", "outcome", "own_findings", "pass_k", "score", "with_cases"]

CHECKS = tuple(BUILT_IN)


def score(
    trajectory: Trajectory,
    rubrics: Sequence[Rubric],
    *,
    mode: Mode | None = None,
    args: ArgsMode | None = None,
    accepted: Sequence[ExpectedCalls] = (),
    redact: Redact | None = None,
    stands_for: StandsFor | None = None,
) -> Trajectory:
    """Fills in the findings, what could not be decided, the match and the flag, from unredacted values.

    `accepted` are further paths for the run's task that were stored after `redact`. Messages quote through it too.
    `stands_for` compares real values with the run's placeholders. Pass it only if its redactor made them.
    """
    applying = [rubric for rubric in rubrics if rubric.applies(trajectory)]
    card = _once_per_call(trajectory, lambda run: _check(run, applying, redact, stands_for))

    match = None
    if trajectory.task is not None or trajectory.reference is not None:
        match = max(_matches(card, applying, mode, args, accepted), key=closeness, default=None)
    # A reference is only one way to succeed, so it flags a run only when nothing better gives the outcome.
    if match is not None and match.matched is False and trajectory.success is None:
        card.add_finding("reference", None, match.reason)

    return replace(
        trajectory,
        findings=tuple(card.findings),
        undecided=tuple(card.undecided),
        gaps=(*trajectory.gaps, *(gap for gap in card.gaps if gap not in trajectory.gaps)),
        match=match,
        flagged=any(finding.severity == "flag" for finding in card.findings),
    )


def check_rules(
    run: Trajectory, rules: Sequence[Rule], *, stands_for: StandsFor | None = None
) -> tuple[list[Finding], list[Undecided]]:
    """These rules alone. Messages quote values as the run holds them."""

    def check(run: Trajectory) -> Scorecard:
        apply_rules(card := Scorecard(run, levels_of(()), Quoter(), stands_for), rules)
        return card

    card = _once_per_call(run, check)
    return card.findings, card.undecided


def with_cases(run: Trajectory, rubrics: Sequence[Rubric], cases: Sequence[Rubric]) -> list[Rubric]:
    """A test case copies the rule that its incident broke. That rule is applied once, however many copies there are."""
    applying = [rubric for rubric in rubrics if rubric.applies(run)]
    for case in cases:
        known = [replace(rule, severity=rule.finding_severity) for rubric in applying for rule in rubric.rules]
        applying.append(replace(case, rules=tuple(rule for rule in case.rules if rule not in known)))
    return applying


def own_findings(scored: Trajectory, rubric: Rubric) -> list[Finding]:
    """Those of the rubric's rules, and of the built-in checks that it names."""
    names = {*rubric.checks, *(rule.name for rule in rubric.rules)}
    return [finding for finding in scored.findings if finding.check in names]


def _check(
    run: Trajectory, rubrics: Sequence[Rubric], redact: Redact | None, stands_for: StandsFor | None
) -> Scorecard:
    card = Scorecard(run, levels_of(rubrics), Quoter(redact), stands_for)
    for name, (check, _) in BUILT_IN.items():
        if card.levels[name] != "off":
            check(card)
    if rules := [rule for rubric in rubrics for rule in rubric.rules]:
        apply_rules(card, rules)
    return card


def _once_per_call(run: Trajectory, check: Callable[[Trajectory], Scorecard]) -> Scorecard:
    """A call that paused is flagged once: what was wrong with it then is a finding of the run that paused."""
    card = check(run)
    if resumed := {at for at, call in enumerate(run.calls) if call.first_seen_in}:
        reported = {(item.check, item.call) for item in check(_as_paused(run)).findings if item.call in resumed}
        card.findings = [finding for finding in card.findings if (finding.check, finding.call) not in reported]
    return card


def _as_paused(run: Trajectory) -> Trajectory:
    def waiting(call: Call) -> Call:
        args = call.args if call.requested_args is None else call.requested_args
        return replace(call, args=args, status="interrupted", approval=None, result=None, error=None)

    return replace(run, calls=tuple(waiting(call) if call.first_seen_in else call for call in run.calls))


def _matches(
    card: Scorecard,
    rubrics: Sequence[Rubric],
    mode: Mode | None,
    args: ArgsMode | None,
    accepted: Sequence[ExpectedCalls],
) -> Iterator[Match]:
    run, redact = card.run, card.quote.redact
    references = [rubric.tasks[run.task] for rubric in rubrics if run.task is not None and run.task in rubric.tasks]
    redacted = [replace(call, args=redact(call.args)) for call in run.calls] if accepted and redact else run.calls
    for reference in references or [Reference(task=run.task or "")]:
        matcher = Matcher.of(reference, mode, args, card.quote)
        paths = reference.paths if run.reference is None else (*reference.paths, run.reference)
        matches = [matcher.match_unless_redacted(run.calls, path, hides_calls=run.hides_calls) for path in paths]
        matches += [matcher.match(redacted, path, hides_calls=run.hides_calls) for path in accepted]
        best = max(matches, key=closeness, default=None)
        if reference.state is not None:
            yield matcher.with_state(best, run, reference.state)
        elif best is not None:
            yield best
