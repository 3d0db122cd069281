"""Looking at a run's files as other programs, and a kill -9, would find them."""

import os
import shutil
from contextlib import contextmanager
from unittest import mock

import duckdb
import pandas as pd
import pyarrow as pa

from winnow.store import Run, segments
from winnow.store.overrides import as_table
from winnow.store.schemas import SCHEMAS, USER


def label(writer, subject, verdict, answer=None):
    """The user's label on a candidate, written while a test holds the run's lock."""
    row = dict(zip(["problem_id", "index", "text_hash"], subject, strict=True))
    row |= {"checker": USER, "decided_by": USER, "verdict": verdict, "answer": answer}
    writer.replace_rows("checks", as_table([row]))


def tables(folder):
    """Without the times of corrections, which differ between two equal runs."""
    run = Run(folder)
    return {name: run.table(name, _timeless(name)).to_pylist() for name in SCHEMAS}


def _timeless(table):
    return [name for name in SCHEMAS[table].names if name != "corrected_at"]


def assert_reads_without_winnow(folder):
    """pandas and DuckDB, with no options, find exactly the rows that count."""
    for name, rows in tables(folder).items():
        frame = pd.read_parquet(folder / name)
        by_pandas = pa.Table.from_pandas(frame, SCHEMAS[name], preserve_index=False)
        by_duckdb = duckdb.sql(f"FROM '{folder / name}/*.parquet'").to_arrow_table()
        for found in by_pandas, by_duckdb:
            found = found.select(_timeless(name))
            assert sorted(map(repr, found.to_pylist())) == sorted(map(repr, rows)), name


@contextmanager
def watch_for_kills(folder):
    """Yields a list that fills with copies of the run, as it stood before each change to a file."""
    copies, seen = [], set()

    def watched(change):
        def first_copy(*arguments, **keywords):
            files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
            state = tuple((path, path.read_bytes()) for path in files)
            if state not in seen:
                seen.add(state)
                copy = folder.with_name(f"{folder.name}-killed-{len(copies)}")
                copies.append(shutil.copytree(folder, copy))
            return change(*arguments, **keywords)

        return first_copy

    with (
        mock.patch("os.replace", watched(os.replace)),
        mock.patch("os.unlink", watched(os.unlink)),
        mock.patch.object(segments.SegmentWriter, "append", watched(segments.SegmentWriter.append)),
    ):
        yield copies
