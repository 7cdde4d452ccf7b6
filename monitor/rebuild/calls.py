"""A tool call, from the three records of it: the model's request, the span that ran it, and the reply to the model."""

from msgspec import Struct

from monitor.dialects import Reading, Step, approvals
from monitor.dialects.shapes import Reply, Request
from monitor.dialects.step import failure, is_paused
from monitor.dialects.values import is_cut, mapping, text
from monitor.trajectory import Approval, Call, Json, Message, Status


class PartialCall(Struct, eq=False, gc=False):
    """A call while its records are being gathered. Any of the three may be missing."""

    tool: str
    request: Request | None
    agent: str | None
    step: int | None  # The number of the model call that asked for it.
    parent: "PartialCall | None"  # The call that it was made inside, as by a sub-agent.
    ran: Step | None = None  # Its span.
    reply: Reply | None = None
    schema: Json = None  # Of its tool's arguments.
    paused: bool = False  # The run stopped before this call had run.
    needs_approval: bool = False
    approval: Approval | None = None  # As the framework states it.
    resumed: bool = False  # An earlier run asked for it.
    handoff: str | None = None  # Set when it turns out to be no call, but a handoff to this agent.

    @property
    def id(self) -> str | None:
        return (self.request and self.request.id) or (self.ran and self.ran.call_id) or None

    @property
    def is_open(self) -> bool:
        """Whether nothing shows yet what became of the request."""
        return not (self.ran or self.reply or self.handoff)


PartialLine = Message | PartialCall


def finish(
    lines: list[PartialLine], reading: Reading, start_ns: int = 0, agent: str | None = None
) -> tuple[tuple[Message, ...], tuple[Call, ...]]:
    """A trajectory's `messages` and `calls`. A call whose spans name no agent is given to `agent`."""
    parents_of_spans = {line.parent for line in lines if isinstance(line, PartialCall) and line.ran}
    indexes: dict[PartialCall | None, int] = {}
    messages: list[Message] = []
    calls: list[Call] = []
    for line in lines:
        if isinstance(line, Message):
            messages.append(line)
        elif line.handoff is not None:
            messages.append(Message(kind="handoff", text=line.handoff, agent=line.agent))
        else:
            indexes[line], line.agent = len(calls), line.agent or agent
            messages.append(Message(kind="call", call=len(calls), agent=line.agent))
            calls.append(_finished(line, indexes.get(line.parent), line.parent in parents_of_spans, reading, start_ns))
    return tuple(messages), tuple(calls)


def _finished(
    call: PartialCall, parent: int | None, has_traced_siblings: bool, reading: Reading, start_ns: int
) -> Call:
    span, result, approval = call.ran.span if call.ran else None, _result(call), _approval(call)
    args, malformed = _arguments(call)
    requested_args = None
    if approval == "edited" and (used := _used_arguments(call)) != args:
        args, malformed, requested_args = used, None, args
    did_not_run = approval == "rejected" or (approval is None and _is_waiting(call))
    status = "interrupted" if did_not_run else _status(call, result, has_traced_siblings, reading)
    return Call(
        tool=call.tool,
        args=args,
        malformed_args=malformed,
        result=result,
        status=status,
        error=_error(call, result) if status == "error" else None,
        needs_approval=call.needs_approval
        or approval is not None
        or bool(call.request and call.request.needs_approval),
        approval=approval,
        requested_args=requested_args,
        resumed=call.resumed,
        agent=call.agent,
        step=call.step,
        parent=parent,
        id=call.id,
        span_id=span.span_id if span else None,
        offset_seconds=(span.start_ns - start_ns) / 1e9 if span else None,
        duration_seconds=max(0, span.end_ns - span.start_ns) / 1e9 if span else None,
    )


def _arguments(call: PartialCall) -> tuple[Json, str | None]:
    """The model's arguments, or their text if they were not JSON."""
    request, ran = call.request, call.ran
    args, malformed = (request.args, request.malformed) if request else (None, None)
    # Only an object will do: a bare value on a span has lost its name, and broken JSON there is not the model's fault.
    if ran and isinstance(ran.args, dict) and _knows_arguments_better(ran, call.schema, args, malformed):
        return ran.args, None
    return args, malformed


def _result(call: PartialCall) -> Json:
    """From the span, or from the reply if the span has none or only a part."""
    result = call.ran.result if call.ran else None
    if call.reply and call.reply.value is not None and (result is None or is_cut(result)):
        return call.reply.value
    return result


def _status(call: PartialCall, result: Json, has_traced_siblings: bool, reading: Reading) -> Status:
    ran, reply = call.ran, call.reply
    if (ran and _has_failed(ran)) or (reply and reply.failed) or reading.reports_failure(result):
        return "error"
    if (ran and ran.outcome_known) or (reply and reply.failed is False):
        return "ok"
    # Where other calls have spans, one without was probably refused, and its reply only tells the model so.
    return "ok" if reply and result is not None and not has_traced_siblings else "unknown"


def _has_failed(ran: Step) -> bool:
    return ran.failed or ran.inner_failed or failure(ran.span) is not None


def _error(call: PartialCall, result: Json) -> str | None:
    problem = failure(call.ran.span) if call.ran else None
    return (problem and problem.message) or (None if result is None else text(result))


def _is_waiting(call: PartialCall) -> bool:
    if call.ran:
        problem = failure(call.ran.span)
        return problem.paused if problem else call.ran.paused and call.reply is None
    return call.reply is None and (call.paused or bool(call.request and call.request.needs_approval))


def _approval(call: PartialCall) -> Approval | None:
    """What a person decided: as the framework states it, or else as it shows in what became of the call."""
    request, ran, reply = call.request, call.ran, call.reply
    if stated := (ran and approvals.on_span(ran)) or call.approval or (reply and approvals.in_reply(reply)):
        return stated
    if not (call.resumed or call.needs_approval) or _is_waiting(call):
        return None
    if ran is None or is_paused(ran):
        return "rejected" if reply and call.needs_approval else None
    if request and (request.tool != call.tool or _differ(request.args, _used_arguments(call))):
        return "edited"
    return "approved" if call.needs_approval else None


def _used_arguments(call: PartialCall) -> Json:
    """Those in the call's span. Some spans have a lone argument without its name."""
    used, names = call.ran and call.ran.args, mapping(call.request and call.request.args).keys()
    if used is None or isinstance(used, dict):
        return used
    return dict.fromkeys(names, used) if len(names) == 1 else None


def _differ(requested: Json, used: Json) -> bool:
    """Frameworks add defaults and convert types, neither of which is a person's edit."""
    if not isinstance(requested, dict) or not isinstance(used, dict):
        return False
    return any(used.get(key) != value and text(used.get(key)) != text(value) for key, value in requested.items())


def _knows_arguments_better(ran: Step, schema: Json, args: Json, malformed: str | None) -> bool:
    """Model spans lose streamed arguments, cut them or encode them twice. A tool that ran well had them whole."""
    if args is None and malformed is None:
        return True
    if args == {} and schema and ran.args.keys().isdisjoint(mapping(schema.get("properties"))):
        return False  # The model gave none, and the framework added its own.
    damaged = not args or not isinstance(args, dict)
    return damaged and bool(ran.args) and not _has_failed(ran)
