"""The answer that most responses agree on."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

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
    groups: dict[str, dict[int, float]] = {}
    for index, (check, score) in enumerate(zip(checks, given, strict=True)):
        weight = score.value if isinstance(score, Score | Failure) else score
        if check.answer_key is not None and weight is not None and not math.isnan(weight):
            groups.setdefault(check.answer_key, {})[index] = weight
    if not groups:
        return None
    best = max(groups.values(), key=lambda group: math.fsum(group.values()))
    return Vote(checks[min(best)].answer or "", math.fsum(best.values()), tuple(best))
