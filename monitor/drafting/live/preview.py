"""What a rubric's rules would find in the stored runs. It changes nothing."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from msgspec import structs
from sqlalchemy import Connection

from monitor.drafting.trial import Trial, TrialCounts
from monitor.history import Selection, facet, queries, trends
from monitor.redact import Redactor
from monitor.rubric import Rubric, document
from monitor.rubric.records import fits
from monitor.settings import Settings
from monitor.trajectory import Finding, Record, Trajectory

USUAL_RUNS = 10_000
MOST_LISTED = 50
CPU_SECONDS = 10.0  # After this, the runs tried so far are the answer.

_MOST_FINDINGS = 5  # Of one listed run.
_LONGEST_REQUEST = 200


class RuleTally(TrialCounts, kw_only=True):
    name: str


class VersionTally(Record, kw_only=True):
    agent: str
    version: str | None
    runs: int
    fired: int


class FlaggedRun(Record, kw_only=True):
    id: str
    agent: str
    version: str | None
    started: str | None
    request: str | None  # The start of the user's first message.
    findings: list[Finding]


class Preview(Record, kw_only=True):
    """Counts of runs. A rule's findings count whatever its severity, since every draft begins as a note."""

    runs: int  # Those that were tried.
    complete: bool  # False if time ran out first.
    fired: int
    missed_today: int  # Of those, the ones that nothing has flagged.
    rules: list[RuleTally]
    versions: list[VersionTally]  # The most recently seen first.
    flagged: list[FlaggedRun]  # The newest.


def preview(
    connection: Connection, text: str, *, agent: str | None, limit: int, settings: Settings, key: bytes
) -> Preview:
    """On the newest `limit` runs that the rubric applies to. `key` is the one that they were redacted with."""
    rubric = document.read(text.encode(errors="replace"), Rubric, source="draft", defaults={"name": "draft"})
    trial, deadline = Trial(rubric.rules, Redactor.of(settings, key).stands_for), time.process_time() + CPU_SECONDS
    tried, fired = Counter[tuple[str, str | None]](), Counter[tuple[str, str | None]]()
    listed: list[FlaggedRun] = []
    missed_today, complete = 0, True
    for run in islice(_runs_for(connection, rubric, agent), limit):
        if time.process_time() > deadline:
            complete = False
            break
        if not rubric.applies(run):
            continue
        tried[run.agent, run.version] += 1
        if findings := trial.add(run):
            fired[run.agent, run.version] += 1
            missed_today += not run.flagged
            if len(listed) < MOST_LISTED:
                listed.append(_in_brief(run, findings))
    return Preview(
        runs=tried.total(),
        complete=complete,
        fired=fired.total(),
        missed_today=missed_today,
        rules=[RuleTally(name=name, **structs.asdict(tally)) for name, tally in trial.tallies.items()],
        versions=[
            VersionTally(agent=name, version=version, runs=runs, fired=fired[name, version])
            for (name, version), runs in islice(tried.items(), MOST_LISTED)
        ],
        flagged=listed,
    )


def _runs_for(connection: Connection, rubric: Rubric, agent: str | None) -> Iterator[Trajectory]:
    """Narrowed in SQL, so that a busy agent's runs do not use up the limit of a quiet one's."""
    agents, versions = rubric.applies_to.agent, rubric.applies_to.version
    # History lists the last week's agents only, so a pattern is also tried as a name.
    names = [agent] if agent else [*agents, *(name for name in trends.last_seen(connection) if fits(agents, name))]
    selection = Selection((tuple(facet("agent", name) for name in names),) if names else ())
    if versions and not any(character in "*?[" for character in "".join(versions)):
        selection = selection.within(tuple(facet("version", version) for version in versions))
    return (stored.trajectory() for stored in queries.scan(connection, selection))


def _in_brief(run: Trajectory, findings: list[Finding]) -> FlaggedRun:
    return FlaggedRun(
        id=run.id,
        agent=run.agent,
        version=run.version,
        started=run.started,
        request=next((text[:_LONGEST_REQUEST] for text in run.user_messages), None),
        findings=findings[:_MOST_FINDINGS],
    )
