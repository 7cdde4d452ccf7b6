"""What the pages that have a filter form share."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import structs

from monitor.history import Selection, facet
from monitor.metrics.labels import OTHER
from monitor.scoring import CHECKS
from monitor.trajectory import Record
from monitor.web.site import Site

_Query = TypeVar("_Query", bound=Record)


async def without_overflow(site: Site, query: _Query) -> _Query:
    """In a link from an alert or a dashboard, `other` stands for the names that found no place in the metrics."""
    for kind in ("agent", "version", "environment", "tool"):
        if getattr(query, kind, None) == OTHER and not await site.history.ids(
            Selection((facet(kind, OTHER),)), limit=1
        ):
            query = structs.replace(query, **{kind: None})
    return query


async def suggest_names(site: Site, tools: set[str | None]) -> dict[str, list[str]]:
    """What each field of the form offers as one types."""
    rubrics, baselines = site.rubrics.current, await site.drift.baselines()
    names: dict[str, Iterable[str | None]] = {
        "agent": {readiness.agent for readiness in baselines},
        "version": {version for readiness in baselines for version in readiness.versions},
        "tool": tools,
        "check": {*CHECKS, "reference", *(rule.name for rubric in rubrics for rule in rubric.rules)},
        "criterion": {criterion.name for rubric in rubrics for criterion in rubric.criteria},
    }
    return {kind: sorted(name for name in found if name and len(name) < 100)[:100] for kind, found in names.items()}
