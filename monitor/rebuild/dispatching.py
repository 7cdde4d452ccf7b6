"""Calls of a dispatching tool, such as `execute_tool(name, params)`, as calls of the tools that they reach."""

from msgspec import structs

from monitor.dialects import Reading
from monitor.rebuild.calls import PartialCall, PartialLine
from monitor.rebuild.matching import MOST_COMPARED
from monitor.trajectory import Call, ExpectedCall, Gap, Json, Tool, Trajectory

_UNKNOWN_TARGET = Gap(
    kind="partial_content",
    message="The arguments of a dispatching tool are missing, so the tool that it reached is unknown.",
    fix="Record the arguments of tool calls, whole.",
    hides_calls=True,
)


def pair_inner_spans(lines: list[PartialLine], reading: Reading) -> list[PartialLine]:
    """Where only the inner tool has a span, gives that span to the model's request for the dispatching tool."""
    if not reading.dispatchers:
        return lines
    calls = [line for line in lines if isinstance(line, PartialCall)]
    waiting: dict[tuple[str, int | None], list[tuple[PartialCall, Json]]] = {}
    requested_by: dict[PartialCall | None, PartialCall] = {}
    for call in calls:
        if call.request and not call.ran and (inner := reading.dispatched(call.tool, call.request.args)):
            waiting.setdefault((inner.tool, call.step), []).append((call, inner.args))
        elif call.ran and not call.request and (requests := waiting.get((call.tool, call.step))):
            same = (at for at, (_, args) in enumerate(requests[:MOST_COMPARED]) if args == call.ran.args)
            outer, _ = requests.pop(next(same, 0))
            outer.ran, requested_by[call] = call.ran, outer
        call.parent = requested_by.get(call.parent, call.parent)
    return [line for line in lines if not (isinstance(line, PartialCall) and line in requested_by)]


def with_inner_tools(run: Trajectory, reading: Reading) -> Trajectory:
    """The run with each dispatched call under its inner tool, which counts as offered if its dispatcher was."""
    if not reading.dispatchers:
        return run
    calls = tuple(_inner_call(call, reading) for call in run.calls)
    context = structs.replace(run.context, calls=tuple(_inner_call(call, reading) for call in run.context.calls))
    reference = run.reference and tuple(_inner_expected(call, reading) for call in run.reference)
    hidden = any(call.tool in reading.dispatchers and call.args is None and not call.malformed_args for call in calls)
    gaps = (*run.gaps, _UNKNOWN_TARGET) if hidden and _UNKNOWN_TARGET not in run.gaps else run.gaps
    return structs.replace(run, calls=calls, context=context, reference=reference, tools=_tools(run, calls), gaps=gaps)


def _inner_call(call: Call, reading: Reading) -> Call:
    while inner := reading.dispatched(call.tool, call.args):  # The inner tool may dispatch too.
        call = structs.replace(call, tool=inner.tool, args=inner.args, malformed_args=inner.malformed)
    return call


def _inner_expected(call: ExpectedCall, reading: Reading) -> ExpectedCall:
    while inner := reading.dispatched(call.tool, call.args):
        call = ExpectedCall(tool=inner.tool, args=inner.args)
    return call


def _tools(run: Trajectory, inner_calls: tuple[Call, ...]) -> tuple[Tool, ...] | None:
    if run.tools is None:
        return None
    tools = {(tool.agent, tool.name): tool for tool in run.tools}
    added = {}
    for outer, inner in zip(run.calls, inner_calls, strict=True):
        for agent in (None, outer.agent):
            if (agent, outer.tool) in tools and (agent, inner.tool) not in tools:
                added[agent, inner.tool] = Tool(name=inner.tool, agent=agent)
    return (*run.tools, *added.values())
