"""The order of a run's steps: by their clocks, and by what caused what where the clocks are wrong."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

import msgspec
from msgspec import Struct

from monitor.dialects import shapes
from monitor.dialects.shapes import Item, Reply, Request
from monitor.rebuild import history
from monitor.rebuild.runs import ACTIVE, MOST_AT_ONCE, Node
from monitor.trajectory import Json

_TOLERANCE_NS = 500_000_000

_Edge = tuple[Node, Node]  # The first happened before the second.


def by_time(nodes: list[Node]) -> list[Node]:
    """A step is never put before the step above it, whatever another machine's clock says."""
    times: dict[Node | None, tuple[int, int]] = {None: (0, 0)}
    for node in nodes:
        span = node.step.span
        times[node] = max(times[node.above], (span.start_ns, span.end_ns if node.step.kind in ACTIVE else 0))
    return sorted(nodes, key=times.__getitem__)


def is_misplaced(node: Node) -> bool:
    """Whether a step began well outside the time of the step above it."""
    above = node.above.step.span if node.above else node.step.span
    return not above.start_ns - _TOLERANCE_NS <= node.step.span.start_ns <= above.end_ns + _TOLERANCE_NS


def by_cause(nodes: list[Node]) -> list[Node]:
    """Delays each step until its causes: a model asks, the tool runs, and the next model call reads the result.

    `nodes` are in order of time, which settles whatever the messages leave open. This parses every model's input.
    """
    call_above: dict[Node | None, Node | None] = {None: None}
    by_call: dict[Node | None, list[Node]] = {}  # A sub-agent's steps are ordered apart from its caller's.
    for node in nodes:
        call = node.above if node.above and node.above.step.kind == "tool" else call_above[node.above]
        call_above[node] = call
        by_call.setdefault(call, []).append(node)

    edges = [(node.above, node) for node in nodes if node.above]
    read_by: dict[Node | None, Node] = {}  # For a tool span, the model call that was given its result.
    for steps in by_call.values():
        models = [_ModelCall.of(node) for node in steps if node.step.kind == "model"]
        models.sort(key=lambda model: len(model.inputs))
        sequels = list(_sequels(models))
        for earlier, later in sequels:
            edges.append((earlier.node, later.node))
            earlier.said = earlier.said or later.previous  # Some spans lack the model's output.
        following = {earlier.node: later.node for earlier, later in reversed(sequels)}
        for asker, tool in _askers(models, [node for node in steps if _tool_name(node)]):
            edges.append((asker, tool))
            if asker in following:
                read_by[tool] = following[asker]
    edges += [(node, read_by[call]) for node in nodes for call in (node, call_above[node]) if call in read_by]
    return _sorted(nodes, edges)


class _ModelCall(Struct, gc=False):
    node: Node
    inputs: history.Messages
    previous: list[Item]  # What its input shows that the assistant said last.
    replies: list[Reply]  # What its input ends with.
    said: list[Item]

    @classmethod
    def of(cls, node: Node) -> "_ModelCall":
        messages = history.inputs(node.step) or ()
        previous, after = history.tail(messages)
        replies = [item for item in after if isinstance(item, Reply)]
        return cls(node, messages, previous, replies, history.items(history.outputs(node.step)))

    def prefix(self, length: int) -> tuple[int, str]:
        """Stands for the first messages of its input. Their number and the last of them are enough to tell."""
        return length, repr(shapes.read(self.inputs[length - 1]))


def _sequels(models: list[_ModelCall]) -> Iterator[tuple[_ModelCall, _ModelCall]]:
    """Each model call, after the one whose calls it has the results of, or else whose input it extends."""
    by_id: dict[str | None, list[_ModelCall]] = {}
    for model in models:
        for call_id in {request.id for request in _requests(model.said) if request.id}:
            by_id.setdefault(call_id, []).append(model)
    by_input = {model.prefix(len(model.inputs)): model for model in reversed(models) if model.inputs}
    for model in models:
        askers = by_id.get(model.replies[0].id, []) if model.replies else []
        if len(askers) == 1 and askers[0] is not model:
            yield askers[0], model
            continue
        prefixes = map(model.prefix, range(len(model.inputs) - 1, 0, -1)[:MOST_AT_ONCE])
        if earlier := next(filter(None, map(by_input.get, prefixes)), None):
            yield earlier, model


def _askers(models: list[_ModelCall], tools: list[Node]) -> Iterator[_Edge]:
    """Each tool span, after the model call that asked for it. The surest matches are made first."""
    # A resumed run begins with calls that an earlier run asked for.
    inherited = [(None, request) for model in models[:1] if model.replies for request in _requests(model.previous)]
    asked = [*inherited, *((model.node, request) for model in models for request in _requests(model.said))]
    unmatched: dict[int, tuple[Node | None, Request]] = dict(enumerate(asked))
    marks: tuple[Callable[[str | None, Json], Hashable], ...] = (
        lambda call_id, args: call_id and (call_id, _canonical(args)),
        lambda call_id, args: call_id,
        lambda call_id, args: None if args is None else _canonical(args),
        lambda call_id, args: "any",
    )
    for mark in marks:
        waiting: dict[Hashable, deque[int]] = {}
        for index, (_, request) in unmatched.items():
            if key := mark(request.id, request.args):
                waiting.setdefault((request.tool, key), deque()).append(index)
        left = []
        for tool in tools:
            if not (queue := waiting.get((_tool_name(tool), mark(tool.step.call_id, tool.step.args)))):
                left.append(tool)
            elif asker := unmatched.pop(queue.popleft())[0]:
                yield asker, tool
        tools = left


def _sorted(nodes: list[Node], edges: list[_Edge]) -> list[Node]:
    """A topological sort that keeps the present order where it can, and entirely if the evidence is circular."""
    places = {node: place for place, node in enumerate(nodes)}
    graph: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(places.values(), ()))
    for earlier, later in edges:
        graph.add(places[later], places[earlier])
    try:
        graph.prepare()
    except CycleError:
        return nodes
    ready: list[int] = []
    ordered = []
    while graph.is_active():
        for place in graph.get_ready():
            heappush(ready, place)
        graph.done(place := heappop(ready))
        ordered.append(nodes[place])
    return ordered


def _tool_name(node: Node) -> str | None:
    """The name by which a model would ask for this step. A sub-agent may be called with no span for the call."""
    step = node.step
    return step.name if step.kind in ("tool", "handoff") else step.agent if step.kind == "agent" else None


def _requests(items: list[Item]) -> list[Request]:
    return [item for item in items if isinstance(item, Request)]


def _canonical(value: Json) -> bytes:
    return msgspec.json.encode(value, order="sorted")
