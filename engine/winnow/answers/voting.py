"""The answer that most responses agree on."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import repeat

from winnow.answers.verdicts import verify
from winnow.errors import InputError
from winnow.records import Check, Failure, Score


@dataclass(frozen=True, slots=True)
class Vote:
    answer: str  # as the first of its responses wrote it
    weight: float  # how many responses gave it, or the sum of their weights
    indices: tuple[int, ...]  # of those responses


def vote(
    responses: Iterable[str | Check],
    weights: Iterable[float | Score | Failure | None] | None = None,
    *,
    strict: bool = False,
) -> Vote | None:
    """The winning answer, or None if no response has one. A tie goes to the earliest.

    Equal answers, such as 1/2 and 0.5, count together. A response with no answer casts no vote,
    and neither does one whose weight is missing.
    """
    checks = [r if isinstance(r, Check) else verify(None, r, strict=strict) for r in responses]
    given = [1.0] * len(checks) if weights is None else list(weights)
    if len(given) != len(checks):
        raise InputError(f"{len(checks)} responses need {len(checks)} weights, not {len(given)}")
    values = (one.value if isinstance(one, Score | Failure) else one for one in given)
    if not (ranked := tally((check.answer_key for check in checks), values)):
        return None
    weight, voters = ranked[0]
    return Vote(checks[voters[0]].answer or "", weight, tuple(voters))


def tally(
    ballots: Iterable[Hashable | None], weights: Iterable[float | None] | None = None
) -> list[tuple[float, list[int]]]:
    """Each answer's weight and its voters' places: the heaviest first, then the earliest."""
    voters: dict[Hashable, dict[int, float]] = {}
    weights = repeat(1.0) if weights is None else weights
    for at, (ballot, weight) in enumerate(zip(ballots, weights, strict=False)):
        if ballot is not None and weight is not None and not math.isnan(weight):
            voters.setdefault(ballot, {})[at] = weight
    totals = [(math.fsum(cast.values()), list(cast)) for cast in voters.values()]
    return sorted(totals, key=lambda total: -total[0])
