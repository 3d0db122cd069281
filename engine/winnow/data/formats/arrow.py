"""Parquet and Arrow files."""

import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

from winnow.data.row import Row
from winnow.errors import InputError

MAGIC = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_BATCH_ROWS = 256
_BATCH_BYTES = 4 << 20


def read(stream: IO[bytes], name: str, start: bytes) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if start.startswith(b"PAR1"):
            batches = _parquet_batches(
                pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20)
            )
        elif start.startswith(b"ARROW1"):
            file = pa.ipc.open_file(stream)
            batches = map(file.get_batch, range(file.num_record_batches))
        else:
            batches = pa.ipc.open_stream(stream)
        yield from batch_rows(batches, name)
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise InputError(f"{name}: damaged or cut short ({error})") from None


def _parquet_batches(file: Any) -> Iterator[Any]:
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        size = _rows_at_once(group.num_rows, group.total_byte_size)
        yield from file.iter_batches(size, [number], use_threads=False)


def _rows_at_once(rows: int, size: int) -> int:
    return max(1, min(_BATCH_ROWS, rows * _BATCH_BYTES // max(size, 1)))


def batch_rows(batches: Iterable[Any], name: str) -> Iterator[Row]:
    number = 0
    for batch in batches:
        names = batch.schema.names
        if len(set(names)) < len(names):
            raise InputError(f"{name}: two columns are named {max(names, key=names.count)!r}")
        step = _rows_at_once(batch.num_rows, batch.nbytes)
        for start in range(0, batch.num_rows, step):
            for cells in zip(*map(_values, batch.slice(start, step).columns), strict=True):
                number += 1
                yield Row(dict(zip(names, cells, strict=True)), f"{name}, row {number}")


def holds_objects(kind: Any) -> bool:
    """Whether it is a list of JSON texts, as `datasets` stores turns whose keys differ."""
    import pyarrow as pa

    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return is_list and isinstance(kind.value_type, pa.JsonType)


def _parsed(text: str | None) -> Any:
    try:
        return text and json.loads(text)
    except (ValueError, RecursionError):
        return text


def _values(column: Any) -> Any:
    import pyarrow as pa

    if holds_objects(column.type):
        return [cell and list(map(_parsed, cell)) for cell in column.to_pylist()]
    if pa.types.is_float32(column.type):
        column = column.cast(pa.string()).cast(pa.float64())  # 0.1, not 0.10000000149
    elif pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        try:
            column = column.cast(pa.large_string())  # older writers store text so
        except pa.ArrowInvalid:
            return column.to_pylist()
    return column.to_pylist(maps_as_pydicts="strict")
