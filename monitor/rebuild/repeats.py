"""One model call or tool call, told by several spans: nested wrappers, MCP's transport, doubled instrumentation."""

from monitor.dialects import Reading, Step
from monitor.dialects.shapes import Item, Request, Text
from monitor.dialects.step import failure
from monitor.rebuild import history
from monitor.rebuild.runs import MOST_AT_ONCE, Node

SLACK_NS = 2_000_000  # Two instrumentations do not read the clock at the same instant.


def without_repeats(nodes: list[Node], reading: Reading) -> list[Node]:
    """One node for each step, holding what all its spans say."""
    kept: dict[Node | None, Node] = {}
    answered: set[Node] = set()
    found = []
    for node in nodes:
        step, above = node.step, kept.get(node.above)
        if above and above.step.kind == step.kind and _is_inner_copy(above.step, step, reading):
            if step.outputs is None or above not in answered:
                if step.outputs is not None:
                    answered.add(above)
                _merge(above.step, step)
                kept[node] = above
                continue
            above = above.above  # The wrapper made a second model call.
        found.append(kept.setdefault(node, Node(step, above)))
    scopes = {node.step.span.scope for node in found if node.step.kind in ("model", "tool")}
    return _without_twins(found) if len(scopes) > 1 else found


def _is_inner_copy(outer: Step, inner: Step, reading: Reading) -> bool:
    if inner.kind != "tool":
        return inner.kind == "model"
    if (reached := reading.dispatched(outer.name, outer.args)) and reached.tool == inner.name:
        return True
    if outer.call_id and inner.call_id:
        return outer.call_id == inner.call_id
    if inner.transport:  # Clients may put the server's name before the tool's.
        return (outer.name or "").endswith(inner.name or "")
    return outer.name == inner.name and (outer.span.scope != inner.span.scope or _agree(outer.args, inner.args))


def _agree(one: object, other: object) -> bool:
    return one is None or other is None or one == other


def _merge(step: Step, other: Step) -> None:
    step.fill_from(other)
    if step.kind == "tool":
        # The last word counts: an earlier attempt may have failed and been retried.
        problem = failure(other.span)
        step.inner_failed = other.failed or (problem is not None and not problem.paused)


def _without_twins(nodes: list[Node]) -> list[Node]:
    """Drops a step that another instrumentation recorded at the same time, elsewhere in the tree."""
    running: list[tuple[Node, set[str]]] = []
    twins: dict[Node, Node] = {}
    for node in sorted(nodes, key=lambda node: node.step.span.start_ns):
        step = node.step
        if step.kind not in ("model", "tool"):
            continue
        running = [entry for entry in running[-MOST_AT_ONCE:] if entry[0].step.span.end_ns >= step.span.start_ns]
        for earlier, scopes in running:
            if step.span.scope not in scopes and earlier is not node.above and are_twins(earlier.step, step):
                scopes.add(step.span.scope)
                _merge(earlier.step, step)
                twins[node] = earlier
                break
        else:
            running.append((node, {step.span.scope}))
    # A node must follow the one above it, so what lay beneath a twin moves up, unless the other twin came first.
    placed: set[Node] = set()
    for node in nodes:
        if node.above in twins:
            node.above = twins[node.above] if twins[node.above] in placed else node.above.above
        placed.add(node)
    return [node for node in nodes if node not in twins]


def are_twins(outer: Step, inner: Step) -> bool:
    if outer.kind != inner.kind or inner.span.start_ns >= outer.span.end_ns:
        return False
    within = inner.span.end_ns <= outer.span.end_ns + SLACK_NS
    if outer.kind == "tool":
        same = outer.name == inner.name and _agree(outer.call_id, inner.call_id)
        return within and same and _agree(outer.args, inner.args)
    if outer.outputs is None or inner.outputs is None:
        return within
    return _same_output(history.items(history.outputs(outer)), history.items(history.outputs(inner)))


def _same_output(one: list[Item], other: list[Item]) -> bool:
    """The same calls, or else the same words. One may leave out ids, arguments, or the words beside calls."""
    calls, other_calls = ([item for item in said if isinstance(item, Request)] for said in (one, other))
    if not calls and not other_calls:
        return _words(one) == _words(other)
    return len(calls) == len(other_calls) and all(
        call.tool == twin.tool and _agree(call.id, twin.id) and _agree(call.args or None, twin.args or None)
        for call, twin in zip(calls, other_calls, strict=True)
    )


def _words(said: list[Item]) -> str:
    return "".join("".join(item.text.split()) for item in said if isinstance(item, Text))
