"""The user's settings for reading traces, and the attributes that say whose run it is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from monitor.dialects.genai import is_response_id
from monitor.dialects.shapes import Request, arguments
from monitor.dialects.values import first, label, loosely, text
from monitor.errors import InputError
from monitor.patterns import compile_pattern
from monitor.settings import Settings
from monitor.span import Attributes
from monitor.trajectory import Json

_THREADS = ("sessionId", "session_id", "conversationId", "conversation_id", "threadId", "thread_id", "chatId")
_CHOSEN_BY_THE_APPLICATION = (
    *("ai.telemetry.metadata.", "ai.settings.context.", "traceloop.association.properties.", "langsmith.metadata."),
)
CONVERSATION = (
    *("pydantic_ai.root_conversation_id", "gen_ai.conversation.id", "session.id"),
    *("gcp.vertex.agent.session_id", "langfuse.session.id", "conversation.id"),
    *(prefix + name for prefix in _CHOSEN_BY_THE_APPLICATION for name in _THREADS),
)
VERSION = ("gen_ai.agent.version",)
USER = ("user.id", "enduser.id", "langfuse.user.id", "ai.telemetry.metadata.userId")
TASK, SUCCESS, STATE = "toolwatch.task", "toolwatch.success", "toolwatch.state"


@dataclass(frozen=True)
class Reading:
    agent_attributes: Sequence[str] = ()
    version_attributes: Sequence[str] = ()
    conversation_attributes: Sequence[str] = ()
    tool_error_pattern: str | None = None
    dispatch_tools: Sequence[str] = ()
    dispatchers: dict[str, list[str]] = field(init=False, repr=False, compare=False)  # Tool -> its two argument names.
    keys: frozenset[str] = field(init=False, repr=False, compare=False)
    _failure: Any = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        own = (*self.agent_attributes, *self.version_attributes, *self.conversation_attributes)
        keys = frozenset((*own, *CONVERSATION, *VERSION, *USER, TASK, SUCCESS, STATE))
        object.__setattr__(self, "keys", keys)
        object.__setattr__(self, "dispatchers", dict(map(_dispatcher, self.dispatch_tools)))
        pattern = self.tool_error_pattern
        object.__setattr__(self, "_failure", compile_pattern("--tool-error-pattern", pattern) if pattern else None)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        names = settings.agent_attribute, settings.version_attribute, settings.conversation_attribute
        return cls(*names, settings.tool_error_pattern, settings.dispatch_tool)

    def reports_failure(self, result: Json) -> bool:
        """Whether a result's text, or its compact JSON, matches the user's pattern."""
        return self._failure is not None and result is not None and self._failure.search(text(result)) is not None

    def dispatched(self, tool: str | None, args: Json) -> Request | None:
        """The inner call, if this is a call of a dispatching tool that names one."""
        if tool not in self.dispatchers or not isinstance(args, dict):
            return None
        name_key, *args_key = self.dispatchers[tool]
        inner = args.get(name_key)
        if not inner or not isinstance(inner, str):
            return None
        given = args.get(args_key[0]) if args_key else {key: item for key, item in args.items() if key != name_key}
        return Request(inner, None, *arguments({} if given is None else given))

    def facts(self, holders: Iterable[Attributes]) -> Attributes:
        """The attributes that describe a run, each from the first holder that has it."""
        found: Attributes = {}
        for attributes in holders:
            for key in self.keys.intersection(attributes):
                if key not in found and attributes[key] != "" and not is_response_id(attributes[key]):
                    found[key] = attributes[key]
        return found


def _dispatcher(setting: str) -> tuple[str, list[str]]:
    tool, *keys = words = [word.strip() for word in setting.split(":")]
    if len(keys) not in (1, 2) or not all(words):
        raise InputError(
            f"--dispatch-tool is {setting[:80]!r}; give the tool, the argument that names the inner tool, "
            "and any argument that holds its arguments, as in execute_tool:name:params"
        )
    return tool, keys


def named(facts: Attributes, keys: Sequence[str]) -> str | None:
    """The name or id under the first of these keys, without the quotes that some SDKs add."""
    value = first(facts, *keys) if keys else None
    return label(loosely(value) if isinstance(value, str) and value.startswith('"') else value)
