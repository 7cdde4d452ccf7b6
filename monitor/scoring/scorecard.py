"""Collects the findings and the undecided answers of the checks and rules on one run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from monitor.rubric.placeholders import StandsFor
from monitor.rubric.records import Level
from monitor.scoring.values import Quoter
from monitor.trajectory import Finding, Gap, Trajectory, Undecided


@dataclass(slots=True)
class Scorecard:
    run: Trajectory
    levels: Mapping[str, Level]  # Of the built-in checks.
    quote: Quoter
    stands_for: StandsFor | None = None
    findings: list[Finding] = field(default_factory=list)
    undecided: list[Undecided] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    explained: set[int] = field(default_factory=set)  # Calls whose failure a finding already accounts for.

    def add_finding(self, check: str, call: int | None, message: str, level: Level | None = None) -> None:
        level = level or self.levels[check]
        if level != "off":
            self.findings.append(Finding(check=check, call=call, severity=level, message=message))

    def add_undecided(self, check: str, call: int | None, reason: str) -> None:
        self.undecided.append(Undecided(check=check, call=call, reason=reason))

    def is_disabled(self, check: str) -> bool:
        """Whether a gap disables this check, which is then noted as undecided for the whole run."""
        gap = self.run.disables(check) if self.run.gaps else None
        if gap:
            self.add_undecided(check, None, gap.message)
        return gap is not None
