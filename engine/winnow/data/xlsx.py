"""Rows as an Excel sheet. Text is never a formula, and none is lost."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import IO, Any

from winnow.data.row import MAX_COLUMNS
from winnow.data.scratch import naming, temporary_folder
from winnow.errors import InputError

log = logging.getLogger(__name__)

MOST_ROWS = 1_048_576
MOST_CHARACTERS = 32_767  # in a cell, counted in UTF-16
_EXACT_BELOW = 10**15  # Excel keeps 15 digits of a number


def write_sheet(out: IO[bytes], rows: Callable[[], Iterator[Mapping[str, Any]]]) -> None:
    """`rows` is called twice. Text too long for a cell goes on in the columns after its own."""
    import xlsxwriter

    widths = _widths(rows())
    starts = dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))
    with tempfile.TemporaryDirectory() as scratch:
        options = {"constant_memory": True, "use_zip64": True, "tmpdir": scratch}
        book = xlsxwriter.Workbook(out, options)
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for name, width in widths.items():
            for part in range(width):
                title = f"{name} (part {part + 1})" if part else name
                write_text(sheet, 0, starts[name] + part, title)
        with naming(temporary_folder()):  # where the rows go first
            for line, row in enumerate(rows(), 1):
                for name, value in row.items():
                    for column, piece in enumerate(_pieces(value), starts[name]):
                        _write(sheet, line, column, piece)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the OSError
    if spread := [name for name, width in widths.items() if width > 1]:
        log.warning("text too long for an Excel cell goes on in further columns: %s", spread)


def write_text(sheet: Any, line: int, column: int, text: str, style: Any = None) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):
        # xlsxwriter takes such a string for its own rich-text XML, and does not escape it.
        sheet.write_rich_string(line, column, text[:1], text[1:2], text[2:])
    else:
        sheet.write_string(line, column, text, style)


def _widths(rows: Iterator[Mapping[str, Any]]) -> dict[str, int]:
    """How many cells each column needs."""
    widths: dict[str, int] = {}
    for line, row in enumerate(rows, 1):
        for name, value in row.items():
            widths[name] = max(widths.get(name, 1), len(_pieces(value)))
        if line >= MOST_ROWS or sum(widths.values()) > MAX_COLUMNS:
            raise InputError(
                f"an Excel sheet holds {MOST_ROWS:,} rows of {MAX_COLUMNS:,} cells at most: "
                "write .jsonl or .parquet"
            )
    return widths


def _pieces(value: Any) -> list[Any]:
    if not isinstance(value, str):
        return [] if value is None else [value]
    step = MOST_CHARACTERS if value.isascii() else MOST_CHARACTERS // 2
    if len(value.encode("utf-16-le", "replace")) <= 2 * MOST_CHARACTERS:
        return [value]
    return [value[start : start + step] for start in range(0, len(value), step)]


def _write(sheet: Any, line: int, column: int, value: str | bool | float) -> None:
    if isinstance(value, bool):
        sheet.write_boolean(line, column, value)
    elif isinstance(value, float) or (isinstance(value, int) and abs(value) < _EXACT_BELOW):
        sheet.write_number(line, column, value)
    else:
        write_text(sheet, line, column, str(value).encode(errors="replace").decode())
