"""Each problem's pass rate, also where a rule stopped the problem by its results.

The share of correct samples is then biased, but whether the first sample is correct is not. The
estimate averages that over every way to interleave the correct samples with the others which
would have stopped at the same point. Those ways are all equally likely, so the average is unbiased
too, for any rule. Under --until-correct K it comes to (K - 1) / (N - 1).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from winnow.selection.keeping import Outcome
from winnow.selection.outcomes import (
    as_rules_see,
    by_problem,
    counted,
    failed_indices,
    stopping_of,
)
from winnow.selection.rules import Stopping
from winnow.selection.verdicts import verdict_of
from winnow.store import Run


def estimate(stopping: Stopping, right: Sequence[Outcome], wrong: Sequence[Outcome]) -> float:
    """From all of a problem's samples up to its stopping point, each kind in the order drawn."""
    if not right or not wrong:
        return float(bool(right))
    # For each number of wrong samples: the orders that reach it without stopping, and those of
    # them that began with a correct sample.
    orders, began_right = [1] + [0] * len(wrong), [0] * (len(wrong) + 1)
    for taken in range(len(right) + 1):
        rules = stopping.rules(right[:taken])
        if taken == 1:
            began_right[0] = 1
        for at in range(len(wrong) + 1):
            if at:
                for rule in rules:
                    rule.add(wrong[at - 1])
                orders[at] += orders[at - 1]
                began_right[at] += began_right[at - 1]
            is_between = 0 < taken + at < len(right) + len(wrong)
            if orders[at] and is_between and not any(rule.needed() for rule in rules):
                orders[at] = began_right[at] = 0
    return began_right[-1] / orders[-1] if orders[-1] else len(right) / (len(right) + len(wrong))


@dataclass(frozen=True)
class Estimates:
    """By a candidate's row: its problem's pass rate, and its part in the weight of that rate."""

    rates: NDArray[np.float64]
    weights: NDArray[np.float64]


def estimates_of(run: Run) -> Estimates | str:
    """Of a run that stopped early. Where each could only be 0 or 1, the reason instead."""
    stopping, decider = stopping_of(run.manifest), run.manifest.job.get("scorer")
    config, rules = stopping.config, stopping.rules()
    if config.until_correct == 1 and len(rules) == 1:
        return "stopped each problem at its first good solution"
    # A problem weighs as many samples as it is sure to draw, whatever their results.
    fewest = min(config.n, max((rule.needed() or 1 for rule in rules), default=config.n))
    table, size = counted(run), len(run.view("candidates"))
    seen = as_rules_see(run, decider)
    seen = seen.filter(np.isin(np.asarray(seen["row"]), np.asarray(table["row"])))
    failed, found = failed_indices(run, "sample"), Estimates(np.zeros(size), np.zeros(size))
    for (position, outcomes), (_, shown) in zip(by_problem(table), by_problem(seen), strict=True):
        lanes: tuple[list[Outcome], list[Outcome]] = [], []
        for outcome, as_shown in zip(outcomes, shown, strict=True):
            if as_shown.verdict is None and outcome.verdict and outcome.decided_by != "majority":
                as_shown = replace(as_shown, verdict=verdict_of(outcome.check, graded=True))
            lanes[outcome.verdict != "correct"].append(as_shown)
        drawn = len(outcomes) + len(failed.get(position, ()))
        if config.token_budget and drawn < config.n and not _is_met(stopping, shown):
            return "shared out a token budget by results, so only each first sample is unbiased"
        if rows := [one.row for one in outcomes if one.measured]:
            # A sample whose check failed is left out, and does not count as wrong.
            found.rates[rows] = min(1, estimate(stopping, *lanes) * len(outcomes) / len(rows))
            found.weights[rows] = fewest / len(rows)
    if fewest == 1 < config.n and np.isin(found.rates, (0, 1)).all():
        return "has a rule that one sample can meet"
    return found


def _is_met(stopping: Stopping, outcomes: Sequence[Outcome]) -> bool:
    rules = stopping.rules(outcomes)
    return bool(rules) and not any(rule.needed() for rule in rules)
