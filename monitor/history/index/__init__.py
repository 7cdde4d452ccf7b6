"""The inverted index of runs' facets and words: FTS5 in SQLite, and GIN in PostgreSQL."""

from monitor.history.index.postgres import PostgresIndex
from monitor.history.index.sqlite import SqliteIndex
from monitor.history.index.terms import Index, Terms

_INDEXES: dict[str, Index] = {"sqlite": SqliteIndex(), "postgresql": PostgresIndex()}


def index_for(dialect: str) -> Index:
    return _INDEXES[dialect]


__all__ = ["Index", "Terms", "index_for"]
