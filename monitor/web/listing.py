"""A page of a list of runs, with the way to the pages on either side."""

from functools import partial

from monitor.history import Selection, queries
from monitor.trajectory import Record, Trajectory, timestamp
from monitor.web.filters import from_cursor
from monitor.web.site import Site


class Listing(Record):
    trajectories: list[Trajectory]
    stored: list[str]  # When each run was stored, which is the time that lists filter and sort on.
    next: str | None  # The cursor of the older page.
    previous: str | None  # The cursor of the newer page. That of the first page is empty.


async def list_runs(site: Site, selection: Selection, limit: int, cursor: str | None = None) -> Listing:
    after = from_cursor(cursor) if cursor else None
    found, last = await site.history.page(selection, limit=limit, after=after)
    return Listing(
        [stored.trajectory() for stored in found],
        [timestamp(stored.at / 1e6) for stored in found],
        None if last is None else str(last),
        None if after is None else await _previous_cursor(site, selection, limit, after),
    )


async def _previous_cursor(site: Site, selection: Selection, limit: int, after: int) -> str:
    """The newer page ends with the run `after`, so its cursor is the run that is `limit` places newer than that."""
    keys = partial(queries.keys, selection=selection, limit=limit + 1, after=after - 1, oldest_first=True)
    newer = await site.history.query(keys)
    return str(newer[limit]) if newer[limit:] else ""
