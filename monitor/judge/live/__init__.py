"""Judging in `serve`: the queue, budget, tallies and audits in Redis, the role's loop, and its metrics."""
