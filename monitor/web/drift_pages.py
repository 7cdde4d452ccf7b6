"""The list of episodes, an episode's page, and the comparison of two versions."""

from collections.abc import Sequence
from itertools import product

from msgspec import structs
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from monitor.drift.episode import Readiness
from monitor.drift.live.explanation import explain, scope
from monitor.history import spellings
from monitor.trajectory import Record, Trajectory, timestamp
from monitor.web.api import drift
from monitor.web.filters import Filter, select
from monitor.web.render import page, url
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("pages", prefix="")


class CompareForm(Record, kw_only=True):
    """What is left out defaults to the two newest versions of the first agent that has two."""

    agent: str | None = None
    baseline: str | None = None
    candidate: str | None = None
    environment: str | None = None
    tolerance: drift.Tolerance | None = None


@route("GET", "/drift")
async def drift_page(site: Site, request: Request, query: drift.EpisodeQuery) -> Response:
    episodes = (await drift.list_episodes(site, query)).episodes
    narrow = query.version or query.tool or query.signal
    if episodes and (narrow or (query.agent and sum(not episode.ended for episode in episodes) == 1)):
        return RedirectResponse(url(f"/drift/{episodes[0].id}"), 303)
    baselines = _matching(await site.drift.baselines(), query.agent, query.environment)
    shifts = [shift for baseline in baselines for shift in baseline.shifts]
    shifts.sort(key=lambda shift: (not shift.ended, shift.began), reverse=True)
    filtered = bool(narrow or query.agent or query.environment)
    return page(request, "drift", episodes=episodes, shifts=shifts, baselines=baselines, filtered=filtered)


@route("GET", "/drift/{id}")
async def episode_page(site: Site, request: Request, id: str) -> Response:
    episode, baselines = await drift.get_episode(site, id), await site.drift.baselines()
    before, after = [await site.history.get_many(ids) for ids in (episode.examples_before, episode.examples_after)]
    if before and after:
        pair = max(product(before, after), key=lambda pair: _likeness(pair, episode.tool))
        before, after = (sorted(side, key=lambda run: run not in pair) for side in (before, after))
    names = scope(episode, baselines)
    # The link's period is fixed, so that it lists exactly the runs that are counted here.
    period = {"since": episode.began, "until": episode.ended or timestamp(await site.database.now())}
    explanation, comparison = await explain(site.history, episode, baselines), None
    if explanation.version_before != names["version"]:
        comparison = await site.drift.compare(
            episode.agent,
            baseline=explanation.version_before,
            candidate=names["version"],
            environment=names.get("environment"),
        )
    own = (item for item in baselines if (item.agent, item.environment) == (episode.agent, episode.environment))
    return page(
        request,
        "episode",
        episode=episode,
        before=before,
        after=after,
        scope=names,
        period=period,
        stored_runs=await site.history.count(await select(site, structs.replace(Filter(), **names, **period))),
        explanation=explanation,
        comparison=comparison,
        shifts=[shift for item in own for shift in item.shifts if _overlap(shift.began, shift.ended, period)],
    )


@route("GET", "/compare")
async def compare_page(site: Site, request: Request, query: CompareForm) -> Response:
    baselines = await site.drift.baselines()
    own = _matching(baselines, query.agent, query.environment)
    chosen = next((item for item in own if len(item.versions) > 1), own[0] if own else None)
    agent = query.agent or (chosen.agent if chosen else None)
    versions = [version or "unknown" for version in chosen.versions] if chosen else []
    candidate = query.candidate or next((version for version in versions if version != query.baseline), None)
    older = versions[versions.index(candidate) + 1 :] if candidate in versions else []
    baseline = query.baseline or next((version for version in (*older, *versions) if version != candidate), None)
    comparison = None
    if agent and baseline and candidate and baseline != candidate:
        comparison = await site.drift.compare(
            agent, baseline=baseline, candidate=candidate, environment=query.environment, tolerance=query.tolerance
        )
    given = structs.replace(query, agent=agent, baseline=baseline, candidate=candidate)
    suggestions = {
        "agent": list(dict.fromkeys(item.agent for item in baselines)),
        "environment": [item.environment for item in baselines if item.agent == agent and item.environment],
        "baseline": versions,
        "candidate": versions,
    }
    return page(request, "compare", comparison=comparison, given=structs.asdict(given), suggestions=suggestions)


def _matching(baselines: Sequence[Readiness], agent: str | None, environment: str | None) -> list[Readiness]:
    return [
        item
        for item in baselines
        if (not agent or spellings(agent) & spellings(item.agent))
        and (not environment or spellings(environment) & spellings(item.environment or "unknown"))
    ]


def _overlap(began: str, ended: str | None, period: dict[str, str]) -> bool:
    return began < period["until"] and (not ended or ended > period["since"])


def _likeness(pair: Sequence[Trajectory], changed_tool: str) -> float:
    """Two runs that were asked the same, and otherwise did the same, show a change best."""
    tools = [{call.tool for call in run.calls} - {changed_tool} for run in pair]
    words = [set(" ".join(run.user_messages[:1])[:1000].split()) for run in pair]
    return sum(len(left & right) / (len(left | right) or 1) for left, right in (tools, words))
