"""The review queue, and accepted paths."""

from typing import Annotated

from msgspec import Meta, structs
from starlette.exceptions import HTTPException

from monitor.faults import Cause, cause_of
from monitor.history import spellings
from monitor.review.groups import Group
from monitor.review.paths import AcceptedPath
from monitor.store.runs import Stored
from monitor.trajectory import Record, Trajectory, timestamp
from monitor.web.api.authors import Authored
from monitor.web.api.runs import Count
from monitor.web.filters import Filter, select
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("review")


class QueueQuery(Filter, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000, description="The most groups to list.")] = 50


class QueueGroup(Record, kw_only=True):
    """The waiting runs with one cause. `/trajectories?cause=ID` lists them."""

    id: str
    cause: Cause
    waiting: int
    latest_id: str
    latest_at: str
    example: str
    scripted: bool


class Queue(Record):
    """`waiting` counts each run once, though it may be in several groups. `more` groups were left out."""

    groups: list[QueueGroup]
    waiting: int
    more: int


class PathQuery(Record):
    task: str | None = None


class Paths(Record):
    paths: list[AcceptedPath]


@route("GET", "/queue")
async def get_queue(site: Site, query: QueueQuery) -> Queue:
    """List the flagged runs that wait for a decision, grouped by cause

    The largest group comes first. `tool`, `check` and `criterion` leave out the groups of other causes too.
    """

    def wanted(cause: Cause) -> bool:
        return (
            _is_named(cause.agent, query.agent)
            and query.cause in (None, cause.id)
            and _is_named(cause.check, query.check)
            and _is_named(cause.criterion, query.criterion)
            and (cause.tool is None or _is_named(cause.tool, query.tool))
        )

    # A cause implies its agent, check and criterion, so the runs need not be filtered by those.
    selection = await select(site, structs.replace(query, agent=None, check=None, criterion=None, cause=None))
    groups = await site.groups.waiting(selection, wanted)
    shown = groups[: query.limit]
    latest = await site.groups.latest(shown)
    rows = [_row(group, latest[group.latest]) for group in shown if group.latest in latest]
    return Queue(rows, await site.groups.count_runs(selection, groups), len(groups[query.limit :]))


@route("PUT", "/paths/{id}")
async def accept_path(site: Site, who: str, id: str, body: Authored) -> AcceptedPath:
    """Accept the calls of the run with this id as another valid path for its task"""
    await site.history.recall([id])
    return await site.paths.accept(await site.run(id), body.author(who))


@route("DELETE", "/paths/{id}")
async def withdraw_path(site: Site, id: str) -> Count:
    """Withdraw the path of the run with this id"""
    if not await site.paths.withdraw([id]):
        raise HTTPException(404, "This run is not an accepted path.")
    return Count(1)


@route("GET", "/paths")
async def list_paths(site: Site, query: PathQuery) -> Paths:
    """List accepted paths"""
    return Paths(await (site.paths.of_task(query.task) if query.task else site.paths.all()))


def _is_named(name: str | None, asked: str | None) -> bool:
    return asked is None or (name is not None and bool({asked, asked.strip()} & spellings(name)))


def _row(group: Group, latest: Stored) -> QueueGroup:
    example, scripted = _example(run := latest.trajectory(), group.cause)
    return QueueGroup(
        id=group.cause.id,
        cause=group.cause,
        waiting=group.waiting,
        latest_id=run.id,
        latest_at=timestamp(latest.at / 1e6),
        example=example,
        scripted=scripted,
    )


def _example(run: Trajectory, cause: Cause) -> tuple[str, bool]:
    """What this run says about the cause, and whether the demo's stand-in said it."""
    for verdict in run.verdicts:
        if (verdict.rubric, verdict.criterion) == (cause.rubric, cause.criterion):
            return verdict.reason, verdict.scripted
    return next((finding.message for finding in run.findings if cause_of(run, finding) == cause), ""), False
