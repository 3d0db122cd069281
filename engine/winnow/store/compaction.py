"""Rewriting sealed files, so that they hold only the rows that count and read right without winnow.

Each file is replaced whole, and a table's files in the order written, so a tombstone outlives the
rows that it ends. A kill at any point leaves a run that reads as it did.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.store import segments
from winnow.store.index import Flags, Ints
from winnow.store.run import Run
from winnow.store.schemas import SCHEMAS
from winnow.store.view import Part, TableView

RETIRED = "retired"


def compact(run: Run, lapsed: Mapping[str, Ints]) -> None:
    """`lapsed` are further rows to take out, by table. Every segment must be sealed."""
    kept = {table: _rows_to_keep(run, table) for table in SCHEMAS}
    for table, rows in lapsed.items():
        kept[table][rows] = False
    for table, flags in kept.items():
        view = run.view(table)
        for part in view.parts:
            own = flags[part.start : part.stop]
            if not own.all() and table != "failures":
                _retire(view, part, ~own, run.path / RETIRED / table)
            if not own.any() and flags.any():
                part.path.unlink()
            elif not own.all() or part.columns != SCHEMAS[table].names:
                _write(part.path, table, _chosen(view, part, own))
        if not view.parts:  # DuckDB refuses a table with no file
            _write(segments.next_part(run.path / table, ".parquet"), table, iter(()))


def rewrite(view: TableView, part: Part, change: Callable[[pa.Table], pa.Table]) -> None:
    """Replace a sealed file by its changed rows, with today's columns."""
    _write(part.path, view.name, map(change, view.batches(part=part)))


def retire_rows(run: Run, table: str, flags: Flags) -> None:
    """Keep a copy of these rows, which are about to be changed."""
    view = run.view(table)
    for part in view.parts:
        if (own := flags[part.start : part.stop]).any():
            _retire(view, part, own, run.path / RETIRED / table)


def _rows_to_keep(run: Run, table: str) -> Flags:
    view, index = run.view(table), run.index
    kept = np.zeros(len(view), np.bool_)
    kept[index.counted_rows(table)] = True
    if kept.all() or table in ("problems", "failures"):
        return kept
    # A row whose problem or candidate is missing counts again once a damaged file is restored.
    keys = view.read(["problem_id", "index"])
    slots = index.slots_of(keys)
    waiting = slots < 0 if table == "candidates" else index.find(slots) < 0
    dropped = pc.is_in(keys["problem_id"], pa.array(run.manifest.dropped, pa.string()))
    return kept | (waiting & ~np.asarray(dropped, dtype=np.bool_))


def _retire(view: TableView, part: Part, flags: Flags, folder: Path) -> None:
    if "text_hash" in part.columns:  # a tombstone holds nothing
        hashed = [np.asarray(rows[0].is_valid()) for rows in view.batches(["text_hash"], part)]
        flags = flags & np.concatenate(hashed)
    if flags.any():
        _write(segments.next_part(folder, ".parquet"), view.name, _chosen(view, part, flags))


def _chosen(view: TableView, part: Part, flags: Flags) -> Iterator[pa.Table]:
    start = 0
    for rows in view.batches(part=part):
        yield rows.filter(flags[start : start + rows.num_rows])
        start += rows.num_rows


def _write(path: Path, table: str, batches: Iterator[pa.Table]) -> None:
    with segments.writing_parquet(path, SCHEMAS[table]) as write:
        for rows in batches:
            write(rows)
