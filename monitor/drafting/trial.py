"""How a rule does on a set of runs, and how that agrees with what else is known about them."""

from collections.abc import Iterator, Sequence
from functools import cache
from hashlib import blake2b
from typing import Literal

from msgspec import Struct, field

from monitor.rubric.placeholders import StandsFor
from monitor.rubric.records import Rule, fits
from monitor.scoring import check_rules
from monitor.trajectory import Finding, Trajectory

OpinionSource = Literal["decisions", "verdicts", "feedback", "outcomes"]
FOLDS = 3  # One is held out.

_WORDS: dict[OpinionSource, tuple[str, str]] = {
    "decisions": ("confirmed by a person", "dismissed"),
    "verdicts": ("failed by the judge", "passed"),
    "feedback": ("with bad feedback", "with good"),
    "outcomes": ("failed", "succeeded"),
}


class OpinionCounts(Struct):
    """Of the runs on which a rule fired, those that one source calls bad, and those that it calls good."""

    bad: int = 0
    good: int = 0


class TrialCounts(Struct):
    """Counts of runs. One on which the rule fired is not also undecided."""

    applied: int = 0
    fired: int = 0
    undecided: int = 0
    agreement: dict[OpinionSource, OpinionCounts] = field(default_factory=dict)
    undecided_reason: str | None = None  # The first one met.

    @property
    def held(self) -> int:
        return self.applied - self.fired - self.undecided

    @property
    def opinions(self) -> str:
        """`agreement` in words."""
        known = ((self.agreement[source], words) for source, words in _WORDS.items() if source in self.agreement)
        return "; ".join(f"{counts.bad:,} {bad}, {counts.good:,} {good}" for counts, (bad, good) in known)

    def count(self, run: Trajectory, *, fired: bool, undecided_reason: str | None) -> None:
        self.applied += 1
        if fired:
            self.fired += 1
            for source, is_bad in _opinions(run):
                agreement = self.agreement.setdefault(source, OpinionCounts())
                agreement.bad += is_bad
                agreement.good += not is_bad
        elif undecided_reason:
            self.undecided += 1
            self.undecided_reason = self.undecided_reason or undecided_reason


class Trial:
    """Tallies some rules, whose names differ, over the runs that it is given one by one."""

    def __init__(self, rules: Sequence[Rule], stands_for: StandsFor | None = None) -> None:
        self._rules, self._stands_for = rules, stands_for
        self.tallies = {rule.name: TrialCounts() for rule in rules}
        self._rules_about = cache(lambda tool: [rule.name for rule in rules if fits(rule.call, tool)])

    def add(self, run: Trajectory) -> list[Finding]:
        concerned = {name for tool in {call.tool for call in run.calls} for name in self._rules_about(tool)}
        applying = [rule for rule in self._rules if not rule.call or rule.name in concerned]
        if not applying:
            return []
        findings, undecided = check_rules(run, applying, stands_for=self._stands_for)
        fired, reasons = {finding.check for finding in findings}, {item.check: item.reason for item in undecided}
        for rule in applying:
            self.tallies[rule.name].count(run, fired=rule.name in fired, undecided_reason=reasons.get(rule.name))
        return findings


def try_rule(rule: Rule, runs: Sequence[Trajectory], stands_for: StandsFor | None = None) -> TrialCounts:
    trial = Trial([rule], stands_for)
    for run in runs:
        trial.add(run)
    return trial.tallies[rule.name]


def hold_out(runs: Sequence[Trajectory]) -> tuple[list[Trajectory], list[Trajectory]]:
    """The runs to write from, and the third to try on. The runs of a task or a conversation stay together."""
    groups = [run.task or run.conversation_id or run.id for run in runs]
    shuffled = sorted(set(groups), key=lambda group: blake2b(group.encode(errors="replace")).digest())
    held = set(shuffled[1::FOLDS])
    return (
        [run for run, group in zip(runs, groups, strict=True) if group not in held],
        [run for run, group in zip(runs, groups, strict=True) if group in held],
    )


def _opinions(run: Trajectory) -> Iterator[tuple[OpinionSource, bool]]:
    """Whether the run went badly, by each source that says."""
    if run.review and run.review.decision:
        yield "decisions", run.review.decision == "confirmed"
    if answers := {verdict.verdict for verdict in run.verdicts if verdict.severity == "flag"} & {"pass", "fail"}:
        yield "verdicts", "fail" in answers
    if thumbs := [item.value for item in run.feedback if isinstance(item.value, bool)]:
        yield "feedback", not all(thumbs)
    if run.success is not None:
        yield "outcomes", not run.success
