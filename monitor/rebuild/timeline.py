"""Messages and calls in order, with each request paired to the span that ran it and the reply that answered it."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice

from msgspec import Struct

from monitor.dialects import Reading, Step, approvals, shapes
from monitor.dialects.shapes import Item, Reply, Request, Text
from monitor.dialects.step import failure, is_paused
from monitor.dialects.values import is_cut, mapping, text
from monitor.trajectory import Approval, Call, Json, Message, Status

MOST_COMPARED = 256  # Keeps the cost linear when one step has thousands of calls.
SAME_ARGUMENTS, SAME_ID, SAME_CALL = 3, 4, 5  # How well a span fits a request.


class Draft(Struct, eq=False, gc=False):
    """A call while its evidence is gathered. `request` is None when no model is seen to ask for it."""

    tool: str
    request: Request | None
    agent: str | None
    step: int | None
    parent: "Draft | None"
    ran: Step | None = None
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
        return not (self.ran or self.reply or self.handoff)


Line = Message | Draft


class Pairing:
    """The calls of one line of work that still lack their span or their reply. Ids are only hints."""

    def __init__(self) -> None:
        self._unrun: dict[str, list[Draft]] = {}
        self._earlier: deque[Draft] = deque(maxlen=MOST_COMPARED)  # Of agents that work side by side, perhaps.
        self._by_id: dict[str | None, deque[Draft]] = {}
        self._paused: list[Draft] = []  # A second span will run each of these, if the same run resumes it.
        self.latest: list[Draft] = []

    def asked(self, drafts: list[Draft]) -> None:
        """A new model step's calls. They take over any id that an earlier step used."""
        self._earlier += self.latest
        self.latest, self._paused = list(drafts), []
        for draft in drafts:
            self._by_id[draft.id] = deque()
            self._unrun[draft.tool] = []
        for draft in drafts:
            self._by_id[draft.id].append(draft)
            if draft.ran is None:
                self._unrun[draft.tool].append(draft)

    def unasked(self, draft: Draft) -> None:
        self.latest.append(draft)
        self._by_id.setdefault(draft.id, deque()).append(draft)

    def pause(self, draft: Draft) -> None:
        self._paused = [*self._paused[-MOST_COMPARED:], draft]

    def recent(self) -> list[Draft]:
        return self.latest[-MOST_COMPARED:]

    def unrun(self) -> list[Draft]:
        return [draft for draft in self.recent() if draft.is_open]

    def knows(self, requests: Sequence[Request]) -> bool:
        """Whether these are the latest calls, or earlier ones with the same ids."""
        told = list(map(_gist, requests))
        if told == [_gist(draft.request) for draft in self.latest[: len(requests)]]:
            return True
        asked = [_gist(draft.request) for draft in (*self._earlier, *self.recent())]
        return all(request.id and gist in asked for request, gist in zip(requests, told, strict=True))

    def is_new(self, request: Request) -> bool:
        """Whether no call so far can be this one, by its id or else by its tool and arguments."""
        asked = (draft.request for draft in (*self._earlier, *self.recent()) if draft.request)
        return not any(
            other.tool == request.tool
            and (other.id == request.id if other.id and request.id else other.args in (request.args, None))
            for other in asked
        )

    def awaiting_approval(self, request: Request) -> Draft | None:
        """The earlier call that this one is, reported again by the provider now that a person has agreed to it."""
        waiting = self._by_id.get(request.id) if request.hosted and request.id else None
        return waiting[0] if waiting and waiting[0].request and waiting[0].request.needs_approval else None

    def awaits(self, tool: str | None) -> bool:
        return bool(self._unrun.get(tool or ""))

    def settled(self) -> bool:
        """Whether the spans of the latest calls have all their results."""
        return all(draft.ran and draft.ran.result is not None for draft in self.latest)

    def run_by(self, step: Step, tool: str) -> Draft | None:
        """Pairs a span with the request that fits it best."""
        if self._paused and (again := _best((d for d in self._paused if d.tool == tool), step, SAME_ARGUMENTS - 1)[0]):
            self._paused.remove(again)
            again.ran = step
            return again
        waiting = self._unrun.get(tool, [])
        best, fit = _best(islice(waiting, MOST_COMPARED), step, 0)
        if fit < SAME_CALL:
            # An earlier step's request must fit well, and better.
            still_open = (draft for draft in self._earlier if draft.tool == tool and draft.is_open)
            best = _best(still_open, step, max(fit, SAME_ARGUMENTS - 1))[0] or best
        if best:
            best.ran = step
            if best in waiting:
                waiting.remove(best)
        return best

    def answered(self, replies: Sequence[Reply]) -> None:
        strays = []
        for reply in replies:
            if reply.id is not None and reply.id in self._by_id:
                if waiting := self._by_id[reply.id]:
                    waiting.popleft().reply = reply
            elif reply.tool:
                same_tool = (draft for draft in self.recent() if draft.tool == reply.tool and draft.reply is None)
                if draft := next(same_tool, None):
                    draft.reply = reply
            else:
                strays.append(reply)
        if strays:
            # Without ids to go by, replies come in the order of the calls.
            unanswered = [draft for draft in self.recent() if draft.reply is None]
            if len(strays) == len(unanswered):
                for draft, reply in zip(unanswered, strays, strict=True):
                    if reply.id is None or draft.id is None:
                        draft.reply = reply


def _gist(request: Request | None) -> object:
    """What every copy of a request has. A history may not say that the tool was hosted."""
    return request and (request.tool, request.id, request.args, request.malformed)


def _best(drafts: Iterable[Draft], step: Step, to_beat: int) -> tuple[Draft | None, int]:
    best = None
    for draft in drafts:
        if (fit := _fit(draft, step)) > to_beat:
            best, to_beat = draft, fit
            if fit == SAME_CALL:
                break
    return best, to_beat


def _fit(draft: Draft, step: Step) -> int:
    """0 for a different call. An equal id outweighs equal arguments, which outweigh knowing nothing."""
    asked = draft.request.args if draft.request else None
    same_args = asked == step.args
    if isinstance(asked, dict) and len(asked) == 1 and not isinstance(step.args, dict):
        same_args = text(step.args) == text(*asked.values())  # Some spans have a lone argument without its name.
    if draft.id and draft.id == step.call_id:
        return SAME_CALL if same_args else SAME_ID
    if draft.reply is not None and not draft.reply.failed and not same_args:
        return 0
    if same_args:
        return SAME_ARGUMENTS
    unknown = asked is None or step.args is None
    return 2 if unknown else 0 if draft.id and step.call_id else 1


def finish(
    lines: list[Line], reading: Reading, start_ns: int = 0, agent: str | None = None
) -> tuple[tuple[Message, ...], tuple[Call, ...]]:
    """The finished records. `agent` made the calls of which no span names the maker."""
    traced = {line.parent for line in lines if isinstance(line, Draft) and line.ran}
    indexes: dict[Draft | None, int] = {}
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
            calls.append(_call(line, indexes.get(line.parent), line.parent in traced, reading, start_ns))
    return tuple(messages), tuple(calls)


def _call(draft: Draft, parent: int | None, others_traced: bool, reading: Reading, start_ns: int) -> Call:
    request, ran, reply = draft.request, draft.ran, draft.reply
    args, malformed = (request.args, request.malformed) if request else (None, None)
    # A span's bare value has lost its name, and its broken JSON is not the model's.
    if ran and isinstance(ran.args, dict) and _knows_arguments_better(ran, draft.schema, args, malformed):
        args, malformed = ran.args, None
    result = ran.result if ran else None
    if reply and reply.value is not None and (result is None or is_cut(result)):
        result = reply.value

    problem = failure(ran.span) if ran else None
    approval, requested_args = _approval(draft), None
    if approval == "edited" and (used := _used_arguments(draft)) != args:
        args, malformed, requested_args = used, None, args
    status: Status
    if approval == "rejected" or (approval is None and _is_waiting(draft)):
        status = "interrupted"
    elif (
        problem
        or (ran and (ran.failed or ran.inner_failed))
        or (reply and reply.failed)
        or reading.reports_failure(result)
    ):
        status = "error"
    elif (ran and ran.outcome_known) or (
        reply and (reply.failed is False or (result is not None and not others_traced))
    ):
        status = "ok"
    else:
        # Where other calls have spans, one without was probably refused; the reply is only prose about that.
        status = "unknown"
    error = None
    if status == "error":
        error = (problem and problem.message) or (None if result is None else text(result))
    return Call(
        tool=draft.tool,
        args=args,
        malformed_args=malformed,
        result=result,
        status=status,
        error=error,
        needs_approval=draft.needs_approval or approval is not None or bool(request and request.needs_approval),
        approval=approval,
        requested_args=requested_args,
        resumed=draft.resumed,
        agent=draft.agent,
        step=draft.step,
        parent=parent,
        id=draft.id,
        span_id=ran.span.span_id if ran else None,
        offset_seconds=(ran.span.start_ns - start_ns) / 1e9 if ran else None,
        duration_seconds=max(0, ran.span.end_ns - ran.span.start_ns) / 1e9 if ran else None,
    )


def _is_waiting(draft: Draft) -> bool:
    if draft.ran:
        problem = failure(draft.ran.span)
        return problem.paused if problem else draft.ran.paused and draft.reply is None
    return draft.reply is None and (draft.paused or bool(draft.request and draft.request.needs_approval))


def _approval(draft: Draft) -> Approval | None:
    """What a person decided: as the framework states it, or else as it shows in what became of the call."""
    request, ran, reply = draft.request, draft.ran, draft.reply
    if stated := (ran and approvals.on_span(ran)) or draft.approval or (reply and approvals.in_reply(reply)):
        return stated
    if not (draft.resumed or draft.needs_approval) or _is_waiting(draft):
        return None
    if ran is None or is_paused(ran):
        return "rejected" if reply and draft.needs_approval else None
    if request and (request.tool != draft.tool or _differ(request.args, _used_arguments(draft))):
        return "edited"
    return "approved" if draft.needs_approval else None


def _used_arguments(draft: Draft) -> Json:
    """Those in the call's span. Some spans have a lone argument without its name."""
    used, names = draft.ran and draft.ran.args, mapping(draft.request and draft.request.args).keys()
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
    return damaged and bool(ran.args) and not (ran.failed or ran.inner_failed or failure(ran.span))


def final_answer(request: Request) -> str:
    """The words in a call to an answer pseudo-tool."""
    args = request.args
    wrapped = request.tool == "final_answer" and isinstance(args, dict) and args.keys() == {"answer"}
    return request.malformed or ("" if args is None else text(args["answer"] if wrapped else args))


def retell(items: Iterable[Item], agent: str | None = None, answer_tools: Sequence[str] = ()) -> list[Line]:
    """A history as lines. A model step is whatever the assistant says and asks for before anyone else speaks."""
    lines: list[Line] = []
    pairing, step, speaking = Pairing(), -1, False
    asked: list[Draft] = []
    replies: list[Reply] = []
    for item in (*items, Text("assistant", "")):
        if isinstance(item, Reply):
            replies.append(item)
            speaking = False
            continue
        if isinstance(item, Text) and item.role != "assistant":
            speaking = False
            if item.role != "system":
                lines.append(Message(kind="user" if item.role == "user" else "task", text=item.text))
            continue
        if not speaking:
            if asked:
                pairing.asked(asked)
            pairing.answered(replies)
            step, speaking, asked, replies = step + 1, True, [], []
        if isinstance(item, Request) and item.tool not in answer_tools:
            if not (draft := pairing.awaiting_approval(item)):
                lines.append(draft := Draft(item.tool, item, agent, step, None))
            asked.append(draft)
        elif words := final_answer(item) if isinstance(item, Request) else item.text:
            lines.append(Message(kind="agent", text=words, agent=agent))
    return lines


def transcript(
    items: Iterable[shapes.Item], reading: Reading, agent: str | None = None
) -> tuple[tuple[Message, ...], tuple[Call, ...]]:
    """What the messages of a whole conversation hold, as a timeline and its calls."""
    return finish(retell(items, agent), reading)
