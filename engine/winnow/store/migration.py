"""From an earlier run format to the present one, whose tables have more columns.

Files are replaced one at a time, and the manifest last. Until then the run is a valid one of
its old format, and the next writer goes on with the files that are left.
"""

import json
import logging
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from winnow.store.compaction import rewrite
from winnow.store.index import or_null
from winnow.store.manifest import FORMAT
from winnow.store.run import Run
from winnow.store.schemas import SCHEMAS, with_column

log = logging.getLogger(__name__)


def migrate(run: Run) -> None:
    """Every segment must be sealed."""
    log.info("%s: migrating from run format %d to %d", run.path, run.manifest.format, FORMAT)
    for table in SCHEMAS:
        view = run.view(table)
        if outdated := [part for part in view.parts if part.columns != SCHEMAS[table].names]:
            upgrade = upgrader(run, table)
            for part in outdated:
                rewrite(view, part, upgrade)
    run.manifest.format = FORMAT
    run.manifest.save(run.path)


def ignores_system_column(run: Run) -> bool:
    """Whether the run was sampled without its file's system column, as every run of format 1 was.

    Its samples answer the problems as they are stored, so the file must still be read that way.
    """
    first = next(run.view("problems").batches(["history", "extra"]), None)
    return any(
        value and name.lower() in ("system", "system_prompt")
        for row in (first.to_pylist() if first else ())
        if not any(turn["role"] == "system" for turn in row["history"])
        for name, value in json.loads(row["extra"]).items()
    )


def upgrader(run: Run, table: str) -> Callable[[pa.Table], pa.Table]:
    """Fills in the columns of a format 1 run's rows that follow from the rest of the run."""
    if run.manifest.format == 1 and table == "candidates":
        return partial(_with_token_limit, run.manifest.max_tokens)
    if run.manifest.format == 1 and table == "checks":
        return partial(
            _with_reference, run, run.table("problems", ["reference"])[0].combine_chunks()
        )
    return lambda rows: rows


def _with_token_limit(limit: int | None, rows: pa.Table) -> pa.Table:
    cut_off = pc.equal(rows["finish_reason"], "length")
    return with_column(rows, "token_limit", pc.if_else(cut_off, pa.scalar(limit, pa.int32()), None))


def _with_reference(run: Run, references: pa.Array, rows: pa.Table) -> pa.Table:
    """In format 1 a reference could not change."""
    positions = or_null(run.index.positions_of(rows["problem_id"]))
    return with_column(rows, "reference", references.take(positions))
