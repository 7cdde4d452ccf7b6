"""Where a run's environment and the application's own attributes are looked for."""

from monitor.rebuild.runs import Run
from monitor.span import Attributes


def attribute_holders(run: Run) -> list[Attributes]:
    """The run's outermost step, the span with which its service began the request, and the resource, in that order."""
    top = next((node.step.span for node in run.nodes if node.step.span.attributes), run.nodes[0].step.span)
    root = next((span for span in (run.spans[0], *run.ancestors) if span.is_local_root), top)
    return [top.attributes, {} if root.span_id == top.span_id else root.attributes, top.resource]
