"""The list of problems, a problem's page, and the page of one of its causes."""

from msgspec import structs
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from monitor.history import facet, spellings
from monitor.judge.live.budget import Budget
from monitor.judge.live.jobs import Jobs
from monitor.judge.live.problems import ProblemStore
from monitor.judge.live.suggestions import Suggestions
from monitor.trajectory import timestamp
from monitor.web.api import drift, problems, review, runs
from monitor.web.filter_form import suggest_names, without_overflow
from monitor.web.filters import Filter, select
from monitor.web.listing import list_runs
from monitor.web.render import page, url
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("pages", prefix="")


@route("GET", "/queue")
async def problems_page(site: Site, request: Request, query: problems.ProblemQuery) -> Response:
    found = await problems.list_problems(site, query := await without_overflow(site, query))
    return page(
        request,
        "problems",
        found=found,
        showing=query.status,
        given=query.given(),
        suggestions=await suggest_names(site, {tool for problem in found.problems for tool in problem.tools}),
        has_judge=bool(site.settings.judge_model),
        budget=await Budget(site.database, site.settings).state(),
        paused=(await Jobs(site.database).state()).paused,
    )


@route("GET", "/queue/{cause}")
async def problem_page(site: Site, request: Request, cause: str, query: runs.ListQuery) -> Response:
    """The id is a problem's, or that of a cause: one check on one tool, or one criterion."""
    now, query = timestamp(await site.database.now()), structs.replace(query, cause=None, problem=None)
    if not (problem := await problems.find(site, cause, query)):
        return await _cause_page(site, request, structs.replace(query, cause=cause), now)
    if problem.id != cause:
        return RedirectResponse(url(f"/queue/{problem.id}", query.given()), 303)
    query = structs.replace(query, **{"cause" if problem.waiting else "problem": problem.id})
    known = await ProblemStore(site.database).read()
    return page(
        request,
        "problem",
        problem=problem,
        record=known.by_id.get(problem.id),
        merged=[known.by_id[member] for member in known.members(problem.id)[1:]],
        suggestion=await Suggestions(site.database).get(problem.id),
        found=await list_runs(site, await select(site, query), query.limit, query.cursor),
        given=query.given(),
        now=now,
        has_judge=bool(site.settings.judge_model),
    )


@route("GET", "/queue/{id}/merge")
async def merge_page(site: Site, request: Request, id: str) -> Response:
    problem = (await problems.get_problem(site, id, Filter())).problem
    found = await problems.list_problems(site, problems.ProblemQuery(agent=problem.agent, status="any", limit=200))
    others = [other for other in found.problems if other.id != problem.id and other.source != "ungrouped"]
    return page(request, "merge", problem=problem, others=others)


async def _cause_page(site: Site, request: Request, query: runs.ListQuery, now: str) -> Response:
    filters = {name: getattr(query, name) for name in query.given()}
    found = await list_runs(site, await select(site, query), query.limit, query.cursor)
    queue = await review.get_queue(site, review.QueueQuery(**filters))
    if not queue.groups:
        return RedirectResponse(url("/queue", query.given(), cause=None), 303)
    group, given = queue.groups[0], query.given()
    versions = {} if query.version else await _by_version(site, query, group.cause.agent)
    return page(request, "group", found=found, given=given, group=group, versions=versions, now=now)


async def _by_version(site: Site, query: Filter, agent: str) -> dict[str, int]:
    baselines = (await drift.list_baselines(site)).baselines
    versions = [
        version or "unknown" for each in baselines if each.agent in spellings(agent) for version in each.versions
    ]
    selection = await select(site, query)
    counts = [await site.history.count(selection.within(facet("version", version))) for version in versions]
    return {version: count for version, count in zip(versions, counts, strict=True) if count}
