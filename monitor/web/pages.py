"""The pages. Each gathers what the API's functions return, and hands it to a template."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import TypeVar

from msgspec import structs
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from monitor import faults
from monitor.drift.episode import Episode
from monitor.history import WAITING, Selection, facet, spellings
from monitor.metrics.labels import OTHER
from monitor.review import paths
from monitor.scoring import CHECKS
from monitor.trajectory import Record, Trajectory, timestamp
from monitor.web.api import drift, judging, overview, review, runs
from monitor.web.filters import Filter, fix_times, select
from monitor.web.listing import list_runs
from monitor.web.render import page, url
from monitor.web.routing import Router
from monitor.web.site import Site, no_such_run
from monitor.web.words import counted

route = Router("pages", prefix="")
_MOST_COUNTED = 10_000
_Query = TypeVar("_Query", bound=Record)


class Trail(Filter, kw_only=True):
    """The list from which a run was opened, and so where "next" leads. With nothing given, that is the queue."""

    list: str | None = None

    @property
    def parameters(self) -> dict[str, str]:
        return self.given() or ({"list": self.list} if self.list else {})

    @property
    def origin(self) -> str:
        if self.cause:
            return url(f"/queue/{self.cause}", self.given(), cause=None)
        return url("/runs" if self.parameters else "/queue", self.given())


class FindQuery(Record):
    id: str = ""


@route("GET", "/")
async def overview_page(site: Site, request: Request, query: overview.OverviewQuery) -> Response:
    found = await overview.get_overview(site, query := await _without_overflow(site, query))
    endpoint = f"{'https' if site.settings.tls_cert else 'http'}://{request.url.hostname}:{site.settings.http_port}"
    needs_token = bool(site.settings.otlp_token)
    return page(request, "overview", overview=found, query=query, endpoint=endpoint, needs_token=needs_token)


@route("GET", "/queue")
async def queue_page(site: Site, request: Request, query: review.QueueQuery) -> Response:
    queue = await review.get_queue(site, query := await _without_overflow(site, query))
    suggestions = await _suggestions(site, {group.cause.tool for group in queue.groups})
    return page(request, "queue", queue=queue, given=query.given(), suggestions=suggestions)


@route("GET", "/queue/{cause}")
async def group_page(site: Site, request: Request, cause: str, query: runs.ListQuery) -> Response:
    now, query = timestamp(await site.database.now()), structs.replace(query, cause=cause)
    filters = {name: getattr(query, name) for name in query.given()}
    found = await list_runs(site, await select(site, query), query.limit, query.cursor)
    queue = await review.get_queue(site, review.QueueQuery(**filters))
    if not queue.groups:
        return RedirectResponse(url("/queue", query.given(), cause=None), 303)
    group, given = queue.groups[0], query.given()
    versions = {} if query.version else await _by_version(site, query, group.cause.agent)
    return page(request, "group", found=found, given=given, group=group, versions=versions, now=now)


@route("GET", "/runs")
async def runs_page(site: Site, request: Request, query: runs.ListQuery) -> Response:
    query, now = await _without_overflow(site, query), timestamp(await site.database.now())
    # The export's link carries the same fixed period, so it gives the runs that are counted here.
    selection = await select(site, structs.replace(query, **fix_times(query.given(), now)))
    found = await list_runs(site, selection, query.limit, query.cursor)
    count = await site.history.count(selection, most=_MOST_COUNTED + 1)
    total = f"Over {_MOST_COUNTED:,} runs" if count == _MOST_COUNTED + 1 else counted(count, "run")
    suggestions = await _suggestions(site, {call.tool for run in found.trajectories for call in run.calls})
    return page(
        request,
        "runs",
        found=found,
        total=total,
        given=query.given(),
        now=now,
        suggestions=suggestions,
        settings=site.settings,
    )


@route("GET", "/find")
async def find(site: Site, request: Request, query: FindQuery) -> Response:
    """The search box: an id of any kind, or else words."""
    if not (text := query.id.strip()):
        return RedirectResponse("/runs", 303)
    if await site.history.read(text):
        return RedirectResponse(url(f"/trajectories/{text}"), 303)
    found = {}
    for kind in ("trace_id", "conversation_id", "user_id"):
        listing = await list_runs(site, await select(site, structs.replace(Filter(), **{kind: text})), limit=10)
        if listing.trajectories:
            found[kind] = listing
    if len(found) > 1:
        return page(request, "found", text=text, found=found)
    if "conversation_id" in found:
        return RedirectResponse(url("/conversation", id=text), 303)
    for kind, listing in found.items():
        first, *others = listing.trajectories
        return RedirectResponse(url("/runs" if others else f"/trajectories/{first.id}", {kind: text}), 303)
    return RedirectResponse(url("/runs", q=text), 303)


@route("GET", "/trajectories/{id}")
async def run_page(site: Site, request: Request, id: str, query: Trail) -> Response:
    if (stored := await site.history.read(id)) is None:
        raise no_such_run()
    run = stored.trajectory()
    return page(
        request,
        "run",
        run=run,
        reviews=stored.reviews(),
        waiting=[cause.id for cause in faults.waiting(run)],
        reach=await site.decisions.reach([each.at for each in run.decisions.values()]),
        labels=(await judging.list_labels(site, id)).labels,
        accepted=next((path for path in await site.paths.of_task(run.task) if path.trajectory_id == id), None),
        path_effect=paths.effect(run, site.rubrics.current),
        rubrics=[rubric.name for rubric in judging.asking(site, run)],
        has_judge=bool(site.settings.judge_model),
        trace_url=site.settings.trace_url,
        back=query.origin if query.parameters or run.flagged else "/runs",
        following=url(f"/trajectories/{id}/next", query.parameters),
    )


@route("GET", "/paths")
async def paths_page(site: Site, request: Request, query: review.PathQuery) -> Response:
    return page(request, "paths", paths=(await review.list_paths(site, query)).paths, task=query.task)


@route("GET", "/trajectories/{id}/next")
async def next_run(site: Site, id: str, query: Trail) -> Response:
    """Looked up when it is asked for, so that it skips what a colleague has decided meanwhile."""
    selection, present = await select(site, query), await site.history.read(id)
    if not query.parameters:
        selection = selection.within(WAITING)
    following = await site.history.ids(selection, limit=1, after=present.at if present else None)
    if not following and not query.parameters:  # The run may have been opened from anywhere in the queue.
        following = [run_id for run_id in await site.history.ids(selection, limit=2) if run_id != id]
    return RedirectResponse(url(f"/trajectories/{following[0]}", query.parameters) if following else query.origin, 303)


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


async def _without_overflow(site: Site, query: _Query) -> _Query:
    """In a link from an alert or a dashboard, `other` stands for the names that found no place in the metrics."""
    for kind in ("agent", "version", "tool"):
        if getattr(query, kind, None) == OTHER and not await site.history.ids(
            Selection((facet(kind, OTHER),)), limit=1
        ):
            query = structs.replace(query, **{kind: None})
    return query


async def _by_version(site: Site, query: Filter, agent: str) -> dict[str, int]:
    baselines = (await drift.list_baselines(site)).baselines
    versions = [
        version or "unknown" for each in baselines if each.agent in spellings(agent) for version in each.versions
    ]
    selection = await select(site, query)
    counts = [await site.history.count(selection.within(facet("version", version))) for version in versions]
    return {version: count for version, count in zip(versions, counts, strict=True) if count}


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


async def _suggestions(site: Site, tools: set[str | None]) -> dict[str, list[str]]:
    rubrics, baselines = site.rubrics.current, await site.drift.baselines()
    names: dict[str, Iterable[str | None]] = {
        "agent": {readiness.agent for readiness in baselines},
        "version": {version for readiness in baselines for version in readiness.versions},
        "tool": tools,
        "check": {*CHECKS, "reference", *(rule.name for rubric in rubrics for rule in rubric.rules)},
        "criterion": {criterion.name for rubric in rubrics for criterion in rubric.criteria},
    }
    return {kind: sorted(name for name in found if name and len(name) < 100)[:100] for kind, found in names.items()}
