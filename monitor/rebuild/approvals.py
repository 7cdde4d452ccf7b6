"""A call that pauses in one run and ends in the next. Both runs list it, and the second has the person's decision."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from monitor.trajectory import Call, Message, Trajectory


def with_rejected_calls(run: Trajectory) -> Trajectory:
    """A rejected call has no span, so the run that is told of the rejection has it only in its history."""
    calls = run.context.calls
    return _move_from_context(run, {at: calls[at] for at in _just_answered(run) if calls[at].approval == "rejected"})


def with_decisions(run: Trajectory, waiting: Sequence[tuple[str, Call]]) -> Trajectory:
    """Ties the run's calls to those that earlier runs left waiting, each given with its run's id."""
    waiting, calls, not_run = list(waiting), list(run.calls), {}

    def take(call: Call) -> Call | None:
        fitting = [entry for entry in waiting if continues(call, entry[1])]
        if not fitting:
            return None
        waiting.remove(entry := next((entry for entry in fitting if entry[1].args == call.args), fitting[0]))
        return _resumed(call, *entry)

    for at, call in enumerate(calls):
        if may_resume(call):
            calls[at] = take(call) or call
    for at in _just_answered(run):
        if answered := take(run.context.calls[at]):
            not_run[at] = answered
    return _move_from_context(replace(run, calls=tuple(calls)), not_run)


def may_resume(call: Call) -> bool:
    """Whether an earlier run may have asked for this call, as no model of its own run did."""
    return call.resumed or (call.step is None and call.parent is None)


def continues(call: Call, paused: Call) -> bool:
    if call.id and paused.id:
        return call.id == paused.id and (call.tool == paused.tool or call.approval == "edited")
    return call.tool == paused.tool


def _resumed(call: Call, run_id: str, paused: Call) -> Call:
    call = replace(
        call,
        id=call.id or paused.id,
        resumed=True,
        first_seen_in=None if paused.first_seen_in else run_id,  # One of the two runs must keep the findings.
        needs_approval=call.needs_approval or paused.needs_approval,
    )
    if call.approval or call.is_pending or not paused.needs_approval:
        return call
    if call.span_id:
        return replace(call, approval="approved")
    return replace(call, approval="rejected", status="interrupted", error=None)


def _just_answered(run: Trajectory) -> list[int]:
    """The calls at the end of the history, whose results this run's model is the first to see."""
    found = []
    for message in reversed(run.context.messages):
        if message.call is not None:
            found.append(message.call)
        elif message.kind != "user" or found:
            break
    calls = run.context.calls
    return [at for at in reversed(found) if calls[at].step == calls[found[0]].step and calls[at].result is not None]


def _move_from_context(run: Trajectory, moved: Mapping[int, Call]) -> Trajectory:
    """Makes these calls of the context, given by index, the first of the run's own."""
    if not moved:
        return run
    context, shift = run.context, len(moved)
    kept = {old: new for new, old in enumerate(at for at in range(len(context.calls)) if at not in moved)}
    earlier = (m if m.call is None else replace(m, call=kept[m.call]) for m in context.messages if m.call not in moved)
    first = [replace(call, resumed=True, step=None, agent=call.agent or run.agent) for call in moved.values()]
    return replace(
        run,
        context=replace(context, messages=tuple(earlier), calls=tuple(context.calls[at] for at in kept)),
        messages=(
            *(Message(kind="call", call=at, agent=call.agent) for at, call in enumerate(first)),
            *(m if m.call is None else replace(m, call=m.call + shift) for m in run.messages),
        ),
        calls=(*first, *(c if c.parent is None else replace(c, parent=c.parent + shift) for c in run.calls)),
    )
