"""Excel workbooks. Text never becomes a formula, a link or a number, and none of it is lost."""

import logging
import math
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import IO, Any

from winnow.atomic import replacing
from winnow.data.row import MAX_COLUMNS
from winnow.data.scratch import naming, temporary_folder
from winnow.errors import InputError
from winnow.urls import Named, place_of

log = logging.getLogger(__name__)

_MOST_ROWS = 1_048_576
MOST_CHARACTERS = 32_767  # in a cell, counted in UTF-16
_EXACT_BELOW = 10**15  # Excel keeps 15 digits of a number
_NARROWEST, _WIDEST = 9, 60  # a column's width on the screen, in characters


@dataclass(frozen=True)
class Sheet:
    """A header on the first row, then the rows. None and NaN are empty cells."""

    name: str
    header: Sequence[str]
    rows: Iterable[Sequence[Any]]  # read twice: first for the size of each column
    # Excel number formats by column name, such as "0.0%". Cells keep every digit.
    formats: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()  # lines below the table


def write_workbook(path: Named, sheets: Iterable[Sheet]) -> None:
    with replacing(place_of(path)) as file:
        write_sheets(file, sheets)


def write_sheets(out: IO[bytes], sheets: Iterable[Sheet]) -> None:
    """Memory does not grow with the rows."""
    import xlsxwriter

    with tempfile.TemporaryDirectory() as scratch:
        options = {"constant_memory": True, "use_zip64": True, "tmpdir": scratch}
        book = xlsxwriter.Workbook(out, options)
        with naming(temporary_folder()):  # where the rows go first
            for sheet in sheets:
                _fill(book, book.add_worksheet(sheet.name), sheet)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the OSError


def _fill(book: Any, page: Any, sheet: Sheet) -> None:
    """Text that is too long for a cell goes on in the columns after its own."""
    lengths, spans = _measure(sheet)
    starts = list(accumulate(spans, initial=0))
    heading = book.add_format({"bold": True, "bottom": 1, "bg_color": "#F1F3F5"})
    styles = {name: book.add_format({"num_format": code}) for name, code in sheet.formats.items()}
    page.freeze_panes(1, 0)
    for name, start, length, span in zip(sheet.header, starts, lengths, spans, strict=False):
        page.set_column(start, start + span - 1, min(max(length + 1, _NARROWEST), _WIDEST))
        for part in range(span):
            _write(page, 0, start + part, f"{name} (part {part + 1})" if part else name, heading)
    line = 0
    for line, row in enumerate(sheet.rows, 1):
        for name, start, value in zip(sheet.header, starts, row, strict=False):
            for column, piece in enumerate(_pieces(value), start):
                _write(page, line, column, piece, styles.get(name))
    for below, note in enumerate(sheet.notes, line + 2):
        _write(page, below, 0, note, None)
    if spread := [name for name, span in zip(sheet.header, spans, strict=True) if span > 1]:
        log.warning("text too long for an Excel cell goes on in further columns: %s", spread)


def _measure(sheet: Sheet) -> tuple[list[int], list[int]]:
    """For each column, the length of its longest text, and how many cells that needs."""
    lengths, spans, count = [len(name) for name in sheet.header], [1] * len(sheet.header), 0
    for row in sheet.rows:
        count += 1
        for column, value in enumerate(row):
            if isinstance(value, str):
                lengths[column] = max(lengths[column], len(value))
                spans[column] = max(spans[column], len(_pieces(value)))
    if count >= _MOST_ROWS or sum(spans) > MAX_COLUMNS:
        raise InputError(
            f"an Excel sheet holds {_MOST_ROWS:,} rows of {MAX_COLUMNS:,} cells at most: "
            "write .jsonl or .parquet"
        )
    return lengths, spans


def _pieces(value: Any) -> list[Any]:
    if not isinstance(value, str):
        return [] if value is None else [value]
    if len(value.encode("utf-16-le", "replace")) <= 2 * MOST_CHARACTERS:
        return [value]
    step = MOST_CHARACTERS if value.isascii() else MOST_CHARACTERS // 2
    return [value[start : start + step] for start in range(0, len(value), step)]


def _write(page: Any, line: int, column: int, value: Any, style: Any) -> None:
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if isinstance(value, bool):
        page.write_boolean(line, column, value, style)
    elif isinstance(value, float):
        if math.isfinite(value):
            page.write_number(line, column, value, style)
    elif isinstance(value, int) and abs(value) < _EXACT_BELOW:
        page.write_number(line, column, value, style)
    elif re.fullmatch("<r>.*</r>", text := str(value).encode(errors="replace").decode(), re.S):
        # xlsxwriter would take such a string for its own rich-text XML, and not escape it.
        page.write_rich_string(line, column, text[:1], text[1:2], text[2:])
    else:
        page.write_string(line, column, text, style)
