"""When the names before two values, as in x = 3 and x_1 = 3, name the same thing."""

import re
from collections.abc import Sequence

from winnow.answers.parse import expressions as ex
from winnow.answers.parse.expressions import Operation
from winnow.answers.parse.values import Listed, Named, Scalar, Value

_ARGUMENTS = ("x", "y", "z", "t", "n", "m", "k")  # of a function, even a constant one
_ROOTS = ("x", "y", "z", "r", "t", "k", "m", "lambda", "theta")


def by_name(items: Sequence[Value]) -> dict[str, Value]:
    """The values, if each has a name of its own."""
    named = {item.name: item.value for item in unnumbered(items) if isinstance(item, Named)}
    return named if len(named) == len(items) else {}


def unnumbered(items: Sequence[Value]) -> Sequence[Value]:
    """The roots x_1 and x_2 may come in any order, so both are x."""
    named = [item for item in items if isinstance(item, Named)]
    if not named or len(named) < len(items):
        return items
    stem = named[0].name.partition("_")[0]
    numbered = {f"{stem}_{n}" for n in range(1, len(items) + 1)} == {one.name for one in named}
    return [Named(stem, one.value, stem) for one in named] if numbered and stem in _ROOTS else items


def names_fit(whole: Named, listed: Listed) -> bool:
    """x = ±1 is x = 1, x = -1. A point's own name says nothing of its coordinates."""
    named = [item for item in listed.items if isinstance(item, Named)]
    return not isinstance(whole.value, Listed) or all(same_name(whole, item) for item in named)


def same_name(first: Named, second: Named) -> bool:
    """Whether both can name one thing: x and x_1, y and f(x), or "Area" and A. Not T_5 and T_8."""
    if first.name == second.name or (first.expr is not None and first.expr == second.expr):
        return True
    short, long = sorted((first.name, second.name), key=len)
    if re.fullmatch(rf"{re.escape(short)}_\{{?[\d,]+\}}?", long) or (short, long) == ("y", "f(x)"):
        return True
    return any(
        one.expr is None and one.name.isalpha() and isinstance(other.expr, str)
        for one, other in ((first, second), (second, first))
    )


def with_arguments_of(reference: Named, answer: Named) -> Scalar | None:
    """The answer's formula with the reference's arguments: f(t) = 4t for f(x) = 4x."""
    ours, theirs, value = reference.expr, answer.expr, answer.value
    if not (
        isinstance(ours, Operation) and isinstance(theirs, Operation) and isinstance(value, Scalar)
    ):
        return None
    names = {
        old: new
        for old, new in zip(theirs.args, ours.args, strict=False)
        if isinstance(old, str) and isinstance(new, str)
    }
    # P(A) and f(a) are values at one point, unless the formula depends on the argument.
    free = ex.variables(value.expr).union(_ARGUMENTS)
    if any(old != new and old not in free for old, new in names.items()):
        return None
    captured = set(names.values()) & (ex.variables(value.expr) - names.keys())
    if not ours.op.startswith("apply ") or ex.renamed(theirs, names) != ours or captured:
        return None
    return Scalar(ex.renamed(value.expr, names), value.unit)
