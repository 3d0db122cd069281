"""Whether two values that did not compare equal surely differ.

A difference is sure only between kinds that the rules understand side by side. Any other pair,
including one that nobody thought of, gets a reason for doubt.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction

from winnow.answers.compare.comparison import (
    Comparison,
    as_relation,
    as_rows,
    matched,
)
from winnow.answers.compare.names import with_arguments_of
from winnow.answers.limits import TooLarge
from winnow.answers.parse import expressions as ex
from winnow.answers.parse.atoms import CLOSED_WORDS
from winnow.answers.parse.expressions import Expr, Operation
from winnow.answers.parse.numeric import Undefined, approximate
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
OTHER_ORDER = "the same values in another order"
OTHER_FORM = "the two are in forms that the rules cannot compare"
NO_OPTIONS = "a letter against a value, and no options in the problem"

_NO_NUMBER = ("undefined", "does not exist", "none", "null", "impossible", "indeterminate")
_CONVERSIONS = {10, 100, 1000, 10**4, 10**6, 10**9, 7, 12, 24, 60, 3600}
_NEGATIVE_UNITS = ("loss", "decrease")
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
            case (Option(), Option()) | (YesNo(), YesNo()):
                return OTHER_FORM if _lead(reference) == _lead(answer) else None
            case Option(_, value), _ if value is not None:
                return self.about(value, answer)
            case _, Option(_, value) if value is not None:
                return self.about(reference, value)
            case _ if (ours := letters(reference)) and (theirs := letters(answer)):
                return OTHER_ORDER if ours == theirs else None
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
            case (Ratio((top, bottom), None), Scalar()) if answer.digits:
                return self._loosely(Scalar(_quotient(top, bottom)), answer)
            case (Scalar(), Ratio((top, bottom), None)) if reference.digits:
                return self._loosely(reference, Scalar(_quotient(top, bottom)))
            case (Named(), _) | (_, Named()):
                return self._loosely(_unnamed(reference), _unnamed(answer))
            case Matrix(), Matrix() if len(reference.rows) == len(answer.rows):
                return self.about(as_rows(reference), as_rows(answer))
        return self._by_numbers(reference, answer)

    def _loosely(self, reference: Value, answer: Value) -> str | None:
        """For parts of values: equal parts are no reason to call the wholes different."""
        return (
            OTHER_FORM
            if self._comparison.equal(reference, answer)
            else self.about(reference, answer)
        )

    def _named(self, reference: Named, answer: Named) -> str | None:
        if reference.name == answer.name:
            return self.about(reference.value, answer.value)
        if renamed := with_arguments_of(reference, answer):
            return self.about(reference.value, renamed)
        if self._comparison.equal(reference.value, answer.value):
            axes = {reference.name, answer.name} <= set("xyz")
            return None if axes else OTHER_NAME
        if _numbers(reference.value) is None or _numbers(answer.value) is None:
            return self._relations(as_relation(reference), as_relation(answer))
        return self.about(reference.value, answer.value)

    def _scalars(self, reference: Scalar, answer: Scalar) -> str | None:
        ours, theirs = ex.variables(reference.expr), ex.variables(answer.expr)
        if ours and theirs:
            return self._formulas(reference.expr, answer.expr)
        first, second = _size(reference.expr), _size(answer.expr)
        if first is None or second is None:
            return None
        if ours or theirs:  # letters after the right number may be a unit
            factor, number = (reference.expr, second) if ours else (answer.expr, first)
            scaled = isinstance(factor, Operation) and factor.op == "*" and factor.args[0] == number
            counts = any(map(_COUNTING_SYMBOL.fullmatch, ours or theirs))
            return OTHER_VARIABLES if scaled or counts or isinstance(factor, str) else None
        if reference.unit and answer.unit and not units_agree(reference.unit, answer.unit):
            return None if first == second else OTHER_UNIT
        units = (reference.unit, answer.unit)
        if first == second or _converts(first, second, units):
            return None if first == second else OTHER_UNIT
        if (
            self._percent
            and units == (None, None)
            and (first == 100 * second or second == 100 * first)
        ):
            return OTHER_UNIT
        if reference.unit != answer.unit and "%" in units:
            scaled_answer = second * 100 if reference.unit == "%" else second / 100
            if doubt := self._rounding(reference, first, answer, scaled_answer):
                return doubt
        return self._rounding(reference, first, answer, second)

    def _rounding(
        self, reference: Scalar, first: Fraction, answer: Scalar, second: Fraction
    ) -> str | None:
        if first == second:
            return None
        if _rounds_to(second, first, reference.digits):
            return ROUNDED_REFERENCE
        if abs(first - second) * 2 <= 1:
            # A large whole number may be a rounded one, the sooner if the other is irrational.
            large = abs(first) >= (100 if isinstance(answer.expr, Fraction) else 10)
            if first.denominator == 1 and (large or self._rounds):
                return ROUNDED_REFERENCE
            if second.denominator == 1 and (self._rounds or (large and reference.digits)):
                return ROUNDED_ANSWER
        if _rounds_to(first, second, answer.digits):
            long = len(str(answer.digits)) >= _CALCULATOR_DIGITS
            return ROUNDED_ANSWER if long or reference.digits or self._rounds else None
        return None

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
        if ex.operators(first, second) & {"floor", "ceil"} or any(
            map(_alternates, (first, second))
        ):
            return OTHER_FORM
        ours, theirs = _size(first), _size(second)
        if ours is None or theirs is None:
            return None
        return OTHER_FORM if abs(ours - theirs) * _SAME_SIZE <= abs(ours) else None

    def _relations(self, first: Relation | None, second: Relation | None) -> str | None:
        """Polynomial relations differ unless one is a multiple of the other; others may not."""
        if first is None or second is None:
            return OTHER_FORM
        ours, theirs = (Operation("+", one.sides) for one in (first, second))
        if ex.variables(ours) != ex.variables(theirs):
            return OTHER_VARIABLES
        if not (_is_polynomial(ours) and _is_polynomial(theirs)):
            return OTHER_FORM
        if len(first.sides) > 2 or len(second.sides) > 2:
            return (
                None
                if first.signs == second.signs and set(first.sides) == set(second.sides)
                else OTHER_FORM
            )
        unsolved = first.signs == second.signs and self._comparison.multiples(first, second)
        return OTHER_FORM if unsolved else None

    def _lists(self, reference: Value, answer: Value) -> str | None:
        ours, theirs = _items(reference), _items(answer)
        if any(getattr(item, "brackets", "") == BRANCH for item in (*ours, *theirs)):
            return OTHER_FORM
        if not (isinstance(reference, Listed) and isinstance(answer, Listed)):
            one = answer if isinstance(reference, Listed) else reference
            if not isinstance(_unnamed(one), Scalar) and not all(
                type(item) is type(one) for item in (*ours, *theirs)
            ):
                return self._by_numbers(reference, answer)
        if len(ours) == len(theirs):
            if not matched(ours, theirs, lambda a, b: bool(self._loosely(a, b))):
                return None
            same_values = matched(ours, theirs, self._comparison.equal)
            if same_values and self._comparison.config.ordered_lists:
                return None
            return OTHER_ORDER if same_values else OTHER_FORM
        return self._unequal_lists(ours, theirs)

    def _unequal_lists(self, ours: Sequence[Value], theirs: Sequence[Value]) -> str | None:
        """Plain numbers are too many or too few. Other items may be remarks, or steps."""
        for items in (ours, theirs):
            names = {item.name.partition("_")[0] for item in items if isinstance(item, Named)}
            units = {getattr(_unnamed(item), "unit", None) for item in items} - {None}
            if len(names) > 1 or len(units) > 1 or any(_numbers(item) is None for item in items):
                return OTHER_FORM
        short, long = sorted((ours, theirs), key=len)
        return OTHER_FORM if all(any(self._loosely(a, b) for b in short) for a in long) else None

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
            case Numeral(), Numeral() | Scalar():
                return OTHER_FORM if _numbers(reference) == _numbers(answer) else None
        first, second = _numbers(reference), _numbers(answer)
        if first is None or second is None:
            return OTHER_FORM
        if isinstance(reference, Ratio) and isinstance(answer, Ratio):
            in_proportion = [x * second[0] for x in first] == [y * first[0] for y in second]
            return OTHER_FORM if in_proportion else None
        for ratio, terms, other in ((reference, first, second), (answer, second, first)):
            if isinstance(ratio, Ratio) and (
                ratio.clock or [terms[0]] == [x * terms[-1] for x in other]
            ):
                return OTHER_FORM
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


def _lead(value: Value) -> object:
    return value.letter if isinstance(value, Option) else getattr(value, "yes", None)


def letters(value: Value | None) -> set[str]:
    """The options that B, BD or "B, D" picks."""
    if isinstance(value, Text):
        letters = set(value.text.upper())
        return letters if letters <= set("ABCDE") and len(letters) == len(value.text) else set()
    if value is None:
        return set()
    picked = [item.letter for item in _items(value) if isinstance(item, Option)]
    return set(picked) if len(picked) == len(_items(value)) else set()


def is_formula(value: Value | None) -> bool:
    return value is not None and _numbers(value) is None and not letters(value)


def _items(value: Value) -> tuple[Value, ...]:
    return value.items if isinstance(value, Listed) else (value,)


def _unnamed(value: Value, kind: type = object) -> Value:
    return value.value if isinstance(value, Named) and isinstance(value.value, kind) else value


def _size(expr: Expr) -> Fraction | None:
    """The value to 50 digits, if it is real and finite."""
    if isinstance(expr, Fraction):
        return expr
    with suppress(Undefined, TooLarge):
        real, imaginary = approximate(expr)
        return None if imaginary else real
    return None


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
            numbers += [expr] if isinstance(expr, Fraction) else [sum(approximate(expr), ex.ZERO)]
    return numbers


def _rounds_to(exact: Fraction, shown: Fraction, digits: int) -> bool:
    """Whether `shown`, written with these digits, is `exact` rounded or cut short."""
    if not digits or exact * shown <= 0:
        return False
    last_places = (abs(exact) - abs(shown)) * digits / abs(shown)
    return -Fraction(1, 2) <= last_places < 1


def _converts(first: Fraction, second: Fraction, units: tuple[str | None, str | None]) -> bool:
    """Whether one number may be the other in another unit, which at most one of them names."""
    if not first or not second or None not in units:
        return False
    if units == (None, None):  # degrees and radians
        ratio = max(first / second, second / first)
        return abs(ratio * Fraction(math.pi) - 180) < Fraction(1, 10**9)
    if first == -second:
        return any(word in (units[0] or units[1] or "") for word in _NEGATIVE_UNITS)
    if "%" in units:
        return False
    ratio = first / second if units[0] else second / first
    if "°" in units or "rad" in units:
        degrees = ratio if "°" in units else 1 / ratio
        return abs(degrees * Fraction(math.pi) - 180) < Fraction(1, 10)
    return ratio in _CONVERSIONS or 1 / ratio in _CONVERSIONS


def _quotient(top: Expr, bottom: Expr) -> Expr:
    return Operation("*", (top, Operation("^", (bottom, ex.MINUS_ONE))))


def _functions(expr: Expr) -> set[str]:
    return {op for op in ex.operators(expr) if op.startswith("apply ")}


def _alternates(expr: Expr) -> bool:
    return any(
        isinstance(node, Operation) and node.op == "^" and node.args[0] == -1 and ex.variables(node)
        for node in ex.walk(expr)
    )


def _is_polynomial(expr: Expr) -> bool:
    if not isinstance(expr, Operation) or not ex.variables(expr):
        return True
    if expr.op == "^":
        base, power = expr.args
        whole = isinstance(power, Fraction) and power.denominator == 1 and power > 0
        return whole and _is_polynomial(base)
    return expr.op in ("+", "*") and all(map(_is_polynomial, expr.args))
