"""Cells in rows and columns, from a spreadsheet or CSV: find the header, and name the cells."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from winnow.data.cells import as_text, is_blank
from winnow.data.columns import is_usual
from winnow.data.row import Row
from winnow.errors import InputError

log = logging.getLogger(__name__)

Record = tuple[str, Sequence[Any]]  # where, and the cells
HEAD = 30  # the header is among so many first rows that are not blank
_FOOTER = re.compile(r"(grand )?totals?:?|合计|总计|```", re.I)


def filled(cells: Sequence[Any]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def usual_names(cells: Sequence[Any]) -> int:
    return len({cell for cell in cells if isinstance(cell, str) and is_usual(cell)})


def header_index(head: Sequence[Sequence[Any]]) -> int:
    """Which row is the header. Those above it are a title."""
    known, widths = [usual_names(cells) for cells in head], [filled(cells) for cells in head]
    best = known.index(max(known))
    if known[best] > 1 or (known[best] and all(width < widths[best] for width in widths[:best])):
        return best
    if known[best] and max(widths) == 1:
        return best
    usual_width = sorted(widths)[len(widths) // 2]
    return next(i for i, width in enumerate(widths) if 2 * width > usual_width)


def read(records: Iterator[Record], separator: str) -> Iterator[Row]:
    records = (record for record in records if filled(record[1]))
    head = list(islice(records, HEAD))
    if not head:
        return
    at = header_index([cells for _, cells in head])
    where, header = head[at]
    if at:
        log.info("%s is the header; what stands above it is taken for a title", where)
    names = _names(header, where)
    for where, cells in _without_footer(chain(head[at + 1 :], records)):
        if cells == header:  # files joined end to end
            continue
        if filled(cells[len(names) :]):
            raise InputError(
                f"{where}: {len(cells)} cells under a header of {len(names)}. "
                "Text that holds the separator must be in quotes"
            )
        if lacking := [name for name in names[len(cells) :] if name and is_usual(name)]:
            raise InputError(f"{where}: the row ends before the column {lacking[0]!r}")
        padded = chain(cells, [""] * len(names))
        values = {
            name or f"column {i}": cell
            for i, (name, cell) in enumerate(zip(names, padded, strict=False), 1)
            if name or not is_blank(cell)
        }
        yield Row(values, where, separator)


def _without_footer(records: Iterator[Record]) -> Iterator[Record]:
    last = next(records, None)
    if last is None:
        return
    for record in records:
        yield last
        last = record
    first = next(str(cell).strip() for cell in last[1] if not is_blank(cell))
    if _FOOTER.fullmatch(first):
        log.info("%s is taken for a footer: %s", last[0], first)
    else:
        yield last


def _names(header: Sequence[Any], where: str) -> list[str]:
    names: list[str] = []
    for i, cell in enumerate(header, 1):
        name = (as_text(cell) or str(cell)).strip()
        if name and name in names:
            if is_usual(name):
                raise InputError(f"{where}: two columns are named {name!r}")
            name = f"{name} (column {i})"
        names.append(name)
    return names
