"""Confirming and dismissing faults, and taking that back."""

from typing import Annotated, Literal

from msgspec import Meta, structs

from monitor.errors import Conflict, InputError
from monitor.judge.live.problems import ProblemStore
from monitor.review.decisions import GroupResult
from monitor.trajectory import Decision, Record, Review, timestamp
from monitor.web.api.authors import Authored, Note
from monitor.web.api.runs import Count
from monitor.web.filters import Filter, faults_in_group, parse_time, select
from monitor.web.routing import Router
from monitor.web.site import Site, no_such_run
from monitor.web.words import counted

route = Router("review")

_NONE_WAITS = "None of these runs waits here any more. The judge may have moved them to another problem."


class NewReview(Authored, kw_only=True):
    decision: Annotated[Literal[Decision, "waiting"] | None, Meta(description="`waiting` undoes a decision.")] = None
    causes: Annotated[tuple[str, ...], Meta(description="The ids of the faults' causes. Default: every fault.")] = ()
    replaces: Annotated[
        tuple[str, ...] | None,
        Meta(description="The `at` of each decision that you have seen. If given, any other in the way is a 409."),
    ] = None
    note: Note | None = None


class Resolution(Authored, kw_only=True):
    decision: Decision
    seen: Annotated[
        str | None,
        Meta(description="When you looked at the group. It is a 409 if it has since been decided in full, or merged."),
    ] = None
    note: Note | None = None


class Resolved(Record):
    """`count` runs were decided, by the decision `at`. `message` also tells of runs that a colleague decided first."""

    count: int
    at: str
    message: str


class Reviews(Record):
    reviews: list[Review]


@route("POST", "/trajectories/{id}/reviews")
async def review_trajectory(site: Site, who: str, id: str, body: NewReview) -> Review:
    """Confirm or dismiss a run's faults, put them back to waiting, or add a note

    Earlier reviews are kept, and so is the run. A fault that is found later waits for its own decision.
    """
    review = await _review(site, None if body.decision == "waiting" else body.decision, body.note, body.author(who))
    if body.decision:
        recorded = await site.decisions.decide(id, structs.replace(review, causes=body.causes), body.replaces)
    elif review.note:
        recorded = review if await site.decisions.add_note(id, review) else None
    else:
        raise InputError("Give a decision (confirmed, dismissed or waiting), a note, or both.")
    if recorded is None:
        raise no_such_run()
    return recorded


@route("GET", "/trajectories/{id}/reviews")
async def list_reviews(site: Site, id: str) -> Reviews:
    """List a run's reviews, oldest first"""
    if (stored := await site.history.read(id)) is None:
        raise no_such_run()
    return Reviews(stored.reviews())


@route("POST", "/queue/{cause}/resolve")
async def resolve_group(site: Site, who: str, cause: str, query: Filter, body: Resolution) -> Resolved:
    """Decide this fault in every run that waits with it and passes the filters

    `cause` may also be a problem's id. Then `tool`, `check` and `criterion` also choose among that problem's faults.
    Faults that were flagged after `seen`, or else after `until`, go on waiting. So do the runs' other faults.
    """
    review, now = await _review(site, body.decision, body.note, body.author(who)), await site.database.now()
    # The runs that a colleague has just decided no longer wait, but must be found to be reported.
    selection = await select(site, structs.replace(query, state=None) if query.state == "waiting" else query)
    group = await faults_in_group(site, cause, query, selection)
    seen = parse_time("seen", body.seen, now) or selection.until or now
    if body.seen:
        await _refuse_if_merged_since(site, cause, seen)
    result = await site.decisions.decide_group(group, selection, review, min(seen, now))
    if body.seen and not result.decided:
        raise Conflict(_preempted(result) or _NONE_WAITS)
    said = [f"{body.decision.capitalize()} this fault in {counted(result.decided, 'run')}."]
    if result.still_waiting:
        said.append(f"Another fault still waits in {result.still_waiting:,} of them.")
    return Resolved(result.decided, review.at, " ".join([*said, _preempted(result)]).strip())


@route("POST", "/decisions/{at}/undo")
async def undo_decision(site: Site, who: str, at: str, body: Authored) -> Count:
    """Put back to waiting every fault on which the decision with this `at` still stands

    The count is of runs. To undo a decision on a run that nothing flagged, post `waiting` to that run's reviews.
    """
    decided_at = timestamp(parse_time("at", at, await site.database.now()) or 0)
    if not (count := await site.decisions.undo(decided_at, await _review(site, None, None, body.author(who)))):
        raise Conflict("No flagged run has that decision now. It may have been undone or replaced.")
    return Count(count)


async def _review(site: Site, decision: Decision | None, note: str | None, by: str) -> Review:
    return Review(decision=decision, note=(note or "").strip() or None, by=by, at=timestamp(await site.database.now()))


async def _refuse_if_merged_since(site: Site, id: str, seen: float) -> None:
    """The decision would also cover the other problem's runs, which the reviewer has not seen."""
    known = await ProblemStore(site.database).read()
    for merged in (known.by_id[member] for member in known.members(id)[1:]):
        if (merged.changed_at or "") > timestamp(seen):
            raise Conflict(f"{merged.changed_by} merged this problem with another after you opened it.")


def _preempted(result: GroupResult) -> str:
    return " ".join(
        f"{by} had already {decision} {counted(runs, 'run')}."
        for (by, decision), runs in result.preempted.most_common()
    )
