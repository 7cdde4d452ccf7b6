"""What rubrics add to alerts: the rules that page when broken, and the owner of each agent.

A counter cannot page for one violation: Prometheus sees no increase in a new series, and a process may die before it
is scraped. So a violation is committed to Redis with its run, and every evaluator shows it as a gauge.
"""

from collections.abc import Iterator, Sequence

import msgspec
from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from monitor.drift.episode import is_production
from monitor.drift.live.metrics import MIRROR
from monitor.metrics.labels import LABELS, OF_RUN, environment_label, label
from monitor.metrics.snapshot import Snapshot, family
from monitor.rubric import Rubric
from monitor.rubric.records import fits
from monitor.store.database import Database
from monitor.store.transaction import Transaction
from monitor.trajectory import Trajectory

PAGE_SECONDS = 1800  # How long after its last violation a rule's alert lasts.
MOST_PAGES = 200

_OF_PAGE = [*OF_RUN, "rule", "owner", "severity"]


class _Owners(Collector):
    """Made at each scrape. An episode that was scraped before its owner would alert twice, first with no owner."""

    rubrics: Sequence[Rubric] = ()
    running: Sequence[str] = ()

    def collect(self) -> list[GaugeMetricFamily]:
        # Drift's baselines name the agents that have gone silent, whose alerts need an owner too.
        watched = [episode.agent for episode in MIRROR.episodes] + [baseline.agent for baseline in MIRROR.baselines]
        owners = {agent: _owner(agent, self.rubrics) for agent in (*self.running, *map(label, watched))}
        series = (((agent, owner), 1) for agent, owner in owners.items() if owner)
        return [family("owner_info", "1 for each agent whose rubric names an owner.", ["agent", "owner"], series)]


_PAGES, OWNERS = Snapshot(), _Owners()
REGISTRY.register(OWNERS)


class Alerting:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._key = database.key("pages")  # A sorted set of gauges' labels, by the time of the last violation.

    def add(self, transaction: Transaction, runs: Sequence[Trajectory], rubrics: Sequence[Rubric], now: float) -> None:
        if pages := {page for run in runs if run.findings for page in _pages(run, rubrics)}:
            for page in pages:
                transaction.add("ZADD", self._key, now, msgspec.json.encode(page))
            transaction.add("ZREMRANGEBYRANK", self._key, 0, -MOST_PAGES - 1)
            transaction.add("EXPIRE", self._key, PAGE_SECONDS)

    async def show(self, rubrics: Sequence[Rubric]) -> None:
        OWNERS.rubrics, OWNERS.running = rubrics, LABELS.agents
        recent = await self._database.redis.zrangebyscore(self._key, await self._database.now() - PAGE_SECONDS, "+inf")
        show_pages([msgspec.json.decode(page, type=list[str]) for page in recent])


def show_pages(pages: Sequence[Sequence[str]]) -> None:
    about = "1 for half an hour after a rule whose severity is page was broken."
    _PAGES.families = [family("rule_page", about, _OF_PAGE, ((page, 1) for page in pages))]


def _pages(run: Trajectory, rubrics: Sequence[Rubric]) -> Iterator[tuple[str, ...]]:
    broken = {finding.check for finding in run.findings if finding.severity == "flag"}
    for rubric in rubrics:
        for rule in rubric.rules:
            if rule.severity == "page" and rule.name in broken and rubric.applies(run):
                who = label(run.agent), label(run.version), environment_label(run.environment)
                owner = rubric.owner or _owner(run.agent, rubrics)
                yield *who, rule.name, owner, "critical" if is_production(run.environment) else "warning"


def _owner(agent: str, rubrics: Sequence[Rubric]) -> str:
    """A rubric that names the agent comes before one that covers every agent."""
    for rubric in sorted(rubrics, key=lambda rubric: not rubric.applies_to.agent):
        if rubric.owner and (not rubric.applies_to.agent or fits(rubric.applies_to.agent, agent)):
            return rubric.owner
    return ""
