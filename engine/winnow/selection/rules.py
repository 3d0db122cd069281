"""Stopping rules. Each watches one problem's outcomes, and says how far it is from being met."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Protocol

import numpy as np

from winnow.config.job import StoppingConfig
from winnow.selection.keeping import Bar, Outcome, flaw_before_scoring
from winnow.selection.verdicts import verdict_of
from winnow.selection.voting import ballot


class Rule(Protocol):
    def add(self, outcome: Outcome) -> None: ...

    def needed(self) -> int:
        """The fewest further samples that could meet the rule: 0 once it is met."""

    def hits(self) -> int:
        """How many of the samples so far were of the kind that is still needed."""


class UntilCorrect:
    def __init__(self, count: int, bar: Bar) -> None:
        self._count, self._bar = count, bar
        self._kept: set[str] = set()

    def add(self, outcome: Outcome) -> None:
        if self._bar.keeps(outcome):
            self._kept.add(outcome.solution_hash)

    def needed(self) -> int:
        return max(0, self._count - len(self._kept))

    def hits(self) -> int:
        return len(self._kept)


class UntilPair:
    def __init__(self, bar: Bar) -> None:
        self._bar = bar
        self._best: list[Outcome] = []
        self._worst: list[Outcome] = []

    def add(self, outcome: Outcome) -> None:
        self._best = self._bar.best([*self._best, outcome])[:1]
        self._worst = self._bar.worst([*self._worst, outcome])[:1]

    def needed(self) -> int:
        if self._best and self._worst:
            return 0 if self._bar.apart(self._best[0], self._worst[0]) else 1
        return 1 if self._best or self._worst else 2

    def hits(self) -> int:
        return 0


class UntilScore:
    def __init__(self, score: float) -> None:
        self._score, self._met = score, False

    def add(self, outcome: Outcome) -> None:
        if outcome.score is not None and not flaw_before_scoring(outcome):
            self._met |= outcome.score >= self._score

    def needed(self) -> int:
        return 0 if self._met else 1

    def hits(self) -> int:
        return 0


class UntilAgree:
    """Met when the leading answer is sure enough to win the vote of all `cap` samples.

    Asking about that vote, and not about the answers' true shares, stops sooner: a small lead is
    enough when few samples are left to overturn it.
    """

    def __init__(self, sureness: float, cap: int) -> None:
        self._sureness, self._cap = sureness, cap
        self._votes: Counter[Hashable] = Counter()
        self._seen = 0
        self._leader: Hashable = None
        self._first = self._second = 0  # the votes of the leader and of the runner-up
        self._needed = 0  # when last asked, which is near to what it is now

    def add(self, outcome: Outcome) -> None:
        self._seen += 1
        if (answer := ballot(outcome)) is None:
            return
        votes = self._votes[answer] = self._votes[answer] + 1
        if answer == self._leader:
            self._first = votes
        elif votes > self._first:
            self._leader, self._first, self._second = answer, votes, self._first
        else:
            self._second = max(self._second, votes)

    def needed(self) -> int:
        first, second, left = self._first, self._second, max(0, self._cap - self._seen)

        def settles(more: int) -> bool:
            return _chance_of_upset(first + more, second, left - more) <= 1 - self._sureness

        # With so many more votes the leader cannot be caught.
        certain = min(left, max(0, (left - first + second) // 2 + 1))
        self._needed = certain if self._sureness == 1 else _least(settles, certain, self._needed)
        return self._needed

    def hits(self) -> int:
        return self._first


def _least(holds: Callable[[int], bool], most: int, guess: int) -> int:
    """The number from which on `holds` is true, or `most`. The search widens from `guess`."""
    low = high = min(guess, most)
    step = 1
    while high < most and not holds(high):
        low, high, step = high + 1, min(high + step, most), 2 * step
    while low > 0 and holds(low - 1):
        low, high, step = max(low - step, 0), low - 1, 2 * step
    return bisect_left(range(most), True, low, high, key=holds)


@lru_cache(maxsize=1 << 16)
def _chance_of_upset(first: int, second: int, left: int) -> float:
    """That the runner-up draws level or wins, were all votes left to go to one of the two.

    Its further votes are beta-binomial, from a uniform prior on its share.
    """
    least = math.ceil((first - second + left) / 2)
    if least > left:
        return 0.0
    a, b, k = second + 1, first + 1, np.arange(left)
    ratios = (left - k) * (a + k) / ((k + 1) * (b + left - k - 1))
    logs = np.concatenate([[0.0], np.cumsum(np.log(ratios))])
    weights = np.exp(logs - logs.max())
    return max(float(weights[least:].sum() / weights.sum()), math.ulp(0))


@dataclass(frozen=True)
class Stopping:
    """A job's rules, with the bar that its exports will have."""

    config: StoppingConfig
    bar: Bar

    @classmethod
    def none(cls) -> "Stopping":
        return cls(StoppingConfig(), Bar())

    def rules(self, shown: Sequence[Outcome] = ()) -> list[Rule]:
        """Fresh ones for one problem, which have been `shown` these outcomes."""
        config = self.config
        rules: list[Rule] = []
        if config.until_correct is not None:
            rules.append(UntilCorrect(config.until_correct, self.bar))
        if config.until_pair:
            rules.append(UntilPair(self.bar))
        if config.until_score is not None:
            rules.append(UntilScore(config.until_score))
        if config.until_agree is not None:
            rules.append(UntilAgree(config.until_agree, config.n))
        for rule, outcome in product(rules, shown):
            rule.add(outcome)
        return rules

    def reads_scores(self, graded: bool) -> bool:
        """If not, a problem's next draws need not wait for the scorer."""
        config = self.config
        by_bar = config.until_correct or config.until_pair or config.token_budget
        scored_bar = self.bar.min_score is not None or not graded
        return config.until_score is not None or bool(by_bar and scored_bar)


class StoppingPoint:
    """Finds where a problem stops, from outcomes that come in any order.

    The rules see them in index order. Short samples finish first, so any other order would favour
    short ones.
    """

    def __init__(self, stopping: Stopping) -> None:
        self._stopping, self._rules = stopping, stopping.rules()
        self._early: dict[int, Outcome | None] = {}
        self._ungraded: list[Outcome] | None = []  # those seen, until the problem is graded
        self._needed = 0  # so many more must be shown before the rules are worth asking again
        self.counted = 0  # every index below this is in, and counts
        self.reached = False

    def add(self, index: int, outcome: Outcome | None) -> None:
        """`outcome` is None for a sample that failed to be drawn."""
        self._early[index] = outcome
        while not self.reached and self.counted in self._early:
            outcome = self._early.pop(self.counted)
            self.counted += 1
            if outcome is not None and self._rules:
                self._show(outcome)
                self._needed -= 1
                if self._needed <= 0:
                    self._needed = max(rule.needed() for rule in self._rules)
                    self.reached = not self._needed

    def _show(self, outcome: Outcome) -> None:
        """A problem with no reference may become graded. Its earlier samples then get verdicts."""
        if self._ungraded is None:
            if outcome.verdict is None:
                outcome = replace(outcome, verdict=verdict_of(outcome.check, graded=True))
        elif outcome.verdict is None:
            self._ungraded.append(outcome)
        else:
            earlier, self._ungraded, self._rules = self._ungraded, None, self._stopping.rules()
            self._needed = 0
            for one in earlier:
                self._show(one)
        for rule in self._rules:
            rule.add(outcome)
