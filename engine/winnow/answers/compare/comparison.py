"""Whether two parsed answers are the same answer."""

import time
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TypeVar

from winnow.answers.compare.names import (
    by_name,
    names_fit,
    same_name,
    unnumbered,
    with_arguments_of,
)
from winnow.answers.compare.wording import nouns_differ
from winnow.answers.limits import Budget, TooLarge
from winnow.answers.parse import expressions as ex
from winnow.answers.parse.expressions import Expr, Operation
from winnow.answers.parse.numeric import dwarfs, real_value, same
from winnow.answers.parse.regions import REALS, as_region
from winnow.answers.parse.relations import restates
from winnow.answers.parse.units import units_agree
from winnow.answers.parse.values import (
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
    as_point,
    coordinates,
)
from winnow.config.checking import CheckConfig

_HALF_DAY = 12 * 3600
_FLOAT_DIGITS = (15, 16, 17)

T = TypeVar("T")


class Comparison:
    """One reference against one answer. TooLarge means that it could not be decided in time."""

    def __init__(self, config: CheckConfig, deadline: float) -> None:
        self.config, self._deadline = config, deadline
        self._budget = Budget(30_000)

    def equal(self, reference: Value, answer: Value) -> bool:
        if reference == answer:
            return True
        self._budget.spend(1)
        match reference, answer:
            case Forms(_, working), Forms(_, other) if working and other and working != other:
                return False  # 2 + 3 = 5 and 10 / 2 = 5 are different statements
            case Forms((*_, Scalar() as ours)), Forms((*_, Scalar() as theirs)) if _clash(
                ours, theirs
            ):
                return False
            case Forms(_, working), Named(expr=ex.E | ex.IMAGINARY) if working:
                return False  # e ≈ 3.14 is not π ≈ 3.14
            case YesNo(yes, ""), YesNo():
                return yes == answer.yes
            case Forms(forms), _:
                return any(self.equal(form, answer) for form in forms)
            case _, Forms(forms):
                return any(self.equal(reference, form) for form in forms)
            case Ratio(_, int(clock)), Ratio():  # 2:10 may be a time, so 1:5 will not do
                return clock == answer.clock
            case Ratio(), Ratio(_, int(clock)) if clock % 3600 < 600:  # 3:04 is no ratio
                return False
            case Scalar(), Scalar():
                return self._quantities(reference, answer)
            case Option(), Option():
                contents = reference.value and answer.value and (reference.value, answer.value)
                return reference.letter == answer.letter and (not contents or self.equal(*contents))
            case (Option(_, value), _) if value is not None:
                return self.equal(value, answer)
            case (_, Option(_, value)) if value is not None:
                return self.equal(reference, value)
            case (Region(), _) | (_, Region()):
                return self._regions(reference, answer)
            case (Listed(), _) | (_, Listed()):
                return self._lists(reference, answer)
            case (Named() | Relation(), _) | (_, Named() | Relation()):
                return self._statements(reference, answer)
            case (Bracketed() | Matrix(), Bracketed() | Matrix()):
                return self._arrays(reference, answer)
        return self._either_way(reference, answer) or self._either_way(answer, reference)

    def same(self, first: Expr, second: Expr) -> bool:
        if first == second:
            return True
        tolerance = self.config.tolerance
        if isinstance(first, Fraction) and isinstance(second, Fraction):
            return bool(tolerance) and abs(first - second) <= Fraction(tolerance) * abs(first)
        if time.monotonic() > self._deadline:
            raise TooLarge
        try:
            return same(first, second, tolerance, self._budget)
        except TooLarge:
            if dwarfs(first, second) or dwarfs(second, first):
                return False
            raise

    def _quantities(self, reference: Scalar, answer: Scalar) -> bool:
        config, units = self.config, (reference.unit, answer.unit)
        has_label = (reference.label or answer.label) and config.units != "ignored"
        if has_label and nouns_differ(reference, answer):
            return False
        if units in (("%", None), (None, "%")):
            return self._percentage(reference, answer)
        if reference.unit and answer.unit:
            agree = config.units == "ignored" or units_agree(reference.unit, answer.unit)
        else:
            agree = not (reference.unit and config.units == "required")
        is_printed = _is_float_of(answer, reference) or _is_float_of(reference, answer)
        return agree and (is_printed or self.same(reference.expr, answer.expr))

    def _percentage(self, reference: Scalar, answer: Scalar) -> bool:
        rule = self.config.percent
        percent, bare = (reference, answer) if reference.unit else (answer, reference)
        fraction = ex.multiply((percent.expr, Fraction(1, 100)), self._budget)
        if rule != "number" and self.same(fraction, bare.expr):
            return True
        # A bare reference of 0.25 is a proportion, so 0.25% is a hundred times too small.
        proportion = bare is reference and isinstance(bare.expr, Fraction) and abs(bare.expr) < 1
        if rule == "fraction" or (rule == "either" and proportion):
            return False
        return self.same(reference.expr, answer.expr)

    def _either_way(self, first: Value, second: Value) -> bool:
        match first, second:
            case Numeral(digits), Scalar(Fraction() as number):
                is_decimal = digits.lstrip("-").replace(".", "").isdecimal()
                return is_decimal and Fraction(digits) == number
            case Clock(seconds), Ratio(_, int(clock)):
                has_half_days = 0 < clock // 3600 <= 12
                return clock == seconds or (has_half_days and not (clock - seconds) % _HALF_DAY)
            case Clock(seconds), Scalar(Fraction() as hour, None):
                return not seconds % 3600 and hour * 3600 == (seconds % _HALF_DAY or _HALF_DAY)
            case Ratio(terms), Ratio(others) if len(terms) == len(others):
                return any(terms) and any(others) and self._in_proportion(terms, others)
            case Ratio((top, bottom), clock), Scalar(quotient, None) if bottom != 1:
                if clock is not None and getattr(quotient, "denominator", 1) != bottom:
                    return False
                return self._in_proportion((top, bottom), (quotient, ex.ONE))
            case Option(letter), Scalar(str(name), None):
                return name == letter or (letter <= "E" and name == letter.lower())
        return False

    def _in_proportion(self, first: Sequence[Expr], second: Sequence[Expr]) -> bool:
        return all(
            self.same(*(ex.multiply(pair, self._budget) for pair in crossed))
            for i in range(len(first))
            for j in range(i)
            for crossed in [((first[i], second[j]), (first[j], second[i]))]
        )

    def _regions(self, reference: Value, answer: Value) -> bool:
        first, second = (
            REALS if value == Option("R") else as_region(value, self._budget)
            for value in (reference, answer)
        )
        if first is None or second is None:
            return False
        if first.variable and second.variable and first.variable != second.variable:
            return False
        return matched(
            first.intervals,
            second.intervals,
            lambda a, b: (
                (a.low_closed, a.high_closed) == (b.low_closed, b.high_closed)
                and self.same(a.low, b.low)
                and self.same(a.high, b.high)
            ),
        )

    def _lists(self, reference: Value, answer: Value) -> bool:
        if isinstance(reference, Listed) and isinstance(answer, Listed):
            return self._two_lists(reference, answer)
        match reference, answer:
            case Named(_, Listed() | Bracketed() as values), Listed():
                return names_fit(reference, answer) and self.equal(values, answer)
            case Listed(), Named(_, Listed() | Bracketed() as values):
                return names_fit(answer, reference) and self.equal(reference, values)
        if isinstance(reference, Listed):
            loose = reference.is_set or reference.either
            if isinstance(answer, Bracketed):
                if point := as_point(reference.items):
                    return self.equal(point, answer)
                # Two numbers in brackets may be an interval, unless something shows otherwise.
                are_parts = reference.ordered or answer.names or answer.items[2:]
                if are_parts and answer.brackets in ("()", "[]") and not loose:
                    return self._in_order(reference.items, answer.items)
            if not loose and len(reference.items) > 1:  # "2, 2" has two parts
                return _letters_run_together(reference, answer)
            return all(self.equal(item, answer) for item in reference.items)
        assert isinstance(answer, Listed)
        if isinstance(reference, Bracketed | Matrix) and not (answer.is_set or answer.either):
            point = as_point(answer.items)
            bare = not any(isinstance(item, Named) for item in answer.items)
            if (point or bare) and self.equal(reference, point or Bracketed(answer.items)):
                return True
        if len(coordinates(answer.items)) > 1:
            return False
        hits = [item for item in answer.items if self.equal(reference, item)]
        return _letters_run_together(answer, reference) or all(
            item in hits or any(restates(hit, item) or restates(item, hit) for hit in hits)
            for item in answer.items
        )

    def _two_lists(self, reference: Listed, answer: Listed) -> bool:
        first, second = reference.items, answer.items
        if answer.either and not reference.either and isinstance(first[0], Option):
            return False
        if coordinates(first) and (answer.is_set or answer.either != reference.either):
            return False
        if (named := by_name(first)) and (others := by_name(second)).keys() == named.keys():
            return all(self.equal(named[name], others[name]) for name in named)
        if reference.is_set or answer.is_set:
            if _holds_sets(reference) != _holds_sets(answer):
                return False
            return all(any(self.equal(a, b) for b in second) for a in first) and all(
                any(self.equal(a, b) for a in first) for b in second
            )
        both_named = coordinates(reference.items) and coordinates(answer.items)
        ordered = self.config.ordered_lists or (reference.ordered and not answer.either)
        if (ordered or coordinates(reference.items)) and not both_named:
            return self._in_order(first, second)
        return matched(unnumbered(first), unnumbered(second), self.equal)

    def _in_order(self, first: Sequence[Value], second: Sequence[Value]) -> bool:
        return len(first) == len(second) and all(map(self.equal, first, second))

    def _arrays(self, reference: Bracketed | Matrix, answer: Bracketed | Matrix) -> bool:
        if isinstance(reference, Bracketed) and isinstance(answer, Bracketed):
            if reference.names and answer.names and reference.names != answer.names:
                theirs = dict(zip(answer.names, answer.items, strict=True))
                same_keys = theirs.keys() == set(reference.names)
                return same_keys and self._in_order(
                    reference.items, [theirs[n] for n in reference.names]
                )
            brackets = {reference.brackets, answer.brackets}
            pair = len(reference.items) == 2 and not _nested(reference)
            if pair and len(brackets) > 1 and brackets != {"()", "<>"}:
                return self._regions(reference, answer)
            return self._in_order(reference.items, answer.items)
        if isinstance(reference, Matrix) and isinstance(answer, Matrix):
            return self.equal(as_rows(reference), as_rows(answer))
        if isinstance(answer, Matrix):
            return self._arrays(answer, reference)
        assert isinstance(reference, Matrix)
        if _nested(answer):
            rows = [row.items for row in answer.items if isinstance(row, Bracketed)]
            return self.equal(as_rows(reference), Bracketed(tuple(map(Bracketed, rows)), "[]"))
        cells = [Scalar(cell) for row in reference.rows for cell in row]
        is_vector = len(cells) in (len(reference.rows), len(reference.rows[0]))
        is_tuple = answer.brackets not in ("(]", "[)")
        return is_vector and is_tuple and self._in_order(cells, answer.items)

    def _statements(self, reference: Value, answer: Value) -> bool:
        if isinstance(reference, Named) and isinstance(answer, Named):
            if same_name(reference, answer):
                return self.equal(reference.value, answer.value)
            if renamed := with_arguments_of(reference, answer):
                return self.equal(reference.value, renamed)
        elif isinstance(reference, Named) and not isinstance(answer, Relation):
            return self.equal(reference.value, answer)
        elif isinstance(answer, Named) and not isinstance(reference, Relation):
            return self.equal(reference, answer.value)
        first, second = as_relation(reference), as_relation(answer)
        if first is None or second is None or first.signs != second.signs:
            return False
        if len(first.sides) > 2:
            return all(map(self.same, first.sides, second.sides))
        solved = isinstance(reference, Named) and not ex.variables(first.sides[1])
        if solved and not isinstance(answer, Named) and second.sides[1] != 0:
            return False  # 2x = 18 is x = 9 not yet solved
        return self.multiples(first, second)

    def multiples(self, first: Relation, second: Relation) -> bool:
        """f = 0 and g = 0 are one equation if f(p) g(q) = f(q) g(p) at any two points."""
        f, g = (
            ex.add((left, ex.multiply((ex.MINUS_ONE, right), self._budget)), self._budget)
            for left, right in (first.sides, second.sides)
        )
        if not ex.variables(f) or self.same(f, ex.ZERO) or self.same(g, ex.ZERO):
            return False
        other = {name: name + "*" for name in ex.variables(f) | ex.variables(g)}
        if not self.same(
            Operation("*", (f, ex.renamed(g, other))), Operation("*", (g, ex.renamed(f, other)))
        ):
            return False
        return first.signs[0] in ("=", "!=") or (real_value(Operation("*", (f, g))) or 0) > 0


def _clash(first: Scalar, second: Scalar) -> bool:
    """Whether two decimals of one length differ, so that they cannot round one value."""
    alike = len(str(first.digits)) == len(str(second.digits))
    return bool(first.digits and second.digits) and alike and first.digits != second.digits


def _is_float_of(printed: Scalar, exact: Scalar) -> bool:
    """Whether one is the other as a program prints it, to the full precision of a double."""
    if len(str(printed.digits)) not in _FLOAT_DIGITS or exact.digits or ex.variables(exact.expr):
        return False
    real, shown = real_value(exact.expr), real_value(printed.expr)
    if real is None or shown is None or real.denominator == 1:
        return False
    return abs(real - shown) * min(2 * printed.digits, 2**53) <= abs(shown)


def matched(first: Sequence[T], second: Sequence[T], equal: Callable[[T, T], bool]) -> bool:
    """Whether the items pair off, in any order."""
    if len(first) != len(second):
        return False
    left, wanted = list(second), []
    for item in first:  # identical items first: it is cheap, and they cannot be mispaired
        left.remove(item) if item in left else wanted.append(item)
    for item in wanted:
        found = next((i for i, other in enumerate(left) if equal(item, other)), None)
        if found is None:
            return False
        del left[found]
    return True


def _holds_sets(listed: Listed) -> bool:
    return any(isinstance(item, Listed) and item.is_set for item in listed.items)


def _letters_run_together(listed: Listed, other: Value) -> bool:
    letters = sorted(item.letter if isinstance(item, Option) else "?" for item in listed.items)
    return other == Text("".join(letters).lower())


def as_relation(value: Value) -> Relation | None:
    if isinstance(value, Named) and value.expr is not None and isinstance(value.value, Scalar):
        return Relation((value.expr, value.value.expr), ("=",))
    return value if isinstance(value, Relation) else None


def _nested(array: Bracketed) -> bool:
    return all(isinstance(item, Bracketed) for item in array.items)


def as_rows(matrix: Matrix) -> Bracketed:
    return Bracketed(tuple(Bracketed(tuple(map(Scalar, row))) for row in matrix.rows), "[]")
