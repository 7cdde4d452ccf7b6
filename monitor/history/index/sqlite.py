"""The index in SQLite: a contentless FTS5 table whose tokens are terms in hexadecimal."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Select, column, delete, false, select, table

from monitor.history.facets import Selection
from monitor.history.index.terms import Terms, wanted_facets, wanted_words

_READER_WAIT_MS = 2000
_search = table("search", column("rowid"), column("search"))
_terms = table("terms", column("at"), column("facets"), column("words"))  # FTS5 must be told what it is to delete.


class SqliteIndex:
    def add(self, connection: Connection, terms: Mapping[int, Terms]) -> None:
        # FTS5 starts a new segment whenever a key is lower than the last.
        rows = [(at, _packed("q", terms[at].facets), _packed("i", terms[at].words)) for at in sorted(terms)]
        connection.exec_driver_sql("INSERT INTO terms VALUES (?, ?, ?)", rows)
        connection.exec_driver_sql("INSERT INTO search (rowid, tokens) VALUES (?, ?)", [_tokens(*row) for row in rows])

    def remove(self, connection: Connection, keys: Sequence[int]) -> None:
        if rows := connection.execute(select(_terms).where(_terms.c.at.in_(keys)).order_by(_terms.c.at)).all():
            removal = "INSERT INTO search (search, rowid, tokens) VALUES ('delete', ?, ?)"
            connection.exec_driver_sql(removal, [_tokens(*row) for row in rows])
            connection.execute(delete(_terms).where(_terms.c.at.in_(keys)))

    def matching(self, selection: Selection) -> Select[Any]:
        clauses = [_packed("q", terms).hex(" ", 8).replace(" ", " OR ") for terms in wanted_facets(selection)]
        if words := wanted_words(selection):
            clauses.append(" OR ".join(f"({_packed('i', terms).hex(' ', 4)})" for terms in words))
        query = " AND ".join(f"({clause})" for clause in clauses)
        return select(_search.c.rowid.label("at")).where(_search.c.search.match(query) if all(clauses) else false())

    def purge(self, connection: Connection) -> bool:
        """`secure_delete` has zeroed the free pages. FTS5 only marks a deletion, and the log holds old pages."""
        connection.exec_driver_sql("INSERT INTO search (search) VALUES ('optimize')")
        connection.commit()
        # While it waits for readers, a checkpoint holds up the writer too.
        usual = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_READER_WAIT_MS}")
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {usual}")


def _packed(code: str, terms: Sequence[int]) -> bytes:
    return struct.pack(f">{len(terms)}{code}", *terms)


def _tokens(at: int, facets: bytes, words: bytes) -> tuple[int, str]:
    return at, f"{facets.hex(' ', 8)} {words.hex(' ', 4)}"
