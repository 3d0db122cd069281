"""What an answer can be, once parsed."""

from dataclasses import dataclass, field
from typing import TypeAlias

from winnow.answers.parse.expressions import Expr

BRANCH = "if"  # the brackets of a value and its condition, in a piecewise definition


@dataclass(frozen=True, slots=True)
class Scalar:
    expr: Expr
    unit: str | None = None  # also "%" and "°"
    # If it is written as a decimal, which may be rounded, its digits: 250 for 2.50 or 2.50e-3.
    digits: int = field(default=0, compare=False)
    label: str = ""  # the words after it, such as "red balls"


@dataclass(frozen=True, slots=True)
class Numeral:
    digits: str
    base: int


@dataclass(frozen=True, slots=True)
class Clock:
    seconds: int  # since midnight; a time with no am or pm is a Ratio until it meets a Clock


@dataclass(frozen=True, slots=True)
class Ratio:
    terms: tuple[Expr, ...]
    clock: int | None = None  # its seconds, if it may be a time such as 3:45


@dataclass(frozen=True, slots=True)
class Text:
    """Words, or a formula that does not parse. It equals only the same text."""

    text: str


@dataclass(frozen=True, slots=True)
class YesNo:
    yes: bool
    rest: str = ""  # what follows, as in "Yes, it converges"


@dataclass(frozen=True, slots=True)
class Option:
    letter: str
    value: "Value | None" = None  # the option's content, as in "(B) 28"


@dataclass(frozen=True, slots=True)
class Bracketed:
    """A tuple or an interval: (1, 2) is either, until it is compared."""

    items: tuple["Value", ...]
    brackets: str = "()"  # or BRANCH
    names: tuple[str, ...] = ()  # of its items, as in (x, y) = (1, 2)


@dataclass(frozen=True, slots=True)
class Listed:
    items: tuple["Value", ...]
    is_set: bool = False
    either: bool = False  # joined by "or": roots perhaps, but never coordinates
    ordered: bool = False  # the answers to several questions, in turn


@dataclass(frozen=True, slots=True)
class Interval:
    low: Expr
    high: Expr
    low_closed: bool
    high_closed: bool


@dataclass(frozen=True, slots=True)
class Region:
    """A union of intervals: disjoint and in order, if their ends are numbers."""

    intervals: tuple[Interval, ...]
    variable: Expr | None = None


@dataclass(frozen=True, slots=True)
class Matrix:
    rows: tuple[tuple[Expr, ...], ...]


@dataclass(frozen=True, slots=True)
class Relation:
    """A chain such as a < b <= c. Signs are =, !=, < and <=: the others are turned round."""

    sides: tuple[Expr, ...]
    signs: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Named:
    """x = 9, or Area = 9."""

    name: str
    value: "Value"
    expr: Expr | None = None  # the name as a formula, if it is one


@dataclass(frozen=True, slots=True)
class Forms:
    """One value written several ways, the exact one first: 1/3 ≈ 0.33."""

    forms: tuple["Value", ...]
    working: str = ""  # the text of the steps before the last: the 6 * 7 of 6 * 7 = 42


Value: TypeAlias = (
    Scalar | Numeral | Clock | Ratio | Text | Option | Bracketed | Listed | Region | Matrix
) | (Relation | Named | Forms | YesNo)


def as_point(items: tuple[Value, ...], brackets: str = "()") -> Bracketed | None:
    """The point that "y = 2, x = 1" gives. Roots such as x_1 and x_2 give none."""
    named = [item for item in items if isinstance(item, Named)]
    names = {item.name.split("_")[0] for item in named}
    if not names or len(names) != len(items):
        return None
    if any(names <= set(family) for family in ("xyz", "abcde", "pqr", "mn", "hk", "uv", "ABCDE")):
        named.sort(key=lambda item: item.name)
    return Bracketed(tuple(one.value for one in named), brackets, tuple(one.name for one in named))


def coordinates(items: tuple[Value, ...]) -> tuple[Value, ...]:
    return point.items if (point := as_point(items)) else ()
