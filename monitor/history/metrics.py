"""Metrics of history's writer, which runs in the `web` role."""

from prometheus_client import Counter, Gauge

UP = Gauge("toolwatch_history_up", "1 while history's database takes this replica's reads and writes.")
BYTES = Gauge("toolwatch_history_bytes", "Bytes of the database that runs take.")
WRITTEN = Counter("toolwatch_history_runs", "Runs that this replica added to history.")
EXPIRED = Counter("toolwatch_history_expired_runs", "Runs that this replica dropped from history.", ["reason"])

for _reason in ("age", "bytes"):
    EXPIRED.labels(_reason)
