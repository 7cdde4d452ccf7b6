"""The review queue, decisions, and accepted paths."""

from typing import Annotated, Literal

from msgspec import Meta, structs
from starlette.exceptions import HTTPException

from monitor.errors import InputError
from monitor.faults import Cause, cause_of
from monitor.history import WAITING, spellings
from monitor.review.paths import AcceptedPath
from monitor.review.reviews import Group
from monitor.store.runs import Stored
from monitor.trajectory import Record, Review, Trajectory, timestamp
from monitor.web.api.authors import Authored, Note
from monitor.web.api.runs import Count
from monitor.web.filters import Filter, cause_facet, select
from monitor.web.routing import Router
from monitor.web.site import Site, no_such_run

route = Router("review")
_Decision = Literal["confirmed", "dismissed"]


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


class NewReview(Authored, kw_only=True):
    decision: _Decision | None = None
    note: Note | None = None


class Resolution(Authored, kw_only=True):
    decision: _Decision
    note: Note | None = None


class History(Record):
    reviews: list[Review]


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
            query.agent in (None, *spellings(cause.agent))
            and query.cause in (None, cause.id)
            and query.check in (None, *(spellings(cause.check) if cause.check else ()))
            and query.criterion in (None, cause.criterion)
            and (cause.tool is None or query.tool in (None, *spellings(cause.tool)))
        )

    # A cause implies its agent, check and criterion, so the runs need not be filtered by those.
    selection = await select(site, structs.replace(query, agent=None, check=None, criterion=None, cause=None))
    groups = await site.reviews.groups(selection, wanted)
    shown = groups[: query.limit]
    latest = await site.reviews.latest(shown)
    rows = [_row(group, latest[group.latest]) for group in shown if group.latest in latest]
    waiting = await site.history.count((await select(site, query)).within(WAITING)) if rows else 0
    return Queue(rows, waiting, len(groups[query.limit :]))


@route("POST", "/queue/{cause}/resolve")
async def resolve_group(site: Site, who: str, cause: str, query: Filter, body: Resolution) -> Count:
    """Decide every run of a group that passes the filters

    Give `until` to leave out runs that came after you looked. A dismissed run that also has another cause goes on
    waiting under that one.
    """
    cause_facet(cause)
    review = await _review(site, body.decision, body.note, body.author(who))
    return Count(await site.reviews.resolve(cause, await select(site, query), review))


@route("POST", "/trajectories/{id}/reviews")
async def review_trajectory(site: Site, who: str, id: str, body: NewReview) -> Review:
    """Confirm or dismiss a run, or add a note

    A decision takes the run out of the queue. Earlier reviews are kept, and so is the run.
    """
    review = await _review(site, body.decision, body.note, body.author(who))
    if not (review.decision or review.note):
        raise InputError("Give a decision (confirmed or dismissed), a note, or both.")
    if not await site.reviews.record(id, review):
        raise no_such_run()
    return review


@route("GET", "/trajectories/{id}/reviews")
async def list_reviews(site: Site, id: str) -> History:
    """List a run's reviews, oldest first"""
    if (stored := await site.history.read(id)) is None:
        raise no_such_run()
    return History(stored.reviews())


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


async def _review(site: Site, decision: _Decision | None, note: str | None, by: str) -> Review:
    return Review(decision=decision, note=(note or "").strip() or None, by=by, at=timestamp(await site.database.now()))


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
