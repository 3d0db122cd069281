"""How to draft: in the way that gives the most tokens a second, by the passes' measured costs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from winnow.config.sampling import DraftMode

NGRAM_DEPTH = 7  # the most tokens in an n-gram draft
SELF_DEPTH = 15  # the most tokens in the model's own draft
# A verifying pass has at least so many rows for each sample. With fewer, its idle samples could not
# take up all the padding, and a draft so short would not pay for its passes.
LEAST_VERIFYING_ROWS = 5
# The lower bounds of the bins in which proposed tokens are counted by their chance, highest first.
CHANCES = np.array([0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.125, 0.08, 0.05, 0.03, 0.015])
FIXED_CHANCE = 0.125  # of --draft on and self: about 1.7 rows for each token kept
FIXED_PASSES = 6  # of --draft self

_MIDDLES = (CHANCES + np.append(1, CHANCES[:-1])) / 2
_FIRST_GUESS = 0.2  # tokens in each bin, until some have been seen
_NEWS = 0.1  # the weight of one poll's counts
_LEAST_GAIN = 1.1  # where drafts are expected to gain less, the simpler way is taken
_PROBE_EVERY = 16  # polls without drafts, after which their chances are measured again
# On a CPU, reading the weights and calling the ops cost as much as computing so many rows.
_CPU_FIXED_ROWS = 14
# The model's agreement with its own drafts starts as this guess, which counts as so many tokens.
_FIRST_AGREEMENT, _FIRST_TOKENS = 0.9, 20
# What was seen fades by this factor at each poll. So a model that drafted badly is tried again,
# after some hundreds of polls: seldom enough that the tries cost about 1%.
_FADING = 0.985

Floats = NDArray[np.float64]


class StepPlan(NamedTuple):
    """Where batches are not padded, both counts of rows are the number of samples."""

    rows: int  # that the full pass is padded to
    least_chance: float | None = None  # of a token drafted from n-grams; None for no drafts
    draft_passes: int = 0  # with any, the n-grams draft for them and not for the full pass
    draft_rows: int = 0  # that each draft pass is padded to


@dataclass(frozen=True)
class StepCosts:
    """Seconds of a pass, by the rows that it is padded to. Empty where batches are not padded."""

    plain: Mapping[int, float] = field(default_factory=dict)
    ngrams: Mapping[int, float] = field(default_factory=dict)
    draft: Mapping[int, float] = field(default_factory=dict)
    verify: Mapping[int, float] = field(default_factory=dict)
    cached_token: float = 0.0  # added for each cached token that a pass reads
    verified_token: float = 0.0  # the same, for a verifying pass


def cpu_cost(rows: Floats | int) -> Floats:
    """In the time of one row."""
    return np.asarray(rows, np.float64) + _CPU_FIXED_ROWS


class DraftPolicy:
    """`view_tokens` is the most tokens of a sample that a draft pass reads."""

    def __init__(self, mode: DraftMode, costs: StepCosts, view_tokens: int) -> None:
        self._mode, self._costs, self._view_tokens = mode, costs, view_tokens
        self._counts = np.full(len(CHANCES), _FIRST_GUESS)
        self._polls_without = 0
        self._confirmed = self._rejected = 0.0

    @property
    def agreement(self) -> float:
        """The chance that a full pass confirms the next token of the model's own draft."""
        confirmed = self._confirmed + _FIRST_AGREEMENT * _FIRST_TOKENS
        return confirmed / (self._confirmed + self._rejected + _FIRST_TOKENS)

    def depth(self, samples: int, cached_tokens: int) -> int:
        """The longest draft to reserve pages for. More samples may start before `plan`."""
        if self._mode == "self" or self._best_self_plan(samples, cached_tokens):
            return SELF_DEPTH
        return NGRAM_DEPTH if self._ngrams_may_pay(samples) else 0

    def plan(self, samples: int, cached_tokens: int, depth: int = SELF_DEPTH) -> StepPlan:
        """For the steps of one poll. No draft is longer than `depth`."""
        self._confirmed *= _FADING
        self._rejected *= _FADING
        if depth < NGRAM_DEPTH or not self._ngrams_may_pay(samples):
            return self._plain_plan(samples)
        if self._mode != "auto":
            return self._fixed_plan(samples)
        if depth == SELF_DEPTH and (own := self._best_self_plan(samples, cached_tokens)):
            return own
        best, rate = self._best_ngram_plan(samples, cached_tokens)
        if rate > self._plain_rate(samples, cached_tokens) or self._polls_without >= _PROBE_EVERY:
            return best
        self._polls_without += 1
        return self._plain_plan(samples)

    def saw_chances(self, counts: Floats) -> None:
        """The tokens that n-grams proposed in each bin, for one sample in one pass."""
        news = 0.5 if self._polls_without else _NEWS  # what it knew is stale
        self._counts += news * (counts - self._counts)
        self._polls_without = 0

    def saw_verified(self, confirmed: int, rejected: int) -> None:
        """Tokens of the model's own drafts. Those after a rejected one count as neither."""
        self._confirmed += confirmed
        self._rejected += rejected

    def _ngrams_may_pay(self, samples: int) -> bool:
        """If it is true for some samples, it is true for fewer."""
        if self._mode == "off":
            return False
        if self._costs.plain:
            return samples < max(self._costs.ngrams, default=0)
        sure = (NGRAM_DEPTH + 1) * cpu_cost(samples) / cpu_cost((NGRAM_DEPTH + 1) * samples)
        return self._mode != "auto" or bool(sure >= _LEAST_GAIN)

    def _plain_plan(self, samples: int) -> StepPlan:
        return StepPlan(_fitting(self._costs.plain, samples, samples))

    def _plain_rate(self, samples: int, cached_tokens: int) -> float:
        costs = self._costs
        if not costs.plain:
            return samples / float(cpu_cost(samples))
        seconds = costs.plain[self._plain_plan(samples).rows]
        return samples / (seconds + cached_tokens * costs.cached_token)

    def _ngram_curve(self, samples: int) -> tuple[Floats, Floats]:
        """The rows of a pass and the tokens that it gives, as the least chance goes down."""
        rows = samples * (1 + np.append(0, self._counts.cumsum()))
        return rows, samples * (1 + np.append(0, (self._counts * _MIDDLES).cumsum()))

    def _fixed_plan(self, samples: int) -> StepPlan:
        costs, at = self._costs, np.count_nonzero(CHANCES >= FIXED_CHANCE)
        rows, tokens = (curve[at] for curve in self._ngram_curve(samples))
        ngram_rows = _fitting(costs.ngrams, max(rows, samples + 1), samples)
        fits = not costs.plain or samples * LEAST_VERIFYING_ROWS <= max(costs.verify, default=0)
        if self._mode == "on" or not fits:
            return StepPlan(ngram_rows, FIXED_CHANCE)
        wanted = min(samples + FIXED_PASSES * tokens, samples * (SELF_DEPTH + 1))
        verifying_rows = _fitting(costs.verify, wanted, samples)
        return StepPlan(verifying_rows, FIXED_CHANCE, FIXED_PASSES, ngram_rows)

    def _best_ngram_plan(self, samples: int, cached_tokens: int) -> tuple[StepPlan, float]:
        """With its tokens a second."""
        costs, (rows, tokens) = self._costs, self._ngram_curve(samples)
        if not costs.plain:
            rate = float((tokens[1:] / cpu_cost(rows[1:])).max())
            # A row pays if it gives tokens faster than the step does on average.
            return StepPlan(samples, rate), rate
        sizes, seconds = _sizes_from(costs.ngrams, samples + 1)
        rates = np.interp(sizes, rows, tokens) / (seconds + cached_tokens * costs.cached_token)
        return StepPlan(int(sizes[rates.argmax()]), float(CHANCES[-1])), float(rates.max())

    def _best_self_plan(self, samples: int, cached_tokens: int) -> StepPlan | None:
        """None unless it clearly beats both n-grams alone and no drafts.

        A draft pass saves only reads of the cache, so a CPU, which is bound by arithmetic and has
        no such cost, never gets one.
        """
        costs, read = self._costs, samples * self._view_tokens
        if self._mode != "auto" or not costs.verified_token or cached_tokens <= read:
            return None
        draft_rows, draft_seconds = _sizes_from(costs.draft, samples + 1)
        full_rows, full_seconds = _sizes_from(costs.verify, samples * LEAST_VERIFYING_ROWS)
        if not len(draft_rows) or not len(full_rows):
            return None
        # The axes are the number of draft passes, their rows, and the full pass's rows.
        passes = np.arange(1, SELF_DEPTH + 1)[:, None, None]
        drafted = passes * np.interp(draft_rows, *self._ngram_curve(samples))[:, None] / samples
        depths = np.minimum(drafted, np.minimum(full_rows / samples - 1, SELF_DEPTH))
        tokens = samples * (1 - self.agreement ** (depths + 1)) / (1 - self.agreement)
        drafting = passes * (draft_seconds[:, None] + read * costs.cached_token)
        rates = tokens / (drafting + full_seconds + cached_tokens * costs.verified_token)
        ngram_rate = self._best_ngram_plan(samples, cached_tokens)[1]
        if rates.max() < _LEAST_GAIN * max(ngram_rate, self._plain_rate(samples, cached_tokens)):
            return None
        count, draft, full = np.unravel_index(rates.argmax(), rates.shape)
        least = float(CHANCES[-1])
        return StepPlan(int(full_rows[full]), least, int(count) + 1, int(draft_rows[draft]))


def _fitting(sizes: Mapping[int, float], rows: float, unpadded: int) -> int:
    """The least size that has so many rows, or else the largest."""
    return min((size for size in sizes if size >= rows), default=max(sizes, default=unpadded))


def _sizes_from(costs: Mapping[int, float], least: int) -> tuple[Floats, Floats]:
    """The sizes that have at least so many rows, smallest first, and their seconds."""
    sizes = sorted(size for size in costs if size >= least)
    return np.array(sizes, np.float64), np.array([costs[size] for size in sizes])
