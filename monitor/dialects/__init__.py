"""One file per tracing convention, each turning a span into a neutral step.

A convention has `KEYS`, the attributes that mark its spans, and `read(span)`. A framework that only bends a
convention has `SCOPE`, the start of its instrumentation scope's name (or several), and `refine(step)`.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from msgspec import structs

from monitor.dialects import (
    adk,
    genai,
    haystack,
    langfuse,
    langsmith,
    mcp,
    mlflow,
    openai_agents,
    openinference,
    openlit,
    openllmetry,
    pydantic_ai,
    strands,
    unknown,
    vercel,
)
from monitor.dialects.reading import Reading
from monitor.dialects.step import Step
from monitor.span import Span

__all__ = ["ACTIVITY_KEYS", "Reading", "Step", "is_agent_log", "link_keys", "read"]

# GenAI is last, since most of the others write some of its attributes too.
_CONVENTIONS = (openinference, langsmith, langfuse, mlflow, openllmetry, vercel, haystack, mcp, adk, pydantic_ai, genai)
_FRAMEWORKS = (pydantic_ai, adk, strands, openai_agents, openlit)

_READERS: dict[str, Callable[[Span], Step | None]] = {key: each.read for each in _CONVENTIONS for key in each.KEYS}

ACTIVITY_KEYS = frozenset((*_READERS, *unknown.KEYS))
"""A span with any of these attributes is needed whole. Of any other, a link is enough."""


def link_keys(reading: Reading) -> frozenset[str]:
    """The attributes that are read from a span with no agent activity."""
    return reading.keys


def is_agent_log(event_name: str) -> bool:
    return event_name in genai.MESSAGE_EVENTS or event_name in (genai.CHOICE, genai.DETAILS)


def read(spans: Iterable[Span], by_id: Mapping[str, Span]) -> dict[str, Step]:
    """The steps that these spans stand for, by span id. `by_id` is their whole trace."""
    steps = {span.span_id: step for span in spans if (step := _read(span))}
    for step in [step for step in steps.values() if step.kind == "agent" and step.span.parent_id not in steps]:
        parent = by_id.get(step.span.parent_id or "")
        if parent and adk.encloses_run(parent, step):
            link = structs.replace(parent, attributes={}, events=(), dropped_attributes=0, resource=step.span.resource)
            steps[parent.span_id] = Step(link, "chain")
    return steps


def _read(span: Span) -> Step | None:
    attributes = span.attributes
    for key, reader in _READERS.items():
        if key in attributes:
            if step := reader(span):
                if reader is not genai.read and "gen_ai.input.messages" in attributes:
                    step.fill_from(genai.read_as(step.kind, span))
                refine = _refiner(span.scope)
                return refine(step) if refine else step
            if "gen_ai.operation.name" not in attributes and key not in pydantic_ai.KEYS:
                return None
    return None


@lru_cache(256)
def _refiner(scope: str) -> Callable[[Step], Step | None] | None:
    return next((framework.refine for framework in _FRAMEWORKS if scope.startswith(framework.SCOPE)), None)
