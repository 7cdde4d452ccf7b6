"""The pages. Each gathers what the API's functions return, and hands it to a template."""

from collections.abc import Sequence
from itertools import product

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from monitor.drift.episode import Episode
from monitor.trajectory import Trajectory
from monitor.web.api import drift, overview
from monitor.web.filter_form import without_overflow
from monitor.web.render import page, url
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("pages", prefix="")


@route("GET", "/")
async def overview_page(site: Site, request: Request, query: overview.OverviewQuery) -> Response:
    found = await overview.get_overview(site, query := await without_overflow(site, query))
    endpoint = f"{'https' if site.settings.tls_cert else 'http'}://{request.url.hostname}:{site.settings.http_port}"
    needs_token = bool(site.settings.otlp_token)
    return page(request, "overview", overview=found, query=query, endpoint=endpoint, needs_token=needs_token)


@route("GET", "/drift")
async def drift_page(site: Site, request: Request, query: drift.EpisodeQuery) -> Response:
    episodes = (await drift.list_episodes(site, query)).episodes
    narrow = query.version or query.tool or query.signal
    if episodes and (narrow or (query.agent and sum(not episode.ended for episode in episodes) == 1)):
        return RedirectResponse(url(f"/drift/{episodes[0].id}"), 303)
    baselines = (await drift.list_baselines(site)).baselines
    return page(request, "drift", episodes=episodes, baselines=baselines, filtered=bool(narrow or query.agent))


@route("GET", "/drift/{id}")
async def episode_page(site: Site, request: Request, id: str) -> Response:
    episode = await drift.get_episode(site, id)
    before, after = [await site.history.get_many(ids) for ids in (episode.examples_before, episode.examples_after)]
    if before and after:
        pair = max(product(before, after), key=lambda pair: _likeness(pair, episode.tool))
        before, after = (sorted(side, key=lambda run: run not in pair) for side in (before, after))
    comparison, version = None, episode.version or "unknown"
    if (earlier := await _earlier_version(site, episode, before)) is not None:
        query = drift.CompareQuery(agent=episode.agent, baseline=earlier, candidate=version)
        comparison = await drift.compare_versions(site, query)
    return page(request, "episode", episode=episode, before=before, after=after, comparison=comparison)


def _likeness(pair: Sequence[Trajectory], changed_tool: str) -> float:
    """Two runs that were asked the same, and otherwise did the same, show a change best."""
    tools = [{call.tool for call in run.calls} - {changed_tool} for run in pair]
    words = [set(" ".join(run.user_messages[:1])[:1000].split()) for run in pair]
    return sum(len(left & right) / (len(left | right) or 1) for left, right in (tools, words))


async def _earlier_version(site: Site, episode: Episode, examples: list[Trajectory]) -> str | None:
    """The version to set beside the one that drifted: that of the runs from before, or else the latest other one."""
    baselines = (await drift.list_baselines(site)).baselines
    seen = [version for readiness in baselines if readiness.agent == episode.agent for version in readiness.versions]
    versions = [*(run.version for run in examples), *seen]
    return next((version or "unknown" for version in versions if version != episode.version), None)
