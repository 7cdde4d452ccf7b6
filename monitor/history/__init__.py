"""History: every run, in SQL, for lists, counts, searches, trends and exports.

Runs are written to Redis, and copied here by a writer that follows the feed. Nothing is ever written to SQL alone, so
any number of databases can follow one Redis, and an empty one fills itself.
"""

from monitor.history.facets import (
    CLEAN,
    FLAGGED,
    JUDGED,
    LABELLED,
    REVIEWED,
    UNLABELLED,
    WAITING,
    Selection,
    facet,
    spellings,
)
from monitor.history.history import History, HistoryStatus, opened

__all__ = [
    "CLEAN",
    "FLAGGED",
    "JUDGED",
    "LABELLED",
    "REVIEWED",
    "UNLABELLED",
    "WAITING",
    "History",
    "HistoryStatus",
    "Selection",
    "facet",
    "opened",
    "spellings",
]
