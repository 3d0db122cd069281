"""The two questions that a report answers in a sentence, each by differences paired by problem."""

from collections.abc import Iterable

import numpy as np

from winnow.phrases import plural
from winnow.reports.accuracy import PASS, VOTE, Measured, summarise
from winnow.reports.figures import Comparison, Finding, Method, Point
from winnow.reports.statistics import Ints

_FEWEST_PROBLEMS = 20  # a bootstrap over fewer is too sure of itself
_ROUNDING = 1e-9


def against_the_vote(scorer: str, measured: Measured, saw_reference: bool) -> Finding | None:
    gains = summarise(
        {
            (method, n): values - measured.accuracy[VOTE, n]
            for (method, n), values in measured.accuracy.items()
            if method.scorer == scorer and (VOTE, n) in measured.accuracy and n and n > 1
        }
    )
    if not gains:
        return None
    if saw_reference:
        sentence = (
            f"{scorer} was shown the reference, which a vote is not, so the two cannot be "
            "compared. For a fair test, score again with --hide-reference."
        )
        return Finding(scorer, sentence, None, [])
    last = [gain for gain in gains if gain.n == max(_sizes(gains))]
    problems = plural(last[0].problems, "problem")
    starts = {gain.method: _ahead_from(gain.method, gains) for gain in last if _ahead(gain)}
    if last[0].problems < _FEWEST_PROBLEMS:
        answer = f"{problems} cannot show whether {scorer} beats a plain vote"
    elif starts and last[0].method.rule == "select":
        answer = f"{scorer} beats a plain vote"
    elif starts:
        ways = [f"from N={n} by {_name(method)}" for method, n in starts.items()]
        if len(ways) > 1 and len(set(starts.values())) == 1:
            ways = [f"from N={min(starts.values())}"]
        answer = f"{scorer} beats a plain vote {' and '.join(ways)}"
    elif all(_behind(gain) for gain in last):
        answer = f"{scorer} does worse than a plain vote at N={last[0].n}"
    elif ahead := _sizes(filter(_ahead, gains)):
        where = ", ".join(map(str, ahead))
        answer = f"{scorer} beats a plain vote at N={where}, but not clearly at N={last[0].n}"
    else:
        scope = f" at any N up to {last[0].n}" if len(gains) > len(last) else ""
        answer = f"{scorer} does not clearly beat a plain vote{scope}"
    evidence = " and ".join(f"{_name(gain.method)} {_in_points(gain)}" for gain in last)
    sentence = f"{answer}: at N={last[0].n}, over {problems}, {evidence}."
    return Finding(scorer, sentence, min(starts.values(), default=None), gains)


def compare(
    names: tuple[str, str], measured: tuple[Measured, Measured], rows: tuple[Ints, Ints]
) -> Comparison:
    """The second run less the first. `rows` are the positions of the problems that both hold."""
    (baseline, run), (old, new) = names, measured
    differences = summarise(
        {
            key: values[rows[1]] - old.accuracy[key][rows[0]]
            for key, values in new.accuracy.items()
            if key in old.accuracy
        }
    )
    if not differences:
        cause = "no figure at the same N" if len(rows[0]) else "no problem"
        sentence = f"{run} and {baseline} have {cause} in common."
        return Comparison(run, baseline, sentence, [], len(rows[0]))
    votes = [one for one in differences if one.method == VOTE]
    firsts = [one for one in differences if (one.method, one.n) == (PASS, 1)]
    lead = (firsts or votes or differences)[0]
    if lead.problems < _FEWEST_PROBLEMS:
        relation = "has too few problems to be compared with"
    elif _ahead(lead) or _behind(lead):
        relation = "is better than" if _ahead(lead) else "is worse than"
    else:
        relation = "cannot be told apart from"
    what = "pass@1" if firsts else f"its {lead.method.label} as run"
    sentence = (
        f"{run} {relation} {baseline}: over {plural(lead.problems, 'problem')} in common, "
        f"{what} {_in_points(lead)}."
    )
    return Comparison(run, baseline, sentence, differences, len(rows[0]))


def _ahead(gain: Point) -> bool:
    return gain.problems >= _FEWEST_PROBLEMS and gain.accuracy.low > _ROUNDING


def _behind(gain: Point) -> bool:
    return gain.accuracy.high < -_ROUNDING


def _ahead_from(method: Method, gains: list[Point]) -> int:
    """The least N from which the method stays ahead."""
    own = [gain for gain in gains if gain.method == method]
    level = max(_sizes(gain for gain in own if not _ahead(gain)), default=0)
    return min(n for n in _sizes(own) if n > level)


def _sizes(points: Iterable[Point]) -> list[int]:
    return sorted({point.n for point in points if point.n})


def _name(method: Method) -> str:
    return {"best_of_n": "best-of-N", "select": "its pick"}.get(method.rule, "the weighted vote")


def _in_points(gain: Point) -> str:
    interval = gain.accuracy
    value, low, high = (
        np.round(100 * np.array([interval.value, interval.low, interval.high]), 1) + 0
    )
    size = (
        f"is {abs(value):.1f} points {'ahead' if value > 0 else 'behind'}" if value else "is level"
    )
    return f"{size} (95% interval {low:+.1f} to {high:+.1f})"
