"""The records that every stage shares. Their JSON form is the API's, `eval --json`'s and the store's."""

from datetime import UTC, datetime
from typing import Any, Literal, dataclass_transform

from msgspec import Struct, field

Json = Any
Status = Literal["ok", "error", "interrupted", "unknown"]
Severity = Literal["flag", "note"]
Approval = Literal["approved", "edited", "rejected"]
Decision = Literal["confirmed", "dismissed"]
Grade = Literal["pass", "fail", "unknown"]
Answer = Literal["pass", "fail", "unknown", "not_applicable"]


@dataclass_transform(field_specifiers=(field,), frozen_default=True)  # Tells mypy what subclasses inherit.
class Record(Struct, frozen=True, gc=False):
    """Immutable; derive a changed copy with `msgspec.structs.replace`."""


class Call(Record, kw_only=True):
    """One tool call. What was not on the wire is None."""

    tool: str
    args: Json = None
    malformed_args: str | None = None  # The model's own text, when it is not JSON. Never telemetry damage.
    result: Json = None
    status: Status = "unknown"
    error: str | None = None
    needs_approval: bool = False  # It paused until a person would allow it.
    approval: Approval | None = None  # What that person said. A rejected call's status is "interrupted".
    requested_args: Json = None  # What the model had asked for, if the person edited it.
    resumed: bool = False  # An earlier run asked for it.
    first_seen_in: str | None = None  # Another run that lists this call too, and already has its findings.
    agent: str | None = None
    step: int | None = None  # The model step that asked for it, from 0. Calls of one step run in parallel.
    parent: int | None = None  # The call that delegated to this call's sub-agent.
    id: str | None = None
    span_id: str | None = None
    offset_seconds: float | None = None  # From the run's start.
    duration_seconds: float | None = None

    @property
    def is_pending(self) -> bool:
        """Whether it still waits. Such a call is counted in the run that resumes it."""
        return self.status == "interrupted" and self.approval is None


class Message(Record, kw_only=True):
    """One line of a timeline. A `call` line has no text: it points into the calls beside the timeline."""

    kind: Literal["user", "agent", "call", "handoff", "task"]  # `task`: what an agent told its sub-agent.
    text: str | None = None
    call: int | None = None
    agent: str | None = None


class Context(Record, kw_only=True):
    """Earlier turns of the conversation. Rules and the judge see them; nothing counts them again."""

    messages: tuple[Message, ...] = ()
    calls: tuple[Call, ...] = ()
    complete: bool = True  # False when earlier turns may exist that the trace does not show.
    graph_steps: tuple[int, int] | None = None  # The run's first and last, where a graph numbers them across turns.


class Tool(Record, kw_only=True):
    name: str
    description: str | None = None
    parameters: Json = None  # A JSON Schema.
    agent: str | None = None  # Offered to this agent alone; None means to every agent of the run.


class Gap(Record, kw_only=True):
    """Missing or damaged telemetry: a limit on what can be known, never a fault of the agent."""

    kind: str
    message: str
    fix: str | None = None
    disables: tuple[str, ...] = ()  # Checks that cannot answer, and "rules" or "judge".
    hides_calls: bool = False  # The run may have made calls that are not listed.


class Finding(Record, kw_only=True):
    check: str
    call: int | None = None
    severity: Severity
    message: str


class Undecided(Record, kw_only=True):
    """A check or rule that applied but could not answer."""

    check: str
    call: int | None = None
    reason: str


class ExpectedCall(Record, kw_only=True):
    tool: str
    args: Json = None


class Match(Record, kw_only=True):
    """The run against the closest path of its reference. None means that a gap hides the answer."""

    matched: bool | None
    precision: float | None
    recall: float | None
    name_recall: float | None
    reason: str
    mode: str = "strict"
    state_matched: bool | None = None
    expected: tuple[ExpectedCall, ...] = ()
    pairs: tuple[int | None, ...] = ()  # For each call of the run, the expected call that it equals.


class Verdict(Record, kw_only=True):
    rubric: str
    criterion: str
    verdict: Answer
    reason: str
    calls: tuple[int, ...] = ()
    severity: Severity = "flag"
    rubric_version: str = ""
    model: str = ""
    scripted: bool = False  # From the demo's stand-in, not from a model.
    problem: str | None = None  # The id of the problem that a failure has been grouped under.


class Judging(Record, kw_only=True):
    """Why a run was or was not judged against one rubric, and what that took."""

    rubric: str | None  # None when no rubric applies.
    state: Literal["queued", "judged", "failed", "skipped"]
    reason: str  # A short code, fit for a metric label.
    message: str = ""
    chance: float | None = None  # Of being sampled; a verdict stands for 1 / chance runs.
    rubric_version: str | None = None
    model: str | None = None
    scripted: bool = False
    tokens: int | None = None
    cost_dollars: float | None = None
    call_grades: tuple[Grade, ...] = ()


class Review(Record, kw_only=True):
    """A person's decision about some of a run's faults, or a note, or both."""

    decision: Decision | None = None
    # The ids of the causes that it decides, or with no decision, puts back to waiting.
    # None on a note, and on a decision from before they were kept for each fault, which covers them all.
    causes: tuple[str, ...] | None = None
    note: str | None = None
    by: str
    at: str


class Feedback(Record, kw_only=True):
    """What someone outside said of a run: a thumbs-down, a business outcome, or another evaluator's score."""

    name: str
    value: bool | float
    comment: str | None = None
    by: str | None = None


class Trajectory(Record, kw_only=True):
    """One run of an agent, sub-agents included."""

    id: str
    trace_ids: tuple[str, ...] = ()
    span_id: str | None = None  # The run's outermost span.
    started: str | None = None
    duration_seconds: float | None = None
    agent: str
    version: str | None = None
    environment: str | None = None
    model: str | None = None
    conversation_id: str | None = None
    user_id: str | None = None
    task: str | None = None
    attributes: dict[str, str] = field(default_factory=dict)  # The user's own, such as a tenant or a prompt version.

    instructions: str | None = None
    tools: tuple[Tool, ...] | None = None  # None when unknown; empty when none were offered.
    context: Context = Context()
    user_messages: tuple[str, ...] = ()
    messages: tuple[Message, ...] = ()
    calls: tuple[Call, ...] = ()
    answer: str | None = None
    error: str | None = None  # Set when the run itself ended in an error.
    input_tokens: int | None = None
    output_tokens: int | None = None
    gaps: tuple[Gap, ...] = ()

    success: bool | None = None  # As the run's source states it.
    state: Json = None
    reference: tuple[ExpectedCall, ...] | None = None  # One that came with the run, in a run file.
    labels: dict[str, Answer] | None = None  # A reviewer's answers, by "rubric/criterion".

    findings: tuple[Finding, ...] = ()
    undecided: tuple[Undecided, ...] = ()
    match: Match | None = None
    judging: tuple[Judging, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
    decisions: dict[str, Review] = field(default_factory=dict)  # The one that stands for each fault, by cause id.
    review: Review | None = None  # Of the whole run: confirmed once any fault is, and dismissed once all are.
    feedback: tuple[Feedback, ...] = ()
    flagged: bool = False

    @property
    def hides_calls(self) -> bool:
        return any(gap.hides_calls for gap in self.gaps)

    @property
    def has_content(self) -> bool:
        """Whether any message, argument or result was recorded."""
        return bool(self.user_messages or self.answer) or (
            any(message.text for message in self.messages)
            or any(call.args is not None or call.result is not None for call in self.calls)
        )

    def disables(self, check: str) -> Gap | None:
        """The gap that keeps this check from answering, if there is one."""
        return next((gap for gap in self.gaps if check in gap.disables), None)


def timestamp(seconds: float) -> str:
    """Unix time as RFC 3339, in UTC, with microseconds."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
