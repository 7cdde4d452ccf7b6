"""Tells the attributes that an application set, such as a tenant, from those that its instrumentation wrote."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from monitor.dialects.reading import CONVERSATION, USER, named
from monitor.dialects.values import WITHHELD, is_cut, loosely, mapping, text
from monitor.span import Attributes
from monitor.trajectory import Json

MOST_ATTRIBUTES = 32
LONGEST_KEY = 64
LONGEST_VALUE = 256

_ENVIRONMENT = ("deployment.environment.name", "deployment.environment", "langfuse.environment")
# Where frameworks put the application's metadata: as one JSON object under the name, or a key at a time below it.
_METADATA = (
    *("metadata", "logfire.metadata", "langsmith.metadata", "traceloop.association.properties"),
    *("langfuse.trace.metadata", "langfuse.observation.metadata", "ai.telemetry.metadata", "ai.settings.context"),
)
_TAGS = frozenset({"tags", "tag.tags", "langsmith.span.tags", "langfuse.trace.tags", "langfuse.tags", "logfire.tags"})
# In an instrumentation's namespace, but with a value that the application chose.
_CHOSEN = frozenset(
    {"gen_ai.prompt.name", "gen_ai.prompt.version", "llm.prompt_template.version", "langfuse.release"}
    | {"langfuse.version", "langfuse.observation.prompt.name", "langfuse.observation.prompt.version"}
)
_INSTRUMENTATION_PREFIXES = (
    # OpenTelemetry's conventions, which describe a request or a process.
    *("http.", "url.", "net.", "network.", "server.", "client.", "user_agent.", "rpc.", "jsonrpc.", "db.", "asgi."),
    *("messaging.", "code.", "thread.", "error.", "exception.", "otel.", "telemetry.", "process.", "os.", "next."),
    # The conventions for agents, which hold the run's content.
    *("gen_ai.", "llm.", "ai.", "mcp.", "input.", "output.", "tool.", "graph.", "retrieval.", "embedding."),
    *("openinference.", "traceloop.", "langsmith.", "langfuse.", "mlflow.", "logfire.", "openlit.", "toolwatch."),
    *("pydantic_ai.", "haystack.", "smolagents.", "agno.", "crew_", "gcp.vertex.", "openai.", "agent_framework."),
    *("genkit:", "litellm.", "user_api_key", "spring.ai.", "any_agent.", "codex.", "anthropic.", "interaction."),
    *("param.", "metrics.ttfb"),  # Pipecat's.
    # What LangChain and LangSmith add to the application's metadata.
    *("lc_", "ls_", "langgraph_", "checkpoint_", "LANGSMITH_", "LANGCHAIN_", "_"),
)
_INSTRUMENTATION_KEYS = frozenset(
    {"agent.name", "agent_name", "model_name", "operation.name", "resource.name", "service.instance.id"}
    | {"system_prompt", "final_result", "all_messages_events", "events", "tools", "usage_metadata", "is_langchain_root"}
    # LiteLLM's, Pipecat's, Claude Code's and Codex's.
    | {"applied_guardrails", "usage_object", "hidden_params", "requester_metadata", "requester_ip_address"}
    | {"input", "output", "stream", "tool_count", "conversation.type"}
    | {"span.type", "terminal.type", "user_prompt", "user_prompt_length", "parent.source", "queued_sends"}
    | {"turn.id", "submission.id", "busy_ns", "idle_ns"}
    # A run has fields of its own for these.
    | {*_ENVIRONMENT, *USER, *CONVERSATION, *(key.rpartition(".")[2] for key in CONVERSATION)} - {"id"}
)
_TAGS_OF_LANGCHAIN = ("seq:step:", "graph:step:", "map:key:", "langsmith:")


@lru_cache(4096)
def may_be_own(key: str) -> bool:
    """Whether `environment` or `own_attributes` would read this attribute."""
    return key in _ENVIRONMENT or _own_name(key) is not None


def environment(holders: Sequence[Attributes]) -> str | None:
    """The newer attribute name wins on any span or resource, since OpenLIT writes "default" under the older one."""
    names = (named(holder, (key,)) for key in _ENVIRONMENT for holder in holders if key in holder)
    return next((name for name in names if name and len(name) <= LONGEST_VALUE), None)


def own_attributes(holders: Sequence[Attributes]) -> dict[str, str]:
    """The application's attributes, metadata and tags. Earlier holders win a repeated key, and fill the cap first."""
    return capped(pair for holder in holders for pair in _pairs(holder))


def capped(pairs: Iterable[tuple[str, Json]]) -> dict[str, str]:
    """Values as text. A long one is left out, since a secret that was cut in two would get past redaction."""
    kept: dict[str, str] = {}
    for key, value in pairs:
        if value is None or value in WITHHELD or is_cut(value) or not 0 < len(key) <= LONGEST_KEY:
            continue
        if 0 < len(shown := text(value)) <= LONGEST_VALUE:
            kept.setdefault(text(key), shown)
        if len(kept) == MOST_ATTRIBUTES:
            break
    return kept


@lru_cache(4096)
def _own_name(key: str) -> str | None:
    """The key without its framework's prefix, or None if an instrumentation wrote it."""
    if key in _METADATA or key in _TAGS or key in _CHOSEN:
        return key
    if key in _INSTRUMENTATION_KEYS:
        return None
    name = next((key.removeprefix(f"{place}.") for place in _METADATA if key.startswith(f"{place}.")), key)
    return None if name in _INSTRUMENTATION_KEYS or name.startswith(_INSTRUMENTATION_PREFIXES) else name


def _pairs(attributes: Attributes, *, nested: bool = False) -> Iterator[tuple[str, Json]]:
    for key, value in attributes.items():
        if not isinstance(key, str) or (name := _own_name(key)) is None:
            continue
        if name in _METADATA and not nested:
            yield from _pairs(mapping(loosely(value)), nested=True)
        elif name in _TAGS:
            yield from ((f"tag.{tag}", True) for tag in _tags(value))
        else:
            yield name, loosely(value)  # Langfuse and MLflow quote text as JSON.


def _tags(value: Json) -> Iterator[str]:
    listed = loosely(value)
    if isinstance(listed, str) and not is_cut(listed):  # LangSmith joins them with commas.
        listed = listed.split(",")
    for tag in listed if isinstance(listed, list) else ():
        if (tag := text(tag).strip()) and not tag.startswith(_TAGS_OF_LANGCHAIN):
            yield tag
