"""Finds and counts the runs of a selection. These functions block; `History` calls them in its threads."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, func, select

from monitor.history import rows
from monitor.history.facets import Selection
from monitor.history.index import index_for
from monitor.history.index.terms import key_of, wanted_words
from monitor.history.tables import runs
from monitor.store.runs import Stored

BATCH = 200


def matching(dialect: str, selection: Selection) -> Select[Any]:
    """Selects `at`, the key of each selected run."""
    is_indexed = selection.facets or wanted_words(selection)
    found = index_for(dialect).matching(selection) if is_indexed else select(runs.c.at)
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
    at = key_of(found := matching(connection.dialect.name, selection))
    if after is not None:
        found = found.where(at > after if oldest_first else at < after)
    return list(connection.scalars(found.order_by(at if oldest_first else at.desc()).limit(limit)))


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
