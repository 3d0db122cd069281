"""A run's outcomes, a problem at a time, cut at the stopping points of an adaptive run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.config.job import StoppingConfig
from winnow.selection.keeping import Bar, Outcome, default_threshold
from winnow.selection.rules import Stopping, StoppingPoint
from winnow.selection.verdicts import Bools, graded_problems, has_reference, with_verdicts
from winnow.store import Manifest, Run
from winnow.store.schemas import with_column

_CHUNK = 8192


def stopping_of(manifest: Manifest) -> Stopping:
    threshold = default_threshold(manifest, manifest.job.get("scorer"))
    return Stopping(StoppingConfig.pick(manifest.job), Bar(threshold))


def counted(run: Run, scorer: str | None = None) -> pa.Table:
    """`Run.outcomes` with their verdicts, less those past a problem's stopping point."""
    table, counts = marked(run, scorer)
    return table if counts.all() else table.filter(counts)


def marked(run: Run, scorer: str | None = None) -> tuple[pa.Table, Bools]:
    """All of `Run.outcomes` with their verdicts, and which of them are `counted`."""
    table, counts = run.outcomes(scorer), counting(run)
    return with_verdicts(table, graded_problems(run, table, counts)), counts


def counting(run: Run) -> Bools:
    """For each of the run's candidates, whether it comes before its problem's stopping point.

    Until a problem has stopped, only samples with none missing before them count.
    """
    stopping, decider = stopping_of(run.manifest), run.manifest.job.get("scorer")
    if not stopping.config.adaptive:
        return np.ones(len(run.index.rows), dtype=np.bool_)
    table = as_rules_see(run, decider)
    failed = failed_indices(run, "sample")
    ends = np.zeros(len(run.index.problem_ids), dtype=np.int64)
    for position, outcomes in by_problem(table):
        point = StoppingPoint(stopping)
        for index in failed.get(position, ()):
            point.add(index, None)
        for outcome in outcomes:
            point.add(outcome.index, outcome)
        ends[position] = point.counted
    return np.asarray(np.asarray(table["index"]) < ends[np.asarray(table["problem"])])


def as_rules_see(run: Run, decider: str | None) -> pa.Table:
    """All outcomes, as a job has them: each verdict by its own check alone, since a later sample
    must not move a stopping point, so none by a majority; and with no scores but those of the
    job's `decider`."""
    table = run.outcomes(decider)
    if decider is None:
        table = with_column(table, "score", pa.nulls(len(table), pa.float64()))
    table = with_verdicts(table, has_reference(run))
    by_majority = pc.equal(table["decided_by"], "majority").fill_null(False)
    return with_column(table, "verdict", pc.if_else(by_majority, None, table["verdict"]))


def by_problem(table: pa.Table) -> Iterator[tuple[int, list[Outcome]]]:
    """Each problem's position and outcomes, from rows of `counted` or `as_rules_see`."""
    current, group = -1, list[Outcome]()
    for start in range(0, len(table), _CHUNK):
        rows = table.slice(start, _CHUNK)
        outcomes = map(Outcome, *(rows[field.name].to_pylist() for field in fields(Outcome)))
        for position, outcome in zip(np.asarray(rows["problem"]).tolist(), outcomes, strict=True):
            if position != current:
                if group:
                    yield current, group
                current, group = position, []
            group.append(outcome)
    if group:
        yield current, group


def failed_indices(run: Run, stage: str, maker: str = "") -> dict[int, set[int]]:
    """By problem position, the indices at which this stage's work stands failed."""
    failures = run.table("failures", ["problem_id", "index", "stage", "maker"])
    failures = failures.filter((pc.field("stage") == stage) & (pc.field("maker") == maker))
    failed = defaultdict(set)
    for slot in run.index.slots_of(failures).tolist():
        failed[slot >> 32].add(slot & 0xFFFFFFFF)
    return dict(failed)
