"""Merges the spans that record one model or tool call: nested wrappers, MCP's transport, two instrumentations."""

from monitor.dialects import Reading, Step
from monitor.dialects.step import failure
from monitor.rebuild.model_calls import MOST_SKEW_NS, agree, has_same_output, is_same_call
from monitor.rebuild.runs import MOST_AT_ONCE, Node

SLACK_NS = 2_000_000  # Two instrumentations do not read the clock at the same instant.


def without_repeats(nodes: list[Node], reading: Reading) -> list[Node]:
    """One node for each step, holding what all its spans say."""
    kept: dict[Node | None, Node] = {}  # The node that stands for each one given.
    has_output: set[Node] = set()  # Wrappers that have taken the output of a model call inside them.
    found = []
    for node in nodes:
        step, parent = node.step, kept.get(node.parent)
        if parent and parent.step.kind == step.kind and _is_inner_copy(parent.step, step, reading):
            if step.outputs is None or parent not in has_output:
                if step.outputs is not None:
                    has_output.add(parent)
                _merge(parent.step, step)
                kept[node] = parent
                continue
            parent = parent.parent  # The wrapper made a second model call.
        found.append(kept.setdefault(node, Node(step, parent)))
    scopes = {node.step.span.scope for node in found if node.step.kind in ("model", "tool")}
    return _without_duplicates(found) if len(scopes) > 1 else found


def _is_inner_copy(outer: Step, inner: Step, reading: Reading) -> bool:
    if inner.kind != "tool":
        return inner.kind == "model"
    if (reached := reading.dispatched(outer.name, outer.args)) and reached.tool == inner.name:
        return True
    if outer.call_id and inner.call_id:
        return outer.call_id == inner.call_id
    if inner.transport:  # Clients may put the server's name before the tool's.
        return (outer.name or "").endswith(inner.name or "")
    return outer.name == inner.name and (outer.span.scope != inner.span.scope or agree(outer.args, inner.args))


def _merge(step: Step, other: Step) -> None:
    step.fill_from(other)
    if step.kind == "tool":
        # The last inner span counts: an earlier attempt may have failed and been retried.
        problem = failure(other.span)
        step.inner_failed = other.failed or (problem is not None and not problem.paused)


def _without_duplicates(nodes: list[Node]) -> list[Node]:
    """Drops a step that another instrumentation also recorded, elsewhere in the tree."""
    recent: list[tuple[Node, set[str]]] = []
    originals: dict[Node, Node] = {}
    for node in sorted(nodes, key=lambda node: node.step.span.start_ns):
        step = node.step
        if step.kind not in ("model", "tool"):
            continue
        since = step.span.start_ns - MOST_SKEW_NS
        recent = [entry for entry in recent[-MOST_AT_ONCE:] if entry[0].step.span.end_ns >= since]
        for earlier, scopes in recent:
            if step.span.scope in scopes or earlier is node.parent:
                continue
            if are_duplicates(earlier.step, step) or is_same_call(earlier.step, step):
                scopes.add(step.span.scope)
                _merge(earlier.step, step)
                originals[node] = earlier
                break
        else:
            recent.append((node, {step.span.scope}))
    # A node must come after its parent. So a duplicate's children move to the original only if that came first.
    placed: set[Node] = set()
    for node in nodes:
        if node.parent in originals:
            node.parent = originals[node.parent] if originals[node.parent] in placed else node.parent.parent
        placed.add(node)
    return [node for node in nodes if node not in originals]


def are_duplicates(outer: Step, inner: Step) -> bool:
    """Whether two steps overlap in time, and nothing that both record tells them apart."""
    if outer.kind != inner.kind or inner.span.start_ns >= outer.span.end_ns:
        return False
    within = inner.span.end_ns <= outer.span.end_ns + SLACK_NS
    if outer.kind == "tool":
        same = outer.name == inner.name and agree(outer.call_id, inner.call_id)
        return within and same and agree(outer.args, inner.args)
    if outer.outputs is None or inner.outputs is None:
        return within
    return has_same_output(outer, inner)
