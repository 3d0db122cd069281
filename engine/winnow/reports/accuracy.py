"""Each method's accuracy on each problem, and from that the means and their intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from winnow.reports import estimators
from winnow.reports.arrays import CandidateArrays
from winnow.reports.bias import Scope
from winnow.reports.figures import Method, Point
from winnow.reports.statistics import Bools, Floats, Ints, bootstrap_means
from winnow.selection.voting import ballot_weights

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
    arrays = scope.fair.where(scope.fair.graded)
    drawn, ks = arrays.count(), _grid(largest_n(arrays), also)
    with np.errstate(invalid="ignore"):
        length = _tokens(arrays) / drawn
    measured = Measured({}, {k: k * length for k in ks})
    if ks:
        for method, columns in _curves(arrays, ks, scope.partial).items():
            measured.accuracy.update({(method, k): columns[:, i] for i, k in enumerate(ks)})
    for method, picked in _picked(arrays).items():
        for k in () if scope.adaptive else ks:
            measured.accuracy[method, k] = np.where(drawn == k, picked, np.nan)
    whole = scope.drawn.where(scope.drawn.graded)
    for k in _grid(scope.pass_up_to, also):
        if k not in ks:
            measured.accuracy[PASS, k] = _any_correct(whole, whole.index < k)
    if as_run:
        measured.accuracy.update(_as_run(whole, scope))
        measured.tokens[None] = _tokens(whole)
    return measured


def _tokens(arrays: CandidateArrays) -> Floats:
    return np.bincount(arrays.problem, arrays.tokens, arrays.problems).astype(float)


def _curves(
    arrays: CandidateArrays, ks: list[int], partial: frozenset[str]
) -> dict[Method, Floats]:
    drawn, right = arrays.count(), arrays.count(arrays.correct)
    curves = {PASS: np.stack([estimators.pass_at_k(drawn, right, k) for k in ks], axis=1)}
    scored = _scored_problems(arrays, partial)
    if (arrays.answer >= 0).any():
        methods = [VOTE, *(Method("weighted_vote", name) for name in scored)]
        weights = [np.ones(len(arrays.index)), *(_weights(arrays, name) for name in scored)]
        votes = estimators.vote_at_k(drawn, arrays.correct, arrays.answer, weights, ks)
        curves |= zip(methods, votes, strict=True)
    for name in scored:
        best = estimators.best_of_k(drawn, arrays.correct, arrays.scores[name].values, ks)
        curves[Method("best_of_n", name)] = best
    for method, columns in curves.items():
        if method.scorer:
            columns[~scored[method.scorer]] = np.nan
    return curves


def _as_run(arrays: CandidateArrays, scope: Scope) -> dict[Setting, Floats]:
    drawn, everyone = arrays.count(), np.ones(len(arrays.index))
    found = {PASS: _any_correct(arrays, everyone > 0)}
    if not scope.saw_verdicts:
        found |= _picked(arrays)
        has_answers = (arrays.answer >= 0).any()
        if has_answers:
            found[VOTE] = estimators.vote_of_all(drawn, arrays.correct, arrays.answer, everyone)
        for name, scored in _scored_problems(arrays, scope.partial).items():
            if has_answers:
                won = estimators.vote_of_all(
                    drawn, arrays.correct, arrays.answer, _weights(arrays, name)
                )
                found[Method("weighted_vote", name)] = np.where(scored, won, np.nan)
            best = estimators.best_of_all(drawn, arrays.correct, arrays.scores[name].values)
            found[Method("best_of_n", name)] = np.where(scored, best, np.nan)
    return {(method, None): values for method, values in found.items()}


def _picked(arrays: CandidateArrays) -> dict[Method, Floats]:
    """A pick says nothing of fewer or more samples than it was made from."""
    drawn = arrays.count()
    return {
        Method("select", name): np.where(
            (picks.among == drawn) & (drawn > 0), picks.correct, np.nan
        )
        for name, picks in arrays.picks.items()
    }


def _any_correct(arrays: CandidateArrays, among: Bools) -> Floats:
    return np.where(arrays.count(among) > 0, arrays.count(among & arrays.correct) > 0, np.nan)


def _scored_problems(arrays: CandidateArrays, partial: frozenset[str]) -> dict[str, Bools]:
    """For each scorer, the problems on which it has tried every candidate, and scored some."""
    return {
        name: (arrays.count(~(scores.known | scores.failed)) == 0)
        & (arrays.count(scores.known) > 0)
        for name, scores in arrays.scores.items()
        if name not in partial and scores.known.any()
    }


def _weights(arrays: CandidateArrays, scorer: str) -> Floats:
    scores = arrays.scores[scorer]
    return ballot_weights(np.where(scores.known, scores.values, np.nan), arrays.problem)
