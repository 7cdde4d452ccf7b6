"""Problems: the things that go wrong, ranked by how much of the traffic has them."""

import asyncio
from functools import partial
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType, structs
from sqlalchemy import ColumnElement, Connection, or_
from starlette.exceptions import HTTPException

from monitor.errors import InputError
from monitor.history import Selection, tables
from monitor.judge.grouping import LONGEST_TITLE
from monitor.judge.live import suggestions
from monitor.judge.live.problems import Problem, ProblemStore, Status
from monitor.judge.live.suggestions import SuggestionRequest, Suggestions, SuggestionState
from monitor.review import occurrences
from monitor.review.ranking import ProblemList, ProblemSummary, Ranking, RecentCounts
from monitor.review.triage import Triage
from monitor.trajectory import Record
from monitor.web.api.authors import Authored
from monitor.web.api.runs import Count
from monitor.web.filters import Filter, fault_conditions, members, select
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("problems")
_fault = tables.faults.c


class ProblemQuery(Filter, kw_only=True):
    status: Literal[Status, "any"] = "open"
    limit: Annotated[int, Meta(ge=1, le=200, description="The most problems to list.")] = 30


class ProblemChange(Authored, kw_only=True):
    title: Annotated[str, Meta(max_length=LONGEST_TITLE)] | None = None
    status: Status | None = None
    merged_into: Annotated[
        str | UnsetType | None, Meta(description="The id of another problem of the same agent. null undoes a merge.")
    ] = UNSET


class ProblemDetail(Record):
    """`merged` are the problems that were merged into it."""

    problem: ProblemSummary
    merged: list[Problem]
    suggestion: SuggestionState | None


@route("GET", "/problems")
async def list_problems(site: Site, query: ProblemQuery) -> ProblemList:
    """List problems, the largest share of traffic first

    `check`, `criterion`, `cause` and `problem` choose among problems. The other filters choose the runs that shares
    are taken of, and `tool` also leaves out the findings on other tools. Dismissed faults do not count.
    """
    selection = await select(site, structs.replace(query, check=None, criterion=None, cause=None, problem=None))
    known, wanted = await ProblemStore(site.database).read(), await _wanted(site, query, selection)
    kept_since = await site.database.now() - site.settings.retention_days * 86400
    counts, waiting = await asyncio.gather(  # Side by side, as these two take most of the time.
        site.history.query(lambda sql: RecentCounts.read(sql, known, selection, wanted, kept_since)),
        site.history.query(lambda sql: occurrences.waiting(sql, selection, wanted, known.merged)),
    )

    def rank(connection: Connection) -> ProblemList:
        ranking = Ranking(connection, known, selection, wanted, counts, waiting)
        return ranking.ranked(None if query.status == "any" else query.status, query.limit)

    return await site.history.query(rank)


@route("GET", "/problems/{id}")
async def get_problem(site: Site, id: str, query: Filter) -> ProblemDetail:
    """Get a problem, or the one that it was merged into"""
    if not (problem := await find(site, id, query)):
        raise _no_such_problem()
    known = await ProblemStore(site.database).read()
    merged = [known.by_id[member] for member in known.members(problem.id)[1:]]
    return ProblemDetail(problem, merged, await Suggestions(site.database).get(problem.id))


@route("PATCH", "/problems/{id}")
async def change_problem(site: Site, who: str, id: str, body: ProblemChange) -> Problem:
    """Rename, merge, mute, resolve or reopen a problem

    A resolved problem reopens when it occurs in a version that first ran after those that had it.
    """
    title = " ".join((body.title or "").split())
    if not (title or body.status or body.merged_into is not UNSET):
        raise InputError("Give a `title`, a `status` (open, muted or resolved), or the problem to merge it into.")
    await members(site, id, "id")
    if body.merged_into:
        await members(site, body.merged_into, "merged_into")
    triage = Triage(site.database, site.history)
    if not (
        changed := await triage.change(
            id, body.author(who), title=title, status=body.status, merged_into=body.merged_into
        )
    ):
        raise _no_such_problem()
    return changed


@route("POST", "/problems/{id}/suggestion")
async def request_suggestion(site: Site, id: str) -> SuggestionState:
    """Ask the judge's model which instruction or tool description is behind a problem that it found

    The answer appears in the problem's `suggestion`. It is a model's suggestion, which no one has tested.
    """
    problem = await _for_the_judge(site, id)
    if not (rubric := next((cause.rubric for cause in problem.causes if cause.rubric), None)):
        raise InputError("The judge has found nothing under this problem, so it has no reasons to work from.")
    request = SuggestionRequest(
        problem=problem.id,
        members=tuple(await members(site, problem.id)),
        title=problem.title,
        rubric=rubric,
        run_ids=tuple(await site.history.recall(problem.examples, seconds=suggestions.WAIT_SECONDS)),
    )
    return await Suggestions(site.database).request(request)


@route("POST", "/problems/{id}/group")
async def group_problem(site: Site, id: str) -> Count:
    """Have the judge's model try again to group the newest 200 runs of an `ungrouped` problem"""
    return Count(await Triage(site.database, site.history).regroup((await _for_the_judge(site, id)).id))


async def find(site: Site, id: str, query: Filter) -> ProblemSummary | None:
    """None if no selected run has it."""
    if not await site.history.query(partial(occurrences.first, members=await members(site, id, "id"))):
        return None
    filters = {name: getattr(query, name) for name in query.given()}
    found = await list_problems(site, structs.replace(ProblemQuery(**filters), problem=id, cause=None, status="any"))
    return next(iter(found.problems), None)


async def _for_the_judge(site: Site, id: str) -> ProblemSummary:
    if not (problem := await find(site, id, Filter())):
        raise _no_such_problem()
    if not site.settings.judge_model:
        raise InputError("This needs a model, and judging is off. Set --judge-model.")
    return problem


async def _wanted(site: Site, query: Filter, selection: Selection) -> list[ColumnElement[bool]]:
    conditions = await fault_conditions(site, query, selection)
    if query.problem:
        conditions.append(_fault.problem.in_(await members(site, query.problem, "problem")))
    if query.cause:
        conditions.append(or_(_fault.cause == query.cause, _fault.problem.in_(await members(site, query.cause))))
    return conditions


def _no_such_problem() -> HTTPException:
    return HTTPException(404, "There is no such problem, or no recent or waiting run has it.")
