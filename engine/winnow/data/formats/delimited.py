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
    return grid.read(_records(chain(head, lines), name, delimiter, head), delimiter)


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


def _records(
    lines: Iterable[str], name: str, delimiter: str, head: list[str]
) -> Iterator[grid.Record]:
    # A space after the delimiter is part of the cell, unless the header has one too.
    spaced = any(cell.startswith(" ") for cell in _from_header(head, delimiter)[0][1:])
    reader = _reader(lines, delimiter, strict=True, skipinitialspace=spaced)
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
