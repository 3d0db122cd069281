"""A run's candidates as arrays with no text: what every figure is computed from."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.records import MALFORMED, Decider, Verdict
from winnow.reports.statistics import Bools, Floats, Ints
from winnow.selection.picks import current_picks
from winnow.selection.verdicts import measured
from winnow.store import Run
from winnow.store.index import is_true, or_null

VERDICTS = (*get_args(Verdict), "no_reference", "unchecked")
CORRECT, INCORRECT, NO_ANSWER, UNDECIDED, NO_REFERENCE, UNCHECKED = range(len(VERDICTS))
DECIDERS = get_args(Decider)


@dataclass(frozen=True)
class Scores:
    values: Floats  # NaN where there is none
    failed: Bools  # the scorer tried, and gave none

    @property
    def known(self) -> Bools:
        return ~np.isnan(self.values)

    @property
    def tried(self) -> Bools:
        return self.known | self.failed


@dataclass(frozen=True)
class Picks:
    """Those of one judge that compares, by problem."""

    among: Ints  # how many samples it chose from; 0 where it has no pick that holds
    correct: Bools


@dataclass(frozen=True)
class CandidateArrays:
    """One entry a candidate, in problem and index order."""

    problems: int  # in the run, with candidates or without
    scores: dict[str, Scores]  # by scorer or judge
    picks: dict[str, Picks]
    problem: Ints
    index: Ints
    row: Ints  # in the view of the candidates table
    check_row: Ints  # in that of the checks table, or -1
    verdict: Ints  # a place in VERDICTS
    decider: Ints  # a place in DECIDERS, or -1
    by_majority: Bools  # its problem's reference is the samples' own majority
    answer: Ints  # equal answers have equal numbers; -1 is none
    tokens: Floats  # NaN where unknown
    cut_off: Bools
    malformed: Bools
    looped: Bools
    counted: Bools  # not past the point at which its problem stopped
    in_order: Bools  # every earlier sample of its problem is in, or has failed

    def where(self, chosen: Bools) -> Self:
        if chosen.all():
            return self
        taken = {field.name: getattr(self, field.name)[chosen] for field in fields(self)[3:]}
        scores = {n: Scores(s.values[chosen], s.failed[chosen]) for n, s in self.scores.items()}
        return replace(self, scores=scores, **taken)

    @property
    def correct(self) -> Bools:
        return np.equal(self.verdict, CORRECT)

    @property
    def graded(self) -> Bools:
        """Those that count in an accuracy. Agreement with a majority is none."""
        return (self.verdict < NO_REFERENCE) & ~self.by_majority

    @property
    def kinds(self) -> dict[str, Bools]:
        """The rows of a table that sets correct candidates beside the others."""
        right, wrong = self.graded & self.correct, self.graded & ~self.correct
        return {"all": np.ones(len(right), np.bool_), "correct": right, "not correct": wrong}

    def count(self, chosen: Bools | None = None) -> Ints:
        """For each problem, how many candidates it has, or how many of those chosen."""
        problem = self.problem if chosen is None else self.problem[chosen]
        return np.bincount(problem, minlength=self.problems)


def load_arrays(run: Run, marked: tuple[pa.Table, Bools], failures: pa.Table) -> CandidateArrays:
    """`marked` is from `selection.outcomes`. `failures` holds the key, stage and maker of the run's
    open failures."""
    (outcomes, counts), slots = marked, run.index.slots
    failed_slots = run.index.slots_of(failures)

    def failed(column: str, value: str) -> Ints:
        return failed_slots[is_true(pc.equal(failures[column], value))]

    problem, index = slots >> 32, slots & 0xFFFFFFFF
    accounted = np.sort(np.concatenate([slots, failed("stage", "sample")]))
    earlier = np.searchsorted(accounted, slots) - np.searchsorted(accounted, slots - index)
    verdict = _codes(outcomes)
    decider = np.asarray(pc.index_in(outcomes["decided_by"], pa.array(DECIDERS)).fill_null(-1))
    return CandidateArrays(
        problems=len(run.index.problem_ids),
        scores={
            name: _scores(run, name, np.isin(slots, failed("maker", name)))
            for name in [*run.manifest.scorers, *run.manifest.grading_judges]
        },
        picks={
            name: _picks(run, name, counts, verdict == CORRECT)
            for name in run.manifest.judges_by("select")
        },
        problem=problem,
        index=index,
        row=run.index.rows,
        check_row=np.asarray(outcomes["check_row"].fill_null(-1)),
        verdict=verdict,
        decider=decider,
        by_majority=np.isin(problem, problem[decider == DECIDERS.index("majority")]),
        answer=_answers(outcomes["answer_key"], verdict),
        tokens=floats(outcomes["tokens"]),
        cut_off=is_true(pc.is_in(outcomes["finish_reason"], pa.array(["length", "tool_limit"]))),
        malformed=is_true(pc.is_in(outcomes["finish_reason"], pa.array(list(MALFORMED)))),
        looped=is_true(pc.equal(outcomes["finish_reason"], "loop")),
        counted=counts,
        in_order=earlier == index,
    )


def _picks(run: Run, judge: str, counts: Bools, correct: Bools) -> Picks:
    compared, picked = current_picks(run, judge, counts)
    problem, problems = run.index.slots >> 32, len(run.index.problem_ids)
    hits = np.bincount(problem[picked & correct], minlength=problems)
    return Picks(np.bincount(problem[compared], minlength=problems), hits > 0)


def _codes(outcomes: pa.Table) -> Ints:
    codes = pc.index_in(outcomes["verdict"], pa.array(VERDICTS)).fill_null(NO_REFERENCE)
    unchecked = is_true(outcomes["verdict"].is_valid()) & ~is_true(outcomes["checked"])
    left_out = np.where(unchecked, UNCHECKED, NO_REFERENCE)
    return np.where(measured(outcomes), np.asarray(codes, dtype=np.int64), left_out)


def _answers(keys: pa.ChunkedArray, verdict: Ints) -> Ints:
    codes = np.array(keys.combine_chunks().dictionary_encode().indices.fill_null(-1), np.int64)
    if (codes >= 0).any():
        # As in `selection.voting.ballot`.
        unnamed = np.flatnonzero((codes < 0) & (verdict == CORRECT))
        codes[unnamed] = len(codes) + unnamed
    return codes


def _scores(run: Run, maker: str, failed: Bools) -> Scores:
    table = run.manifest.table_of(maker)
    rows = run.index.label_rows(table, maker)
    values = floats(run.view(table).read(["score"])[0].take(or_null(rows)))
    return Scores(np.where(np.isfinite(values), values, np.nan), failed)


def floats(values: Any) -> Floats:
    return np.asarray(values.cast(pa.float64()).fill_null(np.nan), dtype=np.float64)
