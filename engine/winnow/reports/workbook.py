"""Excel workbooks in which text stays text: no cell becomes a formula, a link or a number."""

import io
import math
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from winnow.atomic import replacing
from winnow.data.xlsx import MOST_CHARACTERS, MOST_ROWS, write_text
from winnow.errors import InputError

_CUT = " [cut]"


@dataclass(frozen=True)
class Sheet:
    """A header on the first row, then the rows. None and NaN are empty cells."""

    name: str
    header: Sequence[str]
    rows: Iterable[Sequence[Any]]
    # Excel number formats by column name, such as "0.0%". Cells keep every digit.
    formats: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()  # lines below the table


def write_workbook(path: Path | str, sheets: Iterable[Sheet]) -> None:
    """Write the sheets in order. Names are adjusted to Excel's rules; nothing else is."""
    import xlsxwriter

    content = io.BytesIO()
    taken: set[str] = set()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        for sheet in sheets:
            _fill(book, book.add_worksheet(_sheet_name(sheet.name, taken)), sheet)
    with replacing(Path(path)) as file:
        file.write(content.getvalue())


def _sheet_name(wanted: str, taken: set[str]) -> str:
    base = re.sub(r"[\[\]:*?/\\\x00-\x1f]", "_", wanted)[:31].strip("'") or "Sheet"
    name, count = base, 1
    while name.lower() in taken:
        count += 1
        name = f"{base[:26]} {count}"
    taken.add(name.lower())
    return name


def _fill(book: Any, page: Any, sheet: Sheet) -> None:
    heading = book.add_format({"bold": True, "bottom": 1, "bg_color": "#F1F3F5"})
    styles = {name: book.add_format({"num_format": code}) for name, code in sheet.formats.items()}
    fraction = book.add_format({"num_format": "0.000"})
    for column, name in enumerate(sheet.header):
        _write(page, 0, column, name, heading)
    line = 0
    for line, row in enumerate(sheet.rows, start=1):
        if line >= MOST_ROWS:
            raise InputError(f"sheet {sheet.name!r} has more than Excel's {MOST_ROWS:,} rows")
        for column, (name, value) in enumerate(zip(sheet.header, row, strict=True)):
            default = fraction if isinstance(value, float | np.floating) else None
            _write(page, line, column, value, styles.get(name, default))
    page.freeze_panes(1, 1)
    page.autofit(420)  # before the notes, which may run across the columns
    for offset, note in enumerate(sheet.notes):
        _write(page, line + 2 + offset, 0, note, None)


def _write(page: Any, line: int, column: int, value: Any, style: Any) -> None:
    if isinstance(value, bool | np.bool_):
        page.write_boolean(line, column, bool(value), style)
    elif isinstance(value, numbers.Real):
        if math.isfinite(value):
            page.write_number(line, column, value, style)
    elif value is not None:
        text = str(value).encode(errors="replace").decode()
        if len(text) > MOST_CHARACTERS:
            text = text[: MOST_CHARACTERS - len(_CUT)] + _CUT
        write_text(page, line, column, text, style)
