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
from winnow.data.row import Scanned
from winnow.errors import InputError

log = logging.getLogger(__name__)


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
        yield from grid.read(_records(values[title], formulas[title], place), "")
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


def _shown(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return re.sub(r"(_x000D_|\r)\n?", "\n", value)
    if isinstance(value, int | float) and "%" in (cell.number_format or ""):
        return f"{as_text(float(f'{value * 100:.15g}'))}%"
    if isinstance(value, float):
        return float(f"{value:.15g}")  # as many digits as Excel shows: 0.1 + 0.2 is 0.3
    return "" if value is None else value
