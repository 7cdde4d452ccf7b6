"""A trace's spans, sorted into runs."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct, field

from monitor import dialects
from monitor.dialects import Reading, Step
from monitor.dialects.unknown import PossibleCall, possible_calls
from monitor.rebuild.model_calls import MOST_SKEW_NS, is_same_call
from monitor.rebuild.truncation import mark_cut_values
from monitor.span import Span

ACTIVE = ("model", "tool", "handoff")  # The kinds of step that do something. Agents and chains only hold others.
MOST_AT_ONCE = 256  # How far back a search for an overlapping span goes, which keeps its cost linear.


class Node(Struct, eq=False, gc=False):
    """A step, and the nearest step above it."""

    step: Step
    parent: "Node | None"
    agent: str | None = None  # Its own, or the nearest above.
    solo: bool = False  # `Step.solo`, of this step or of one above it in the same call.
    has_children: bool = False
    has_activity: bool = False  # A model or tool lies beneath it.
    last_model: Step | None = None  # Beneath it.


class Run(Struct, kw_only=True, eq=False):
    """The spans of one run, not yet read."""

    spans: list[Span] = field(default_factory=list)  # The top span and all below it. With no top, the steps' spans.
    top: Span | None = None  # The outermost agent or workflow span.
    ancestors: list[Span] = field(default_factory=list)  # The spans above that arrived, nearest first.
    nodes: list[Node] = field(default_factory=list)  # Each after the one above it.
    orphans: int = 0  # Subtrees whose parent never came.
    length_limit: int | None = None
    possible_calls: list[PossibleCall] = field(default_factory=list)  # In spans of no known kind.
    joined_traces: list[str] = field(default_factory=list)  # Other traces that repeat some of its steps.


def split_runs(spans: Sequence[Span], reading: Reading) -> list[Run]:
    """The runs of one trace, by start time."""
    by_id = {span.span_id: span for span in spans}
    whole, limit = mark_cut_values([span for span in spans if not dialects.ACTIVITY_KEYS.isdisjoint(span.attributes)])
    steps = dialects.read(whole, by_id)
    if not steps:
        return []

    runs, pieces = _runs_and_pieces(_subtrees(spans, by_id, steps), by_id)
    if loose := _adopt(runs, pieces, by_id) if runs and pieces else pieces:
        runs.append(_as_one_run(loose))
    runs.sort(key=_start)
    for run in runs:
        run.ancestors = ancestors_of(run.spans[0], by_id)
        run.length_limit = limit
    if runs and len(steps) < len(whole):
        _share_out([call for span in whole if span.span_id not in steps for call in possible_calls(span)], runs)
    return runs


def _runs_and_pieces(trees: list[Run], by_id: dict[str, Span]) -> tuple[list[Run], list[Run]]:
    """The subtrees that are runs by themselves, and those that may be parts of one."""
    runs, pieces = [], []
    for tree in filter(_is_active, trees):
        head = tree.nodes[0].step
        orphaned = _lost_parent(head.span, by_id)
        # A chain whose parent is missing may be one node of a graph whose root has not come.
        first_kind = next((node.step.kind for node in tree.nodes if node.step.kind != "chain"), None)
        if head.kind not in ACTIVE and (first_kind == "agent" or not orphaned):
            tree.top = tree.spans[0]
            runs.append(tree)
        else:
            tree.orphans = int(orphaned)
            pieces.append(tree)
    return runs, pieces


def _as_one_run(pieces: list[Run]) -> Run:
    """Joins the pieces that no agent span holds. If a chain is the only piece, it is the whole run."""
    run, *later = sorted(pieces, key=_start)
    if not later and run.nodes[0].step.kind == "chain":
        run.top, run.orphans = run.spans[0], 0
    for piece in later:
        absorb(run, piece)
    return run


def _share_out(calls: list[PossibleCall], runs: list[Run]) -> None:
    """Gives each to the run that its span is in, or else to the last that had begun."""
    owners = {span.span_id: run for run in runs for span in run.spans} if calls else {}
    for call in calls:
        begun = bisect_right(runs, call.span.start_ns, key=_start)
        owners.get(call.span.span_id, runs[max(0, begun - 1)]).possible_calls.append(call)


def absorb(run: Run, piece: Run) -> None:
    run.spans += piece.spans
    run.nodes += piece.nodes
    run.orphans += piece.orphans
    run.possible_calls += piece.possible_calls


def service(node: Node) -> object:
    return node.step.span.resource.get("service.name")


def is_agent_span(span: Span) -> bool:
    return not dialects.ACTIVITY_KEYS.isdisjoint(span.attributes)


def period(spans: Sequence[Span]) -> tuple[int, int]:
    return min(span.start_ns for span in spans), max(span.end_ns for span in spans)


def children_by_parent(spans: Sequence[Span]) -> defaultdict[str | None, list[Span]]:
    children = defaultdict(list)
    for span in spans:
        children[span.parent_id].append(span)
    return children


def _start(run: Run) -> int:
    return run.spans[0].start_ns


def _subtrees(spans: Sequence[Span], by_id: dict[str, Span], steps: dict[str, Step]) -> list[Run]:
    """Each outermost step with all that lies below it."""
    children: dict[str | None, list[Span]] = {}
    for span in spans:
        children.setdefault(span.parent_id if span.parent_id in by_id else None, []).append(span)
    trees: list[Run] = []
    seen: set[str] = set()
    # Spans that no root leads to are in a cycle of parents, so any of them is taken as a root.
    for root in (*children.get(None, ()), *spans):
        stack: list[tuple[Span, Run | None, Node | None]] = [(root, None, None)]
        while stack:
            span, tree, parent = stack.pop()
            if span.span_id in seen:
                continue
            seen.add(span.span_id)
            if step := steps.get(span.span_id):
                if tree is None:
                    trees.append(tree := Run())
                tree.nodes.append(parent := Node(step, parent))
            if tree is not None:
                tree.spans.append(span)
            if below := children.get(span.span_id):
                stack += [(child, tree, parent) for child in reversed(below)]
        if len(seen) == len(by_id):
            break
    return trees


def _is_active(tree: Run) -> bool:
    """An agent span with nothing beneath it still counts if it has an answer or failed: it may be all there is."""
    head = tree.nodes[0].step
    alone = head.kind == "agent" and (head.outputs is not None or head.span.failed)
    return alone or any(node.step.kind in ACTIVE for node in tree.nodes)


def _lost_parent(span: Span, by_id: dict[str, Span]) -> bool:
    return not span.is_local_root and span.parent_id not in by_id


def _adopt(runs: list[Run], pieces: list[Run], by_id: dict[str, Span]) -> list[Run]:
    """Gives each piece to the innermost agent of its service that was running at the time. Returns the others."""
    hosts = [(node, run) for run in runs for node in run.nodes if _is_agent(node)]
    hosts.sort(key=lambda host: host[0].step.span.start_ns)
    starts = [node.step.span.start_ns for node, _ in hosts]
    loose = []
    for piece in pieces:
        span = piece.spans[0]
        latest = bisect_right(starts, span.start_ns)
        for node, run in reversed(hosts[max(0, latest - MOST_AT_ONCE) : latest]):
            if span.end_ns <= node.step.span.end_ns and service(node) == service(piece.nodes[0]):
                root = _root(span, by_id)
                piece.orphans = int(_lost_parent(root, by_id) and root is not _root(run.spans[0], by_id))
                piece.nodes[0].parent = node
                absorb(run, piece)
                break
        else:
            loose.append(piece)
    return _adopt_duplicates(runs, loose) if loose else loose


def _adopt_duplicates(runs: list[Run], pieces: list[Run]) -> list[Run]:
    """Gives a run each model span that repeats one of its own, but by its clock lies outside. Returns the others."""
    models = [(node, run) for run in runs for node in run.nodes if node.step.kind == "model"]
    models.sort(key=lambda model: model[0].step.span.start_ns)
    starts = [node.step.span.start_ns for node, _ in models]
    loose = []
    for piece in pieces:
        head = piece.nodes[0]
        latest = bisect_right(starts, head.step.span.end_ns + MOST_SKEW_NS)
        for node, run in reversed(models[max(0, latest - MOST_AT_ONCE) : latest]):
            if is_same_call(node.step, head.step) and service(node) == service(head):
                head.parent = node.parent
                absorb(run, piece)
                break
        else:
            loose.append(piece)
    return loose


def _is_agent(node: Node) -> bool:
    """An agent's span, or the outermost chain of a run or of a call."""
    kind = node.step.kind
    return kind == "agent" or (kind == "chain" and (node.parent is None or node.parent.step.kind == "tool"))


def _root(span: Span, by_id: dict[str, Span]) -> Span:
    return [span, *ancestors_of(span, by_id)][-1]


def ancestors_of(span: Span, by_id: dict[str, Span], most: int = 100) -> list[Span]:
    found: dict[str, Span] = {}
    parent = by_id.get(span.parent_id or "")
    while parent and parent is not span and parent.span_id not in found and len(found) < most:
        found[parent.span_id] = parent
        parent = by_id.get(parent.parent_id or "")
    return list(found.values())
