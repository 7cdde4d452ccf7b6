"""Turns each producer's spans into `Step`s, which have no vendor's names in them. A dialect is one of three kinds:

- A convention has `KEYS`, the attributes that mark its spans, and `read(span)`.
- A framework that departs from a convention in small ways has `refine(step)`, which corrects what the convention
  read, and `SCOPE`, one or more prefixes of its instrumentation scope's name.
- A product whose attribute names are too generic to recognise, such as `input`, has `SCOPE` and `read(span)`.
  The receiver keeps a span's content only if it has one of `ACTIVITY_KEYS`.

Where one step's facts are spread over several spans or log records, `gather(steps, spans)` collects them afterwards.

The other files are shared. `values` parses attributes, `shapes` messages, `parts` their parts, `results` what tools
return, and `definitions` the tools offered.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from msgspec import structs

from monitor.dialects import (
    adk,
    any_agent,
    claude_code,
    codex,
    genai,
    genkit,
    haystack,
    langfuse,
    langsmith,
    litellm,
    mcp,
    mlflow,
    openai_agents,
    openinference,
    openlit,
    openllmetry,
    pipecat,
    pydantic_ai,
    smolagents,
    spring_ai,
    strands,
    unknown,
    vercel,
)
from monitor.dialects.reading import Reading
from monitor.dialects.step import Step
from monitor.span import Span

__all__ = ["ACTIVITY_KEYS", "Reading", "Step", "is_agent_log", "link_keys", "read"]

_Reader = Callable[[Span], Step | None]
_Gatherer = Callable[[Mapping[str, Step], Mapping[str, Span]], None]

# The first with a key on the span reads it. GenAI is last, since most of the others write some of its attributes too.
_CONVENTIONS = (
    *(openinference, langsmith, langfuse, mlflow, litellm, openllmetry, vercel, haystack),
    *(genkit, spring_ai, codex, mcp, adk, pydantic_ai, genai),
)
_FRAMEWORKS = (pydantic_ai, adk, strands, openai_agents, openlit, smolagents, any_agent)
_PRODUCTS = (claude_code, pipecat)

_READERS: dict[str, _Reader] = {key: each.read for each in _CONVENTIONS for key in each.KEYS}
_PRECEDENCE = {key: place for place, key in enumerate(_READERS)}
_GATHERERS: dict[_Reader, _Gatherer] = {each.read: each.gather for each in (claude_code, codex, mlflow)}
_LOGS = frozenset((*genai.MESSAGE_EVENTS, genai.CHOICE, genai.DETAILS, *claude_code.LOGS, *codex.LOGS))

ACTIVITY_KEYS = frozenset((*_READERS, *claude_code.KEYS, *unknown.KEYS))
"""A span with any of these attributes is kept whole. Any other needs only its ids, times, status and `link_keys`."""


def link_keys(reading: Reading) -> frozenset[str]:
    """The attributes that are read from a span with no agent activity."""
    return reading.keys


def is_agent_log(event_name: str) -> bool:
    return event_name in _LOGS


def read(spans: Iterable[Span], by_id: Mapping[str, Span]) -> dict[str, Step]:
    """The steps that these spans stand for, by span id. `by_id` is their whole trace."""
    steps: dict[str, Step] = {}
    to_gather: dict[_Gatherer, dict[str, Step]] = {}
    for span in spans:
        if found := _read(span):
            reader, steps[span.span_id] = found
            if gather := _GATHERERS.get(reader):
                to_gather.setdefault(gather, {})[span.span_id] = steps[span.span_id]
    for gather, own_steps in to_gather.items():
        gather(own_steps, by_id)
    for step in [step for step in steps.values() if step.kind == "agent" and step.span.parent_id not in steps]:
        parent = by_id.get(step.span.parent_id or "")
        if parent and adk.encloses_run(parent, step):
            link = structs.replace(parent, attributes={}, events=(), dropped_attributes=0, resource=step.span.resource)
            steps[parent.span_id] = Step(link, "chain")
    return steps


def _read(span: Span) -> tuple[_Reader, Step] | None:
    """The span's step, and the reader that made it."""
    reader, refine = _by_scope(span.scope)
    if reader:
        step = reader(span)
        return (reader, step) if step else None
    attributes = span.attributes
    for key in sorted(attributes.keys() & _READERS.keys(), key=_PRECEDENCE.__getitem__):
        if step := (reader := _READERS[key])(span):
            if reader is not genai.read and "gen_ai.input.messages" in attributes:
                step.fill_from(genai.read_as(step.kind, span))
            step = refine(step) if refine else step
            return (reader, step) if step else None
        # The convention skipped its own span, such as an embedding's. A later one might take it for a model call.
        if "gen_ai.operation.name" not in attributes and key not in pydantic_ai.KEYS:
            return None
    return None


@lru_cache(256)
def _by_scope(scope: str) -> tuple[_Reader | None, Callable[[Step], Step | None] | None]:
    reader = next((product.read for product in _PRODUCTS if scope.startswith(product.SCOPE)), None)
    return reader, next((framework.refine for framework in _FRAMEWORKS if scope.startswith(framework.SCOPE)), None)
