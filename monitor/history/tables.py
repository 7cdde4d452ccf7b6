"""The tables that both databases share. `migrations/` creates them, and `index/` has those of each one's search.

Times are microseconds. A run's key is `at`, the time at which it was stored, made unique: so the order of every
table and index is the order of lists, and a range of time is a range of keys.
"""

from sqlalchemy import BigInteger, Boolean, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text, text

metadata = MetaData()
KEY = BigInteger().with_variant(Integer, "sqlite")  # SQLite orders its rows by a key only if that is spelled INTEGER.

# Narrow, so that scans are quick.
runs = Table(
    "runs",
    metadata,
    Column("at", KEY, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False, unique=True),
    Column("agent", Text, nullable=False),
    Column("version", Text),
    Column("flagged", Boolean, nullable=False),
    Column("bytes", Integer, nullable=False),  # Its share of --history-gb.
    Column("instructions", BigInteger, index=True),
    Column("tools", BigInteger, index=True),
    Index("ix_runs_flagged", "flagged", "at"),
)

bodies = Table(
    "bodies",
    metadata,
    Column("at", KEY, primary_key=True, autoincrement=False),
    Column("record", LargeBinary, nullable=False),  # Compressed JSON, without its instructions and tools.
    Column("fields", LargeBinary),  # MessagePack of what was learned later.
)

# Instructions and tool definitions repeat from run to run, so each is stored once.
prompts = Table(
    "prompts",
    metadata,
    Column("hash", KEY, primary_key=True, autoincrement=False),
    Column("body", LargeBinary, nullable=False),
)

faults = Table(
    "faults",
    metadata,
    Column("at", BigInteger, primary_key=True),
    Column("cause", Text, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("version", Text),
    Column("check", Text),
    Column("tool", Text),
    Column("rubric", Text),
    Column("criterion", Text),
    Column("problem", Text, nullable=False),  # As the run has it. Merges are applied when it is read.
    Column("weight", Float, nullable=False),  # The runs that it stands for: 1 for a check, else as in `judged`.
    Column("flagged_at", BigInteger, nullable=False),
    Column("decision", Text),  # Null while it waits.
    Column("decided_at", Text),  # The `at` of the review that stands.
    Index(
        "ix_faults_waiting",
        "cause",
        "at",
        "decision",  # Always null here, but without it SQLite would read each row.
        sqlite_where=text("decision IS NULL"),
        postgresql_where=text("decision IS NULL"),
    ),
    Index("ix_faults_decided_at", "decided_at"),
    Index("ix_faults_problem", "problem", "at", "decision"),
    sqlite_with_rowid=False,
)

# The judge's sample: a row for each run that was drawn for a rubric, and then passed or failed.
judged = Table(
    "judged",
    metadata,
    Column("at", BigInteger, primary_key=True),
    Column("rubric", Text, primary_key=True),
    Column("weight", Float, nullable=False),  # 1 / the run's chance of being drawn.
    sqlite_with_rowid=False,
)

agents = Table(
    "agents",
    metadata,
    Column("key", KEY, primary_key=True, autoincrement=False),  # A hash of the name, which may be too long to index.
    Column("name", LargeBinary, nullable=False),
    Column("last_seen", BigInteger, nullable=False, index=True),
)

trends = Table(
    "trends",
    metadata,
    Column("width", Integer, primary_key=True),  # Of the bucket, in seconds.
    Column("agent", BigInteger, primary_key=True),
    Column("bucket", BigInteger, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("count", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# One row. Every transaction that writes begins by raising its revision, which is the write lock.
state = Table(
    "state",
    metadata,
    Column("revision", BigInteger, nullable=False),
    Column("position", BigInteger, nullable=False),  # In the feed, up to which changes are applied.
    Column("removed", BigInteger, nullable=False),  # Likewise for removals.
    Column("purged", BigInteger, nullable=False),  # Likewise, for their traces in indexes and free pages.
    Column("bytes", BigInteger, nullable=False),
    Column("cut", BigInteger, nullable=False),  # The newest run that is missing for want of space, here or in Redis.
)
