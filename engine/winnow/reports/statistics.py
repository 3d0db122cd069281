"""Intervals, calibration and correlations. A figure that the data cannot give is None."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

RESAMPLES = 2000
_Z = 1.959963984540054  # every interval is a 95% one
# From this many rows on, the bootstrap of a mean is normal, and is taken in closed form.
_NORMAL_FROM = 5000


@dataclass(frozen=True, slots=True)
class Interval:
    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Bin:
    score: float  # the mean score of its members
    accuracy: float
    count: int


@dataclass(frozen=True, slots=True)
class Calibration:
    bins: tuple[Bin, ...]
    # The rest are None unless the scores can be read as probabilities.
    error: float | None = None  # expected calibration error
    brier: float | None = None
    scale: tuple[float, float] | None = None


def wilson(successes: int, trials: int) -> Interval | None:
    """The interval of a share of independent trials. It stays honest at 0 and at 1."""
    if trials == 0:
        return None
    share, pull = successes / trials, _Z**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    half = _Z * math.sqrt((share * (1 - share) + pull / 4) / trials) / (1 + pull)
    return Interval(share, min(share, max(0, centre - half)), max(share, min(1, centre + half)))


def bootstrap_mean(values: ArrayLike) -> Interval | None:
    """The mean of one value a problem. For a paired comparison, pass the differences."""
    return bootstrap_means(np.asarray(values, dtype=float)[:, None])[0]


def bootstrap_means(values: Floats) -> list[Interval | None]:
    """The mean of each column of [problems, figures], with a seeded percentile interval.

    NaN marks a problem that has no value in that column.
    """
    known = ~np.isnan(values)
    filled, counts = np.where(known, values, 0.0), known.sum(axis=0)
    means = filled.sum(axis=0) / np.maximum(counts, 1)
    bounds = np.zeros((2, len(means)))
    many = counts >= _NORMAL_FROM
    if many.any():
        spread = np.nanstd(values[:, many], axis=0) / np.sqrt(counts[many])
        bounds[:, many] = means[many] + np.outer([-_Z, _Z], spread)
    few = ~many & (counts > 0)
    for count in np.unique(counts[few]):
        columns = np.flatnonzero(counts == count)
        dense = np.stack([values[known[:, column], column] for column in columns], axis=1)
        resampled = np.concatenate([weights @ dense for weights in _weights(count)]) / count
        bounds[:, columns] = np.quantile(resampled, [0.025, 0.975], axis=0)
    return [
        Interval(float(mean), float(min(low, mean)), float(max(high, mean))) if count else None
        for mean, low, high, count in zip(means, *bounds, counts, strict=True)
    ]


def _weights(rows: int) -> Iterator[Floats]:
    """How often each row is drawn, [resamples, rows], a few resamples at a time."""
    random, step = np.random.default_rng(0), 250
    for _ in range(RESAMPLES // step):
        drawn = random.integers(rows, size=(step, rows)) + rows * np.arange(step)[:, None]
        yield np.bincount(drawn.ravel(), minlength=step * rows).reshape(step, rows).astype(float)


def bootstrap(statistic: Callable[[Ints], float | None], groups: ArrayLike) -> Interval | None:
    """The interval of any `statistic(row numbers)`. Rows of one group are drawn together."""
    _, group, sizes = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    value = statistic(np.arange(len(group)))
    if value is None:
        return None
    order, starts = np.argsort(group, kind="stable"), np.cumsum(sizes) - sizes
    random, found = np.random.default_rng(0), []
    for _ in range(RESAMPLES // 2):
        drawn = random.integers(len(sizes), size=len(sizes))
        lengths = sizes[drawn]
        offsets = np.repeat(starts[drawn] - (np.cumsum(lengths) - lengths), lengths)
        found.append(statistic(order[offsets + np.arange(len(offsets))]))
    low, high = np.quantile([one for one in found if one is not None], [0.025, 0.975])
    return Interval(value, float(min(low, value)), float(max(high, value)))


def auroc(scores: ArrayLike, correct: ArrayLike) -> float | None:
    """The chance that a correct candidate outscores an incorrect one. A tie counts half."""
    from scipy.stats import rankdata  # here, as importing it takes half a second

    positive = np.asarray(correct, dtype=bool)
    right, wrong = int(positive.sum()), int((~positive).sum())
    if not right or not wrong:
        return None
    return float(rankdata(scores)[positive].sum() - right * (right + 1) / 2) / (right * wrong)


def calibration(
    scores: ArrayLike, correct: ArrayLike, bins: int = 10, scale: tuple[float, float] = (0, 1)
) -> Calibration:
    """Accuracy by score. The two ends of `scale` stand for the probabilities 0 and 1.

    Bins are of equal width on the scale, or of about equal count if any score lies outside it.
    """
    values, truth = np.asarray(scores, dtype=float), np.asarray(correct, dtype=float)
    if not len(values):
        return Calibration(())
    chances = (values - scale[0]) / (scale[1] - scale[0])
    on_scale = chances.min() > -1e-6 and chances.max() < 1 + 1e-6
    edges = np.arange(1, bins) / bins
    member = np.searchsorted(edges if on_scale else np.quantile(chances, edges), chances)
    counts, totals, hits = (np.bincount(member, weights) for weights in (None, values, truth))
    found = tuple(
        Bin(float(total / count), float(right / count), int(count))
        for count, total, right in zip(counts, totals, hits, strict=True)
        if count
    )
    if not on_scale:
        return Calibration(found)
    error = float(np.abs(np.bincount(member, chances) - hits).sum() / len(values))
    return Calibration(found, error, float(np.mean((chances - truth) ** 2)), scale)


def correlations(first: Floats, second: Floats) -> tuple[float | None, float | None, float | None]:
    """Pearson's, Spearman's and Kendall's tau-b, which allows for ties."""
    from scipy import stats

    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None, None, None
    tests = stats.pearsonr, stats.spearmanr, stats.kendalltau
    pearson, spearman, kendall = (float(test(first, second).statistic) for test in tests)
    return pearson, spearman, kendall
