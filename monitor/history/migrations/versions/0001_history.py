"""Creates history."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Float, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        _key("at"),
        Column("id", Text, nullable=False, unique=True),
        Column("agent", Text, nullable=False),
        Column("version", Text),
        Column("flagged", Boolean, nullable=False),
        Column("bytes", Integer, nullable=False),
        Column("instructions", BigInteger, index=True),
        Column("tools", BigInteger, index=True),
    )
    op.create_index("ix_runs_flagged", "runs", ["flagged", "at"])
    op.create_table("bodies", _key("at"), Column("record", LargeBinary, nullable=False), Column("fields", LargeBinary))
    op.create_table("prompts", _key("hash"), Column("body", LargeBinary, nullable=False))
    op.create_table(
        "faults",
        Column("at", BigInteger, primary_key=True),
        Column("cause", Text, primary_key=True),
        Column("agent", Text, nullable=False),
        *(Column(name, Text) for name in ("version", "check", "tool", "rubric", "criterion")),
        Column("problem", Text, nullable=False),
        Column("weight", Float, nullable=False),
        Column("flagged_at", BigInteger, nullable=False),
        Column("decision", Text),
        Column("decided_at", Text, index=True),
        sqlite_with_rowid=False,
    )
    waiting = sa.text("decision IS NULL")
    op.create_index(
        "ix_faults_waiting", "faults", ["cause", "at", "decision"], sqlite_where=waiting, postgresql_where=waiting
    )
    op.create_index("ix_faults_problem", "faults", ["problem", "at", "decision"])
    op.create_table(
        "judged",
        Column("at", BigInteger, primary_key=True),
        Column("rubric", Text, primary_key=True),
        Column("weight", Float, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "agents",
        _key("key"),
        Column("name", LargeBinary, nullable=False),
        Column("last_seen", BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "trends",
        Column("width", Integer, primary_key=True),
        Column("agent", BigInteger, primary_key=True),
        Column("bucket", BigInteger, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("count", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    counters = ("revision", "position", "removed", "purged", "bytes", "cut")
    state = op.create_table("state", *(Column(name, BigInteger, nullable=False) for name in counters))
    op.bulk_insert(state, [dict.fromkeys(counters, 0)])
    for statement in _SEARCH[op.get_bind().dialect.name]:
        op.execute(statement)


def _key(name: str) -> Column[int]:
    return Column(name, BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False)


_SEARCH = {
    "sqlite": (
        "CREATE TABLE terms (at INTEGER PRIMARY KEY, facets BLOB NOT NULL, words BLOB NOT NULL)",
        "CREATE VIRTUAL TABLE search USING fts5(tokens, content='', columnsize=0, detail=none, tokenize=ascii)",
    ),
    "postgresql": (
        "CREATE TABLE facets (at bigint PRIMARY KEY, terms bigint[] NOT NULL)",
        "CREATE TABLE words (at bigint PRIMARY KEY, terms integer[] NOT NULL)",
        "CREATE INDEX ix_facets_terms ON facets USING gin (terms)",
        "CREATE INDEX ix_words_terms ON words USING gin (terms)",
        # Compressed already. In the row, a body costs no index entries and no second read.
        "ALTER TABLE bodies ALTER record SET STORAGE EXTERNAL",
        # ANALYZE would copy samples of these into the catalog, and no query needs them.
        "ALTER TABLE bodies ALTER record SET STATISTICS 0, ALTER fields SET STATISTICS 0",
        "ALTER TABLE prompts ALTER body SET STATISTICS 0",
    ),
}
