"""What k samples would have given, from n of them: the mean over the subsets of size k.

Candidates come as flat arrays, a problem's side by side, with `drawn` giving each problem's n.
A result has one value a problem, and NaN where n is less than k. Ties are split evenly.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from winnow.reports.statistics import Bools, Floats, Ints

_BALLOTS = 2_000_000  # counted for each k; more problems need fewer subsets each
_MOST_SUBSETS = 2000


def pass_at_k(drawn: ArrayLike, correct: ArrayLike, k: int) -> Floats:
    """The chance that k of a problem's candidates hold a correct one. `correct` is a count."""
    n = np.asarray(drawn, dtype=np.int64)
    return 1 - _all_among(n - np.asarray(correct, dtype=np.int64), n, k)


def _all_among(some: Ints, n: Ints, k: int) -> Floats:
    """C(some, k) / C(n, k): the chance that k of n all fall among `some` of them."""
    sizes = np.arange(k + 1, max(k, int(n.max(initial=0))) + 1)
    log_choose = np.r_[np.full(k, -np.inf), 0, np.cumsum(np.log(sizes / (sizes - k)))]
    return np.where(n >= k, np.exp(log_choose[some] - log_choose[np.maximum(n, k)]), np.nan)


def best_of_k(drawn: Ints, correct: Bools, scores: Floats, ks: Sequence[int]) -> Floats:
    """The chance that the top score of k is a correct candidate's, [problems, ks]. Exact.

    A candidate with no score (NaN) is picked only when the subset has no other.
    """
    if not len(scores):
        return np.full((len(drawn), len(ks)), np.nan)
    problem = np.repeat(np.arange(len(drawn)), drawn)
    scores = np.where(np.isnan(scores), -np.inf, scores)
    order = np.lexsort((scores, problem))
    scores = scores[order]
    ties = np.flatnonzero(np.r_[True, (scores[1:] != scores[:-1]) | (problem[1:] != problem[:-1])])
    sizes, owner = np.diff(ties, append=len(scores)), problem[ties]
    share = np.add.reduceat(correct[order].astype(float), ties) / sizes
    below, n = ties - (np.cumsum(drawn) - drawn)[owner], drawn[owner]
    columns = []
    for k in ks:
        on_top = _all_among(below + sizes, n, k) - _all_among(below, n, k)
        columns.append(np.where(drawn >= k, np.bincount(owner, on_top * share, len(drawn)), np.nan))
    return np.stack(columns, axis=1)


def best_of_all(drawn: Ints, correct: Bools, scores: Floats) -> Floats:
    """Whether each problem's top score is a correct candidate's, however many it has."""
    problem = np.repeat(np.arange(len(drawn)), drawn)
    scores, top = np.where(np.isnan(scores), -np.inf, scores), np.full(len(drawn), -np.inf)
    np.maximum.at(top, problem, scores)
    tied = scores == top[problem]
    hits, ties = (np.bincount(problem, some, len(drawn)) for some in (tied & correct, tied))
    return np.where(drawn > 0, hits / np.maximum(ties, 1), np.nan)


def vote_at_k(
    drawn: Ints, correct: Bools, answers: Ints, weights: Sequence[Floats], ks: Sequence[int]
) -> list[Floats]:
    """The chance that a vote of k is won by a correct answer: [problems, ks] for each weighting.

    `answers` numbers the distinct answers; -1 abstains, and a vote with no ballot is lost. Where a
    problem has few subsets, all are counted. Else a seeded sample is, the same for each weighting.
    """
    problem = np.repeat(np.arange(len(drawn)), drawn)
    order = np.lexsort((answers, problem))
    correct, answers, weights = correct[order], answers[order], [one[order] for one in weights]
    right = np.bincount(problem, correct, len(drawn))
    contested = (right > 0) & (right < drawn)
    settled = np.where(drawn[:, None] >= np.asarray(ks), (right > 0)[:, None], np.nan)
    results = [settled.copy() for _ in weights]
    starts, random = np.cumsum(drawn) - drawn, np.random.default_rng(0)
    for n in np.unique(drawn[contested]):
        members = np.flatnonzero(contested & (drawn == n))
        # Each problem gets its own shuffle, so that the errors of sampling cancel.
        rows = random.permuted(starts[members, None] + np.arange(n), axis=1)
        for column, k in enumerate(ks):
            if k <= n:
                wanted = min(_MOST_SUBSETS, _BALLOTS // (k * int(contested.sum())))
                polls = np.sort(rows[:, _subsets(int(n), k, wanted, random)]).reshape(-1, k)
                for result, won in zip(
                    results, _count(polls, correct, answers, weights), strict=True
                ):
                    result[members, column] = won.reshape(len(members), -1).mean(axis=1)
    return results


def vote_of_all(drawn: Ints, correct: Bools, answers: Ints, weights: Floats) -> Floats:
    """Whether each problem's vote is won by a correct answer, however many candidates it has."""
    problem = np.repeat(np.arange(len(drawn)), drawn)
    order = np.lexsort((answers, problem))
    opens = np.diff(problem, prepend=-1) != 0
    result = np.full(len(drawn), np.nan)
    if len(order):
        result[drawn > 0] = _winners(opens, correct[order], answers[order], [weights[order]])[0]
    return result


def _subsets(n: int, k: int, wanted: int, random: np.random.Generator) -> Ints:
    """[subsets, k]: all of them, or about `wanted` that use each candidate equally often."""
    if math.comb(n, k) <= max(wanted, n // k):
        return np.array(list(itertools.combinations(range(n), k)))
    shuffles = np.tile(np.arange(n), (max(1, wanted // (n // k)), 1))
    return random.permuted(shuffles, axis=1)[:, : n - n % k].reshape(-1, k)


def _count(polls: Ints, correct: Bools, answers: Ints, weights: Sequence[Floats]) -> list[Floats]:
    ballots = polls.ravel()
    opens = np.zeros(len(ballots), dtype=bool)
    opens[:: polls.shape[1]] = True
    return _winners(opens, correct[ballots], answers[ballots], [one[ballots] for one in weights])


def _winners(opens: Bools, correct: Bools, answers: Ints, weights: list[Floats]) -> list[Floats]:
    """Each poll's chance of a correct winner. `opens` marks its first ballot; they are sorted."""
    blocs = np.flatnonzero(opens | np.r_[True, answers[1:] != answers[:-1]])
    share = np.add.reduceat(correct.astype(float), blocs) / np.diff(blocs, append=len(answers))
    firsts, poll = np.flatnonzero(opens[blocs]), np.cumsum(opens[blocs]) - 1
    results = []
    for weight in weights:
        tally = np.where(answers[blocs] < 0, -1.0, np.add.reduceat(weight, blocs))
        top = np.maximum.reduceat(tally, firsts)[poll]
        tied = tally >= top - 1e-12 * np.abs(top)  # sums of equal weights may differ in rounding
        results.append(np.bincount(poll, tied * share) / np.bincount(poll, tied))
    return results
