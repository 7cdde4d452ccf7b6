"""Whole files of spans to trajectories. With every trace at hand, a run spread over several can be put together."""

from bisect import bisect_right
from collections.abc import Iterable

from monitor.dialects import Reading
from monitor.rebuild.gaps import is_lone
from monitor.rebuild.loops import chained
from monitor.rebuild.memory import with_earlier_turns
from monitor.rebuild.record import rebuild
from monitor.rebuild.repeats import SLACK_NS, are_duplicates
from monitor.rebuild.runs import MOST_AT_ONCE, Run, service, split_runs
from monitor.span import LogRecord, Span, merge
from monitor.trajectory import Trajectory


def rebuild_all(records: Iterable[Span | LogRecord], reading: Reading) -> list[Trajectory]:
    """The trajectories of any number of traces, by start time."""
    traces: dict[str, tuple[list[Span], list[LogRecord]]] = {}
    for record in records:
        spans, logs = traces.setdefault(record.trace_id, ([], []))
        if isinstance(record, Span):
            spans.append(record)
        else:
            logs.append(record)
    runs = [run for spans, logs in traces.values() for run in split_runs(merge(spans, logs), reading)]
    runs.sort(key=_place)
    enclosed, lone = [run for run in runs if not is_lone(run)], [run for run in runs if is_lone(run)]
    if lone:
        runs = sorted([*enclosed, *chained(_not_repeats(lone, enclosed))], key=_place)
    return with_earlier_turns(rebuild(run, reading) for run in runs)


def _place(run: Run) -> tuple[int, str, str]:
    return run.spans[0].start_ns, run.spans[0].trace_id, run.spans[0].span_id


def _not_repeats(lone: list[Run], enclosed: list[Run]) -> list[Run]:
    """Leaves out each lone model call that a run already has, from its framework's instrumentation."""
    models = [(node.step, run) for run in enclosed for node in run.nodes if node.step.kind == "model"]
    models.sort(key=lambda entry: entry[0].span.start_ns)
    starts = [step.span.start_ns for step, _ in models]
    rest = []
    for piece in lone:
        step = piece.nodes[0].step
        latest = bisect_right(starts, step.span.start_ns + SLACK_NS)
        for other, run in reversed(models[max(0, latest - MOST_AT_ONCE) : latest]):
            same_service = service(run.nodes[0]) == service(piece.nodes[0])
            if same_service and other.span.scope != step.span.scope and are_duplicates(other, step):
                run.joined_traces.append(step.span.trace_id)
                break
        else:
            rest.append(piece)
    return rest
