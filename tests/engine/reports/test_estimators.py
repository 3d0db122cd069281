"""Each estimator against the mean over every subset, counted one at a time."""

from collections import Counter
from itertools import combinations
from statistics import mean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow.answers.voting import tally
from winnow.reports import estimators

KS = [1, 2, 3, 5, 7]
# A candidate is (answer, score). Answers 0 and 1 are correct, and -1 is no answer.
candidate = st.tuples(st.integers(-1, 3), st.sampled_from([0.0, 0.25, 0.5, 2.0, np.nan]))
pools = st.lists(st.lists(candidate, max_size=7), min_size=1, max_size=4)


def any_correct(subset):
    return any(answer in (0, 1) for answer, _ in subset)


def best(subset):
    top = max((score for _, score in subset if not np.isnan(score)), default=None)
    return mean(answer in (0, 1) for answer, score in subset if top is None or score == top)


def vote(subset, weigh=lambda score: 1):
    tally = Counter()
    for answer, score in subset:
        if answer >= 0:
            tally[answer] += weigh(score)
    return mean([a in (0, 1) for a, total in tally.items() if total == max(tally.values())] or [0])


def brute_force(problems, rule, ks=KS):
    return [[mean([*map(rule, combinations(p, k))] or [np.nan]) for k in ks] for p in problems]


def columns(problems):
    answers = np.array([answer for pool in problems for answer, _ in pool], dtype=np.int64)
    scores = np.array([score for pool in problems for _, score in pool])
    return np.array([len(pool) for pool in problems]), np.isin(answers, (0, 1)), answers, scores


@given(pools)
def test_pass_at_k(problems):
    right = [sum(answer in (0, 1) for answer, _ in pool) for pool in problems]
    found = [estimators.pass_at_k(columns(problems)[0], right, k) for k in KS]
    np.testing.assert_allclose(np.transpose(found), brute_force(problems, any_correct), atol=1e-12)


def test_pass_at_k_does_not_overflow():
    assert estimators.pass_at_k([100_000], [1], 50_000) == pytest.approx([0.5])


@given(pools)
def test_best_of_k(problems):
    drawn, correct, _, scores = columns(problems)
    found = estimators.best_of_k(drawn, correct, scores, KS)
    np.testing.assert_allclose(found, brute_force(problems, best), atol=1e-12)
    whole = estimators.best_of_k(drawn, correct, scores, [None])[:, 0]
    np.testing.assert_allclose(whole, [best(pool) if pool else np.nan for pool in problems])


@given(pools)
def test_votes(problems):
    drawn, correct, answers, scores = columns(problems)
    weights = [np.ones(len(scores)), np.nan_to_num(scores)]
    plain, weighted = estimators.vote_at_k(drawn, correct, answers, weights, KS)
    np.testing.assert_allclose(plain, brute_force(problems, vote))
    np.testing.assert_allclose(weighted, brute_force(problems, lambda s: vote(s, np.nan_to_num)))
    whole = estimators.vote_at_k(drawn, correct, answers, weights, [None])[0][:, 0]
    np.testing.assert_allclose(whole, [vote(pool) if pool else np.nan for pool in problems])


@given(pools)
def test_the_vote_over_arrays_has_the_winners_of_the_vote_that_exports_take(problems):
    drawn, correct, answers, scores = columns(problems)
    [found] = estimators.vote_at_k(drawn, correct, answers, [np.ones(len(scores))], [None])
    for pool, [chance] in zip(problems, found, strict=True):
        ranked = tally(answer if answer >= 0 else None for answer, _ in pool)
        winners = [
            pool[voters[0]][0] in (0, 1) for votes, voters in ranked if votes == ranked[0][0]
        ]
        assert not pool or chance == pytest.approx(mean(winners or [0]))


def test_a_vote_over_sampled_subsets_is_unbiased():
    pool = [(answer, 1.0) for answer in [0] * 5 + [2] * 6 + [3] * 2 + [-1] * 2]
    drawn, correct, answers, scores = columns([pool] * 300)
    [found] = estimators.vote_at_k(drawn, correct, answers, [scores], [6])
    assert found.std() > 0  # the subsets were sampled
    assert found.mean() == pytest.approx(brute_force([pool], vote, [6])[0][0], abs=0.003)
