"""Finds the cells under a sensitive heading in a text table: CSV, TSV, Markdown, or a SQL client's output."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise

from monitor.redact.names import Names, is_sensitive
from monitor.redact.recognizer import Detection

LINE_NUMBER = r" {0,8}+\d{1,7}+[\t→]"  # As `cat -n` and coding agents' file readers put before each line.
_LINE_NUMBER = re.compile(LINE_NUMBER)
_LONGEST_HEADER = _LONGEST_CELL = 2000
_AFTER_HEADING = re.compile(r"""["*]{0,2} {0,80}+(?:[,;|\t\r\n]|\\[rn])""")
_LINE_BREAK = re.compile(r"\r?\n|(?:\\r)?\\n")  # Escaped too, as in the repr of a string.
_HEADING = re.compile(r"\ufeff?[\"*]{0,2}[^\W\d][\w.#/-]{0,40}(?: \(?[\w#-]{1,20}\)?){0,3}[\"*]{0,2}")
_RULE = re.compile(r"[-+=|: ]{3,}")  # The line under a header.
_WORDS = re.compile(r"(?:[^\W\d]|[ #()/-])*+")
_ONLY_CELL = re.compile(r' *+(?:"(?P<quoted>(?:[^"]|"")*+)"|(?P<bare>\S*+))\s*+')
_FIELD_OR_FILE = re.compile(r"[A-Za-z_./-]++|[\w./-]+\.[a-z]{1,4}")
_CELLS = {
    delimiter: re.compile(rf' *+(?:"(?P<quoted>(?:[^"]|"")*+)" *+|(?P<bare>[^{delimiter}]*+))(?P<more>[{delimiter}])?')
    for delimiter in "\t|,;"
}
_CSV_ROWS = {
    delimiter: re.compile(rf'(?:(?:"(?:[^"]|"")*+"|[^{delimiter}"\n]*+)(?:{delimiter}|\r?(?=\n|$)))++(?=\n|$)')
    for delimiter in ",;"
}


def below(text: str, at: int, names: Names) -> tuple[list[Detection], int] | None:
    """If the name that ends at `at` is in a table's header: the table's sensitive cells, and where it ends."""
    if not _AFTER_HEADING.match(text, at) or not (line_break := _LINE_BREAK.search(text, at, at + _LONGEST_HEADER)):
        return None
    newline, earliest = line_break[0].removeprefix("\r"), max(0, at - _LONGEST_HEADER)
    start = found + len(newline) if (found := text.rfind(newline, earliest, at)) >= 0 else earliest
    if newline != "\n" and found < 0:  # The table begins where the quoted string does.
        start = max(start, text.rfind("'", earliest, at) + 1)
    numbered = _LINE_NUMBER.match(text, start, at)
    header = text[numbered.end() if numbered else start : line_break.start()]
    delimiter = max(_CELLS, key=header.count)
    if delimiter not in header:
        is_heading = found < 0 and earliest == 0 and _HEADING.fullmatch(header.strip())
        kind = names.kind_of(header) if is_heading else None
        return _only_column(text, line_break.end(), newline, kind, bool(numbered)) if kind else None
    if header.endswith((",", ";")):  # A line of code.
        return None
    headings = [header[first:last] for first, last in _cells(header, 0, len(header), delimiter)]
    if not all(_HEADING.fullmatch(heading) for heading in headings if heading):
        return None
    kinds = [names.kind_of(heading) for heading in headings]
    named = [kind for kind, heading in zip(kinds, headings, strict=True) if heading]
    if len(named) == 2 and named[0] and _follows_a_row(text, earliest, start, newline, delimiter):
        return None  # One row of a table of names and values.
    detections, end, rows = [], line_break.end(), 0
    after_blank = False
    for (first, last), following in pairwise(chain(_lines(text, end, newline, delimiter), [(0, 0)])):
        if numbered and (number := _LINE_NUMBER.match(text, first, last)):
            first = number.end()
        if delimiter != "|" and not text[first:last].strip(" \r"):
            after_blank = True
            continue
        if not _RULE.fullmatch(text, first, last):
            cells = list(_cells(text, first, last, delimiter))
            if after_blank and (len(cells) != len(kinds) or _begins_something_else(text, cells, names, rows)):
                break
            after_blank = False
            is_truncated = last == len(text) and rows > 0
            if len(cells) != len(kinds):
                # A row with cells missing or to spare belongs to the table if a whole row follows it.
                goes_on = len(list(_cells(text, *following, delimiter))) == len(kinds)
                if len(cells) == 1 or not (is_truncated or goes_on):
                    break
            rows += 1
            for kind, cell in zip(kinds, cells, strict=False):
                if kind and is_sensitive(kind, text[cell[0] : cell[1]]):
                    detections.append(Detection(*cell, kind, by_context=True))
        end = last
    return (detections, end) if rows else None


def _begins_something_else(text: str, cells: list[tuple[int, int]], names: Names, rows: int) -> bool:
    """Whether the line after a blank one is a sentence, or the header of another table."""
    if any(text[first - 1] == " " for first, _ in cells[1:]):
        return True
    values = [text[first:last] for first, last in cells]
    if all(map(_HEADING.fullmatch, values)) and any(map(names.kind_of, values)):
        return True
    return rows > 0 and all(map(_WORDS.fullmatch, values))


def _only_column(text: str, at: int, newline: str, kind: str, numbered: bool) -> tuple[list[Detection], int] | None:
    """The lines under a text's first line, unless most are names, as in a list of fields or files."""
    detections, end, plain = [], at, 0
    for first, last in _lines(text, at, newline, "\t"):
        if numbered and (number := _LINE_NUMBER.match(text, first, last)):
            first = number.end()
        if not (cell := _ONLY_CELL.fullmatch(text, first, last)):
            break
        group = "bare" if cell["quoted"] is None else "quoted"
        if is_sensitive(kind, cell[group]) and not _RULE.fullmatch(cell[group]):
            detections.append(Detection(*cell.span(group), kind, by_context=True))
            plain += bool(_FIELD_OR_FILE.fullmatch(cell[group]))
        end = last
    return (detections, end) if detections and plain <= len(detections) / 2 else None


def _follows_a_row(text: str, earliest: int, start: int, newline: str, delimiter: str) -> bool:
    previous = text[earliest:start].removesuffix(newline).rpartition(newline)[2]
    return delimiter in previous


def _lines(text: str, at: int, newline: str, delimiter: str) -> Iterator[tuple[int, int]]:
    while at < len(text):
        end = found if (found := text.find(newline, at)) >= 0 else len(text)
        if delimiter in _CSV_ROWS and text.count('"', at, end) % 2:  # A quoted cell may hold line breaks.
            row = _CSV_ROWS[delimiter].match(text, at, end + _LONGEST_CELL)
            end = max(end, row.end()) if row else end
        yield at, end - text.endswith("\r", at, end)
        at = end + len(newline)


def _cells(text: str, at: int, end: int, delimiter: str) -> Iterator[tuple[int, int]]:
    """Where each cell of one line is, without its quotes and padding. The `csv` module gives no positions."""
    while cell := _CELLS[delimiter].match(text, at, end):
        if cell["quoted"] is not None:
            yield cell.span("quoted")
        else:
            yield cell.start("bare"), cell.start("bare") + len(cell["bare"].rstrip())
        if not cell["more"]:
            return
        at = cell.end()
