"""Sets of real numbers: intervals, inequalities, and their unions and intersections."""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from winnow.answers.limits import Budget, Unreadable
from winnow.answers.parse import expressions as ex
from winnow.answers.parse.expressions import INFINITY, MINUS_INFINITY, Expr, Operation
from winnow.answers.parse.numeric import Undefined, approximate, same
from winnow.answers.parse.values import Bracketed, Interval, Listed, Named, Region, Scalar, Value

REALS = Region((Interval(MINUS_INFINITY, INFINITY, False, False),))
EMPTY = Region(())


def as_region(value: Value, budget: Budget) -> Region | None:
    """The value as a set of reals, if it can be read as one."""
    if isinstance(value, Region):
        return value
    if isinstance(value, Named):
        if not isinstance(value.value, Scalar):
            return as_region(value.value, budget)
        point = value.value.expr
        return Region((Interval(point, point, True, True),), value.expr)
    if not isinstance(value, Bracketed | Listed):
        return None
    items = [item.value if isinstance(item, Named) else item for item in value.items]
    ends = [item.expr for item in items if isinstance(item, Scalar)]
    if len(ends) != len(value.items):
        return None
    if isinstance(value, Listed):
        return _merged([Interval(x, x, True, True) for x in ends], budget) if value.is_set else None
    if len(ends) != 2 or value.brackets == "<>" or (_order(ends[0], ends[1], budget) or 0) > 0:
        return None
    return Region(
        (_interval(ends[0], ends[1], value.brackets[0] == "[", value.brackets[1] == "]"),)
    )


def _interval(low: Expr, high: Expr, low_closed: bool, high_closed: bool) -> Interval:
    return Interval(
        low, high, low_closed and low != MINUS_INFINITY, high_closed and high != INFINITY
    )


def solved(sides: Sequence[Expr], signs: Sequence[str], budget: Budget) -> Region | None:
    """The region of x < 3, 1 <= x < 3 or x != 3. An inequality still to be solved has none."""
    free = [i for i, side in enumerate(sides) if ex.variables(side)]
    if len(free) != 1 or len(sides) > 3 or (len(sides) == 3 and free != [1]) or "=" in signs:
        return None
    at, variable = free[0], sides[free[0]]
    if isinstance(variable, Operation) and not variable.op.startswith("apply "):
        return None
    if "!=" in signs:
        point = Region((Interval(sides[1 - at], sides[1 - at], True, True),), variable)
        return complement(point, budget) if len(signs) == 1 else None
    low, low_closed = (sides[at - 1], signs[at - 1] == "<=") if at else (MINUS_INFINITY, False)
    high, high_closed = (sides[at + 1], signs[at] == "<=") if signs[at:] else (INFINITY, False)
    if (_order(low, high, budget) or 0) > 0:
        return None
    return Region((_interval(low, high, low_closed, high_closed),), variable)


def union(regions: Sequence[Region], budget: Budget) -> Region:
    names = {region.variable for region in regions} - {None}
    if len(names) > 1:
        raise Unreadable
    merged = _merged((one for region in regions for one in region.intervals), budget)
    return Region(merged.intervals, names.pop() if names else None)


def intersection(regions: Sequence[Region], budget: Budget) -> Region:
    return complement(union([complement(region, budget) for region in regions], budget), budget)


def complement(region: Region, budget: Budget) -> Region:
    gaps: list[Interval] = []
    low: Expr = MINUS_INFINITY
    closed = False
    for one in region.intervals:
        if _order(one.low, one.high, budget) is None:
            raise Unreadable
        if one.low != MINUS_INFINITY:
            gaps.append(Interval(low, one.low, closed, not one.low_closed))
        low, closed = one.high, not one.high_closed
    if low != INFINITY:
        gaps.append(Interval(low, INFINITY, closed, False))
    return Region(tuple(gaps), region.variable)


def _merged(intervals: Iterable[Interval], budget: Budget) -> Region:
    pending = list(intervals)
    if any(_position(end) is None for one in pending for end in (one.low, one.high)):
        return Region(tuple(pending))
    pending.sort(key=lambda one: (_position(one.low), not one.low_closed))
    merged = pending[:1]
    for one in pending[1:]:
        last = merged[-1]
        gap = _order(one.low, last.high, budget) or 0
        if gap > 0 or (gap == 0 and not (one.low_closed or last.high_closed)):
            merged.append(one)
            continue
        reach = _order(one.high, last.high, budget) or 0
        if reach > 0 or (reach == 0 and one.high_closed):
            merged[-1] = Interval(last.low, one.high, last.low_closed, one.high_closed)
    return Region(tuple(merged))


def _position(end: Expr) -> Fraction | float | None:
    if isinstance(end, Fraction):
        return end
    if end in (INFINITY, MINUS_INFINITY):
        return float("inf" if end == INFINITY else "-inf")
    try:  # not `real_value`: an end that is too large to order must leave the answer undecided
        real, imaginary = approximate(end)
    except Undefined:
        return None
    return None if imaginary or ex.variables(end) else real


def _order(first: Expr, second: Expr, budget: Budget) -> int | None:
    """-1, 0 or 1, or None if either is not a real number."""
    a, b = _position(first), _position(second)
    if a is None or b is None:
        return None
    rational = isinstance(first, Fraction) and isinstance(second, Fraction)
    if first == second or (not rational and same(first, second, 0, budget)):
        return 0
    return -1 if a < b else 1
