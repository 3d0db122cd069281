"""One table as it stood at one moment, with rows numbered in the order written."""

import os
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from winnow.errors import WinnowError
from winnow.store.schemas import SCHEMAS, Defaults, conform, with_column
from winnow.store.segments import parts, read_segment

Ints = npt.NDArray[np.int64]
Rows = Sequence[int] | Ints

_CACHED_GROUPS = 48
_CACHED_BYTES = 128 << 20  # one long sample with its top log-probabilities is a large group
_CONVERTED_GROUPS = 4
_BYTES_PER_TAKE = 32 << 10  # converting so much costs about as much as one call of `take`
_BATCH_BYTES = 4 << 20
_MOST_SHARES = 32  # a large `take` is put in order in so many shares, and only one is held twice


class RunChanged(WinnowError):
    """A writer has rewritten a file since this view of it was made."""


@dataclass(frozen=True)
class Part:
    """One file of a table."""

    path: Path
    start: int  # the number of its first row in the view
    stop: int
    columns: list[str]  # an older file lacks some
    rows: pa.Table | None = None  # where they are held in memory
    metadata: pq.FileMetaData = None  # of a Parquet file
    version: tuple[int, ...] = ()


class TableView:
    """Every row in the files, also repeats, replaced rows and tombstones, which `Run` omits."""

    def __init__(self, folder: Path, defaults: Defaults) -> None:
        self.name = folder.name
        self.parts: list[Part] = []
        self._defaults = defaults
        self._groups: list[tuple[Part, int]] = []  # each with its number in its file
        self._cache: dict[tuple[int, tuple[str, ...]], pa.Table] = {}
        self._python: dict[tuple[int, tuple[str, ...]], list[tuple[Any, ...]]] = {}
        self._takes: Counter[tuple[int, tuple[str, ...]]] = Counter()
        self._lock = threading.RLock()
        counts, sizes = [], []
        for path in parts(folder):
            if part := self._open(path, self.parts[-1].stop if self.parts else 0):
                self.parts.append(part)
                for group, (count, size) in enumerate(_row_groups(part)):
                    self._groups.append((part, group))
                    counts.append(count)
                    sizes.append(size)
        self._starts = np.cumsum([0, *counts])
        self._bounds: list[int] = self._starts.tolist()  # quicker to search for one row
        self._row_bytes = np.array(sizes) / np.maximum(counts, 1)

    def _open(self, path: Path, start: int) -> Part | None:
        if path.suffix == ".arrow":
            try:
                rows = read_segment(path).rows
                return Part(path, start, start + rows.num_rows, rows.column_names, rows)
            except FileNotFoundError:  # sealed since it was listed
                path = path.with_suffix(".parquet")
        try:
            with pa.OSFile(str(path)) as source:
                file = pq.ParquetFile(source, page_checksum_verification=True)
                stop, columns = start + file.metadata.num_rows, file.schema_arrow.names
                # The failures are few, and most jobs that mend one end by rewriting its file.
                rows = file.read(use_threads=False) if self.name == "failures" else None
                return Part(path, start, stop, columns, rows, file.metadata, _version(source))
        except FileNotFoundError:
            return None
        except (OSError, pa.ArrowException) as error:
            raise _damaged(path, error) from None

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, columns: Sequence[str] | None = None, encoded: Sequence[str] = ()) -> pa.Table:
        """Those columns that are also in `encoded` come as dictionaries, which is faster."""
        names = self._names(columns)
        pieces = [self._read(p, None, names, encoded) for p in self.parts if p.stop > p.start]
        return pa.concat_tables(pieces) if pieces else _encode(self._empty(names), encoded)

    def batches(
        self, columns: Sequence[str] | None = None, part: Part | None = None
    ) -> Iterator[pa.Table]:
        """The whole table or one of its parts, a few megabytes at a time."""
        names = self._names(columns)
        for each in [part] if part else self.parts:
            for group in range(len(_row_groups(each))):
                yield self._read(each, group, names)

    def take_batches(self, rows: Rows, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """As `take`, a few megabytes at a time."""
        wanted = np.asarray(rows, dtype=np.int64)
        batch = np.cumsum(self._row_bytes[self._group_of(wanted)]) // _BATCH_BYTES
        for start, stop in _runs(batch):
            yield self.take(wanted[start:stop], columns)

    def take(self, rows: Rows, columns: Sequence[str] | None = None) -> pa.Table:
        """These rows, in this order. Reads each row group that holds some of them, once."""
        names, wanted = self._names(columns), np.asarray(rows, dtype=np.int64)
        if not len(wanted):
            return self._empty(names)
        groups = self._group_of(wanted)
        within = wanted - self._starts[groups]
        if (groups == groups[0]).all():
            return self._cached(int(groups[0]), names).take(within)

        count = int(min(1 + self._row_bytes[groups].sum() // (2 * _BATCH_BYTES), _MOST_SHARES))
        shares: list[list[tuple[Ints, pa.Table]]] = [[] for _ in range(count)]
        order = np.argsort(groups, kind="stable")
        for start, stop in _runs(groups[order]):
            places = order[start:stop]
            group = int(groups[places[0]])
            # A large `take` would only fill the cache with what it no longer needs.
            held = (
                self._read(*self._groups[group], names) if count > 1 else self._cached(group, names)
            )
            share = places * count // len(wanted)
            for first, last in _runs(share):
                some = places[first:last]
                shares[share[first]].append((some, held.take(within[some])))
        done = []
        while shares:
            if pieces := shares.pop(0):
                done.append(_in_order(pieces))
        return pa.concat_tables(done)

    def values(self, rows: Rows, columns: Sequence[str]) -> list[tuple[Any, ...]]:
        """As `take`, in Python's types. Quick also for a few nearby rows at a time."""
        names = tuple(columns)
        if len(rows):
            group = bisect_right(self._bounds, min(rows)) - 1
            start, stop = self._bounds[group : group + 2]
            if max(rows) < stop and (converted := self._converted(group, names)):
                return [converted[row - start] for row in rows]
        return _tuples(self.take(rows, names))

    def _converted(self, group: int, columns: tuple[str, ...]) -> list[tuple[Any, ...]] | None:
        """A group's rows in Python's types, once separate takes have cost as much as that does.

        A reader that has needed this of one group is taken to need it of the next.
        """
        key = group, columns
        with self._lock:
            if key in self._python:
                return self._python[key]
            self._takes[key] += 1
            size = self._row_bytes[group] * (self._starts[group + 1] - self._starts[group])
            follows = (group - 1, columns) in self._python
            if not follows and self._takes[key] * _BYTES_PER_TAKE < size:
                return None
            del self._takes[key]
            if len(self._python) == _CONVERTED_GROUPS:
                del self._python[next(iter(self._python))]
            # A reader that goes through the groups in order would only fill the cache.
            in_order = follows and key not in self._cache
            self._python[key] = _tuples(
                self._read(*self._groups[group], columns)
                if in_order
                else self._cached(group, columns)
            )
            return self._python[key]

    def _names(self, columns: Sequence[str] | None) -> tuple[str, ...]:
        return tuple(columns or SCHEMAS[self.name].names)

    def _empty(self, columns: Sequence[str]) -> pa.Table:
        return pa.schema([SCHEMAS[self.name].field(name) for name in columns]).empty_table()

    def _group_of(self, rows: Ints) -> Ints:
        return np.searchsorted(self._starts, rows, side="right") - 1

    def _cached(self, group: int, columns: tuple[str, ...]) -> pa.Table:
        with self._lock:
            rows = self._cache.pop((group, columns), None)
            if rows is None:
                rows = self._read(*self._groups[group], columns)
                while sum(t.get_total_buffer_size() for t in self._cache.values()) > _CACHED_BYTES:
                    del self._cache[next(iter(self._cache))]
            self._cache[group, columns] = rows
            if len(self._cache) > _CACHED_GROUPS:
                del self._cache[next(iter(self._cache))]
            return rows

    def _read(
        self, part: Part, group: int | None, columns: Sequence[str], encoded: Sequence[str] = ()
    ) -> pa.Table:
        rows = _read_parquet(part, group, columns, encoded) if part.rows is None else part.rows
        return _encode(conform(rows, self.name, columns, self._defaults), encoded)


def _read_parquet(
    part: Part, group: int | None, columns: Sequence[str], encoded: Sequence[str]
) -> pa.Table:
    try:
        with pa.OSFile(str(part.path)) as source:
            if _version(source) == part.version:
                file = pq.ParquetFile(
                    source,
                    metadata=part.metadata,
                    read_dictionary=[name for name in encoded if name in part.columns],
                    page_checksum_verification=True,
                    pre_buffer=False,  # a third faster on a local disk
                )
                groups = range(file.num_row_groups) if group is None else [group]
                return file.read_row_groups(groups, list(columns), use_threads=False)
    except FileNotFoundError:
        pass
    except (OSError, pa.ArrowException) as error:
        raise _damaged(part.path, error) from None
    raise RunChanged(f"{part.path.parents[1]} was rewritten while it was being read: try again")


def _version(file: pa.OSFile) -> tuple[int, ...]:
    about = os.fstat(file.fileno())
    return about.st_ino, about.st_size, about.st_mtime_ns


def _row_groups(part: Part) -> list[tuple[int, int]]:
    """The rows and the bytes in each."""
    if part.rows is not None:
        return [(part.rows.num_rows, part.rows.nbytes)]
    groups = map(part.metadata.row_group, range(part.metadata.num_row_groups))
    return [(group.num_rows, group.total_byte_size) for group in groups]


def _tuples(rows: pa.Table) -> list[tuple[Any, ...]]:
    return list(zip(*rows.to_pydict().values(), strict=True))


def _encode(rows: pa.Table, columns: Sequence[str]) -> pa.Table:
    for name in columns:
        rows = with_column(rows, name, rows[name].dictionary_encode())
    return rows


def _runs(values: npt.NDArray[np.generic]) -> Iterator[tuple[int, int]]:
    """The start and the stop of each stretch of equal values."""
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    return pairwise([0, *changes.tolist(), len(values)] if len(values) else [])


def _in_order(pieces: list[tuple[Ints, pa.Table]]) -> pa.Table:
    """Each piece is some rows, with their places in the result."""
    places = np.concatenate([places for places, _ in pieces])
    rows = pa.concat_tables([rows for _, rows in pieces])
    return rows if (places[1:] > places[:-1]).all() else rows.take(np.argsort(places))


def _damaged(path: Path, error: Exception) -> WinnowError:
    return WinnowError(
        f"{path} is damaged ({str(error).strip().splitlines()[0]}). Restore it, or move it out of "
        "the run and repeat the command that made the run, which then redoes only its rows."
    )
