"""Which candidates a judge is to grade, and which of them it has not graded yet."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.config.job import Job
from winnow.pipeline.stages.grade import judged_text
from winnow.records import Problem, Subject, digest
from winnow.selection.outcomes import counting
from winnow.store import Run

_CHUNK = 256  # questions looked up at once


@dataclass(frozen=True, slots=True)
class UnjudgedText:
    """One call's worth: a text, and every candidate of the problem that has this very text."""

    problem: Problem
    response: str | None  # None for an empty answer
    subjects: list[Subject]

    @property
    def name(self) -> str:
        return _name(self.problem.id, self.subjects[0][2])


def chosen(run: Run, job: Job) -> np.ndarray:
    """A flag for each row of the run's outcomes. It does not change as judgments come in."""
    config = job.judging
    # The run's default may be this very judge, whose grades must not choose what it grades.
    scorer = config.scorer or next(reversed(run.manifest.scorers), None)
    outcomes = run.outcomes(scorer)
    verdicts = run.view("checks").read(["verdict"])["verdict"].take(outcomes["check_row"])
    problems, counts = np.asarray(outcomes["problem"]), counting(run)
    flags = counts if job.data.limit is None else counts & (problems < job.data.limit)
    if config.top is None:
        return flags
    merit = outcomes["score"] if scorer else pc.equal(verdicts, "correct").fill_null(False)
    merit = np.asarray(merit.cast(pa.float64()).fill_null(-np.inf))
    order = np.lexsort((-merit, ~counts, problems))  # a tie goes to the earlier
    rank = np.empty(len(order), np.int64)
    rank[order] = np.arange(len(order)) - np.searchsorted(problems, problems)
    return np.logical_and(flags, rank < config.top)


class Unjudged:
    """The judge's work, as the run stood when it was read. `judge` is None for a new judge."""

    def __init__(self, run: Run, judge: str | None, flags: np.ndarray) -> None:
        self._run = run
        self._outcomes = run.outcomes().select(
            ["problem", "problem_id", "index", "text_hash", "row"]
        )
        self._graded = run.index.label_rows("judgments", judge)
        self._flags = flags
        # Each row's text, as the first row of its problem that has it.
        keys = pc.binary_join_element_wise(*self._outcomes.select(["text_hash", "problem_id"]), "")
        self._text = np.asarray(pc.index_in(keys, keys.combine_chunks()), dtype=np.int64)
        self._bought = np.zeros(len(flags), np.bool_)
        self._bought[self._text[self._graded >= 0]] = True

    def repeats(self) -> Iterator[tuple[int, Subject]]:
        """Candidates that repeat a graded text, each with its problem's position."""
        rows = np.flatnonzero(self._flags & (self._graded < 0) & self._bought[self._text])
        return zip(
            self._outcomes["problem"].take(rows).to_pylist(), self._subjects(rows), strict=True
        )

    def questions(self, names: set[str] | None = None) -> Iterator[UnjudgedText]:
        """What is left to buy; or with `names`, those ungraded questions, chosen or not."""
        wanted = self._flags & ~self._bought[self._text]
        if names is not None:
            keys = self._outcomes["problem_id"].to_pylist(), self._outcomes["text_hash"].to_pylist()
            named = np.array([name in names for name in map(_name, *keys)], dtype=np.bool_)
            wanted = named & (self._graded < 0)
        rows = np.flatnonzero(wanted)
        rows = rows[np.argsort(self._text[rows], kind="stable")]
        groups = [list(same) for _, same in groupby(rows.tolist(), self._text.__getitem__)]
        for start in range(0, len(groups), _CHUNK):
            part = groups[start : start + _CHUNK]
            firsts = self._outcomes.take([same[0] for same in part])
            problems = self._run.problems(np.asarray(firsts["problem"]))
            candidates = self._run.iter_candidates(np.asarray(firsts["row"]))
            subjects = iter(self._subjects(np.concatenate(part)))
            for same, problem, candidate in zip(part, problems, candidates, strict=True):
                text = judged_text(problem, candidate.solution)
                yield UnjudgedText(problem, text, [next(subjects) for _ in same])

    def _subjects(self, rows: np.ndarray) -> list[Subject]:
        columns = self._outcomes.select(["problem_id", "index", "text_hash"]).take(rows)
        return list(zip(*columns.to_pydict().values(), strict=True))


def _name(problem_id: str, text_hash: str) -> str:
    return f"{digest(problem_id)}-{text_hash}"
