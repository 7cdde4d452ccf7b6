"""What a span means, whichever convention wrote it."""

from typing import Literal

from msgspec import Struct

from monitor.dialects import definitions, shapes
from monitor.dialects.values import count, is_cut, label, loosely, mapping, structured, text
from monitor.span import Span
from monitor.trajectory import Approval, Json, Tool

# A chain groups other steps: a workflow, a graph or one of its nodes. The outermost one can be a run.
Kind = Literal["agent", "chain", "model", "tool", "handoff"]

# What frameworks call an agent that its author did not name.
_UNNAMED = ("agent", "Agent", "Agent workflow", "OpenAI Agent", "LangGraph", "RunnableSequence", "AgentExecutor")
# Exceptions that pause a run for a person, and ones that frameworks raise only for control flow.
_PAUSES = ("GraphInterrupt", "NodeInterrupt", "ApprovalRequired", "CallDeferred", "InterruptException")
_JUMPS = ("ParentCommand",)


class Step(Struct, gc=False):
    """One agent, model or tool span. A dialect fills in what the span has, and leaves the rest as None."""

    span: Span
    kind: Kind
    name: str | None = None  # Of the tool, or of the chain.
    agent: str | None = None  # Who acts; in a handoff, who takes over.
    conversation: str | None = None
    solo: bool = False  # Its framework puts handoffs beside it, so an agent span directly beneath it is a guardrail.
    paused: bool = False  # It stopped to wait for a person. A pause by exception is found by `failure`.
    graph_step: int | None = None  # LangGraph's count of steps, which starts at 1 and runs on from turn to turn.
    problem: str | None = None  # Why some of the span could not be read.
    hides_calls: bool = False  # What could not be read may hold a call.

    # Of a model call or an agent. Messages are left unparsed, since each model call's input repeats the one before.
    inputs: Json = None
    outputs: Json = None
    instructions: Json = None
    request: str | None = None  # The user's own words, where the framework wraps them in a prompt.
    partial_history: bool = False  # The inputs leave out some of what came before.
    tools: tuple[Tool, ...] | None = None
    partial_tools: bool = False  # More may have been offered.
    answer_tools: tuple[str, ...] = ()  # Pseudo-tools by which the model gives its final answer.
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None

    # Of a tool call. Set `args` with `called_with`, and `result` with `returned`.
    call_id: str | None = None
    args: Json = None
    result: Json = None
    schema: Json = None  # The tool's JSON Schema, where its own span has it.
    approval: Approval | None = None  # What a person decided about the call, where the framework records it.
    failed: bool = False  # An attribute or the result says so. The span's status is read by `failure`.
    transport: bool = False  # A protocol's span, such as MCP's, for a call that the framework may also record.
    inner_failed: bool = False  # A span beneath it, which records the same call, failed.
    outcome_known: bool = True  # False if the span ends well even when its tool fails.

    def offer(self, value: Json) -> None:
        """Sets the tools offered, from definitions in any provider's form."""
        if value is None:
            return
        listing = definitions.read(value)
        self.partial_tools |= listing.open_ended or bool(listing.unreadable)
        if listing.tools or not listing.unreadable:
            self.tools = listing.tools
        elif not any(map(is_cut, value if isinstance(value, list) else [value])):
            self.problem = "its list of tools holds no definition of a known shape"

    def note(self, extras: shapes.Extras, *, hides_calls: bool) -> None:
        """Records the tool definitions and unread parts that were found in its messages."""
        if extras.definitions and self.tools is not None:
            self.tools = (*self.tools, *definitions.read(extras.definitions).tools)
        if extras.unread:
            self.problem = f"a message has a part that may hold a call, marked {extras.unread[0][:60]!r}"
            self.hides_calls |= hides_calls

    def called_with(self, value: Json) -> None:
        self.args = None if is_cut(value) else {} if value == "" else structured(value)

    def returned(self, value: Json) -> None:
        reply = shapes.result(value)
        self.result, self.call_id = reply.value, self.call_id or reply.id
        self.failed = self.failed or bool(reply.failed)

    def fill_from(self, other: "Step") -> None:
        """Fills its empty fields from another record of the same step."""
        for field in _FILLED:
            if getattr(self, field) is None:
                setattr(self, field, getattr(other, field))
        self.answer_tools = self.answer_tools or other.answer_tools
        self.partial_history |= other.partial_history
        self.partial_tools |= other.partial_tools and self.tools is other.tools


_FILLED = (
    *("name", "agent", "conversation", "inputs", "outputs", "instructions", "tools", "model"),
    *("input_tokens", "output_tokens", "call_id", "args", "result", "schema"),
)


class Failure(Struct, frozen=True, gc=False):
    message: str | None
    paused: bool = False  # Waiting for a person, which is no fault.
    kind: str = ""  # Of the exception that paused it.


def failure(span: Span) -> Failure | None:
    """The failure or pause that a span records, if any."""
    kind = span.attributes.get("error.type")
    marked = span.failed or bool(kind)
    if not marked and not span.events:
        return None
    raised = next((event.attributes for event in reversed(span.events) if event.name == "exception"), {})
    said = text(span.status_message or raised.get("exception.message") or "")
    kinds = [label(kind) or "", label(raised.get("exception.type")) or "", said.partition("(")[0].partition(":")[0]]
    pause = next((name for name in kinds if name.endswith(_PAUSES)), "")  # Some record it, and leave the status OK.
    if not (marked or pause) or any(name.endswith(_JUMPS) for name in kinds):
        return None
    message = said.partition("Traceback (most recent call last)")[0] or said
    return Failure(message or None, bool(pause), pause)


def is_paused(step: Step) -> bool:
    problem = failure(step.span)
    return problem.paused if problem else step.paused


def agent_name(value: Json) -> str | None:
    name = label(value)
    return None if name in _UNNAMED else name


def with_langchain_metadata(step: Step, metadata: Json) -> Step:
    """LangChain hands its callbacks the same metadata, whichever vendor records it."""
    values = mapping(metadata)
    step.agent = agent_name(values.get("lc_agent_name")) or step.agent
    step.conversation = label(values.get("thread_id")) or step.conversation
    step.graph_step = count(values.get("langgraph_step"))
    if step.kind == "tool":
        step.call_id = step.call_id or label(values.get("lc_tool_call_id"))
    return step


def prefixed(span: Span, prefix: str) -> dict[str, Json]:
    """LangChain's metadata, from an instrumentation that writes each key as an attribute under this prefix."""
    keys = ("lc_agent_name", "thread_id", "lc_tool_call_id", "langgraph_step")
    return {key: loosely(span.attributes.get(prefix + key)) for key in keys}
