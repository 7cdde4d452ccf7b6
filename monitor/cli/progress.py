"""What a command shows on standard error while it reads files."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click

from monitor import files
from monitor.cli.terminal import plain
from monitor.dialects import Reading
from monitor.trajectory import Trajectory

_QUIET_SECONDS = 1.0
_LOG_SECONDS = 10.0
_NAMED_SKIPS = 3


class ProgressLine:
    """Silent on short input. On a terminal it is one line that is redrawn; in a log, a line now and then."""

    def __init__(self, verb: str) -> None:
        self.problems: list[files.FileProblem] = []
        self._skipped: list[Path] = []
        self._verb = verb
        self._is_terminal = sys.stderr.isatty()
        self._due = time.monotonic() + _QUIET_SECONDS

    def __enter__(self) -> "ProgressLine":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._skipped:
            return self._show("")
        names = list(dict.fromkeys(path.name for path in self._skipped))
        listed = ", ".join(names[:_NAMED_SKIPS] + ["..."] * (len(names) > _NAMED_SKIPS))
        return self.say(f"Files skipped, as they hold no traces or runs: {len(self._skipped)} ({listed})")

    def advance(self, done: int, total: int) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + (0.1 if self._is_terminal else _LOG_SECONDS)
            line = f"{self._verb}: {done / max(total, 1):.0%} of {total / 1e6:,.1f} MB"
            self._show(line) if self._is_terminal else self.say(line)

    def problem(self, problem: files.FileProblem) -> None:
        self.problems.append(problem)
        self.say(str(problem))

    def skip(self, path: Path) -> None:
        self._skipped.append(path)

    def say(self, line: str) -> None:
        self._show("")
        click.echo(plain(line), err=True)

    def _show(self, line: str) -> None:
        if self._is_terminal:
            click.echo(f"\r\x1b[K{line}", nl=False, err=True)


def load_with_progress(paths: Sequence[Path], reading: Reading) -> tuple[list[Trajectory], list[files.FileProblem]]:
    with ProgressLine("Reading") as progress:
        runs = files.load(
            paths, reading, on_problem=progress.problem, on_progress=progress.advance, on_skip=progress.skip
        )
    return runs, progress.problems
