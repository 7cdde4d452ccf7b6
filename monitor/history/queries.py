"""Finds and counts the runs of a selection. These functions block; `History` calls them in its threads."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, func, select, true

from monitor.history import rows
from monitor.history.facets import Selection
from monitor.history.index import index_for
from monitor.history.index.terms import key_of, wanted_words
from monitor.history.tables import runs
from monitor.store.runs import Stored

BATCH = 200
_READ_IN_ORDER = 20_000


def matching(dialect: str, selection: Selection) -> Select[Any]:
    """Selects `at`, the key of each selected run."""
    found = index_for(dialect).matching(selection) if _is_indexed(selection) else select(runs.c.at)
    return found.where(*in_range(key_of(found), selection))


def in_range(at: ColumnElement[int], selection: Selection) -> list[ColumnElement[bool]]:
    since = [] if selection.since is None else [at >= round(selection.since * 1e6)]
    return since + ([] if selection.until is None else [at < round(selection.until * 1e6)])


def count(connection: Connection, selection: Selection, most: int | None = None) -> int:
    found = matching(connection.dialect.name, selection).limit(most)
    return connection.execute(select(func.count()).select_from(found.subquery())).scalar_one()


def keys(
    connection: Connection, selection: Selection, limit: int | None, after: int | None, *, oldest_first: bool = False
) -> list[int]:
    """Newest first, unless asked otherwise, and from beyond the key `after`."""

    def beyond(at: ColumnElement[int], key: int | None) -> ColumnElement[bool]:
        return true() if key is None else at > key if oldest_first else at < key

    def ordered(found: Select[Any], at: ColumnElement[int], most: int | None) -> list[int]:
        return list(connection.scalars(found.order_by(at if oldest_first else at.desc()).limit(most)))

    at = key_of(found := matching(connection.dialect.name, selection))
    found = found.where(beyond(at, after))
    if connection.dialect.name == "sqlite" or limit is None or not _is_indexed(selection):
        return ordered(found, at, limit)
    # PostgreSQL takes a term that it has never seen for a common one, and would read every run in order to find it.
    # So it may read only the nearest runs in order. For the rest, `at + 0` leaves it no way but the inverted index.
    every = select(runs.c.at).where(*in_range(runs.c.at, selection), beyond(runs.c.at, after))
    if not (edge := ordered(every.offset(_READ_IN_ORDER), runs.c.at, 1)):
        return ordered(found, at, limit)
    near = ordered(found.where(~beyond(at, edge[0])), at, limit)
    return near + (ordered(found.where(beyond(at, edge[0])), at + 0, limit - len(near)) if len(near) < limit else [])


def ids(connection: Connection, selection: Selection, limit: int | None = None, after: int | None = None) -> list[str]:
    found, run_ids = keys(connection, selection, limit, after), list[str]()
    for start in range(0, len(found), BATCH):
        batch = runs.c.at.in_(found[start : start + BATCH])
        run_ids += connection.scalars(select(runs.c.id).where(batch).order_by(runs.c.at.desc()))
    return run_ids


def page(
    connection: Connection, selection: Selection, limit: int, after: int | None = None, *, oldest_first: bool = False
) -> tuple[list[Stored], int | None]:
    """Runs, and the key after which the next page starts, if there is one."""
    found = keys(connection, selection, limit + 1, after, oldest_first=oldest_first)
    stored = rows.read(connection, runs.c.at.in_(found[:limit]))
    return stored[::-1] if oldest_first else stored, found[limit - 1] if found[limit:] else None


def scan(connection: Connection, selection: Selection) -> Iterator[Stored]:
    """Every selected run, newest first."""
    batch, after = page(connection, selection, BATCH)
    yield from batch
    while after is not None:
        batch, after = page(connection, selection, BATCH, after)
        yield from batch


def _is_indexed(selection: Selection) -> bool:
    return bool(selection.facets or wanted_words(selection))
