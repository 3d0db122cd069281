"""A source's rows, read once, with a look at those to come and a count of the bad ones."""

import logging
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Self, TypeVar

from winnow.data.cells import holds_too_many_values, is_missing
from winnow.data.columns import Column, cell
from winnow.data.row import BadRow, Row, Scanned, too_many_values
from winnow.data.scratch import spill
from winnow.errors import InputError

log = logging.getLogger(__name__)

In = TypeVar("In")
Out = TypeVar("Out")

_HELD_BYTES = 16 << 20  # of rows looked ahead at; more wait in a file


class RowStream:
    """`most_bad` is --skip-bad-rows. Leaving the `with` block names the rows that were skipped."""

    def __init__(self, rows: Iterable[Scanned], most_bad: int | None) -> None:
        self._rows, self._most_bad = map(_within_limits, rows), most_bad
        self._waiting = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        self._start = self._end = 0  # of the rows in `_waiting` that are still to be yielded
        self._error: InputError | None = None  # met while looking ahead, and raised in its turn
        self._empty: dict[Column, bool] = {}
        self._skipped: list[BadRow] = []
        self._count = self._bad = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with suppress(OSError):  # closing repeats a write that failed
            self._waiting.close()
        for skipped in () if kind else self._skipped:
            log.warning("left out %s", skipped)

    def __iter__(self) -> Iterator[Row]:
        while row := self._next():
            self._count += 1
            if isinstance(row, BadRow):
                self.skip(row, unreadable=True)
            else:
                yield row

    def each(self, read: Callable[[In], Out | None], rows: Iterable[In]) -> Iterator[Out]:
        """What `read` makes of each row, other than None. A row that it refuses is skipped."""
        for row in rows:
            try:
                if found := read(row):
                    yield found
            except BadRow as error:
                self.skip(error)

    def _next(self) -> Scanned | None:
        if self._start < self._end:
            row, self._start = self._load(self._start)
            return row
        if self._error:
            raise self._error
        return next(self._rows, None)

    def skip(self, error: BadRow, *, unreadable: bool = False) -> None:
        """Leave a row out, or raise if that is one too many."""
        self._skipped.append(error)
        self._bad += error.rows
        if self._most_bad is not None and self._bad <= self._most_bad:
            return
        if self._most_bad:
            raise InputError(f"{error}. That makes {self._bad} bad rows, over --skip-bad-rows")
        if self._count == len(self._skipped) and not unreadable:
            raise InputError(str(error))  # with no good row yet, a column flag is likelier to help
        raise InputError(f"{error}. To leave out and list up to N bad rows, add --skip-bad-rows N")

    def ahead(self) -> Iterator[Row]:
        """The good rows that are still to come. They are kept for their turn."""
        at = self._start
        while at < self._end or self._fetch():
            row, at = self._load(at)
            if isinstance(row, Row):
                yield row

    def is_empty(self, column: Column, row: Row) -> bool:
        """Whether a column has no value in any row, from the first that was asked about."""
        if column not in self._empty:
            self._empty[column] = is_unfilled(row, column) and all(
                is_unfilled(later, column) for later in self.ahead()
            )
        return self._empty[column]

    def _fetch(self) -> bool:
        try:
            row = None if self._error else next(self._rows, None)
        except InputError as error:
            self._error, row = error, None
        if row is not None:
            self._waiting.seek(self._end)
            spill(self._waiting, row)
            self._end = self._waiting.tell()
        return row is not None

    def _load(self, at: int) -> tuple[Scanned, int]:
        self._waiting.seek(at)
        return pickle.load(self._waiting), self._waiting.tell()


def _within_limits(row: Scanned) -> Scanned:
    if isinstance(row, Row) and holds_too_many_values(row.values.values()):
        return too_many_values(row.where)
    return row


def is_unfilled(row: Row, column: Column) -> bool:
    value = cell(row, column)
    return is_missing(value) or value in ([], {}, "[]")
