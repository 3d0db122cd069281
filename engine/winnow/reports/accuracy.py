"""Each method's accuracy on each problem, and from that the means and their intervals."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.reports import estimators
from winnow.reports.arrays import CandidateArrays
from winnow.reports.bias import Scope
from winnow.reports.estimators import Sizes
from winnow.reports.figures import Method, Point
from winnow.reports.statistics import Floats, Ints, bootstrap_means
from winnow.selection import verdicts
from winnow.selection.voting import ballot_weights
from winnow.store import Run
from winnow.store.index import is_true

PASS, VOTE = Method("pass"), Method("vote")

Setting = tuple[Method, int | None]  # a method at some N, as in `Point`


@dataclass(frozen=True)
class Measured:
    """One value a problem, NaN where the problem gives none."""

    accuracy: dict[Setting, Floats]
    tokens: dict[int | None, Floats]

    def points(self, problems: Ints | None = None) -> list[Point]:
        rows = slice(None) if problems is None else problems
        tokens = {n: spent[rows] for n, spent in self.tokens.items()}
        return summarise({key: values[rows] for key, values in self.accuracy.items()}, tokens)


def summarise(
    values: Mapping[Setting, Floats], tokens: Mapping[int | None, Floats] | None = None
) -> list[Point]:
    if not values:
        return []
    points, intervals = [], bootstrap_means(np.stack(list(values.values()), axis=1))
    for ((method, n), column), interval in zip(values.items(), intervals, strict=True):
        if interval:
            known = ~np.isnan(column)
            spent = tokens[n][known].mean() if tokens and n in tokens else np.nan
            spent = None if np.isnan(spent) else float(spent)
            points.append(Point(method, n, interval, int(known.sum()), spent))
    return points


def largest_n(arrays: CandidateArrays) -> int:
    """The most samples that at least half of the problems have."""
    drawn = np.sort(arrays.count(arrays.graded))
    drawn = drawn[drawn > 0]
    return int(drawn[len(drawn) // 2]) if len(drawn) else 0


def _grid(top: int, also: Sequence[int]) -> list[int]:
    return sorted(
        {n for n in (*(2**i for i in range(top.bit_length())), *also, top) if 0 < n <= top}
    )


def measure(scope: Scope, also: Sequence[int], as_run: bool) -> Measured:
    """At N = 1, 2, 4, ... and `also`. With `as_run`, also over all that each problem drew."""
    fair, whole = scope.fair.where(scope.fair.graded), scope.drawn.where(scope.drawn.graded)
    ks = _grid(largest_n(fair), also)
    with np.errstate(invalid="ignore"):
        length = _tokens(fair) / fair.count()
    measured = Measured(dict(_curves(fair, ks, scope)), {k: k * length for k in ks})
    for k in _grid(scope.pass_up_to, also):
        if k not in ks:
            first = whole.index < k
            right = whole.count(first & whole.correct)
            measured.accuracy[PASS, k] = estimators.pass_at_k(whole.count(first), right, None)
    if as_run:
        for (method, _), values in _curves(whole, [None], scope):
            if method == PASS or not scope.saw_verdicts:
                measured.accuracy[method, None] = values
        measured.tokens[None] = _tokens(whole)
    return measured


def correct_shares(run: Run, outcomes: pa.Table) -> Floats:
    """Each problem's share of correct samples in `outcomes`. NaN for one with none checked."""
    outcomes, problems = outcomes.filter(verdicts.measured(outcomes)), len(run.index.problem_ids)
    problem, correct = (
        np.asarray(outcomes["problem"]),
        is_true(pc.equal(outcomes["verdict"], "correct")),
    )
    with np.errstate(invalid="ignore"):
        return np.bincount(problem, correct, problems) / np.bincount(problem, minlength=problems)


def _tokens(arrays: CandidateArrays) -> Floats:
    return np.bincount(arrays.problem, arrays.tokens, arrays.problems).astype(float)


def _curves(arrays: CandidateArrays, ks: Sizes, scope: Scope) -> Iterator[tuple[Setting, Floats]]:
    if not ks:
        return
    drawn, right = arrays.count(), arrays.count(arrays.correct)
    curves = {PASS: np.stack([estimators.pass_at_k(drawn, right, k) for k in ks], axis=1)}
    # For each scorer, the problems on which it has tried every candidate, and scored some.
    scored = {
        name: (arrays.count(~scores.tried) == 0) & (arrays.count(scores.known) > 0)
        for name, scores in arrays.scores.items()
        if name not in scope.partial and scores.known.any()
    }
    if (arrays.answer >= 0).any():
        methods = [VOTE, *(Method("weighted_vote", name) for name in scored)]
        weights = [ballot_weights(arrays.scores[name].values, arrays.problem) for name in scored]
        weights.insert(0, np.ones(len(arrays.index)))
        votes = estimators.vote_at_k(drawn, arrays.correct, arrays.answer, weights, ks)
        curves |= zip(methods, votes, strict=True)
    for name in scored:
        best = estimators.best_of_k(drawn, arrays.correct, arrays.scores[name].values, ks)
        curves[Method("best_of_n", name)] = best
    for method, columns in curves.items():
        if method.scorer:
            columns[~scored[method.scorer]] = np.nan
        yield from (((method, k), column) for k, column in zip(ks, columns.T, strict=True))
    for name, picks in arrays.picks.items():
        # A pick says nothing of fewer or more samples than it was made from.
        picked = np.where((picks.among == drawn) & (drawn > 0), picks.correct, np.nan)
        for k in ks:
            if k is None or not scope.adaptive:
                yield (Method("select", name), k), np.where(drawn == (k or drawn), picked, np.nan)
