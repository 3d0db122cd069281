"""A candidate's verdict, from its check. The loop, summary, report, export and training ask here.

A problem is graded if it has a reference, or if a check has called one of its candidates correct
or incorrect, as a user's checker can without one. Each candidate of a graded problem has a
verdict, which is undecided until a check says more. No other candidate has one.
"""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from winnow.records import Verdict
from winnow.store import Run
from winnow.store.schemas import with_column

Bools = npt.NDArray[np.bool_]

_DECISIVE = ("correct", "incorrect")


def verdict_of(check: Verdict | None, graded: bool) -> Verdict | None:
    """`graded` is whether the problem is, as far as is known without this check."""
    return (check or "undecided") if graded or check in _DECISIVE else None


def with_verdicts(outcomes: pa.Table, graded: Bools) -> pa.Table:
    """`verdict_of` for rows of `Run.outcomes`, whose own verdicts move to the column `check`.

    `graded` is by problem position.
    """
    checks = outcomes["verdict"]
    held = graded[np.asarray(outcomes["problem"])] | _decisive(checks)
    verdicts = pc.if_else(pa.array(held), checks.fill_null("undecided"), None)
    return with_column(outcomes, "verdict", verdicts).append_column("check", checks)


def measured(outcomes: pa.Table) -> Bools:
    """`Outcome.measured`, for rows that `with_verdicts` gave."""
    return np.asarray(pc.and_(outcomes["verdict"].is_valid(), outcomes["check"].is_valid()))


def graded_problems(run: Run, outcomes: pa.Table, counts: Bools) -> Bools:
    """By problem position, given those rows of `Run.outcomes` that `counts` marks."""
    graded = has_reference(run)
    graded[np.asarray(outcomes["problem"])[counts & _decisive(outcomes["verdict"])]] = True
    return graded


def has_reference(run: Run) -> Bools:
    """By problem position."""
    batches = run.view("problems").batches(["reference"])
    flags = [np.zeros(0, np.bool_), *(np.asarray(batch[0].is_valid()) for batch in batches)]
    return np.concatenate(flags)[run.index.problem_rows]


def _decisive(checks: pa.ChunkedArray) -> Bools:
    return np.asarray(pc.is_in(checks, pa.array(_DECISIVE)), dtype=np.bool_)
