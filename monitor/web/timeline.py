"""Lays a run out for reading: parallel calls together, sub-agents indented, and long quiet stretches folded."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from monitor.faults import Cause, cause_of, causes_of, flags
from monitor.trajectory import Call, Context, Decision, Finding, Message, Trajectory

_DEEPEST = 3
_FOLD_ABOVE_CALLS = 30
_SHORTEST_FOLD = 6
_SHOWN_OF_A_KIND = 3  # A loop repeats one finding hundreds of times. Those after the first few are folded.
_PAGE_CHARACTERS, _LEAST_CHARACTERS, _MOST_CHARACTERS = 600_000, 400, 20_000


@dataclass(frozen=True)
class Remark:
    """A finding, a verdict or an open question, on the call that it cites."""

    tone: str
    name: str
    text: str
    judged: bool = False
    scripted: bool = False


@dataclass(frozen=True)
class CallLine:
    index: int
    call: Call
    remarks: Sequence[Remark]
    stands_out: bool
    in_focus: bool


@dataclass(frozen=True)
class TimelineEntry:
    """A message, or the calls of one model step."""

    depth: int
    agent: str | None
    message: Message | None = None
    calls: list[CallLine] = field(default_factory=list)

    @property
    def stands_out(self) -> bool:
        return any(line.stands_out for line in self.calls) or bool(self.message and self.message.kind != "agent")


@dataclass(frozen=True)
class Stretch:
    """Consecutive entries that are shown or folded together."""

    entries: list[TimelineEntry]
    folded: bool

    @property
    def calls(self) -> list[CallLine]:
        return [line for entry in self.entries for line in entry.calls]

    @property
    def tools(self) -> list[tuple[str, int]]:
        return Counter(line.call.tool for line in self.calls).most_common()

    @property
    def faults(self) -> int:
        return sum(any(remark.tone == "bad" for remark in line.remarks) for line in self.calls)


@dataclass(frozen=True)
class Fault:
    """All that one check found about one tool, or one criterion that failed."""

    cause: Cause
    flags: bool
    text: str
    calls: Sequence[int]
    scripted: bool = False


def faults(run: Trajectory) -> list[Fault]:
    """A run's findings and failed verdicts, one line for each cause. Those that flag the run come first."""
    by_cause: defaultdict[Cause, list[Finding]] = defaultdict(list)
    for finding in run.findings:
        by_cause[cause_of(run, finding)].append(finding)
    found = [
        Fault(
            cause,
            flags=any(finding.severity == "flag" for finding in findings),
            text=_typical(run, findings).message,
            calls=list(dict.fromkeys(finding.call for finding in findings if finding.call is not None)),
        )
        for cause, findings in by_cause.items()
    ]
    failed = [verdict for verdict in run.verdicts if verdict.verdict == "fail"]
    found += [Fault(cause_of(run, each), flags(each), each.reason, each.calls, each.scripted) for each in failed]
    return sorted(found, key=lambda fault: not fault.flags)


def fault_tags(run: Trajectory) -> list[tuple[str, bool, Decision | None]]:
    """For a list: each check or criterion, whether it flags the run, and the decision on it."""
    standing = {cause: review.decision for cause, review in run.decisions.items()}
    tags = (
        (each.cause.check or each.cause.criterion or "", each.flags, standing.get(each.cause.id))
        for each in faults(run)
    )
    return list(dict.fromkeys(tags))


def fault_names(run: Trajectory) -> dict[str, str]:
    """A name such as "loop on search" for each fault that flags the run, by cause id."""
    return {
        cause.id: " on ".join(filter(None, (cause.check or cause.criterion, cause.tool))) for cause in causes_of(run)
    }


def lay_out(run: Trajectory, focus: str | None = None) -> list[Stretch]:
    """Calls of the tool `focus` are marked, and the first few stay out of folds."""
    entries = list(_entries(_messages(run), run.calls, _remarks(run), focus))
    if len(run.calls) <= _FOLD_ABOVE_CALLS:
        return [Stretch(entries, folded=False)]
    ends = {*range(3), *range(len(entries) - 3, len(entries))}
    groups = groupby(enumerate(entries), key=lambda pair: pair[0] in ends or pair[1].stands_out)
    stretches = [(shown, [entry for _, entry in group]) for shown, group in groups]
    return [Stretch(group, folded=not shown and len(group) >= _SHORTEST_FOLD) for shown, group in stretches]


def earlier(context: Context) -> list[TimelineEntry]:
    return list(_entries(context.messages, context.calls, {}, None))


def longest_value(run: Trajectory) -> int:
    """The characters that each value may show, so that no run makes a page too heavy to open."""
    values = len(run.messages) + len(run.context.messages) + 2 * (len(run.calls) + len(run.context.calls))
    return max(_LEAST_CHARACTERS, min(_MOST_CHARACTERS, _PAGE_CHARACTERS // (values or 1)))


def _typical(run: Trajectory, findings: Sequence[Finding]) -> Finding:
    """The one to show for a cause's findings: the last about the most repeated call, as it has the final count."""
    by_arguments: defaultdict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_arguments[repr(None if finding.call is None else run.calls[finding.call].args)].append(finding)
    return max(by_arguments.values(), key=len)[-1]


def _messages(run: Trajectory) -> list[Message]:
    """The run's messages, plus any request, call or answer that the trace gave no place among them."""
    messages, placed = list(run.messages), {message.call for message in run.messages}
    if not any(message.kind == "user" for message in messages):
        messages[:0] = (Message(kind="user", text=text) for text in run.user_messages)
    messages += (Message(kind="call", call=index) for index in range(len(run.calls)) if index not in placed)
    if run.answer and not any(message.kind == "agent" and message.text == run.answer for message in messages):
        messages.append(Message(kind="agent", text=run.answer))
    return messages


def _remarks(run: Trajectory) -> dict[int | None, list[Remark]]:
    remarks: defaultdict[int | None, list[Remark]] = defaultdict(list)
    for finding in run.findings:
        remarks[finding.call].append(
            Remark("bad" if finding.severity == "flag" else "warn", finding.check, finding.message)
        )
    for verdict in run.verdicts:
        tone = "bad" if verdict.verdict == "fail" else "good" if verdict.verdict == "pass" else "quiet"
        for index in dict.fromkeys(verdict.calls):
            remarks[index].append(Remark(tone, verdict.criterion, verdict.reason, True, verdict.scripted))
    explained = {index for verdict in run.verdicts if verdict.verdict == "fail" for index in verdict.calls}
    for judging in run.judging:
        for index, grade in enumerate(judging.call_grades):
            if grade == "fail" and index not in explained:
                remarks[index].append(Remark("warn", judging.rubric or "", "A wrong call.", True, judging.scripted))
    for undecided in run.undecided:
        remarks[undecided.call].append(Remark("quiet", undecided.check, f"Could not tell: {undecided.reason}"))
    return remarks


def _entries(
    messages: Sequence[Message],
    calls: Sequence[Call],
    remarks: dict[int | None, list[Remark]],
    focus: str | None,
) -> Iterator[TimelineEntry]:
    depths = _depths(calls)
    agent_depths = {call.agent: depth for call, depth in zip(calls, depths, strict=True) if call.agent}
    seen, step = Counter[str](), None
    for message in messages:
        if message.call is None:
            if message.kind == "task" and message.agent:
                agent_depths.setdefault(message.agent, 1)
            step = None
            yield TimelineEntry(agent_depths.get(message.agent or "", 0), message.agent, message)
            continue
        call, own = calls[message.call], remarks.get(message.call, [])
        kinds = {remark.name for remark in own if remark.tone in ("bad", "warn")} | ({call.tool} & {focus or ""})
        seen.update(kinds)
        stands_out = any(seen[kind] <= _SHOWN_OF_A_KIND for kind in kinds)
        line = CallLine(message.call, call, own, stands_out, call.tool == focus)
        if step and call.step is not None and _step_of(step.calls[0].call) == _step_of(call):
            step.calls.append(line)
        else:
            step = TimelineEntry(depths[message.call], call.agent, calls=[line])
            yield step


def _depths(calls: Sequence[Call]) -> list[int]:
    """How far each call is indented: one level for each call that it runs inside."""
    depths: list[int] = []
    for call in calls:
        if call.parent is None:
            depths.append(0)
        else:
            parent_depth = depths[call.parent] if call.parent < len(depths) else 0
            depths.append(min(_DEEPEST, parent_depth + 1))
    return depths


def _step_of(call: Call) -> tuple[object, ...]:
    return call.step, call.agent, call.parent
