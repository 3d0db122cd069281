"""CSV and its kin. Every cell stays text, so 025 keeps its zero."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from winnow.data.formats import grid
from winnow.data.row import MAX_ROW_CHARACTERS, Row, too_long
from winnow.errors import InputError

_HEAD_LINES = 200


def read(lines: Iterator[str], name: str, suffix: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    head = list(islice(lines, _HEAD_LINES))
    if head and (declared := re.fullmatch(r'"?sep=(.)"?', head[0])):  # Excel's own hint
        delimiter, head[0] = declared[1], ""
    else:
        delimiters = "\t,;|" if suffix in (".tsv", ".tab") else ",\t;|"
        delimiter = max(delimiters, key=lambda one: _fit(head, one))
    records = _records(chain(head, lines), name, delimiter)
    return grid.read(records, semicolons=delimiter == ";")


def _fit(head: list[str], delimiter: str) -> tuple[int, bool, int]:
    """How well a delimiter explains the first lines: by the names it finds, then by widths."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(cells for cells in _reader(head, delimiter, strict=False) if grid.filled(cells))
    if not rows:
        return 0, False, 0
    header, *body = rows[grid.header_index(rows[: grid.HEAD]) :]
    even = sum(len(cells) == len(header) for cells in body)
    return grid.usual_names(header), len(header) > 1, even


def _reader(lines: Iterable[str], delimiter: str, *, strict: bool) -> Any:
    ended = (line.removeprefix("\ufeff").removesuffix("\x1a") + "\n" for line in lines)
    return csv.reader(ended, delimiter=delimiter, strict=strict, skipinitialspace=True)


def _records(lines: Iterable[str], name: str, delimiter: str) -> Iterator[grid.Record]:
    reader = _reader(lines, delimiter, strict=True)
    while True:
        where = f"{name}, line {reader.line_num + 1}"
        try:
            yield where, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(where) from None
            raise InputError(
                f"{where}: a quote opens a cell and does not close it ({error}). "
                'Put the cell in quotes, and write a quote inside it as ""'
            ) from None
