"""ProcessBench: does a scorer find a solution's first wrong step, and no fault in a sound one?

The solution is scored as far as each step, and the first score under the threshold is the answer.
The scorer computes the shared starts once.
"""

import math
from dataclasses import dataclass
from importlib.resources import files
from itertools import islice
from pathlib import Path

import numpy as np

from winnow.config.job import Job
from winnow.data import Row, read_rows
from winnow.data.cells import as_text, structured
from winnow.errors import InputError
from winnow.records import Problem
from winnow.reports.statistics import Floats, Interval, Ints, bootstrap
from winnow.training.scored import score_responses

_SOUND = -1  # the label of a solution with no wrong step
_THRESHOLDS_TRIED = 199


@dataclass(frozen=True)
class FirstError:
    solutions: int
    unscored: int  # solutions left out, as a step of theirs got no score
    threshold: float | None
    found: float | None  # of the flawed solutions, those whose first wrong step was named
    cleared: float | None  # of the sound ones, those in which no step was
    f1: Interval | None  # the harmonic mean of those two, as ProcessBench defines it
    # Tuned on these very solutions, so too high: use it to set the threshold for others.
    best_threshold: float
    best_f1: float


def measure_first_error(
    source: str, folder: Path, job: Job, readout: str, threshold: float | None
) -> FirstError:
    rows = islice(read_rows(source, job.data.encoding), job.data.limit)
    cases = [_case(row) for row in rows]
    labels = np.array([label for _, _, label in cases])
    if (labels == _SOUND).all() or (labels != _SOUND).all():
        raise InputError(f"{source}: F1 needs both sound and flawed solutions; raise --limit")
    if readout == "critic" and job.scoring.rubric is None:
        rubric = files("winnow.training").joinpath("steps_rubric.txt").read_text("utf-8")
        job = job.updated(rubric=rubric.removesuffix("\n"))
    if readout == "steps":  # so that it does not matter where the model's format splits a step
        job = job.updated(combine_steps=job.scoring.combine_steps or "min")
    groups = (
        (problem, ["\n\n".join(steps[: i + 1]) for i in range(len(steps))])
        for problem, steps, _ in cases
    )
    _, outcomes = score_responses(groups, folder, job)
    lengths = np.array([len(steps) for _, steps, _ in cases])
    scores = np.full((len(cases), lengths.max()), math.inf)
    scores[np.arange(lengths.max()) < lengths[:, None]] = outcomes["score"].to_numpy()
    return first_error_figures(scores, labels, threshold)


def first_error_figures(scores: Floats, labels: Ints, threshold: float | None) -> FirstError:
    """`scores` is [solutions, steps]: infinite past a solution's end, NaN where there is none."""
    whole = ~np.isnan(scores).any(axis=1)
    if not whole.any():
        raise InputError("no solution had all its steps scored")
    scores, labels = scores[whole], labels[whole]

    def named(bar: float) -> Ints:
        under = scores < bar
        return np.where(under.any(axis=1), under.argmax(axis=1), _SOUND)

    tried = np.quantile(scores[np.isfinite(scores)], np.linspace(0, 1, _THRESHOLDS_TRIED))
    best_f1, best = max((_rates(named(bar), labels)[2] or 0.0, float(bar)) for bar in tried)
    counts = len(labels), int((~whole).sum())
    if threshold is None:
        return FirstError(*counts, None, None, None, None, best, best_f1)
    steps = named(threshold)
    found, cleared, _ = _rates(steps, labels)
    f1 = bootstrap(lambda rows: _rates(steps[rows], labels[rows])[2], np.arange(len(labels)))
    return FirstError(*counts, threshold, found, cleared, f1, best, best_f1)


def _rates(named: Ints, labels: Ints) -> tuple[float | None, float | None, float | None]:
    hit, sound = named == labels, labels == _SOUND
    found, cleared = (float(hit[kind].mean()) if kind.any() else None for kind in (~sound, sound))
    if found is None or cleared is None:
        return found, cleared, None
    return found, cleared, 2 * found * cleared / (found + cleared) if found + cleared else 0.0


def _case(row: Row) -> tuple[Problem, list[str], int]:
    problem, steps = row.values.get("problem"), structured(row.values.get("steps"))
    if not isinstance(problem, str) or not problem.strip():
        raise row.error("the problem is missing")
    if not isinstance(steps, list) or not steps or not all(isinstance(s, str) for s in steps):
        raise row.error("steps must be a list of texts")
    label = as_text(row.values.get("label")) or ""
    if label not in map(str, range(_SOUND, len(steps))):
        raise row.error(f"label must be a step from 0 to {len(steps) - 1}, or -1 for none")
    return Problem("", problem), steps, int(label)
