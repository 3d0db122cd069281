"""Excel workbooks."""

import logging
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from winnow.data.cells import as_text
from winnow.data.columns import names_problems
from winnow.data.formats import grid
from winnow.data.row import Row, Scanned
from winnow.data.xlsx import MOST_CHARACTERS
from winnow.errors import InputError

log = logging.getLogger(__name__)

# How a workbook spells an underscore, and the characters that XML cannot hold.
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
_FURTHER_PART = re.compile(r"(.+) \(part \d+\)")  # of a text that was too long for one cell


def read(stream: IO[bytes], name: str, sheet: str | None) -> Iterator[Scanned]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles that it does not know
            values = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            formulas = openpyxl.load_workbook(stream, read_only=True)
        title = sheet or _choose(values, name)
        if title not in (titles := [one.title for one in values.worksheets]):
            raise InputError(f"{name}: no sheet {title!r}; the sheets are {', '.join(titles)}")
        place = name if len(titles) == 1 else f"{name}#{title}"
        yield from map(_joined, grid.read(_records(values[title], formulas[title], place), ""))
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, IndexError, SyntaxError) as error:
        raise InputError(f"{name}: not a readable Excel workbook ({error})") from None


def _choose(book: Any, name: str) -> str:
    """The one sheet that has problems, or failing that, the one that has anything."""
    heads = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()
        rows = islice(filter(grid.filled, sheet.iter_rows(values_only=True)), grid.HEAD)
        if sheet.sheet_state == "visible" and (head := list(rows)):
            heads[sheet.title] = head[grid.header_index(head)]
    with_problems = [t for t, cells in heads.items() if any(names_problems(str(c)) for c in cells)]
    titles: list[str] = with_problems or list(heads) or [book.worksheets[0].title]
    if len(titles) > 1:
        raise InputError(
            f"{name}: the sheets {', '.join(titles)} could each be meant. "
            f"Name one, as in '{name}#{titles[0]}'"
        )
    if len(heads) > 1:
        log.info("%s: taking the sheet %r", name, titles[0])
    return titles[0]


def _records(values: Any, formulas: Any, place: str) -> Iterator[grid.Record]:
    values.reset_dimensions()  # some programs state a wrong size, which would hide rows
    formulas.reset_dimensions()
    width = 0
    for number, (cells, typed) in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
        where = f"{place}, row {number}"
        for cell, entry in zip(cells, typed, strict=True):
            if entry.data_type == "f" and cell.value is None and cell.data_type != "str":
                raise InputError(
                    f"{where}: the formula in {entry.coordinate} has no stored result. "
                    "Open the workbook in a spreadsheet and save it"
                )
        width = max(width, len(cells))
        yield where, [_shown(cell) for cell in cells] + [""] * (width - len(cells))


def _joined(row: Scanned) -> Scanned:
    """Undoes what `xlsx` does with a long text, whose first cell it fills."""
    values = row.values if isinstance(row, Row) else {}
    for part in filter(None, map(_FURTHER_PART.fullmatch, list(values))):
        if len(first := str(values.get(part[1]))) >= MOST_CHARACTERS // 2:
            values[part[1]] = first + str(values.pop(part[0]))
        elif part[1] in values and not values[part[0]]:
            del values[part[0]]
    return row


def _shown(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return re.sub(r"\r\n?", "\n", _ESCAPED.sub(lambda code: chr(int(code[1], 16)), value))
    if isinstance(value, int | float) and "%" in (cell.number_format or ""):
        return f"{as_text(float(f'{value * 100:.15g}'))}%"
    if isinstance(value, float):
        return float(f"{value:.15g}")  # as many digits as Excel shows: 0.1 + 0.2 is 0.3
    return "" if value is None else value
