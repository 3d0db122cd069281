"""Rows to a file, in the format that its name asks for. The file appears whole or not at all."""

import csv
import gzip
import io
import json
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import orjson

from winnow.data.cells import as_json
from winnow.errors import InputError

Rows = Iterable[Mapping[str, Any]]
_Batches = Callable[[], Iterator[list[Mapping[str, Any]]]]


def write_rows(path: str | os.PathLike[str], rows: Rows) -> int:
    """Write the rows, and return how many. Memory does not grow with them."""
    path = Path(path).expanduser()
    name = path.name.lower()
    plain = name.removesuffix(".gz").removesuffix(".zst")
    writer = _WRITERS.get(Path(plain).suffix)
    if writer is None or (writer is _parquet and plain != name):
        raise InputError(
            f"{path}: the name must end in .jsonl, .json, .csv or .tsv (each perhaps with .gz "
            "or .zst), or in .parquet"
        )
    if path.is_dir():
        raise InputError(f"{path} is a folder")
    count = 0

    def counted() -> Iterator[Mapping[str, Any]]:
        nonlocal count
        for row in rows:
            count += 1
            yield row

    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with _compressed(draft, name) as out:
            writer(out, counted())
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return count


@contextmanager
def _compressed(path: Path, name: str) -> Iterator[Any]:
    with path.open("wb") as raw:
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


@contextmanager
def _spooled(rows: Rows) -> Iterator[_Batches]:
    """The rows in batches that can be read twice: a header needs every row's columns."""
    with tempfile.TemporaryFile() as spool:
        rows, batches = iter(rows), 0
        while batch := list(islice(rows, 2048)):
            pickle.dump(batch, spool)
            batches += 1

        def replay() -> Iterator[list[Mapping[str, Any]]]:
            spool.seek(0)
            return (pickle.load(spool) for _ in range(batches))

        yield replay


def _flat(value: Any) -> Any:
    return value if value is None or isinstance(value, str) else _dumped(value).decode()


def _delimited(out: IO[bytes], rows: Rows, delimiter: str) -> None:
    with _spooled(rows) as batches:
        names = list(dict.fromkeys(key for batch in batches() for row in batch for key in row))
        text = io.StringIO()
        writer = csv.writer(text, delimiter=delimiter)
        writer.writerow(names)  # with no rows there are no names, and the file stays empty
        for batch in batches():
            writer.writerows([_flat(as_json(row.get(name))) for name in names] for row in batch)
            out.write(text.getvalue().encode())
            text.seek(0)
            text.truncate()


def _parquet(out: IO[bytes], rows: Rows) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with _spooled(rows) as batches:
        types: dict[str, Any] = {}  # None for a column that no one type holds: it becomes text
        for batch in batches():
            for name in dict.fromkeys(key for row in batch for key in row):
                types[name] = _widened(types.get(name, pa.null()), [r.get(name) for r in batch])
        schema = pa.schema({n: pa.string() if t is None else t for n, t in types.items()})
        with pq.ParquetWriter(out, schema, compression="zstd") as writer:
            for batch in batches():
                table = {
                    name: [_flat(r.get(name)) if kind is None else r.get(name) for r in batch]
                    for name, kind in types.items()
                }
                writer.write_table(pa.table(table, schema=schema))


def _widened(kind: Any, values: list[Any]) -> Any:
    import pyarrow as pa

    if kind is None:
        return None
    try:
        schemas = [pa.schema({"_": kind}), pa.schema({"_": pa.array(values).type})]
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
}
