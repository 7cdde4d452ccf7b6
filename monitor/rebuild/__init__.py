"""Spans to trajectories."""

from monitor.rebuild.dispatching import with_inner_tools
from monitor.rebuild.joining import rebuild_all
from monitor.rebuild.record import rebuild
from monitor.rebuild.runs import Run, split_runs
from monitor.rebuild.timeline import transcript

__all__ = ["Run", "rebuild", "rebuild_all", "split_runs", "transcript", "with_inner_tools"]
