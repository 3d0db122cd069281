"""How well a critic tells right from wrong, and what its choice gains over a vote."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.config.data import CandidatesConfig
from winnow.config.job import Job
from winnow.data import read_rows
from winnow.errors import InputError
from winnow.ingest.imports import open_source
from winnow.records import Problem
from winnow.reports import estimators, statistics
from winnow.reports.statistics import Bools, Calibration, Floats, Interval, Ints
from winnow.scoring import describe
from winnow.selection.critic import LEAST_RIGHT_GRADE
from winnow.selection.outcomes import stopping_of
from winnow.store import Run, is_run
from winnow.training.critic_examples import GradedSolution
from winnow.training.first_error import FirstError, measure_first_error
from winnow.training.scored import score_folder, score_responses

_THRESHOLDS = {"critic": LEAST_RIGHT_GRADE - 0.5, "steps": 0.5}


@dataclass(frozen=True)
class SolvedShares:
    """The share of problems solved by each way to choose among their candidates."""

    problems: int  # with two candidates or more
    n: float  # their mean number
    random: float
    vote: float
    best_of_n: float
    oracle: float
    gain_over_vote: Interval | None


@dataclass(frozen=True)
class Quality:
    problems: int
    candidates: int  # labelled and scored
    unscored: int
    right: float  # their share
    threshold: float | None
    accuracy: Interval | None
    auroc: Interval | None
    # Among one problem's candidates, so that knowing which problems are hard earns nothing.
    auroc_within: Interval | None
    calibration: Calibration
    choice: SolvedShares | None


def measure_critic(
    source: str, folder: Path, job: Job, threshold: float | None = None
) -> Quality | FirstError:
    """`source` is a run, a critic export, ProcessBench, or any candidates with references.

    A run takes the scores itself. For a file they go to a run in `folder`.
    """
    readout = describe(job.scoring, job.precision)["readout"]
    threshold = _THRESHOLDS.get(readout) if threshold is None else threshold
    job = job.without(["score_only"])
    first = None if is_run(source) else next(read_rows(source, job.data.encoding), None)
    columns = first.values if first else {}
    if "steps" in columns and "label" in columns:
        return measure_first_error(source, folder, job, readout, threshold)
    if isinstance(columns.get("response"), str) and ("grade" in columns or "correct" in columns):
        groups = dict(islice(_held_out(source, job.data.encoding).items(), job.data.limit))
        asked = (
            (Problem("", *key), [one.response for one in rows]) for key, rows in groups.items()
        )
        run, outcomes = score_responses(asked, folder, job)
        truth = np.array([one.label.correct for rows in groups.values() for one in rows])
    else:
        unscored = CandidatesConfig(score_column="none")
        path = open_source(source, None if first is None else folder, job.data, unscored)
        run, outcomes = score_folder(path, job)
        decided = pc.field("verdict").isin(["correct", "incorrect", "no_answer"])
        outcomes = outcomes.filter(decided)
        truth = np.asarray(outcomes["verdict"].to_pylist()) == "correct"
        if outcomes["score"].null_count == len(outcomes):
            raise InputError(f"{source}: no candidate has a verdict to compare its score with")
    return _quality(run, outcomes, truth, threshold)


def _held_out(
    source: str, encoding: str | None
) -> dict[tuple[str, str | None], list[GradedSolution]]:
    """By problem and reference. With no `split` column, every row is held out."""
    groups: dict[tuple[str, str | None], list[GradedSolution]] = {}
    for row in read_rows(source, encoding):
        graded = GradedSolution.of(row)
        if graded.held_out or "split" not in row.values:
            groups.setdefault((graded.problem, graded.reference), []).append(graded)
    if not groups:
        raise InputError(f"{source}: no row's split is test; export with a larger --test-share")
    return groups


def _quality(run: Run, outcomes: pa.Table, truth: Bools, threshold: float | None) -> Quality:
    all_scores = outcomes["score"].to_numpy()  # NaN where there is none
    known = ~np.isnan(all_scores)
    scores, right, problem = all_scores[known], truth[known], outcomes["problem"].to_numpy()[known]
    hits = (scores >= (threshold or 0.0)) == right
    accuracy = statistics.bootstrap(lambda rows: float(hits[rows].mean()), problem)
    within = [statistics.auroc(scores[rows], right[rows]) for rows in _by_problem(problem)]
    return Quality(
        problems=len(within),
        candidates=len(scores),
        unscored=int((~known).sum()),
        right=float(right.mean()),
        threshold=threshold,
        accuracy=None if threshold is None else accuracy,
        auroc=statistics.bootstrap(
            lambda rows: statistics.auroc(scores[rows], right[rows]), problem
        ),
        auroc_within=statistics.bootstrap_mean([one for one in within if one is not None]),
        calibration=statistics.calibration(_beliefs(run, outcomes.filter(known)), right),
        # Where a rule stopped the sampling, what was drawn depends on what was right.
        choice=None if stopping_of(run.manifest).config.adaptive else _choice(outcomes, truth),
    )


def _by_problem(problem: Ints) -> Iterator[Ints]:
    yield from np.split(np.arange(len(problem)), np.flatnonzero(np.diff(problem)) + 1)


def _beliefs(run: Run, outcomes: pa.Table) -> Floats:
    """The probability of a right result, where the grades' distribution gives it; else scores."""
    rows = outcomes["score_row"].to_numpy()
    grades = run.view("scores").take(rows, ["distribution"])["distribution"]
    if grades.null_count:
        return np.asarray(outcomes["score"])
    return np.asarray(np.array(grades.to_pylist())[:, LEAST_RIGHT_GRADE - 1 :].sum(1).clip(0, 1))


def _choice(outcomes: pa.Table, truth: Bools) -> SolvedShares | None:
    drawn = np.array([len(rows) for rows in _by_problem(outcomes["problem"].to_numpy())])
    if not (several := drawn > 1).any():
        return None
    keys = outcomes["answer_key"].combine_chunks().dictionary_encode().indices.fill_null(-1)
    [votes] = estimators.vote_at_k(drawn, truth, keys.to_numpy(), [np.ones(len(truth))], [None])
    vote = votes[several, 0]
    by_score = estimators.best_of_k(drawn, truth, outcomes["score"].to_numpy(), [1, None])
    share, best = by_score[several].T
    means = (float(np.mean(one)) for one in (drawn[several], share, vote, best, share > 0))
    n, random, voted, chosen, oracle = means
    gain = statistics.bootstrap_mean(best - vote)
    return SolvedShares(int(several.sum()), n, random, voted, chosen, oracle, gain)
