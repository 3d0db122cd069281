"""How much to draft: as much as gives the most tokens a second, by the step's cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

DEPTH = 7  # the most tokens in a draft
# The lower bounds of the bins in which proposed tokens are counted by their chance, highest first.
CHANCES = np.array([0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.125, 0.08, 0.05, 0.03, 0.015])
FIXED_CHANCE = 0.125  # of --draft on: about 1.7 rows for each token kept

_MIDDLES = (CHANCES + np.append(1, CHANCES[:-1])) / 2
_FIRST_GUESS = 0.2  # tokens in each bin, until some have been seen
_NEWS = 0.1  # the weight of one poll's counts
_LEAST_GAIN = 1.1  # where even sure drafts would gain less, none is proposed
_PROBE_EVERY = 16  # polls without drafts, after which their chances are measured again
# On a CPU, reading the weights and calling the ops cost as much as computing so many rows.
_CPU_FIXED_ROWS = 14


class StepPlan(NamedTuple):
    rows: int  # that the batch is padded to; where batches are not padded, the samples
    least_chance: float | None = None  # of a drafted token; None for no drafts


@dataclass(frozen=True)
class StepCosts:
    """Seconds of a step, by the rows that it is padded to. Empty where batches are not padded."""

    plain: Mapping[int, float] = field(default_factory=dict)
    drafting: Mapping[int, float] = field(default_factory=dict)
    cached_token: float = 0.0  # added for each token in the running samples' caches


def cpu_cost(rows: NDArray[np.float64] | int) -> NDArray[np.float64]:
    """In the time of one row."""
    return np.asarray(rows, np.float64) + _CPU_FIXED_ROWS


class DraftPolicy:
    def __init__(self, mode: Literal["auto", "on", "off"], costs: StepCosts) -> None:
        self._mode, self._costs = mode, costs
        self._counts = np.full(len(CHANCES), _FIRST_GUESS)
        self._polls_without = 0

    def may_draft(self, samples: int) -> bool:
        """If it is true for some samples, it is true for fewer."""
        if self._mode == "off":
            return False
        if self._costs.plain:
            return samples < max(self._costs.drafting, default=0)
        sure = (DEPTH + 1) * cpu_cost(samples) / cpu_cost((DEPTH + 1) * samples)
        return self._mode == "on" or bool(sure >= _LEAST_GAIN)

    def plain(self, samples: int) -> StepPlan:
        return StepPlan(
            min((size for size in self._costs.plain if size >= samples), default=samples)
        )

    def plan(self, samples: int, cached_tokens: int) -> StepPlan:
        if not self.may_draft(samples):
            return self.plain(samples)
        # The rows of a step and the tokens that it gives, as the least chance goes down the bins.
        rows = samples * (1 + np.append(0, self._counts.cumsum()))
        tokens = samples * (1 + np.append(0, (self._counts * _MIDDLES).cumsum()))
        sizes = [size for size in sorted(self._costs.drafting) if size > samples]
        if self._mode == "on":
            wanted = rows[np.count_nonzero(CHANCES >= FIXED_CHANCE)]
            fitting = [size for size in sizes if size >= wanted] or sizes[-1:] or [samples]
            return StepPlan(fitting[0], FIXED_CHANCE)

        plain = self.plain(samples)
        if sizes:
            cache = cached_tokens * self._costs.cached_token
            seconds = np.array([self._costs.drafting[size] for size in sizes]) + cache
            rates = np.interp(sizes, rows, tokens) / seconds
            best = StepPlan(sizes[int(rates.argmax())], float(CHANCES[-1]))
            plain_rate = samples / (self._costs.plain[plain.rows] + cache)
        else:
            rates = tokens[1:] / cpu_cost(rows[1:])
            # A row pays if it gives tokens faster than the step does on average.
            best = StepPlan(samples, float(rates.max()))
            plain_rate = samples / float(cpu_cost(samples))
        if rates.max() > plain_rate or self._polls_without >= _PROBE_EVERY:
            return best
        self._polls_without += 1
        return plain

    def saw(self, counts: NDArray[np.float64]) -> None:
        """The proposed tokens in each bin, for a sample's step."""
        news = 0.5 if self._polls_without else _NEWS  # what it knew is stale
        self._counts += news * (counts - self._counts)
        self._polls_without = 0
