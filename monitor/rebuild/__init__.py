"""Spans to trajectories. No I/O and no clock.

`runs.py` sorts a trace's spans into runs. For each run, `record.py` then takes these steps:

1. `repeats.py` merges the spans that record one step twice.
2. `timeline.py` reads the steps in order, and lists each message and call once.
3. `offered.py` finds the tools' definitions, and `gaps.py` says what the telemetry lacks.

`loops.py` joins a run that is spread over traces, `memory.py` adds its conversation's earlier turns, and `closing.py`
decides for `serve` when a run is over.
"""

from monitor.rebuild.dispatching import with_inner_tools
from monitor.rebuild.joining import rebuild_all
from monitor.rebuild.record import rebuild
from monitor.rebuild.runs import Run, split_runs
from monitor.rebuild.transcripts import transcript

__all__ = ["Run", "rebuild", "rebuild_all", "split_runs", "transcript", "with_inner_tools"]
