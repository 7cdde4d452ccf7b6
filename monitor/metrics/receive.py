"""Metrics of the `receive` role."""

from itertools import product

from prometheus_client import Counter

REQUESTS = Counter("toolwatch_otlp_requests", "OTLP requests, by their answer.", ["signal", "transport", "outcome"])
RECEIVED = Counter("toolwatch_spans_received", "Spans and log records in accepted requests.", ["kind"])
DROPPED = Counter("toolwatch_spans_dropped", "Spans and log records that are in no trajectory.", ["reason"])

_OUTCOMES = (
    "accepted",
    "malformed",
    "too_large",
    "unauthorized",
    "overloaded",
    "spool_full",
    "redis_down",
    "redis_full",
)

for _labels in product(("traces", "logs"), ("http", "grpc"), _OUTCOMES):
    REQUESTS.labels(*_labels)
for _kind in ("agent", "other", "log", "other_log"):
    RECEIVED.labels(_kind)
for _reason in ("invalid_id", "no_room_for_links", "duplicate", "late", "no_agent_activity", "unreadable"):
    DROPPED.labels(_reason)
