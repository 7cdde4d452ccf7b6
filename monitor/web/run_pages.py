"""The pages that find runs, list them and show one."""

from msgspec import structs
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from monitor import faults
from monitor.history import WAITING
from monitor.review import paths
from monitor.trajectory import Record, Trajectory, timestamp
from monitor.web.api import judging, review, runs
from monitor.web.filter_form import suggest_names, without_overflow
from monitor.web.filters import Filter, fix_times, select
from monitor.web.listing import list_runs
from monitor.web.render import page, url
from monitor.web.routing import Router
from monitor.web.site import Site, no_such_run
from monitor.web.words import counted

route = Router("pages", prefix="")
_MOST_COUNTED = 10_000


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


@route("GET", "/runs")
async def runs_page(site: Site, request: Request, query: runs.ListQuery) -> Response:
    query, now = await without_overflow(site, query), timestamp(await site.database.now())
    # The export's link carries the same fixed period, so it gives the runs that are counted here.
    selection = await select(site, structs.replace(query, **fix_times(query.given(), now)))
    found = await list_runs(site, selection, query.limit, query.cursor)
    count = await site.history.count(selection, most=_MOST_COUNTED + 1)
    total = f"Over {_MOST_COUNTED:,} runs" if count == _MOST_COUNTED + 1 else counted(count, "run")
    suggestions = await suggest_names(site, {call.tool for run in found.trajectories for call in run.calls})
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
        problems=_standing_problems(run),
        reach=await site.decisions.reach([each.at for each in run.decisions.values()]),
        labels=(await judging.list_labels(site, id)).labels,
        accepted=next((path for path in await site.paths.of_task(run.task) if path.trajectory_id == id), None),
        path_effect=paths.effect(run, site.rubrics.current),
        rubrics=[rubric.name for rubric in judging.rubrics_for(site, run)],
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


def _standing_problems(run: Trajectory) -> dict[faults.Cause, str]:
    """A dismissed fault no longer counts towards its problem, which may then have no page."""
    dismissed = {cause for cause, review in run.decisions.items() if review.decision == "dismissed"}
    return {cause: problem for cause, problem in faults.problems_of(run).items() if cause.id not in dismissed}
