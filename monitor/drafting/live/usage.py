"""How each rule in force is doing, by what history holds."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from monitor.history import Selection, facet, queries, trends
from monitor.history.tables import faults, runs
from monitor.rubric import Criterion, Rubric
from monitor.rubric.records import RuleSeverity, fits
from monitor.trajectory import Record


class RuleUsage(Record, kw_only=True):
    """Counts of runs. A note raises no fault, so no one confirms or dismisses it."""

    name: str
    severity: RuleSeverity
    fired: int
    confirmed: int
    dismissed: int
    undecided: int


class RubricUsage(Record, kw_only=True):
    name: str
    agents: list[str]  # Those of the last week that it applies to.
    runs: int
    rules: list[RuleUsage]
    criteria: tuple[Criterion, ...]


class Rubrics(Record, kw_only=True):
    rubrics: list[RubricUsage]
    agents_without_rules: list[str]
    error: str | None  # Why an edited file did not load. Its last good version applies.


def read(connection: Connection, rubrics: Sequence[Rubric], error: str | None, since: float) -> Rubrics:
    agents = list(trends.last_seen(connection))
    usages = [_of_rubric(connection, rubric, agents, since) for rubric in rubrics]
    covered = {agent for usage in usages if usage.rules for agent in usage.agents}
    return Rubrics(rubrics=usages, agents_without_rules=[name for name in agents if name not in covered], error=error)


def _of_rubric(connection: Connection, rubric: Rubric, known: Sequence[str], since: float) -> RubricUsage:
    """A finding records its rule's name and not its rubric, so rules that share a name and an agent share counts."""
    patterns = rubric.applies_to.agent
    agents = [agent for agent in known if not patterns or fits(patterns, agent)]
    selection = Selection((tuple(facet("agent", agent) for agent in agents),) if patterns else (), since=since)
    versions = _versions(connection, rubric.applies_to.version, since) if rubric.applies_to.version else None
    if versions:
        selection = selection.within(tuple(facet("version", version or "unknown") for version in versions))
    decided = _decisions(connection, [rule.name for rule in rubric.rules], agents, versions, since)

    def count(*facets: str) -> int:
        return queries.count(connection, selection.within(*facets)) if agents and versions != [] else 0

    rules = [
        RuleUsage(
            name=rule.name,
            severity=rule.severity,
            fired=count(facet("check", rule.name)),
            confirmed=decided[rule.name, "confirmed"],
            dismissed=decided[rule.name, "dismissed"],
            undecided=count(facet("undecided", rule.name)),
        )
        for rule in rubric.rules
    ]
    return RubricUsage(name=rubric.name, agents=agents, runs=count(), rules=rules, criteria=rubric.criteria)


def _versions(connection: Connection, patterns: tuple[str, ...], since: float) -> list[str]:
    """The stored versions that fit. The empty one stands for runs that name none."""
    stored = select(func.coalesce(runs.c.version, "")).where(runs.c.at >= round(since * 1e6)).distinct()
    return [version for version in connection.scalars(stored) if fits(patterns, version)]


def _decisions(
    connection: Connection, rules: Sequence[str], agents: Sequence[str], versions: Sequence[str] | None, since: float
) -> Counter[tuple[str, str]]:
    """Runs, by rule and decision."""
    query = (
        select(faults.c.check, faults.c.decision, func.count(faults.c.at.distinct()))
        .where(faults.c.at >= round(since * 1e6), faults.c.check.in_(rules), faults.c.decision.is_not(None))
        .where(faults.c.agent.in_([agent.replace("\0", "\ufffd") for agent in agents]))
        .group_by(faults.c.check, faults.c.decision)
    )
    if versions is not None:
        query = query.where(func.coalesce(faults.c.version, "").in_(versions))
    return Counter({(rule, decision): count for rule, decision, count in connection.execute(query)} if rules else {})
