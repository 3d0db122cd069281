"""A table's files: N.arrow while it is appended to, N.parquet once it is sealed.

Arrow streams have no checksums, so .N.crc lists the length and CRC-32 of each message. With it a
damaged batch is told from a good one, and the batches after it are still found.
"""

import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from winnow.atomic import replacing
from winnow.store.schemas import SCHEMAS

_ENTRY = struct.Struct("<QI")
_GROUP_BYTES = 2 << 20  # what a look-up of one row has to read
_REPETITIVE = [
    *("problem_id", "finish_reason", "model", "origin", "checker", "verdict", "reason"),
    *("decided_by", "verifier", "reference", "scorer", "judge"),
]


def parts(folder: Path) -> list[Path]:
    """The table's files in the order written. Sealed ones stand for their segments."""
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    named = [f for f in files if f.suffix in (".arrow", ".parquet") and f.name[0] != "."]
    return list({file.stem: file for file in named}.values())


def next_part(folder: Path, suffix: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    last = max((int(part.stem) for part in parts(folder) if part.stem.isdigit()), default=0)
    return folder / f"{last + 1:08d}{suffix}"


def _checksums(segment: Path) -> Path:
    return segment.with_name(f".{segment.stem}.crc")


class SegmentWriter:
    """Unbuffered, so that a batch survives its process from the moment `append` returns."""

    def __init__(self, folder: Path) -> None:
        self.path = next_part(folder, ".arrow")
        self.size = 0
        self._sums = _checksums(self.path).open("wb", buffering=0)
        self._data = self.path.open("xb", buffering=0)

    def append(self, batch: pa.RecordBatch) -> None:
        if not self.size:
            self._write(batch.schema.serialize())
        self._write(batch.serialize())

    def _write(self, message: pa.Buffer) -> None:
        entry = _ENTRY.pack(len(message), zlib.crc32(message))
        for file, data in (self._sums, memoryview(entry)), (self._data, memoryview(message)):
            while data:  # a full disk first writes short, then raises
                data = data[file.write(data) :]
        self.size += len(message)

    def sync(self) -> None:
        os.fsync(self._sums.fileno())
        os.fsync(self._data.fileno())

    def close(self) -> None:
        self._sums.close()
        self._data.close()


@dataclass(frozen=True)
class Segment:
    rows: pa.Table  # with the columns of the release that wrote it
    damaged: int  # whole batches that failed their checksum; a torn tail was never written


def read_segment(path: Path) -> Segment:
    table = path.parent.name
    # Checksums are written first and read last, so each whole message has its entry.
    data = pa.py_buffer(path.read_bytes())
    sums = _checksums(path).read_bytes() if _checksums(path).exists() else b""
    schema, batches, damaged, start = SCHEMAS[table], [], 0, 0
    for size, crc in _ENTRY.iter_unpack(sums[: len(sums) - len(sums) % _ENTRY.size]):
        if not 0 < size <= len(data) - start:
            break
        message = data.slice(start, size)
        if zlib.crc32(message) != crc:
            damaged += 1
        elif start:
            batches.append(pa.ipc.read_record_batch(message, schema))
        else:
            schema = pa.ipc.read_schema(message)
        start += size
    if not sums:  # copied without its hidden file
        batches = _unchecked_batches(data)
    rows = pa.Table.from_batches(batches, None if batches else schema)
    return Segment(rows.combine_chunks(), damaged)


def _unchecked_batches(data: pa.Buffer) -> list[pa.RecordBatch]:
    batches = []
    try:
        for batch in pa.ipc.open_stream(data):
            batch.validate(full=True)
            batches.append(batch)
    except (OSError, pa.ArrowException):
        pass  # the torn tail
    return batches


def seal(segment: Path, rows: pa.Table) -> None:
    """Replace a segment by a Parquet file of `rows`."""
    if rows.num_rows:
        with writing_parquet(segment.with_suffix(".parquet"), rows.schema) as write:
            write(rows)
    discard(segment)


@contextmanager
def writing_parquet(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function that adds rows. The file appears, or replaces the old one, only whole."""

    def write(rows: pa.Table) -> None:
        if rows.num_rows:
            # Rounded, so that rewriting a group does not split a sliver off it.
            groups = max(1, round(rows.nbytes / _GROUP_BYTES))
            file.write_table(rows, math.ceil(rows.num_rows / groups))

    with (
        replacing(path) as draft,
        pq.ParquetWriter(
            draft,
            schema,
            compression="zstd",
            use_dictionary=_REPETITIVE,
            write_statistics=False,
            write_page_checksum=True,
        ) as file,
    ):
        yield write


def discard(segment: Path) -> None:
    segment.unlink(missing_ok=True)
    _checksums(segment).unlink(missing_ok=True)
