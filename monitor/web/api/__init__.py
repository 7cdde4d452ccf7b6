"""The routes under /api/v1. Each function's docstring and signature are its OpenAPI description."""

from monitor.web.api import decisions, drift, feedback, judging, overview, problems, review, rubrics, runs, summaries

ROUTERS = (
    overview.route,
    runs.route,
    summaries.route,
    feedback.route,
    problems.route,
    review.route,
    decisions.route,
    judging.route,
    drift.route,
    rubrics.route,
)
