"""What history has yet to copy, and what it never will. The evaluator reports these too, as `web` may be down."""

from prometheus_client import Counter, Gauge

LAG = Gauge("toolwatch_history_lag_seconds", "Age of the oldest change to a run that history has yet to copy.")
LOST = Counter("toolwatch_history_lost_runs", "Runs, or changes to them, that never reached history.", ["reason"])

for _reason in ("unwritten", "unreadable"):
    LOST.labels(_reason)
