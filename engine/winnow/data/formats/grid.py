"""Cells in rows and columns, from a spreadsheet or CSV: find the header, and name the cells."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from string import ascii_uppercase
from typing import Any

from winnow.data.cells import as_text, is_blank
from winnow.data.columns import is_known, is_usual
from winnow.data.row import BadRow, Row, Scanned
from winnow.errors import InputError

log = logging.getLogger(__name__)

Record = tuple[str, Sequence[Any]]  # where, and the cells
HEAD = 30  # the header is among so many first rows that are not blank
_NUMBER = re.compile(r"-?\d[\d.,/]*")
_FOOTER = re.compile(r"(grand )?totals?:?|合计|总计|```", re.I)


def filled(cells: Sequence[Any]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def usual_names(cells: Sequence[Any]) -> int:
    return len({cell for cell in cells if isinstance(cell, str) and is_known(cell)})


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


def read(records: Iterator[Record | BadRow], separator: str) -> Iterator[Scanned]:
    records = (one for one in records if isinstance(one, BadRow) or filled(one[1]))
    head = list(islice(records, HEAD))
    sound = [one for one in head if not isinstance(one, BadRow)]
    if not sound:
        yield from (one for one in chain(head, records) if isinstance(one, BadRow))
        return
    where, header = first = sound[header_index([cells for _, cells in sound])]
    at = head.index(first)
    for above in head[:at]:
        if isinstance(above, BadRow):  # it may have been the header
            raise InputError(str(above))
    if not at and (names := _implied_names([cells for _, cells in sound])):
        log.info("%s is not a header, so the columns are read as %s", where, ", ".join(names))
        header = names
    else:
        if at:
            log.info("%s is the header; the rows above it are skipped as a title", where)
        names, head = _names(header, where), head[at + 1 :]
    for record in _without_footer(chain(head, records)):
        if isinstance(record, BadRow):
            yield record
        elif record[1] != header:  # files joined end to end repeat it
            yield _row(names, *record, separator)


def _implied_names(head: Sequence[Sequence[Any]]) -> list[str]:
    """For a table with no header: a problem and a number, or a problem, options and a letter."""
    width, lasts = len(head[0]), [(as_text(cells[-1]) or "").strip() for cells in head]
    if usual_names(head[0]) or any(len(cells) != width for cells in head):
        return []
    if width == 2 and _NUMBER.fullmatch(lasts[0]) and not _NUMBER.fullmatch(str(head[0][0])):
        return ["problem", "answer"]
    letters = list(ascii_uppercase[: width - 2])
    return ["problem", *letters, "answer"] if width > 3 and set(lasts) <= set(letters) else []


def _row(names: list[str], where: str, cells: Sequence[Any], separator: str) -> Scanned:
    if filled(cells[len(names) :]):
        return BadRow(
            f"{where}: {len(cells)} cells under a header of {len(names)}. "
            "Text that holds the separator must be in quotes"
        )
    if lacking := [name for name in names[len(cells) :] if name and is_usual(name)]:
        return BadRow(f"{where}: the row ends before the column {lacking[0]!r}")
    padded = chain(cells, repeat(""))
    values = {
        name or f"column {i}": cell
        for i, (name, cell) in enumerate(zip(names, padded, strict=False), 1)
        if name or not is_blank(cell)
    }
    return Row(values, where, separator)


def _without_footer(records: Iterator[Record | BadRow]) -> Iterator[Record | BadRow]:
    last = next(records, None)
    if last is None:
        return
    for record in records:
        yield last
        last = record
    if not isinstance(last, BadRow):
        first = next(str(cell).strip() for cell in last[1] if not is_blank(cell))
        if _FOOTER.fullmatch(first):
            log.info("%s is taken for a footer: %s", last[0], first)
            return
    yield last


def _names(header: Sequence[Any], where: str) -> list[str]:
    names, seen = [], set()
    for i, cell in enumerate(header, 1):
        name = (as_text(cell) or str(cell)).strip()
        if name and name in seen:
            if is_usual(name):
                raise InputError(f"{where}: two columns are named {name!r}")
            name = f"{name} (column {i})"
        names.append(name)
        seen.add(name)
    return names
