"""The state of every agent, and of the monitor, at a glance."""

import asyncio
from collections import Counter
from typing import Annotated

from msgspec import Meta

from monitor.drift.episode import Episode, Readiness
from monitor.history import HistoryStatus, Selection, facet, spellings
from monitor.history.trends import Period, Trend
from monitor.judge.estimates import OVERALL
from monitor.judge.live.budget import Budget, BudgetState
from monitor.judge.live.calibration import Calibration, PassRate
from monitor.judge.live.jobs import Jobs, QueueState
from monitor.names import short_name
from monitor.store.spool import Backlog, Spool
from monitor.trajectory import Gap, Record, timestamp
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("overview")
_RECENT_VERSIONS = 3


class OverviewQuery(Record, kw_only=True):
    agent: str | None = None
    period: Annotated[Period | None, Meta(description="Default: one that suits the traffic.")] = None
    limit: Annotated[int, Meta(ge=1, le=100, description="The most agents to list.")] = 12
    offset: Annotated[int, Meta(ge=0)] = 0


class Tally(Record):
    """`flagged` is a share of the runs, by checks and rules. `tool_accuracy` is the share of graded calls that pass."""

    runs: int
    flagged: float | None
    tool_accuracy: float | None


class CommonGap(Record):
    """`example` is from the latest such run that is still stored."""

    kind: str
    runs: int
    example: Gap | None


class AgentSummary(Record, kw_only=True):
    """`trend` divides the period into equal steps, oldest first. Pass rates are by version, under the latest judge."""

    agent: str
    last_seen: str
    total: Tally
    trend: list[Tally]
    waiting: int
    pass_rates: list[PassRate]
    episodes: list[Episode]
    baseline: Readiness | None
    gaps: list[CommonGap]


class Overview(Record, kw_only=True):
    """Drifting agents come first, then the others by name. `more` agents follow these."""

    period: Period
    agents: list[AgentSummary]
    more: int
    judge_model: str | None
    budget: BudgetState
    judge_queue: QueueState
    rubric_error: str | None
    eviction_warning: str | None
    spool: Backlog
    spool_limit_bytes: int
    other_spans_are_arriving: bool
    history: HistoryStatus


@route("GET", "/overview")
async def get_overview(site: Site, query: OverviewQuery) -> Overview:
    """Summarise each agent of the last week"""
    now, spool = await site.database.now(), Spool(site.database, site.settings)
    seen = await site.history.agents()
    episodes = await site.drift.episodes(open_only=True)
    baselines = {readiness.agent: readiness for readiness in reversed(await site.drift.baselines())}
    rates = await Calibration(site.database).pass_rates()
    drifting, quiet_for = {episode.agent for episode in episodes}, now - max(seen.values(), default=now)
    names = sorted(
        (name for name in seen if query.agent is None or query.agent in spellings(name)),
        key=lambda name: (short_name(name) not in drifting, name),
    )
    shown = names[query.offset : query.offset + query.limit]
    period = query.period or ("1h" if quiet_for < 3000 else "24h" if quiet_for < 80_000 else "7d")
    counts = await site.history.trends_of(shown, period)
    if not query.period and period == "1h" and not any(any(trend.buckets[:-4]) for trend in counts):
        period = "5m"  # Traffic has only just begun.
        counts = await site.history.trends_of(shown, period)

    async def summarise(agent: str, trend: Trend, waiting: int) -> AgentSummary:
        total, own = sum(trend.buckets, Counter[str]()), Selection((facet("agent", agent),))
        baseline = baselines.get(short_name(agent))
        return AgentSummary(
            agent=agent,
            last_seen=timestamp(seen[agent]),
            total=_tally(total),
            trend=[_tally(bucket) for bucket in trend.buckets],
            waiting=waiting,
            pass_rates=_current([rate for rate in rates if rate.agent == agent], baseline),
            episodes=[episode for episode in episodes if episode.agent == short_name(agent)],
            baseline=baseline,
            gaps=await _gaps(site, own, total),
        )

    return Overview(
        period=period,
        agents=await asyncio.gather(*map(summarise, shown, counts, await site.groups.count_by_agent(shown))),
        more=len(names[query.offset + query.limit :]),
        judge_model=site.settings.judge_model,
        budget=await Budget(site.database, site.settings).state(),
        judge_queue=await Jobs(site.database).state(),
        rubric_error=site.rubrics.error,
        eviction_warning=await site.database.eviction_warning(),
        spool=await spool.backlog(),
        spool_limit_bytes=spool.limit_bytes,
        other_spans_are_arriving=await spool.has_recent_links(),
        history=await site.history.status(),
    )


def _tally(counts: Counter[str]) -> Tally:
    runs, graded = counts["runs"], counts["pass"] + counts["fail"]
    return Tally(runs, counts["flagged"] / runs if runs else None, counts["pass"] / graded if graded else None)


def _current(rates: list[PassRate], readiness: Readiness | None) -> list[PassRate]:
    """The latest judge's overall rates, highest version first: of the versions that ran lately, or else of all."""
    """The overall rates of the versions that began to run last, the newest first."""
    recent = [version or "unknown" for version in readiness.versions[:_RECENT_VERSIONS]] if readiness else []
    latest: dict[tuple[str, str], PassRate] = {}
    for rate in rates:
        if rate.criterion == OVERALL:
            latest.setdefault((rate.version or "unknown", rate.rubric), rate)
    ordered = [rate for version in recent for key, rate in sorted(latest.items()) if short_name(key[0]) == version]
    return ordered or list(latest.values())


async def _gaps(site: Site, own: Selection, total: Counter[str]) -> list[CommonGap]:
    gaps = []
    for name, count in total.most_common():
        if (kind := name.removeprefix("gap:")) != name:
            latest, _ = await site.history.page(own.within(facet("gap", kind)), limit=1)
            runs = [stored.record for stored in latest]
            gaps.append(CommonGap(kind, count, next((g for run in runs for g in run.gaps if g.kind == kind), None)))
    return gaps
