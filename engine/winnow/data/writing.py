"""Rows to a file, in the format that its name asks for. The file appears whole or not at all."""

import csv
import gzip
import io
import json
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import orjson

from winnow.atomic import replacing
from winnow.data.cells import as_json
from winnow.data.formats.arrow import holds_objects
from winnow.data.formulas import guarded
from winnow.data.scratch import Spool, spooled
from winnow.data.xlsx import Sheet, write_sheets
from winnow.errors import InputError
from winnow.lists import holds_arrays, list_column
from winnow.urls import Named, place_of

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)

Rows = Iterable[Mapping[str, Any]]
_Batches = Spool[Mapping[str, Any]]  # read twice, as a header needs every row's columns

_BATCH_BYTES = 16 << 20  # a batch is also a row group of a Parquet file


def write_rows(path: Named, rows: Rows, types: "pa.Schema | None" = None) -> int:
    """Write the rows, and return how many. Memory does not grow with them.

    In Parquet, a column that `types` names has that type if its values fit.
    """
    path = place_of(path)
    name = path.name.lower()
    plain = name.removesuffix(".gz").removesuffix(".zst")
    writer = _WRITERS.get(Path(plain).suffix)
    if writer is None or (writer in (_parquet, _xlsx) and plain != name):
        raise InputError(
            f"{path}: the name must end in .jsonl, .json, .csv or .tsv (each perhaps with .gz "
            "or .zst), or in .parquet or .xlsx"
        )
    if path.is_dir():
        raise InputError(f"{path} is a folder")
    count = 0

    def counted() -> Iterator[Mapping[str, Any]]:
        nonlocal count
        for row in rows:
            count += 1
            yield row

    with replacing(path) as file, _compressed(file, name) as out:
        (partial(_parquet, types=types) if writer is _parquet else writer)(out, counted())
    return count


@contextmanager
def _compressed(raw: IO[bytes], name: str) -> Iterator[Any]:
    if name.endswith(".gz"):
        # No name or time in the header, so that the same rows give the same bytes.
        with gzip.GzipFile("", "wb", 4, raw, mtime=0) as out:
            yield out
    elif name.endswith(".zst"):
        import pyarrow as pa

        with pa.CompressedOutputStream(raw, "zstd") as out:
            yield out
    else:
        yield raw


def _dumped(value: Any) -> bytes:
    try:
        return orjson.dumps(value, default=as_json)
    except TypeError:  # a whole number beyond 64 bits
        return json.dumps(value, default=as_json).encode()


def _json_lines(out: IO[bytes], rows: Rows) -> None:
    for row in rows:
        out.write(_dumped(row) + b"\n")


def _json(out: IO[bytes], rows: Rows) -> None:
    out.write(b"[")
    for i, row in enumerate(rows):
        out.write((b",\n" if i else b"\n") + _dumped(row))
    out.write(b"\n]\n")


def _names(batches: _Batches) -> list[str]:
    return list(dict.fromkeys(key for row in batches.values() for key in row))


def _flat(value: Any) -> Any:
    return value if value is None or isinstance(value, str) else _dumped(value).decode()


def _delimited(out: IO[bytes], rows: Rows, delimiter: str) -> None:
    text, changed = io.StringIO(), 0
    writer = csv.writer(text, delimiter=delimiter)
    with spooled(rows, _BATCH_BYTES) as batches:
        names = _names(batches)
        body = (_cells(row, names) for row in batches.values())
        for cells in chain([names] if names else [], body):
            safe = [cell and guarded(cell) for cell in cells]
            changed += sum(one != other for one, other in zip(safe, cells, strict=True))
            writer.writerow(safe)
            out.write(text.getvalue().encode())
            text.seek(0)
            text.truncate()
    if changed:
        log.warning(
            "cells that a spreadsheet would run as formulas were given a leading ': %d. "
            "An .xlsx, .jsonl or .parquet file holds them as they are",
            changed,
        )


def _cells(row: Mapping[str, Any], names: list[str]) -> list[Any]:
    return [_flat(as_json(row.get(name))) for name in names]


def _xlsx(out: IO[bytes], rows: Rows) -> None:
    with spooled(rows, _BATCH_BYTES) as batches:
        names = _names(batches)
        write_sheets(out, [Sheet("Sheet1", names, _SheetRows(batches, names))])


@dataclass(frozen=True)
class _SheetRows:
    batches: _Batches
    names: list[str]

    def __iter__(self) -> Iterator[list[Any]]:
        for row in self.batches.values():
            values = (as_json(row.get(name)) for name in self.names)
            yield [_flat(one) if isinstance(one, dict | list) else one for one in values]


def _parquet(out: IO[bytes], rows: Rows, types: "pa.Schema | None" = None) -> None:
    import pyarrow.parquet as pq

    with (
        arrow_batches(rows, types) as (schema, batches),
        pq.ParquetWriter(out, schema, compression="zstd") as writer,
    ):
        for batch in batches():
            writer.write_batch(batch)


@contextmanager
def arrow_batches(
    rows: Rows, types: "pa.Schema | None"
) -> Iterator[tuple["pa.Schema", Callable[[], Iterator["pa.RecordBatch"]]]]:
    """One schema for all of the rows, and their batches, which can be read more than once."""
    import pyarrow as pa

    with spooled(rows, _BATCH_BYTES) as batches:
        given = {field.name: field for field in types or ()}
        found: dict[str, Any] = {}  # None for a column that no one type holds: it becomes text
        for batch in batches:
            for name in dict.fromkeys(key for row in batch for key in row):
                found[name] = _widened(found.get(name, pa.null()), [r.get(name) for r in batch])
            given = {n: f for n, f in given.items() if _fits([r.get(n) for r in batch], f)}
        schema = pa.schema(
            given[name]
            if name in given
            else pa.field(name, pa.string() if found[name] is None else found[name])
            for name in found or given
        )
        texts = [name for name, kind in found.items() if kind is None and name not in given]
        yield schema, lambda: (arrow_batch(batch, schema, texts) for batch in batches)


def arrow_batch(
    rows: Sequence[Mapping[str, Any]], schema: "pa.Schema", texts: Collection[str]
) -> "pa.RecordBatch":
    """In the columns `texts`, any value that is not text becomes JSON."""
    import pyarrow as pa

    columns = []
    for field in schema:
        values = [row.get(field.name) for row in rows]
        columns.append(_array(list(map(_flat, values)) if field.name in texts else values, field))
    return pa.record_batch(columns, schema=schema)


def _array(values: list[Any], field: "pa.Field") -> "pa.Array":
    import pyarrow as pa

    if holds_arrays(values):
        return list_column(values).cast(field.type)
    if holds_objects(field.type):
        texts = [list(map(_dumped, cell)) if isinstance(cell, list) else cell for cell in values]
        return pa.array(texts, pa.list_(pa.string())).cast(field.type)
    # A run holds these as text.
    if pa.types.is_timestamp(field.type):
        return pa.array(values).cast(pa.timestamp("ns", field.type.tz)).cast(field.type)
    if pa.types.is_temporal(field.type) or pa.types.is_decimal(field.type):
        return pa.array(values).cast(field.type)
    return pa.array(values, field.type)


def _fits(values: list[Any], field: "pa.Field") -> bool:
    import pyarrow as pa

    try:
        return not _array(values, field).null_count or bool(field.nullable)
    except (pa.ArrowException, OverflowError, TypeError):
        return False


def _widened(kind: Any, values: list[Any]) -> Any:
    import pyarrow as pa

    if kind is None:
        return None
    try:
        column = list_column(values) if holds_arrays(values) else pa.array(values)
        schemas = [pa.schema({"_": kind}), pa.schema({"_": column.type})]
        wide = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowException, OverflowError):
        return None
    return None if "struct<>" in str(wide) else wide  # Parquet has no empty object


_WRITERS: dict[str, Callable[[IO[bytes], Rows], None]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": partial(_delimited, delimiter=","),
    ".tsv": partial(_delimited, delimiter="\t"),
    ".parquet": _parquet,
    ".xlsx": _xlsx,
}
