"""Drift in `serve`: its state in Redis, its loop and its metrics. The package above is pure."""
