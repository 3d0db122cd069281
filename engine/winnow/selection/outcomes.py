"""A run's outcomes, a problem at a time, cut at the stopping points of an adaptive run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import fields

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from winnow.config.job import StoppingConfig
from winnow.selection.keeping import Bar, Outcome, default_threshold
from winnow.selection.rules import Stopping, StoppingPoint
from winnow.store import Manifest, Run

_CHUNK = 8192


def stopping_of(manifest: Manifest) -> Stopping:
    threshold = default_threshold(manifest, manifest.job.get("scorer"))
    return Stopping(StoppingConfig.pick(manifest.job), Bar(threshold))


def counted(run: Run, scorer: str | None = None) -> pa.Table:
    """`Run.outcomes`, less what an adaptive run drew past a problem's stopping point.

    Until a problem has stopped, only samples with none missing before them count.
    """
    table, stopping = run.outcomes(scorer), stopping_of(run.manifest)
    if not stopping.config.adaptive:
        return table
    decider = run.manifest.job.get("scorer")
    deciding = table if decider in (None, run.scorer(scorer)) else run.outcomes(decider)
    if decider is None:  # scores added later had no say in where the job stopped
        place = deciding.schema.get_field_index("score")
        deciding = deciding.set_column(place, "score", pa.nulls(len(deciding), pa.float64()))
    failed = failed_indices(run, "sample")
    ends = np.zeros(len(run.index.problem_ids), dtype=np.int64)
    for position, outcomes in by_problem(run, deciding):
        point = StoppingPoint(stopping)
        for index in failed.get(position, ()):
            point.add(index, None)
        for outcome in outcomes:
            point.add(outcome.index, outcome)
        ends[position] = point.counted
    return table.filter(np.asarray(table["index"]) < ends[np.asarray(table["problem"])])


def by_problem(run: Run, table: pa.Table) -> Iterator[tuple[int, list[Outcome]]]:
    """Each problem's position and outcomes, from rows of `Run.outcomes`."""
    referenced = has_reference(run)
    current, group = -1, list[Outcome]()
    for start in range(0, len(table), _CHUNK):
        rows = table.slice(start, _CHUNK)
        positions = np.asarray(rows["problem"])
        columns = {field.name: rows[field.name] for field in fields(Outcome)}
        verdicts = rows["verdict"].fill_null("undecided")
        columns["verdict"] = pc.if_else(pa.array(referenced[positions]), verdicts, None)
        outcomes = map(Outcome, *(column.to_pylist() for column in columns.values()))
        for position, outcome in zip(positions.tolist(), outcomes, strict=True):
            if position != current:
                if group:
                    yield current, group
                current, group = position, []
            group.append(outcome)
    if group:
        yield current, group


def has_reference(run: Run) -> npt.NDArray[np.bool_]:
    """By problem position."""
    batches = run.view("problems").batches(["reference"])
    flags = [np.zeros(0, np.bool_), *(np.asarray(batch[0].is_valid()) for batch in batches)]
    return np.concatenate(flags)[run.index.problem_rows]


def failed_indices(run: Run, stage: str, maker: str = "") -> dict[int, set[int]]:
    """By problem position, the indices at which this stage's work stands failed."""
    failures = run.table("failures", ["problem_id", "index", "stage", "maker"])
    failures = failures.filter((pc.field("stage") == stage) & (pc.field("maker") == maker))
    failed = defaultdict(set)
    for slot in run.index.slots_of(failures).tolist():
        failed[slot >> 32].add(slot & 0xFFFFFFFF)
    return dict(failed)
