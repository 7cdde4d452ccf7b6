"""Other tools' records of a run, rewritten as run files, so that one reader checks them all."""

from collections.abc import Iterator

import msgspec

from monitor.errors import InputError
from monitor.files.formats import atif, claude_code, inspect_ai, requests
from monitor.files.sources import Piece

# Each has a NAME for error messages, `matches(document)`, and `runs(document)`.
_FORMATS = (atif, inspect_ai, requests)


def as_run_files(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Passes on, unchanged, whatever is in none of these formats."""
    transcripts = claude_code.Transcripts()
    for piece in pieces:
        if not isinstance(piece.content, dict):
            yield piece
        elif claude_code.matches(piece.content):
            try:
                transcripts.add(piece.content, piece.line)
            except msgspec.ValidationError as error:
                yield _invalid(piece, claude_code.NAME, error)
        else:
            yield from _converted(piece)
    yield from (Piece(line, run) for line, run in transcripts.runs())


def _converted(piece: Piece) -> Iterator[Piece]:
    known = next((known for known in _FORMATS if known.matches(piece.content)), None)
    if known is None:
        yield piece
        return
    try:
        yield from (Piece(piece.line, run) for run in known.runs(piece.content))
    except msgspec.ValidationError as error:
        yield _invalid(piece, known.NAME, error)


def _invalid(piece: Piece, name: str, error: msgspec.ValidationError) -> Piece:
    return Piece(piece.line, InputError(f"not a valid {name}: {str(error)[:300]}"))
