"""What k samples would have given, from n of them: the mean over the subsets of size k.

Candidates come as flat arrays, a problem's side by side, with `drawn` giving each problem's n.
A result has one value a problem, and NaN where n is less than k. Ties are split evenly.
A k of None stands for all of a problem's candidates, however many it has.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from winnow.reports.statistics import Bools, Floats, Ints

Sizes = Sequence[int | None]

_BALLOTS = 2_000_000  # counted for each k; more problems need fewer subsets each
_BALLOTS_AT_ONCE = 100_000  # so that the arrays stay small
_MOST_SUBSETS = 2000


def pass_at_k(drawn: ArrayLike, correct: ArrayLike, k: int | None) -> Floats:
    """The chance that k of a problem's candidates hold a correct one. `correct` is a count."""
    n = np.asarray(drawn, dtype=np.int64)
    return 1 - _all_among(n - np.asarray(correct, dtype=np.int64), n, k)


def _all_among(some: Ints, n: Ints, k: int | None) -> Floats:
    """C(some, k) / C(n, k): the chance that k of n all fall among `some` of them."""
    if k is None:
        return np.where(n > 0, some == n, np.nan)
    sizes = np.arange(k + 1, max(k, int(n.max(initial=0))) + 1)
    log_choose = np.r_[np.full(k, -np.inf), 0, np.cumsum(np.log(sizes / (sizes - k)))]
    return np.where(n >= k, np.exp(log_choose[some] - log_choose[np.maximum(n, k)]), np.nan)


def best_of_k(drawn: Ints, correct: Bools, scores: Floats, ks: Sizes) -> Floats:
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
        chances = np.bincount(owner, on_top * share, len(drawn))
        columns.append(np.where(drawn >= (k or 1), chances, np.nan))
    return np.stack(columns, axis=1)


def vote_at_k(
    drawn: Ints, correct: Bools, answers: Ints, weights: Sequence[Floats], ks: Sizes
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
    settled = np.where(drawn[:, None] >= [k or 1 for k in ks], (right > 0)[:, None], np.nan)
    results = [settled.copy() for _ in weights]
    starts, random = np.cumsum(drawn) - drawn, np.random.default_rng(0)
    for n in np.unique(drawn[contested]):
        members = np.flatnonzero(contested & (drawn == n))
        # Each problem gets its own shuffle, so that the errors of sampling cancel.
        rows = random.permuted(starts[members, None] + np.arange(n), axis=1)
        for column, k in enumerate(size or int(n) for size in ks):
            if k <= n:
                wanted = min(_MOST_SUBSETS, _BALLOTS // (k * int(contested.sum())))
                subsets = _subsets(int(n), k, wanted, random)
                step = max(1, _BALLOTS_AT_ONCE // subsets.size)
                for part in (slice(at, at + step) for at in range(0, len(members), step)):
                    polls = np.sort(rows[part][:, subsets])
                    winners = _winners(polls.reshape(-1, k), correct, answers, weights)
                    for result, won in zip(results, winners, strict=True):
                        result[members[part], column] = won.reshape(len(polls), -1).mean(axis=1)
    return results


def _subsets(n: int, k: int, wanted: int, random: np.random.Generator) -> Ints:
    """[subsets, k]: all of them, or about `wanted` that use each candidate equally often."""
    if math.comb(n, k) <= max(wanted, n // k):
        return np.array(list(itertools.combinations(range(n), k)))
    shuffles = np.tile(np.arange(n), (max(1, wanted // (n // k)), 1))
    return random.permuted(shuffles, axis=1)[:, : n - n % k].reshape(-1, k)


def _winners(polls: Ints, correct: Bools, answers: Ints, weights: Sequence[Floats]) -> list[Floats]:
    """Each poll's chance of a correct winner. A poll is a row of candidates, sorted by answer."""
    ballots = polls.ravel()
    correct, answers = correct[ballots], answers[ballots]
    opens = np.zeros(len(ballots), dtype=bool)
    opens[:: polls.shape[1]] = True
    blocs = np.flatnonzero(opens | np.r_[True, answers[1:] != answers[:-1]])
    share = np.add.reduceat(correct.astype(float), blocs) / np.diff(blocs, append=len(answers))
    firsts, poll = np.flatnonzero(opens[blocs]), np.cumsum(opens[blocs]) - 1
    results = []
    for weight in weights:
        tally = np.where(answers[blocs] < 0, -1.0, np.add.reduceat(weight[ballots], blocs))
        top = np.maximum.reduceat(tally, firsts)[poll]
        tied = tally >= top - 1e-12 * np.abs(top)  # sums of equal weights may differ in rounding
        results.append(np.bincount(poll, tied * share) / np.bincount(poll, tied))
    return results
