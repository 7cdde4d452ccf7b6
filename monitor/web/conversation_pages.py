"""A conversation as one transcript, oldest turn first."""

from datetime import datetime

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from monitor.trajectory import Record, Trajectory
from monitor.web.filters import Filter, from_cursor, select
from monitor.web.render import page
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("pages", prefix="")

_TURNS_ON_A_PAGE = 40
_SHORTEST_PAUSE_SECONDS = 60


class ConversationQuery(Record, kw_only=True):
    id: str
    cursor: str | None = None


@route("GET", "/conversation")
async def conversation_page(site: Site, request: Request, query: ConversationQuery) -> Response:
    selection = await select(site, Filter(conversation_id=query.id))
    after = from_cursor(query.cursor) if query.cursor else None
    found, earlier = await site.history.page(selection, limit=_TURNS_ON_A_PAGE, after=after)
    if not found:
        raise HTTPException(404, "No stored run is of this conversation. Retention may have dropped it.")
    # Turns can be stored out of order, so that order only settles ties.
    turns = sorted((stored.trajectory() for stored in reversed(found)), key=lambda run: run.started or "")
    pauses = [None, *map(_pause, turns, turns[1:])]
    return page(request, "conversation", query=query, turns=list(zip(turns, pauses, strict=True)), earlier=earlier)


def _pause(before: Trajectory, after: Trajectory) -> float | None:
    """The seconds between two turns, if they are worth a mention."""
    if not (before.started and after.started):
        return None
    between = datetime.fromisoformat(after.started) - datetime.fromisoformat(before.started)
    seconds = between.total_seconds() - (before.duration_seconds or 0)
    return seconds if seconds >= _SHORTEST_PAUSE_SECONDS else None
