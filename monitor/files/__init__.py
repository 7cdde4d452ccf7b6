"""Trace exports and run files, for the commands that work without a live agent."""

from collections.abc import Callable, Sequence
from pathlib import Path

from monitor.dialects import Reading
from monitor.files.reader import FileProblem, Reader
from monitor.otlp import decode
from monitor.rebuild import rebuild_all
from monitor.span import LogRecord, Span
from monitor.trajectory import Trajectory

__all__ = ["FileProblem", "Reader", "load"]


def load(
    paths: Sequence[Path],
    reading: Reading,
    *,
    on_problem: Callable[[FileProblem], None],
    on_progress: Callable[[int, int], None] | None = None,
    on_skip: Callable[[Path], None] | None = None,
) -> list[Trajectory]:
    """Every run in these files and folders, unscored, in file order. A trace may be spread over several files."""
    reader = Reader(reading=reading, on_problem=on_problem, on_progress=on_progress, on_skip=on_skip)
    placed: list[tuple[int, Trajectory]] = []
    records: list[Span | LogRecord] = []
    first_seen: dict[str, int] = {}
    for place, (_, item) in enumerate(reader.read(paths)):
        if isinstance(item, Trajectory):
            placed.append((place, item))
            continue
        for record in decode.records(item):
            first_seen.setdefault(record.trace_id, place)
            records.append(record)
    placed += [(min(map(first_seen.__getitem__, run.trace_ids)), run) for run in rebuild_all(records, reading)]
    return [run for _, run in sorted(placed, key=lambda pair: (pair[0], pair[1].started or ""))]
