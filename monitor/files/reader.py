"""Reads files record by record, and reports what it cannot read without stopping."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from monitor.dialects import Reading
from monitor.errors import InputError
from monitor.files import exports, formats, runs, sources
from monitor.files.sources import InputFile, Piece
from monitor.otlp.decode import ExportRequest
from monitor.trajectory import Json, Trajectory

MOST_PROBLEMS_IN_A_ROW = 100

_DATA_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".otlp", ".eval"})
_UNKNOWN = 'neither traces (OTLP, Jaeger, Tempo or Langfuse) nor a run (an object with "messages" or "calls")'
_MISTAKEN = {
    "role": 'a lone message; a run is {"messages": [...]}',
    "inputs": "not a run; if this is a LangSmith dataset, give it to `eval` with --references",
}


@dataclass(frozen=True)
class FileProblem:
    path: Path
    line: int | None
    cause: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.cause}" if self.line else f"{self.path}: {self.cause}"


class _Foreign(InputError):
    """Sound JSON of some other kind."""


@dataclass(kw_only=True)
class Reader:
    reading: Reading
    on_problem: Callable[[FileProblem], None]
    on_progress: Callable[[int, int], None] | None = None  # Bytes done, and bytes in all.
    on_skip: Callable[[Path], None] | None = None  # For a file in a folder that holds something else.
    _runs: int = 0

    def read(self, paths: Sequence[Path]) -> Iterator[tuple[Path, ExportRequest | Trajectory]]:
        found = sources.find(paths)
        done, total = 0, sum(source.size for source in found)
        for source in found:
            try:
                file = source.path.open("rb")
            except OSError as error:
                self.on_problem(FileProblem(source.path, None, f"cannot be read: {error.strerror}"))
                continue
            with file:
                for item in self._items(source, formats.as_run_files(sources.pieces(file))):
                    yield source.path, item
                    if self.on_progress and file.seekable():
                        self.on_progress(done + file.tell(), total)
            done += source.size

    def _items(self, source: InputFile, pieces: Iterator[Piece]) -> Iterator[ExportRequest | Trajectory]:
        """Problems wait for the next good record: in a folder, they may only mean that the file is not for us."""
        waiting: list[FileProblem] = []
        any_read = damaged = False
        for piece in pieces:
            try:
                item = self._item(piece.content, source)
            except InputError as error:
                waiting.append(FileProblem(source.path, piece.line, str(error)))
                damaged |= not isinstance(error, _Foreign)
                if len(waiting) < MOST_PROBLEMS_IN_A_ROW:
                    continue
                cause = f"{len(waiting)} records in a row are unreadable, so the rest of the file is left unread"
                waiting.append(FileProblem(source.path, piece.line, cause))
                break
            if not isinstance(item, Trajectory) and (count := exports.invalid_spans(item)):
                waiting.append(FileProblem(source.path, piece.line, f"spans without valid ids are left out: {count}"))
            self._report(waiting)
            any_read = True
            yield item
        if any_read or (damaged and _DATA_SUFFIXES.intersection(source.path.suffixes)):
            self._report(waiting)
        elif source.named:
            self._report(waiting or [FileProblem(source.path, None, "the file holds no traces or runs")])
        elif self.on_skip:
            self.on_skip(source.path)

    def _report(self, problems: list[FileProblem]) -> None:
        for problem in problems:
            self.on_problem(problem)
        problems.clear()

    def _item(self, content: Json, source: InputFile) -> ExportRequest | Trajectory:
        if isinstance(content, InputError):
            raise content
        if isinstance(content, bytes):
            return exports.from_protobuf(content)
        if not isinstance(content, dict):
            raise _Foreign(_UNKNOWN)
        if (request := exports.from_document(content)) is not None:
            return request
        if not runs.is_run(content, beyond_doubt=not source.named):
            raise _Foreign(next((cause for key, cause in _MISTAKEN.items() if key in content), _UNKNOWN))
        self._runs += 1
        return runs.from_document(content, f"run-{self._runs}", self.reading)
