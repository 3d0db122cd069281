"""The vote among a problem's candidates. Reports estimate the same vote over subsets of them."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from winnow.answers.voting import tally
from winnow.selection.keeping import Outcome


def ballot(outcome: Outcome) -> Hashable | None:
    """Its answer. One that a user's checker accepts without naming it is an answer of its own."""
    if outcome.answer_key is None and outcome.verdict == "correct":
        return outcome.index
    return outcome.answer_key


def by_votes(
    outcomes: Sequence[Outcome], weights: Sequence[float] | None = None
) -> list[list[Outcome]]:
    """The candidates with each answer, the heaviest first. In a tie, the one drawn first leads."""
    return [[outcomes[at] for at in voters] for _, voters in tally(map(ballot, outcomes), weights)]


def ballot_weights(scores: NDArray[np.float64], problem: NDArray[np.int64]) -> NDArray[np.float64]:
    """A ballot weighs its score, or the logistic of it where the scorer gives negative ones.

    NaN stands for no score, which weighs nothing.
    """
    values = np.where(np.isnan(scores), -np.inf, scores)
    if not (scores < 0).any():
        return np.maximum(values, 0)
    logs, top = -np.logaddexp(0, -values), np.full(problem.max() + 1, np.finfo(float).min)
    np.maximum.at(top, problem, logs)  # so that long log-probabilities do not underflow
    return np.asarray(np.exp(logs - top[problem]))


def share_correct(outcomes: Sequence[Outcome]) -> float:
    return sum([outcome.verdict == "correct" for outcome in outcomes]) / len(outcomes)


def top_scored(outcomes: Sequence[Outcome]) -> list[Outcome]:
    top = max((one.score for one in outcomes if one.score is not None), default=None)
    return [] if top is None else [one for one in outcomes if one.score == top]
