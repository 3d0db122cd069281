import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from winnow.reports import statistics

pairs = st.lists(st.tuples(st.integers(0, 40), st.integers(-3, 9)), min_size=2, max_size=60)


@given(pairs)
def test_correlations_match_scipy(rows):
    x, y = np.array(rows).T
    peers = stats.pearsonr, stats.spearmanr, stats.kendalltau
    for ours, theirs in zip(statistics.correlations(x, y), peers, strict=True):
        constant = np.ptp(x) == 0 or np.ptp(y) == 0
        assert ours == (None if constant else pytest.approx(theirs(x, y)[0], abs=1e-9))


def test_kendall_allows_for_ties():
    # Of six pairs, four agree, none disagrees, and one is tied on each side.
    assert statistics.correlations([1, 1, 2, 3], [1, 2, 3, 3])[2] == pytest.approx(4 / 5)


def test_scipy_is_loaded_only_for_a_rank_statistic():
    script = "import sys, winnow.reports.statistics; print('scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30))
def test_auroc_is_the_share_of_pairs_in_order(rows):
    wins = [(a > b) + (a == b) / 2 for a, right in rows for b, other in rows if right > other]
    found = statistics.auroc([score for score, _ in rows], [right for _, right in rows])
    assert found == (pytest.approx(np.mean(wins)) if wins else None)


@pytest.mark.parametrize(("successes", "trials"), [(0, 30), (7, 30), (30, 30), (1, 1)])
def test_wilson_matches_scipy(successes, trials):
    ours = statistics.wilson(successes, trials)
    theirs = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    assert (ours.low, ours.high) == pytest.approx(theirs)


@pytest.mark.parametrize("problems", [400, 6000])
def test_bootstrap_interval_has_the_width_of_the_standard_error(problems):
    values = np.random.default_rng(1).exponential(size=problems)
    found = statistics.bootstrap_mean(values)
    assert found.value == pytest.approx(values.mean())
    assert found.high - found.low == pytest.approx(3.92 * stats.sem(values), rel=0.07)
    assert statistics.bootstrap_mean(np.r_[values, np.nan]).low == pytest.approx(found.low)


def test_bootstrap_draws_a_group_whole():
    values = np.random.default_rng(2).normal(size=100)
    copies = np.tile(values, 9)
    found = statistics.bootstrap(lambda rows: copies[rows].mean(), np.tile(np.arange(100), 9))
    assert found.high - found.low == pytest.approx(3.92 * stats.sem(values), rel=0.1)


def test_no_data_gives_no_figure():
    assert statistics.wilson(0, 0) is None
    assert statistics.bootstrap_mean([]) is None
    assert statistics.correlations([], []) == (None, None, None)
    assert statistics.calibration([], []).bins == ()


def test_calibration_of_probabilities_and_of_other_scores():
    found = statistics.calibration([0.25, 0.25, 1.0, 1.0], [True, False, True, True])
    assert [(one.score, one.accuracy, one.count) for one in found.bins] == [
        (0.25, 0.5, 2),
        (1, 1, 2),
    ]
    assert found.error == pytest.approx(0.125)
    assert found.brier == pytest.approx((0.75**2 + 0.25**2) / 4)
    rewards = statistics.calibration(np.arange(100) ** 2, np.arange(100) >= 50)
    assert [one.accuracy for one in rewards.bins] == [0] * 5 + [1] * 5
    assert rewards.error is None
