"""CSV and its kin. Every cell stays text, so 025 keeps its zero."""

import csv
import logging
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

from winnow.data.formats import grid
from winnow.data.formulas import unguarded
from winnow.data.row import (
    MAX_COLUMNS,
    MAX_ROW_CHARACTERS,
    BadRow,
    Scanned,
    count_unquoted,
    too_long,
    too_wide,
)

log = logging.getLogger(__name__)

# The delimiter is chosen by so much of a file's start.
_HEAD_LINES = 200
_HEAD_CHARACTERS = 1 << 20
# After a stray quote, reading goes on where so many rows in succession are well formed.
_SOUND_ROWS = 5
_LINES_AHEAD = 500
_LONGEST_MENDED = 10_000  # characters of a row in which every place for a missing quote is tried

_Reader = Callable[[Iterable[str]], Any]


def read(lines: Iterator[str], name: str, suffix: str) -> Iterator[Scanned]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    head, size = [], 0
    for line in islice(lines, _HEAD_LINES):
        head.append(line)
        if (size := size + len(line)) > _HEAD_CHARACTERS:
            break
    if head and (declared := re.fullmatch(r'"?sep=(.)"?', head[0])):  # Excel's own hint
        delimiters, head[0] = declared[1], ""
    else:
        delimiters = "\t,;|" if suffix in (".tsv", ".tab") else ",\t;|"
    sample = [line[:_HEAD_CHARACTERS] for line in head]
    delimiter = max(delimiters, key=lambda one: _fit(sample, one))
    header = _from_header(sample, delimiter)[0]
    # A space after the delimiter is part of the cell, unless the header has one too.
    spaced = any(cell.startswith(" ") for cell in header[1:])
    reader = partial(_reader, delimiter=delimiter, strict=True, skipinitialspace=spaced)
    source = _Lines(chain(head, lines), name, delimiter)
    return grid.read(_records(source, reader, len(header)), delimiter)


def _fit(head: list[str], delimiter: str) -> tuple[int, bool, int]:
    """How well a delimiter explains the first lines: by the names it finds, then by widths."""
    header, *body = _from_header(head, delimiter)
    even = sum(len(cells) == len(header) for cells in body)
    return grid.usual_names(header), len(header) > 1, even


def _from_header(head: list[str], delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(filter(grid.filled, _reader(head, delimiter)))
    return rows[grid.header_index(rows[: grid.HEAD]) :] if rows else [[]]


def _reader(lines: Iterable[str], delimiter: str, **options: Any) -> Any:
    ended = (line.removeprefix("\ufeff").removesuffix("\x1a") + "\n" for line in lines)
    return csv.reader(ended, delimiter=delimiter, **options)


class _Lines:
    """Feeds the parser, and stops a row that is too large before it is parsed."""

    def __init__(self, lines: Iterator[str], name: str, delimiter: str) -> None:
        self._lines, self._name, self.delimiter = lines, name, delimiter
        self._ahead: deque[str] = deque()
        self.number = 0  # of the last line given
        self.begin_row()

    def begin_row(self) -> None:
        self.where = f"{self._name}, line {self.number + 1}"
        self.row: list[str] = []  # the row's lines so far
        self._size = self._cells = self._quotes = 0

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        line = self._ahead.popleft() if self._ahead else next(self._lines)
        self.number += 1
        self.row.append(line)
        self._size += len(line)
        if self._size > MAX_ROW_CHARACTERS:
            raise too_long(self.where)
        if self._size > _HEAD_CHARACTERS:  # a shorter row is parsed quickly, whatever it holds
            in_quotes = self._quotes % 2 == 1
            self._cells += count_unquoted(line, self.delimiter, MAX_COLUMNS, in_quotes=in_quotes)
            if self._cells > MAX_COLUMNS:
                raise too_wide(self.where)
        self._quotes += line.count('"')
        return line

    def peek(self) -> deque[str]:
        self._ahead.extend(islice(self._lines, _LINES_AHEAD - len(self._ahead)))
        return self._ahead


def _records(lines: _Lines, reader: _Reader, width: int) -> Iterator[grid.Record | BadRow]:
    rows = reader(lines)
    while True:
        lines.begin_row()
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(lines.where) from None
            if (cells := _with_closing_quote(lines, reader, width)) is None:
                yield _passed_over(lines, reader, width, error)
                continue
            log.info(
                "%s: a closing quote is missing, and was added in the only place where it fits",
                lines.where,
            )
        if len(cells) > MAX_COLUMNS:
            raise too_wide(lines.where)
        yield lines.where, [unguarded(cell) if cell[:1] == "'" else cell for cell in cells]


def _with_closing_quote(lines: _Lines, reader: _Reader, width: int) -> list[str] | None:
    """The row's cells, if adding a closing quote can give well-formed rows in only one way."""
    text = "\n".join(lines.row)
    if len(text) > _LONGEST_MENDED or text.count('"') % 2 == 0:
        return None
    readings = []
    for end in re.finditer(f"[{re.escape(lines.delimiter)}\n]|$", text):
        mended = f'{text[: end.start()]}"{text[end.start() :]}'
        with suppress(csv.Error):
            rows = list(filter(None, reader(mended.split("\n"))))
            if all(len(cells) == width for cells in rows):
                readings.append(rows)
    if len(readings) != 1 or len(readings[0]) != 1:
        return None
    cells: list[str] = readings[0][0]
    # A quote that is still inside a cell shows that the fault was another.
    return None if any('"' in cell for cell in cells) else cells


def _passed_over(lines: _Lines, reader: _Reader, width: int, error: csv.Error) -> BadRow:
    """Drops lines until rows are sound again, so that no piece of a cell is taken for a row."""
    while (ahead := lines.peek()) and not _begins_soundly(ahead, reader, width):
        next(lines)
    # Lines that would be rows by themselves were swallowed by the open quote.
    swallowed = sum(_begins_soundly([line], reader, width) for line in lines.row[1:] if line)
    extent = f" by line {lines.number}" if lines.row[1:] else ""
    fault = BadRow(
        f"{lines.where}: a quote opens a cell and does not close it{extent} ({error}). "
        'Put the cell in quotes, and write a quote inside it as ""'
    )
    fault.rows += swallowed
    return fault


def _begins_soundly(lines: deque[str] | list[str], reader: _Reader, width: int) -> bool:
    rows, start = reader(lines), 0
    try:
        for cells in islice(filter(None, rows), _SOUND_ROWS):
            quotes = sum(line.count('"') for line in islice(lines, start, rows.line_num))
            if len(cells) != width or quotes % 2:
                return False
            start = rows.line_num
    except csv.Error:
        return start > 0  # the next bad row, which is reported in its turn
    return True
