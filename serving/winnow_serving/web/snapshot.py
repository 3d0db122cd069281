"""A run as it stood at one moment, ready to be browsed. Text is read only for what is shown."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from winnow.answers.voting import tally
from winnow.config.export import NO_SCORER, ExportConfig
from winnow.records import Problem
from winnow.reports.arrays import (
    CORRECT,
    NO_ANSWER,
    NO_REFERENCE,
    UNDECIDED,
    VERDICTS,
    CandidateArrays,
)
from winnow.reports.build import load
from winnow.reports.references import agreed_against
from winnow.reports.scorers import pass_mark
from winnow.reports.statistics import Bools, Ints
from winnow.selection.choosing import SPARE, Chooser
from winnow.selection.filters import Filters
from winnow.selection.picks import current_picks
from winnow.selection.pool import Pool
from winnow.store import Run
from winnow.store.index import or_null
from winnow_serving.web.search import Search

FILTERS = {
    "all": "All",
    "disagree": "Critic and checker disagree",
    "unsolved": "None correct",
    "suspect": "Agree against the reference",
    "failed": "Failed",
}


@dataclass(frozen=True)
class Entry:
    """A problem's line in the list."""

    position: int
    problem: Problem
    candidates: int
    graded: int
    correct: int
    undecided: int
    top_score: float | None
    disagreements: int
    failures: int
    stand_in: str | None  # a majority's answer, in place of a missing reference


class Snapshot:
    def __init__(self, name: str, run: Run) -> None:
        self.name, self.run, self._pool = name, run, Pool(run, None)
        self.loaded = load(name, run, self._pool.members[0].marked)
        self.arrays = arrays = self.loaded.arrays
        self._starts = np.searchsorted(arrays.problem, np.arange(arrays.problems + 1))
        self._failure_rows = run.index.counted_rows("failures")
        keys = run.view("failures").read(["problem_id", "index"]).take(self._failure_rows)
        self._failed_problems = run.index.slots_of(keys) >> 32
        self._failures = np.bincount(self._failed_problems, minlength=arrays.problems)
        # Only of the scorers that can be held against some verdict.
        self.pass_marks = {
            name: mark
            for name, scores in arrays.scores.items()
            if (scores.known & (arrays.verdict <= NO_ANSWER)).any()
            and (mark := pass_mark(run, arrays, name)) is not None
        }
        self.disagrees = {n: _disagrees(arrays, n, least) for n, least in self.pass_marks.items()}
        self.undecided = arrays.verdict == UNDECIDED
        self._unsolved = (arrays.count(arrays.graded) > 0) & (arrays.count(arrays.correct) == 0)
        self._suspect = np.zeros(arrays.problems, dtype=bool)
        self._suspect[[arrays.problem[voters[0]] for voters, _ in agreed_against(arrays)]] = True
        self.label_rows = {
            name: run.index.label_rows(run.manifest.table_of(name), name)
            for name in [*run.manifest.scorers, *run.manifest.judges]
        }
        for name in arrays.picks:  # only the candidate that was picked has anything to show
            self.label_rows[name][~current_picks(run, name, arrays.counted)[1]] = -1
        self._find = lru_cache(maxsize=16)(Search(run).find)
        self.export = cache(self._export)

    def matching(self, query: str) -> Bools:
        return self._find(query) if query else np.ones(self.arrays.problems, dtype=bool)

    def select(self, query: str, scorer: str | None) -> dict[str, Ints]:
        """For each filter that the run can answer, the problems that pass it and hold the query."""
        found = self.matching(query)
        passing = {"all": found}
        if scorer in self.disagrees:
            passing["disagree"] = self.arrays.count(self.disagrees[scorer]) > 0
        if self.arrays.graded.any():
            passing |= {"unsolved": self._unsolved, "suspect": self._suspect}
        passing["failed"] = self._failures > 0
        return {name: np.flatnonzero(found & passes) for name, passes in passing.items()}

    def ids(self, positions: Ints) -> list[str]:
        return list(self.run.index.problem_ids.take(positions).to_pylist())

    def places(self, position: int) -> Ints:
        """A problem's candidates, as places in the arrays."""
        return np.arange(*self._starts[position : position + 2])

    def entries(self, positions: Ints, scorer: str | None) -> list[Entry]:
        found = []
        for position, problem in zip(positions.tolist(), self.run.problems(positions), strict=True):
            own = self.places(position)
            verdicts = np.bincount(self.arrays.verdict[own], minlength=len(VERDICTS))
            scores = self.arrays.scores[scorer].values[own] if scorer else np.zeros(0)
            disagrees = self.disagrees[scorer][own] if scorer in self.disagrees else np.zeros(0)
            found.append(
                Entry(
                    position,
                    problem,
                    candidates=len(own),
                    graded=int(verdicts[:NO_REFERENCE].sum()),
                    correct=int(verdicts[CORRECT]),
                    undecided=int(verdicts[UNDECIDED]),
                    top_score=None if np.isnan(scores).all() else float(np.nanmax(scores)),
                    disagreements=int(disagrees.sum()),
                    failures=int(self._failures[position]),
                    stand_in=self._pool.members[0].stand_ins.get(position),
                )
            )
        return found

    def _export(self, scorer: str | None) -> tuple[Pool, Chooser]:
        """What `winnow export RUN --scorer SCORER` chooses with."""
        config, pool = ExportConfig(scorer=scorer or NO_SCORER), self._pool
        if scorer != pool.members[0].scorer:
            pool = Pool(self.run, config.scorer)
        return pool, Chooser(pool, config, Filters(pool, config))

    def why_not(self, position: int, scorer: str | None) -> dict[int, str]:
        """By a candidate's row, why an export leaves it out."""
        pool, chooser = self.export(scorer)
        pooled = pool.at(position)
        return chooser.choose(pooled).why_not | {one.row: SPARE for one in pooled.spare}

    def voters(self, position: int) -> list[Ints]:
        """The places of a problem's candidates with each answer, the commonest answer first."""
        places = self.places(position)
        places = places[self.arrays.counted[places] & (self.arrays.answer[places] >= 0)]
        return [places[some] for _, some in tally(self.arrays.answer[places].tolist())]

    @cached_property
    def winners(self) -> Ints:
        """For each problem, the place of the first candidate with its commonest answer, or -1."""
        votes = map(self.voters, range(self.arrays.problems))
        return np.array([groups[0][0] if groups else -1 for groups in votes], np.int64)

    def answer_keys(self, places: Ints) -> pa.ChunkedArray:
        """Equal for equal answers, also between runs. Null where the place is -1."""
        return self._pool.members[0].marked[0]["answer_key"].take(or_null(places))

    def answers(self, places: Ints) -> list[str]:
        """As the candidates wrote them."""
        return [
            row.get("answer") or "" for row in self.rows("checks", self.arrays.check_row[places])
        ]

    def failures(self, position: int) -> list[dict[str, Any]]:
        return self.rows("failures", self._failure_rows[self._failed_problems == position])

    def rows(self, table: str, rows: Ints) -> list[dict[str, Any]]:
        """Empty where the row number is -1."""
        found = iter(self.run.view(table).take(rows[rows >= 0]).to_pylist())
        return [next(found) if row >= 0 else {} for row in rows]


def _disagrees(arrays: CandidateArrays, scorer: str, threshold: float) -> Bools:
    scores = arrays.scores[scorer]
    differs: Bools = (scores.values >= threshold) != arrays.correct
    return differs & scores.known & (arrays.verdict <= NO_ANSWER)
