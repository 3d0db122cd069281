"""Whether two values that did not compare equal surely differ.

A difference is sure only between kinds that the rules understand side by side. Any other pair,
including one that nobody thought of, gets a reason for doubt.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction

from winnow.answers.compare.comparison import Comparison, as_relation, as_rows, matched
from winnow.answers.compare.names import with_arguments_of
from winnow.answers.compare.wording import nouns_differ
from winnow.answers.limits import TooLarge
from winnow.answers.parse import expressions as ex
from winnow.answers.parse.atoms import CLOSED_WORDS
from winnow.answers.parse.expressions import Expr, Operation
from winnow.answers.parse.numeric import Undefined, approximate, real_value
from winnow.answers.parse.units import units_agree
from winnow.answers.parse.values import (
    BRANCH,
    Bracketed,
    Clock,
    Forms,
    Listed,
    Matrix,
    Named,
    Numeral,
    Option,
    Ratio,
    Region,
    Relation,
    Scalar,
    Text,
    Value,
    YesNo,
)

UNREAD_ANSWER = "the answer did not parse"
UNREAD_REFERENCE = "the reference did not parse"
ROUNDED_REFERENCE = "the answer rounds to the reference"
ROUNDED_ANSWER = "the reference rounds to the answer"
OTHER_UNIT = "it may be the same amount in another unit"
OTHER_NAME = "the same value under another name"
OTHER_VARIABLES = "the variables differ"
OTHER_WORDS = "the same values, but the words with them differ"
OTHER_ORDER = "the same values in another order"
OTHER_FORM = "the two are in forms that the rules cannot compare"
NO_OPTIONS = "a letter against a value, and no options in the problem"

_NO_NUMBER = ("undefined", "does not exist", "none", "null", "impossible", "indeterminate")
_CONVERSIONS = {10, 100, 1000, 10**4, 10**6, 10**9, 7, 12, 24, 60, 3600}
_COUNTING_SYMBOL = re.compile(r"[CAP]_\d+")  # C_5^2 may be 10
_SAME_SIZE = 10**80  # one part in this; the last digits depend on the order of the factors
_CALCULATOR_DIGITS = 8  # a decimal this long is meant as the exact value


class Doubts:
    """`rounds` and `percent` say that the problem asks for a rounded result, or a percentage."""

    def __init__(self, comparison: Comparison, rounds: bool, percent: bool) -> None:
        self._comparison, self._rounds, self._percent = comparison, rounds, percent

    def about(self, reference: Value, answer: Value) -> str | None:
        """Why the two may be the same answer after all, or None if they differ."""
        match reference, answer:
            case Forms(forms), _:
                return self._loosely(forms[-1], answer)
            case _, Forms(forms):
                return self._loosely(reference, forms[0]) or self._loosely(reference, forms[-1])
            case Scalar(), Scalar():
                return self._scalars(reference, answer)
            case YesNo(yes), YesNo():
                return OTHER_FORM if yes == answer.yes else None
            case _ if (ours := letters(reference)) and (theirs := letters(answer)):
                return OTHER_FORM if ours == theirs else None
            case (Text(), _) | (_, Text()):
                return _words(reference, answer)
            case (Option(), _) | (_, Option()):
                return NO_OPTIONS
            case (Listed(), _) | (_, Listed()):
                return self._lists(_unnamed(reference, Listed), _unnamed(answer, Listed))
            case (Relation(), _) | (_, Relation()):
                return self._relations(as_relation(reference), as_relation(answer))
            case Named(), Named():
                return self._named(reference, answer)
            case (Named(expr=Operation() as left), Scalar(other)) | (
                Scalar(other),
                Named(expr=Operation() as left),
            ) if ex.variables(left) & ex.variables(other) and not _functions(left):
                return OTHER_FORM  # r sin t = 2, solved for r
            case (Named(), _) | (_, Named()):
                return self._loosely(_unnamed(reference), _unnamed(answer))
            case Matrix(), Matrix() if len(reference.rows) == len(answer.rows):
                return self.about(as_rows(reference), as_rows(answer))
        return self._by_numbers(reference, answer)

    def _loosely(self, reference: Value, answer: Value) -> str | None:
        """For parts of values: equal parts are no reason to call the wholes different."""
        is_equal = self._comparison.equal(reference, answer)
        return OTHER_FORM if is_equal else self.about(reference, answer)

    def _named(self, reference: Named, answer: Named) -> str | None:
        if reference.name == answer.name:
            return self.about(reference.value, answer.value)
        if renamed := with_arguments_of(reference, answer):
            return self.about(reference.value, renamed)
        if self._comparison.equal(reference.value, answer.value):
            axes = {reference.name, answer.name} <= set("xyz")
            return None if axes else OTHER_NAME
        if is_formula(reference.value) or is_formula(answer.value):
            return self._relations(as_relation(reference), as_relation(answer))
        return self.about(reference.value, answer.value)

    def _scalars(self, reference: Scalar, answer: Scalar) -> str | None:
        ours, theirs = ex.variables(reference.expr), ex.variables(answer.expr)
        if ours and theirs:
            return self._formulas(reference.expr, answer.expr)
        first, second = real_value(reference.expr), real_value(answer.expr)
        if first is None or second is None:
            return None
        if ours or theirs:  # letters after the right number may be a unit
            factor, number = (reference.expr, second) if ours else (answer.expr, first)
            scaled = isinstance(factor, Operation) and factor.op == "*" and factor.args[0] == number
            counts = any(map(_COUNTING_SYMBOL.fullmatch, ours or theirs))
            return OTHER_VARIABLES if scaled or counts or isinstance(factor, str) else None
        units = (reference.unit, answer.unit)
        if first == second:
            return OTHER_WORDS if nouns_differ(reference, answer) else None
        if reference.unit and answer.unit and not units_agree(reference.unit, answer.unit):
            return OTHER_UNIT
        if None in units and self._converts(first, second, reference.unit or answer.unit):
            return OTHER_UNIT
        if None in units and "%" in units:
            scaled_answer = second * 100 if reference.unit else second / 100
            if doubt := self._rounding(reference, first, answer, scaled_answer):
                return doubt
        return self._rounding(reference, first, answer, second)

    def _converts(self, first: Fraction, second: Fraction, unit: str | None) -> bool:
        """Whether one number may be the other in another unit, which at most one of them names."""
        if not first or not second or unit == "%":
            return False
        ratio = max(first / second, second / first)
        if abs(ratio * Fraction(math.pi) - 180) < Fraction(1, 10):  # degrees and radians
            return True
        if unit is None:
            return ratio == 100 and self._percent
        return ratio in _CONVERSIONS or (ratio == -1 and unit.endswith(("loss", "decrease")))

    def _rounding(
        self, reference: Scalar, first: Fraction, answer: Scalar, second: Fraction
    ) -> str | None:
        if _rounds_to(second, first, reference.digits):
            return ROUNDED_REFERENCE
        if abs(first - second) * 2 <= 1:
            # A large whole number may be a rounded one, the sooner if the other is irrational.
            large = abs(first) >= (100 if isinstance(answer.expr, Fraction) else 10)
            if first.denominator == 1 and (large or self._rounds):
                return ROUNDED_REFERENCE
            if second.denominator == 1 and large and reference.digits:
                return ROUNDED_ANSWER
        digits = answer.digits or (abs(int(second)) if second.denominator == 1 else 0)
        long = len(str(answer.digits)) >= _CALCULATOR_DIGITS
        may_round = long or (answer.digits and reference.digits) or self._rounds
        return ROUNDED_ANSWER if may_round and _rounds_to(first, second, digits) else None

    def _formulas(self, first: Expr, second: Expr) -> str | None:
        names = ex.variables(first)
        if names != ex.variables(second) or _functions(first) != _functions(second):
            return OTHER_VARIABLES
        if names & {"C", "c"} and len(names) > 1:  # two antiderivatives may differ by a constant
            gap = Operation("+", (first, Operation("*", (ex.MINUS_ONE, second))))
            elsewhere = ex.renamed(gap, {name: name + "*" for name in names})
            if self._comparison.same(gap, elsewhere) or "abs" in ex.operators(first, second):
                return OTHER_FORM
        # Variables are tried at real values, but these may be meant as integers or as positive.
        if any(map(_is_for_integers, [*ex.walk(first), *ex.walk(second)])):
            return OTHER_FORM
        ours, theirs = real_value(first), real_value(second)
        if ours is None or theirs is None:
            return None
        denominators = (getattr(part, "denominator", 1) for part in ex.walk(first))
        is_rounded = any(one > 10 and 10**4 % one == 0 for one in denominators)  # 0.33 x
        is_near = abs(ours - theirs) * (100 if is_rounded else _SAME_SIZE) <= abs(ours)
        return OTHER_FORM if is_near else None

    def _relations(self, first: Relation | None, second: Relation | None) -> str | None:
        """Polynomial relations differ unless one is a multiple of the other; others may not."""
        if first is None or second is None:
            return OTHER_FORM
        ours, theirs = (Operation("+", one.sides) for one in (first, second))
        if ex.variables(ours) != ex.variables(theirs):
            return OTHER_VARIABLES
        if not all(map(_is_polynomial, [*ex.walk(ours), *ex.walk(theirs)])):
            return OTHER_FORM
        if len(first.sides) > 2 or len(second.sides) > 2:
            reordered = first.signs == second.signs and set(first.sides) == set(second.sides)
            return None if reordered else OTHER_FORM
        unsolved = first.signs == second.signs and self._comparison.multiples(first, second)
        return OTHER_FORM if unsolved else None

    def _lists(self, reference: Value, answer: Value) -> str | None:
        ours, theirs = _items(reference), _items(answer)
        if any(getattr(item, "brackets", "") == BRANCH for item in (*ours, *theirs)):
            return OTHER_FORM
        if isinstance(reference, Bracketed | Region) or isinstance(answer, Bracketed | Region):
            return self._by_numbers(reference, answer)
        if len(ours) != len(theirs) and not (_are_plain(ours) and _are_plain(theirs)):
            return OTHER_FORM  # the items may be remarks, or steps
        if matched(ours, theirs, self._comparison.equal):
            return None if self._comparison.config.ordered_lists else OTHER_ORDER
        for some, others in ((ours, theirs), (theirs, ours)):
            if not all(any(self._loosely(one, other) for other in others) for one in some):
                return None
        return OTHER_FORM

    def _by_numbers(self, reference: Value, answer: Value) -> str | None:
        """Tuples, intervals, ratios and so on differ if they are made of different numbers."""
        match reference, answer:
            case Bracketed(ours), Bracketed(theirs) if len(ours) == len(theirs):
                if all(map(self._comparison.equal, ours, theirs)):
                    renamed = set(reference.names) != set(answer.names)
                    return OTHER_NAME if renamed else None  # or else open against closed
                doubts = list(map(self._loosely, ours, theirs))
                return doubts[0] if all(doubts) else None
            case Clock(), Clock():
                return None
        first, second = _numbers(reference), _numbers(answer)
        if first is None or second is None:
            return OTHER_FORM
        if isinstance(reference, Ratio) or isinstance(answer, Ratio):
            in_proportion = [x * second[0] for x in first] == [y * first[0] for y in second]
            return OTHER_FORM if in_proportion or type(reference) is not type(answer) else None
        if isinstance(reference, Region | Bracketed) and isinstance(answer, Region | Bracketed):
            names = {getattr(one, "variable", None) for one in (reference, answer)} - {None}
            return OTHER_VARIABLES if len(names) > 1 else None
        if not first or not second:  # "no solution" may be a count of 0
            return OTHER_FORM if {*first, *second} <= {0} else None
        if isinstance(reference, Region) != isinstance(answer, Region):  # 1 < n < 4 may be 2, 3
            listed = isinstance(reference, Listed) or isinstance(answer, Listed)
            return OTHER_FORM if listed or set(first) & set(second) else None
        return OTHER_FORM if set(first) == set(second) else None


def _words(reference: Value, answer: Value) -> str | None:
    """Text differs from text only within a closed set of words, such as even and odd."""
    ours, theirs = (one.text if isinstance(one, Text) else None for one in (reference, answer))
    if any(ours in words and theirs in words for words in CLOSED_WORDS):
        return None
    for text, other in ((ours, answer), (theirs, reference)):
        if text in _NO_NUMBER and any(_numbers(other) or ()):
            return None
    return UNREAD_REFERENCE if theirs is None else UNREAD_ANSWER


def letters(value: Value | None) -> set[str]:
    """The options that B, BD or "B, D" picks."""
    if isinstance(value, Text):
        letters = set(value.text.upper())
        return letters if letters <= set("ABCDE") and len(letters) == len(value.text) else set()
    items = _items(value) if value else ()
    picked = [item.letter for item in items if isinstance(item, Option)]
    return set(picked) if len(picked) == len(items) else set()


def is_formula(value: Value | None) -> bool:
    return value is not None and _numbers(value) is None and not letters(value)


def _items(value: Value) -> tuple[Value, ...]:
    return value.items if isinstance(value, Listed) else (value,)


def _are_plain(items: Sequence[Value]) -> bool:
    """Whether they are numbers of one name and unit."""
    names = {item.name.partition("_")[0] for item in items if isinstance(item, Named)}
    units = {getattr(_unnamed(item), "unit", None) for item in items} - {None}
    return len(names) <= 1 and len(units) <= 1 and not any(map(is_formula, items))


def _unnamed(value: Value, kind: type = object) -> Value:
    return value.value if isinstance(value, Named) and isinstance(value.value, kind) else value


def _numbers(value: Value) -> list[Fraction] | None:
    """The finite numbers that a value is made of, or None if it holds anything else."""
    match value:
        case Scalar(expr):
            exprs: Sequence[Expr] = [expr]
        case Ratio(terms):
            exprs = terms
        case Matrix(rows):
            exprs = [cell for row in rows for cell in row]
        case Region(intervals):
            exprs = [end for one in intervals for end in (one.low, one.high)]
        case Named(_, inner) | Forms((*_, inner)):
            return _numbers(inner)
        case Listed(items) | Bracketed(items):
            parts = [_numbers(item) for item in items]
            return None if None in parts else [x for part in parts for x in part or ()]
        case Numeral(digits, base):
            with suppress(ValueError):
                return [Fraction(int(digits, base))]
            return None
        case _:
            return None
    if any(map(ex.variables, exprs)):
        return None
    numbers = []
    for expr in exprs:
        with suppress(Undefined, TooLarge):
            numbers.append(sum(approximate(expr), ex.ZERO))
    return numbers


def _rounds_to(exact: Fraction, shown: Fraction, digits: int) -> bool:
    """Whether `shown`, written with these digits, is `exact` rounded or cut short."""
    if not digits or exact * shown <= 0:
        return False
    last_places = (abs(exact) - abs(shown)) * digits / abs(shown)
    return -Fraction(1, 2) <= last_places < 1


def _functions(expr: Expr) -> set[str]:
    return {op for op in ex.operators(expr) if op.startswith("apply ")}


def _is_for_integers(node: Expr) -> bool:
    if not isinstance(node, Operation) or not ex.variables(node):
        return False
    return node.op in ("floor", "ceil") or (node.op == "^" and node.args[0] == -1)


def _is_polynomial(node: Expr) -> bool:
    if not isinstance(node, Operation) or not ex.variables(node) or node.op in ("+", "*"):
        return True
    power = node.args[-1]
    return node.op == "^" and isinstance(power, Fraction) and power.denominator == 1 and power > 0
