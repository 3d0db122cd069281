"""One table as it stood at one moment, with rows numbered in the order written."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from winnow.errors import WinnowError
from winnow.store.schemas import SCHEMAS, conform
from winnow.store.segments import parts, read_segment

Rows = Sequence[int] | npt.NDArray[np.int64]

_CACHED_GROUPS = 48


class TableView:
    """Every row in the files, repeats and stale labels included. `Run` leaves those out."""

    def __init__(self, folder: Path) -> None:
        self.name = folder.name
        self._parts: list[pa.Table | Path] = []  # a segment's rows, or a Parquet file
        self._metadata: dict[Path, pq.FileMetaData] = {}
        self._groups: list[tuple[int, int]] = []  # (part, row group)
        self._cache: dict[tuple[int, tuple[str, ...]], pa.Table] = {}
        self._lock = threading.Lock()
        sizes = []
        for path in parts(folder):
            for group, size in enumerate(self._open(path)):
                self._groups.append((len(self._parts) - 1, group))
                sizes.append(size)
        self._starts = np.cumsum([0, *sizes])

    def _open(self, path: Path) -> list[int]:
        if path.suffix == ".arrow":
            try:
                self._parts.append(rows := read_segment(path).rows)
                return [rows.num_rows]
            except FileNotFoundError:  # sealed since it was listed
                path = path.with_suffix(".parquet")
        if not path.exists():
            return []
        try:
            metadata = self._metadata[path] = pq.read_metadata(path)
        except (OSError, pa.ArrowException) as error:
            raise _damaged(path, error) from None
        # The failures are few, and their files are replaced when a job ends.
        self._parts.append(path)
        if self.name == "failures":
            self._parts[-1] = self._read(path, None, SCHEMAS[self.name].names)
            return [metadata.num_rows]
        return [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        columns = columns or SCHEMAS[self.name].names
        return self._joined([self._read(part, None, columns) for part in self._parts], columns)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The whole table, a few megabytes at a time."""
        for part, group in self._groups:
            yield self._read(self._parts[part], group, columns or SCHEMAS[self.name].names)

    def take(self, rows: Rows, columns: Sequence[str] | None = None) -> pa.Table:
        """These rows, in this order. Reads only the row groups that hold them."""
        names = tuple(columns or SCHEMAS[self.name].names)
        wanted = np.asarray(rows, dtype=np.int64)
        order = np.argsort(wanted, kind="stable")
        ascending = wanted[order]
        groups = np.searchsorted(self._starts, ascending, side="right") - 1
        pieces = [
            self._group(int(group), names).take(ascending[groups == group] - self._starts[group])
            for group in np.unique(groups)
        ]
        return self._joined(pieces, names).take(np.argsort(order))

    def _group(self, number: int, columns: tuple[str, ...]) -> pa.Table:
        with self._lock:
            rows = self._cache.pop((number, columns), None)
            if rows is None:
                part, group = self._groups[number]
                rows = self._read(self._parts[part], group, columns)
            self._cache[number, columns] = rows
            if len(self._cache) > _CACHED_GROUPS:
                del self._cache[next(iter(self._cache))]
            return rows

    def _read(self, part: pa.Table | Path, group: int | None, columns: Sequence[str]) -> pa.Table:
        if not isinstance(part, Path):
            return part.select(list(columns))
        try:
            metadata = self._metadata[part]
            with pq.ParquetFile(part, metadata=metadata, page_checksum_verification=True) as file:
                groups = range(file.num_row_groups) if group is None else [group]
                rows = file.read_row_groups(groups, list(columns), use_threads=False)
            return conform(rows, self.name, columns)
        except (OSError, pa.ArrowException) as error:
            raise _damaged(part, error) from None

    def _joined(self, pieces: list[pa.Table], columns: Sequence[str]) -> pa.Table:
        if not pieces:
            return SCHEMAS[self.name].empty_table().select(list(columns))
        return pa.concat_tables(pieces)


def _damaged(path: Path, error: Exception) -> WinnowError:
    return WinnowError(
        f"{path} is damaged ({str(error).strip().splitlines()[0]}). Restore it, or move it out of "
        "the run and repeat the command that made the run, which then redoes only its rows."
    )
