"""How many samples and grader calls a problem still needs, judged from a pilot.

Each problem of the pilot is played to its end under the job's stopping rule. A sample that is yet
to be drawn is a copy of one of the problem's own, or now and then of another problem's, since two
wrong samples do not show that a problem is never solved. The other is one of about the same length,
because long problems tend to be the hard ones.
"""

import random
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import comb
from statistics import fmean

from winnow.config.models import JUDGE, SAMPLER, Role
from winnow.judging.compare import calls_for
from winnow.selection.keeping import Outcome, flaw_before_scoring
from winnow.selection.rules import Stopping, StoppingPoint

# What a grader would be asked about a sample, as a key that equal questions share; or None.
Asks = Callable[[Outcome], Hashable | None]

_LEAST_BORROWED, _MOST_BORROWED = 0.1, 50.0
_REACH, _LEAST_REACH = 0.15, 3  # a problem's neighbours on either side: a share of all, or so many


@dataclass(frozen=True)
class PilotProblem:
    outcomes: list[Outcome]
    redrawn: Collection[int]  # the indices of cut-off samples that the job draws again
    failed: Collection[int]  # the indices that it gives up on
    labelled: Mapping[Role, Collection[int]]  # the indices that need no call to each grader


class Projection:
    def __init__(
        self,
        pilot: Sequence[PilotProblem],
        stopping: Stopping,
        graders: Mapping[Role, Asks],
        selects: bool = False,
    ) -> None:
        """With `selects`, the judge compares all of a problem's answers in a few calls."""
        self._selects = selects
        self._stopping, self._graders, self._random = stopping, graders, random.Random(0)
        self._by_length = sorted((problem.outcomes for problem in pilot), key=_mean_length)
        self._lengths = list(map(_mean_length, self._by_length))
        outcomes = (outcome for problem in pilot for outcome in problem.outcomes)
        self._scores = [o.score for o in outcomes if o.score is not None and _may_be_kept(o)]
        self._variety = _variety(self._by_length)
        self._borrowed = _borrowed_weight(self._by_length)

    def play(self, problem: PilotProblem) -> tuple[Counter[Role], Counter[Role]]:
        """One way that it may go: its samples and calls in all, and those still to come."""
        stored = {o.index: o for o in problem.outcomes if o.index not in problem.redrawn}
        seen = Counter(outcome.solution_hash for outcome in problem.outcomes)
        length = _mean_length(problem.outcomes)
        urn, point = list(problem.outcomes), StoppingPoint(self._stopping)
        total, left = Counter[Role](), Counter[Role]()
        asked: set[tuple[Role, Hashable]] = set()
        answered = {
            (role, asks(stored[index]))
            for role, asks in self._graders.items()
            for index in problem.labelled[role]
            if index in stored
        }
        for index in range(self._stopping.config.n):
            if point.reached:
                break
            if index in problem.failed:
                point.add(index, None)
                continue
            if (outcome := stored.get(index)) is None:
                urn.append(outcome := self._draw(urn, seen, length, index))
                left[SAMPLER] += 1
            total[SAMPLER] += 1
            for role, asks in self._graders.items():
                if (key := asks(outcome)) is not None and (role, key) not in asked:
                    asked.add((role, key))
                    total[role] += 1
                    left[role] += (role, key) not in answered
            if outcome.score is None and self._scores and _may_be_kept(outcome):
                outcome = replace(outcome, score=self._random.choice(self._scores))
            point.add(index, outcome)
        if self._selects:  # any new sample voids the pick
            total[JUDGE] = calls_for(total[JUDGE])
            left[JUDGE] = total[JUDGE] if left[SAMPLER] or left[JUDGE] else 0
        return total, left

    def _draw(self, urn: list[Outcome], seen: Counter[str], length: float, index: int) -> Outcome:
        """A text that the problem gave only once stands for those that it has not given yet."""
        is_own = self._random.random() * (len(urn) + self._borrowed) < len(urn)
        like = self._random.choice(urn if is_own else self._neighbour(length))
        text = like.solution_hash if is_own and seen[like.solution_hash] > 1 else f"new {index}"
        key, others = like.answer_key, list(filter(_is_another_answer, urn))
        if not _is_another_answer(like):
            key = key and next((one.answer_key for one in urn if one.check == "correct"), key)
        elif self._random.random() * (len(others) + self._variety) < len(others):
            again = self._random.choice(others)
            like, key = replace(again, tokens=like.tokens), again.answer_key
        else:
            key = f"new {index}"
        return replace(like, index=index, solution_hash=text, answer_key=key)

    def _neighbour(self, length: float) -> list[Outcome]:
        """The samples of a problem whose mean length is near this one."""
        count, lengths = len(self._lengths), self._lengths
        reach = max(_LEAST_REACH, round(_REACH * count))
        place = self._random.randint(
            bisect_left(lengths, length), bisect_right(lengths, length) - 1
        )
        return self._by_length[
            self._random.randrange(max(0, place - reach), min(count, place + reach + 1))
        ]


def _mean_length(outcomes: Sequence[Outcome]) -> float:
    return fmean(outcome.tokens or 0 for outcome in outcomes)


def _may_be_kept(outcome: Outcome) -> bool:
    return flaw_before_scoring(outcome) is None


def _is_another_answer(outcome: Outcome) -> bool:
    """Whether it has an answer that the rules did not accept as the reference."""
    accepted = outcome.check == "correct" and outcome.decided_by == "rules"
    return outcome.answer_key is not None and not accepted


def _variety(problems: Sequence[Sequence[Outcome]]) -> float:
    """After j such answers, a problem's next is a new one with chance variety / (variety + j)."""
    same = pairs = 0
    for outcomes in problems:
        counts = Counter(one.answer_key for one in outcomes if _is_another_answer(one))
        same += sum(comb(count, 2) for count in counts.values())
        pairs += comb(counts.total(), 2)
    return (pairs - same + 1) / (same + 1)


def _borrowed_weight(problems: Sequence[Sequence[Outcome]]) -> float:
    """How many of a problem's own samples the other problems' together count as.

    It is the beta-binomial prior's strength, by the method of moments: large where problems that
    are next to each other in length are solved equally often, and small where they are not.
    """
    several = [one for one in problems if len(one) > 1]
    shares = [fmean(map(_may_be_kept, one)) for one in several]
    if len(shares) < 2 or (mean := fmean(shares)) in (0, 1):
        return 1.0
    noise = fmean(p * (1 - p) / (len(one) - 1) for p, one in zip(shares, several, strict=True))
    between = max(fmean((a - b) ** 2 / 2 for a, b in pairwise(shares)) - noise, 1e-9)
    return min(max(mean * (1 - mean) / between - 1, _LEAST_BORROWED), _MOST_BORROWED)
