"""The records that people see: an episode of drift, the decisions about one, and a shift in requests."""

import re
from typing import Literal

from msgspec import structs

from monitor.drift.features import Feature, Signal, topic
from monitor.errors import InputError
from monitor.trajectory import Record

Ending = Literal["recovered", "stopped", "accepted"]
Severity = Literal["critical", "warning"]

# Environments that never page. Any other name counts as production.
_NOT_PRODUCTION = (
    "(?i)(.*[^a-z])?"
    "(staging|stage|stg|dev|development|test|testing|qa|uat|ci|preview|sandbox|local|pr|(pre|non).?prod(uction)?)"
    "([^a-z].*)?"
)
_LONGEST_WHO, _LONGEST_WHY = 200, 2000


class Acceptance(Record, kw_only=True):
    by: str
    why: str
    at: str
    announced: bool = False  # Through an announcement of the version.


class Announcement(Record, kw_only=True):
    """A release that is meant to behave differently. Its change is accepted without an alert."""

    agent: str
    version: str
    tools: tuple[str, ...] = ()  # If any, only changes that involve one of these.
    by: str
    why: str
    at: str
    expires: str

    @property
    def acceptance(self) -> Acceptance:
        return Acceptance(by=self.by, why=self.why, at=self.at, announced=True)

    def covers(self, key: str) -> bool:
        """Nobody intends errors, invalid arguments or invented tools, so those are never covered."""
        tools = Feature.of(key).tools
        return topic(key) != "faults" and (not self.tools or not tools or not tools.isdisjoint(self.tools))


class Point(Record):
    """The leading signal over a stretch of runs that ended `at`."""

    at: str
    hits: int
    runs: int
    period: Literal["before", "after"]


class Peer(Record):
    """The leading signal in another version's latest runs."""

    version: str | None
    model: str | None
    hits: int
    runs: int


class Episode(Record, kw_only=True):
    """One change in one version's behaviour. Its agent, version, tool and signal never change."""

    id: str
    agent: str
    environment: str | None = None
    version: str | None
    model: str | None  # Set when it is not one that the baseline was learned from.
    tool: str  # Empty for a signal of the whole run.
    signal: Signal
    severity: Severity = "critical"  # Of its alert.
    summary: str = ""
    behaviour: str  # As in "calls lookup_policy".
    among: str  # As in "runs that call it".
    before: float
    after: float = 0
    runs: int = 0  # Since it began.
    first_run: str
    began: str
    detected: str
    ended: str | None = None
    ending: Ending | None = None
    acceptance: Acceptance | None = None
    others: tuple[str, ...] = ()  # What else has moved.
    examples_before: tuple[str, ...] = ()
    examples_after: tuple[str, ...] = ()
    series: tuple[Point, ...] = ()
    peers: tuple[Peer, ...] = ()

    @property
    def subject(self) -> str:
        """As in "support 1.5.0 on gpt-5 in staging"."""
        return _subject(self.agent, self.version, self.model and f"on {self.model}", environment=self.environment)

    @property
    def examples(self) -> set[str]:
        return {*self.examples_before, *self.examples_after}

    def without(self, run_ids: set[str]) -> "Episode":
        return structs.replace(
            self,
            first_run="" if self.first_run in run_ids else self.first_run,
            examples_before=tuple(run_id for run_id in self.examples_before if run_id not in run_ids),
            examples_after=tuple(run_id for run_id in self.examples_after if run_id not in run_ids),
        )


class Shift(Record, kw_only=True):
    """A change in what users ask of an agent."""

    agent: str
    environment: str | None = None
    summary: str = ""
    words: tuple[str, ...]  # Those that mark it, the clearest first. The shares are of requests with that one.
    before: float
    after: float = 0
    without_calls: float = 0  # The share of those requests for which the agent called no tool.
    first_run: str
    began: str
    ended: str | None = None
    examples: tuple[str, ...] = ()

    @property
    def subject(self) -> str:
        return _subject(self.agent, environment=self.environment)

    def without(self, run_ids: set[str]) -> "Shift":
        return structs.replace(
            self,
            first_run="" if self.first_run in run_ids else self.first_run,
            examples=tuple(run_id for run_id in self.examples if run_id not in run_ids),
        )


class Readiness(Record, kw_only=True):
    agent: str
    environment: str | None = None
    runs: int  # In the baseline.
    needed: int
    ready: bool
    versions: tuple[str | None, ...]  # By when they first ran, the newest first.
    last_seen: str
    shifts: tuple[Shift, ...] = ()  # The last few, the newest first.


def is_production(environment: str | None) -> bool:
    return not re.fullmatch(_NOT_PRODUCTION, environment or "")


def severity(signal: Signal, environment: str | None) -> Severity:
    return "critical" if signal not in ("latency", "tokens") and is_production(environment) else "warning"


def signature(by: str, why: str) -> tuple[str, str]:
    """Who decided and why, fit to be recorded."""
    for field, text, longest in (("by", by, _LONGEST_WHO), ("why", why, _LONGEST_WHY)):
        if not text.strip():
            raise InputError(f"`{field}` is empty; a new normal is recorded with who chose it and why")
        if len(text) > longest:
            raise InputError(f"`{field}` has {len(text):,} characters; the limit is {longest:,}")
    return by.strip(), why.strip()


def _subject(*names: str | None, environment: str | None) -> str:
    return " ".join(filter(None, (*names, environment and f"in {environment}")))
