"""The count of runs that never reached history. Both Redis's retention and history's writer can lose one."""

from prometheus_client import Counter

LOST = Counter("toolwatch_history_lost_runs", "Runs, or changes to them, that never reached history.", ["reason"])

for _reason in ("unwritten", "unreadable"):
    LOST.labels(_reason)
