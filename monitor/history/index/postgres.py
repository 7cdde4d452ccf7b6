"""The index in PostgreSQL: arrays of terms under GIN. Words lie apart, so that a filter reads few pages."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import BigInteger, Connection, Integer, Select, column, delete, or_, select, table
from sqlalchemy.dialects.postgresql import ARRAY

from monitor.history import tables
from monitor.history.facets import Selection
from monitor.history.index.terms import Terms, wanted_facets, wanted_words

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
        for each in (tables.bodies, tables.prompts, tables.faults, tables.runs, _facets, _words):
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {each.name}")
        return True
