"""The index in PostgreSQL: arrays of terms under GIN. Words lie apart, so that a filter reads few pages."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import BigInteger, Connection, Integer, Select, column, delete, or_, select, table, text
from sqlalchemy.dialects.postgresql import ARRAY

from monitor.history import tables
from monitor.history.facets import Selection
from monitor.history.index.terms import Terms, wanted_facets, wanted_words

WAIT_SECONDS = 30

_facets = table("facets", column("at", BigInteger), column("terms", ARRAY(BigInteger)))
_words = table("words", column("at", BigInteger), column("terms", ARRAY(Integer)))


class PostgresIndex:
    def add(self, connection: Connection, terms: Mapping[int, Terms]) -> None:
        for name, kind in (("facets", "bigint[]"), ("words", "integer[]")):
            # As one text for each run: the driver takes longer over a list's items than the server does.
            arrays = ["{" + repr(getattr(each, name))[1:-1] + "}" for each in terms.values()]
            rows = f"SELECT at, terms::{kind} FROM unnest(%b::bigint[], %b::text[]) AS given (at, terms)"
            connection.exec_driver_sql(f"INSERT INTO {name} {rows}", (list(terms), arrays))

    def remove(self, connection: Connection, keys: Sequence[int]) -> None:
        for each in (_facets, _words):
            connection.execute(delete(each).where(each.c.at.in_(keys)))

    def matching(self, selection: Selection) -> Select[Any]:
        facets, words = wanted_facets(selection), wanted_words(selection)
        has_facets = [_facets.c.terms.overlap(terms) for terms in facets]
        if not words:
            return select(_facets.c.at).where(*has_facets)
        found = select(_words.c.at).where(or_(*map(_words.c.terms.contains, words)))
        return found.join(_facets, _facets.c.at == _words.c.at).where(*has_facets) if facets else found

    def purge(self, connection: Connection) -> bool:
        """A plain VACUUM would leave the bytes in free space, and the terms in the index."""
        connection = connection.execution_options(isolation_level="AUTOCOMMIT")
        if not _outlast_older_transactions(connection):
            return False
        for each in (tables.bodies, tables.prompts, tables.faults, tables.runs, _facets, _words):
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {each.name}")
        connection.exec_driver_sql("VACUUM FULL pg_statistic")  # Its former samples name terms.
        return True


def _outlast_older_transactions(connection: Connection) -> bool:
    """VACUUM keeps a deleted row for as long as any transaction could still see it."""
    now, deadline = connection.scalar(text("SELECT pg_current_xact_id()::xid::text")), time.monotonic() + WAIT_SECONDS
    older = text(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename IS NOT NULL "
        "AND greatest(age(backend_xmin), age(backend_xid)) >= age(CAST(:now AS xid)) AND pid <> pg_backend_pid()"
    )
    while connection.scalar(older, {"now": now}):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
