"""The filters that the lists, the queue and the export share."""

import math
import re
from datetime import UTC, datetime
from typing import Annotated, Literal

import sqlalchemy
from msgspec import Meta, structs
from sqlalchemy import ColumnElement, and_, or_

from monitor.errors import InputError
from monitor.history import CLEAN, FLAGGED, LABELLED, UNLABELLED, Selection, facet, queries, spellings, tables
from monitor.history.facets import split
from monitor.judge.live.problems import ProblemStore
from monitor.store.lookup import LOOKUPS
from monitor.trajectory import Decision, Record, timestamp
from monitor.web.site import Site

_WHEN = "When the run was stored: RFC 3339 (UTC unless it says), or a time ago such as 30m, 6h or 7d."
_AGO = re.compile(r"(\d{1,6})([smhdw])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_CURSOR = re.compile(r"([0-9]{1,16})(-.*)?")
_NAMES = ("agent", "version", "environment", "tool", "check", "undecided", "criterion", "gap", "decision", "feedback")
_fault = tables.faults.c


class Filter(Record, kw_only=True):
    q: Annotated[
        Annotated[str, Meta(max_length=500)] | None,
        Meta(description="Runs with all these whole words in their messages, arguments, errors, findings or notes."),
    ] = None
    agent: str | None = None
    version: Annotated[str | None, Meta(description="`unknown` for runs that name none.")] = None
    environment: str | None = None
    attribute: Annotated[str | None, Meta(description="KEY=VALUE: runs with this attribute.")] = None
    tool: Annotated[str | None, Meta(description="Runs that call it.")] = None
    check: Annotated[str | None, Meta(description="Runs with a finding of this check or rule.")] = None
    undecided: Annotated[str | None, Meta(description="Runs on which this check or rule was undecided.")] = None
    criterion: Annotated[str | None, Meta(description="Runs that failed it.")] = None
    gap: Annotated[str | None, Meta(description="Runs with this kind of gap.")] = None
    feedback: Annotated[
        str | None, Meta(description="Runs with this feedback: NAME, NAME=true, NAME=false, or `false` under any name.")
    ] = None
    flagged: bool | None = None
    state: Annotated[
        Literal["waiting", "reviewed", "judged"] | None,
        Meta(description="Runs that wait in the queue, that have a review, or that have verdicts."),
    ] = None
    decision: Annotated[
        Decision | None, Meta(description="A run is confirmed once any of its faults is, and dismissed once all are.")
    ] = None
    labelled: Annotated[bool | None, Meta(description="Whether a reviewer has answered a rubric's criteria.")] = None
    cause: Annotated[str | None, Meta(description="Runs that wait for a decision on this cause or problem.")] = None
    problem: Annotated[str | None, Meta(description="Runs that have this problem, unless it was dismissed.")] = None
    task: str | None = None
    trace_id: str | None = None
    conversation_id: str | None = None
    user_id: str | None = None
    since: Annotated[str | None, Meta(description=_WHEN)] = None
    until: Annotated[str | None, Meta(description=_WHEN)] = None

    def given(self) -> dict[str, str]:
        """As query parameters."""
        values = {item.name: getattr(self, item.name) for item in structs.fields(Filter)}
        return {name: str(v).lower() if isinstance(v, bool) else v for name, v in values.items() if v is not None}


async def select(site: Site, query: Filter) -> Selection:
    given = query.given()
    facets: list[str | tuple[str, ...]] = [_name_facet(kind, given[kind]) for kind in _NAMES if kind in given]
    if query.flagged is not None:
        facets.append(FLAGGED if query.flagged else CLEAN)
    if query.labelled is not None:
        facets.append(LABELLED if query.labelled else UNLABELLED)
    if query.state:
        facets.append(query.state)
    for kind in sorted(given.keys() & {"cause", "problem"}):
        facets.append(tuple(facet(kind, member) for member in await members(site, given[kind], kind)))
    words: tuple[str, ...] = ()
    if given.keys() & {*LOOKUPS, "attribute", "q"}:  # What is typed here may be stored as a placeholder.
        forms = await site.lookup.forms()
        facets += [tuple(facet(kind, form) for form in forms(kind, given[kind])) for kind in LOOKUPS if kind in given]
        if query.attribute:
            key, value = _attribute(query.attribute)
            facets.append(tuple(facet("attribute", f"{key}={form}") for form in forms("attribute", value)))
        if query.q and query.q.strip():
            words = tuple(forms("text", _searchable(query.q)))
    now = await site.database.now() if query.since or query.until else math.nan
    since, until = parse_time("since", query.since, now), parse_time("until", query.until, now)
    selection = Selection(tuple(facets), since, until, words)
    if query.cause and (query.tool or query.check or query.criterion):
        return await _waiting_with(site, await faults_in_group(site, query.cause, query, selection), selection)
    return selection


async def fault_conditions(site: Site, query: Filter, selection: Selection) -> list[ColumnElement[bool]]:
    """The filters that choose among a run's faults: `check`, `criterion`, and `tool` for a fault that has a tool."""
    given = {name: value.replace("\0", "\ufffd") for name, value in query.given().items()}  # As history stores it.
    conditions: list[ColumnElement[bool]] = [
        _fault[name].in_({given[name], given[name].strip()}) for name in ("check", "criterion") if name in given
    ]
    if query.tool:  # A link from an alert may hold a clipped name. Any selected run has the whole one.
        newest, _ = await site.history.page(selection, limit=1)
        called = {call.tool for stored in newest for call in stored.record.calls if query.tool in spellings(call.tool)}
        names = {name.replace("\0", "\ufffd") for name in (query.tool, query.tool.strip(), *called)}
        conditions.append(or_(_fault.tool.is_(None), _fault.tool.in_(names)))
    return conditions


async def faults_in_group(site: Site, id: str, query: Filter, selection: Selection) -> ColumnElement[bool]:
    """The faults of the cause with this id, or those of the problem with this id that the filters choose."""
    of_problem = _fault.problem.in_(await members(site, id))
    return or_(_fault.cause == id, and_(of_problem, *await fault_conditions(site, query, selection)))


async def _waiting_with(site: Site, wanted: ColumnElement[bool], selection: Selection) -> Selection:
    """Narrows a selection to the runs that wait under the cause of a wanted fault."""
    waits = wanted, _fault.decision.is_(None), *queries.in_range(_fault.at, selection)
    distinct = sqlalchemy.select(_fault.cause).where(*waits).distinct()
    causes = await site.history.query(lambda connection: connection.scalars(distinct).all())
    return selection.within(tuple(facet("cause", cause) for cause in causes or [""]))  # No run has the cause "".


async def members(site: Site, id: str, parameter: str = "cause") -> list[str]:
    """A cause's or a problem's id, with those of the problems that were merged with it."""
    if not re.fullmatch(r"[0-9a-f]{20}", id):
        raise InputError(f"`{parameter}` is not the id of a group or a problem. The Problems page lists them.")
    return (await ProblemStore(site.database).read()).members(id)


def from_cursor(cursor: str) -> int:
    if not (parts := _CURSOR.fullmatch(cursor)):
        raise InputError("`cursor` is not valid. Pass the `next` of the previous page, unchanged.")
    return int(parts[1])


def fix_times(given: dict[str, str], now: str) -> dict[str, str]:
    """The same filter with its period fixed as it is at `now`, so that a link selects the same runs later."""
    moment = datetime.fromisoformat(now).timestamp()
    since, until = (parse_time(name, given.get(name), moment) for name in ("since", "until"))
    period = {"until": now if until is None or until > moment else timestamp(until)}
    return given | period | ({} if since is None else {"since": timestamp(since)})


def _name_facet(kind: str, name: str) -> str | tuple[str, ...]:
    """Matches the name with or without surrounding spaces, which a pasted name often has and a stored one may."""
    return facet(kind, name) if name == name.strip() else (facet(kind, name), facet(kind, name.strip()))


def _attribute(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"`attribute` is {text!r}. Give KEY=VALUE, such as tenant=acme.")
    return key.strip(), value


def _searchable(text: str) -> str:
    if not split(text):
        raise InputError(f"`q` is {text!r}, which has no letter or digit. The search finds whole words.")
    return text


def parse_time(name: str, text: str | None, now: float) -> float | None:
    if text is None:
        return None
    if ago := _AGO.fullmatch(text.strip()):
        return now - int(ago[1]) * _UNIT_SECONDS[ago[2]]
    try:
        # An unescaped + in a URL arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text.strip()))
    except ValueError as error:
        raise InputError(
            f"`{name}` is {text!r}. Give a time such as 2026-01-31T09:00:00Z, or 30m, 6h or 7d."
        ) from error
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
