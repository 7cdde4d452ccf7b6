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
        times[node] = max(times[node.parent], (span.start_ns, span.end_ns if node.step.kind in ACTIVE else 0))
    return sorted(nodes, key=times.__getitem__)


def is_misplaced(node: Node) -> bool:
    """Whether a step began well outside the time of the step above it."""
    parent = node.parent.step.span if node.parent else node.step.span
    return not parent.start_ns - _TOLERANCE_NS <= node.step.span.start_ns <= parent.end_ns + _TOLERANCE_NS


def by_cause(nodes: list[Node]) -> list[Node]:
    """Delays each step until its causes: a model asks, the tool runs, and the next model call reads the result.

    `nodes` are in order of time, which settles whatever the messages leave open. This parses every model's input.
    """
    call_above: dict[Node | None, Node | None] = {None: None}
    by_call: dict[Node | None, list[Node]] = {}  # A sub-agent's steps are ordered apart from its caller's.
    for node in nodes:
        call = node.parent if node.parent and node.parent.step.kind == "tool" else call_above[node.parent]
        call_above[node] = call
        by_call.setdefault(call, []).append(node)

    edges = [(node.parent, node) for node in nodes if node.parent]
    read_by: dict[Node | None, Node] = {}  # For a tool span, the model call that was given its result.
    for steps in by_call.values():
        own_edges, own_readers = _causes(steps)
        edges += own_edges
        read_by |= own_readers
    edges += [(node, read_by[call]) for node in nodes for call in (node, call_above[node]) if call in read_by]
    return _sorted(nodes, edges)


class _ParsedCall(Struct, gc=False):
    node: Node
    inputs: history.Messages
    previous: list[Item]  # What its input shows that the assistant said last.
    replies: list[Reply]  # What its input ends with.
    output: list[Item]

    @classmethod
    def of(cls, node: Node) -> "_ParsedCall":
        messages = history.inputs(node.step) or ()
        previous, after = history.tail(messages)
        replies = history.replies(after)
        return cls(node, messages, previous, replies, history.items(history.outputs(node.step)))

    def prefix(self, length: int) -> tuple[int, str]:
        """A key for the first `length` messages of its input. Their number and the last of them are enough."""
        return length, repr(shapes.read(self.inputs[length - 1]))


def _causes(steps: list[Node]) -> tuple[list[_Edge], dict[Node | None, Node]]:
    """For the steps of one dialogue: what must come before what, and the model call that reads each tool's result."""
    models = [_ParsedCall.of(node) for node in steps if node.step.kind == "model"]
    models.sort(key=lambda model: len(model.inputs))
    successions = list(_successions(models))
    for earlier, later in successions:
        if not history.requests(earlier.output):  # Some spans lack the model's output, or have only its words.
            earlier.output = later.previous or earlier.output
    in_a_row = [(earlier.node, later.node) for earlier, later in successions]
    requested = list(_requesters(models, [node for node in steps if _tool_name(node)]))
    following = dict(reversed(in_a_row))
    return in_a_row + requested, {tool: following[model] for model, tool in requested if model in following}


def _successions(models: list[_ParsedCall]) -> Iterator[tuple[_ParsedCall, _ParsedCall]]:
    """Pairs of model calls in which the second has the results of the first's calls, or else extends its input."""
    by_id: dict[str | None, list[_ParsedCall]] = {}
    for model in models:
        for call_id in {request.id for request in history.requests(model.output) if request.id}:
            by_id.setdefault(call_id, []).append(model)
    by_input = {model.prefix(len(model.inputs)): model for model in reversed(models) if model.inputs}
    for model in models:
        requesters = by_id.get(model.replies[0].id, []) if model.replies else []
        if len(requesters) == 1 and requesters[0] is not model:
            yield requesters[0], model
            continue
        prefixes = map(model.prefix, range(len(model.inputs) - 1, 0, -1)[:MOST_AT_ONCE])
        if earlier := next(filter(None, map(by_input.get, prefixes)), None):
            yield earlier, model


def _requesters(models: list[_ParsedCall], tools: list[Node]) -> Iterator[_Edge]:
    """Each tool span, after the model call that asked for it. The surest matches are made first."""
    # A resumed run begins with calls that an earlier run asked for.
    inherited = [
        (None, request) for model in models[:1] if model.replies for request in history.requests(model.previous)
    ]
    asked = [*inherited, *((model.node, request) for model in models for request in history.requests(model.output))]
    unmatched: dict[int, tuple[Node | None, Request]] = dict(enumerate(asked))
    keys: tuple[Callable[[str | None, Json], Hashable], ...] = (
        lambda call_id, args: call_id and (call_id, _canonical(args)),
        lambda call_id, args: call_id,
        lambda call_id, args: None if args is None else _canonical(args),
        lambda call_id, args: "any",
    )
    for key_of in keys:
        waiting: dict[Hashable, deque[int]] = {}
        for index, (_, request) in unmatched.items():
            if key := key_of(request.id, request.args):
                waiting.setdefault((request.tool, key), deque()).append(index)
        left = []
        for tool in tools:
            if not (queue := waiting.get((_tool_name(tool), key_of(tool.step.call_id, tool.step.args)))):
                left.append(tool)
            elif requester := unmatched.pop(queue.popleft())[0]:
                yield requester, tool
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


def _canonical(value: Json) -> bytes:
    return msgspec.json.encode(value, order="sorted")
