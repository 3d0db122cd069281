"""Expression trees. Building one folds its rational parts exactly and puts terms in one order."""

import math
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from winnow.answers.limits import Budget

_MOST_BITS = 70_000  # a larger number stays a formula


class Operation(NamedTuple):
    op: str  # "+", "*", "^", "!", a function's name, or a constant's
    args: tuple["Expr", ...] = ()


Expr: TypeAlias = Fraction | str | Operation  # a str is a variable

ZERO, ONE, MINUS_ONE, HALF = Fraction(0), Fraction(1), Fraction(-1), Fraction(1, 2)
PI, E, IMAGINARY, INFINITY = Operation("pi"), Operation("e"), Operation("i"), Operation("infty")
MINUS_INFINITY = Operation("*", (MINUS_ONE, INFINITY))


def bits(number: Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def add(terms: Iterable[Expr], budget: Budget) -> Expr:
    return _gather("+", ZERO, terms, budget)


def multiply(factors: Iterable[Expr], budget: Budget) -> Expr:
    return _gather("*", ONE, factors, budget)


def _gather(op: str, neutral: Fraction, args: Iterable[Expr], budget: Budget) -> Expr:
    number = neutral
    rest: list[Expr] = []
    for arg in args:
        for part in arg.args if isinstance(arg, Operation) and arg.op == op else (arg,):
            if not isinstance(part, Fraction):
                rest.append(part)
            elif number is neutral:
                number = part
            else:
                _pay(bits(number) + bits(part), budget)
                number = number + part if op == "+" else number * part
    if not rest:
        return number
    budget.spend(len(rest) // 8)
    rest.sort(key=hash)  # any order will do that is the same throughout one process
    if number != neutral:
        rest.insert(0, number)
    return rest[0] if len(rest) == 1 else Operation(op, tuple(rest))


def power(base: Expr, exponent: Expr, budget: Budget) -> Expr:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and (base or exponent > 0):
        root = base if exponent.denominator == 1 else _root(base, exponent.denominator)
        if root is not None and (size := (bits(root) - 1) * abs(exponent.numerator)) <= _MOST_BITS:
            _pay(size + bits(exponent), budget)
            return root**exponent.numerator
        if root is not None and root.denominator == 1 and bits(root) <= 52:
            budget.spend(bits(root))
            for degree in range(bits(root), 1, -1):  # so that 4^n and 2^(2n) are one tree
                if least := _root(root, degree):
                    return Operation("^", (least, Fraction(exponent.numerator * degree)))
    if base == 1 and "infty" not in operators(exponent):
        return ONE
    return base if exponent == 1 else Operation("^", (base, exponent))


def _root(number: Fraction, degree: int) -> Fraction | None:
    if number < 0 or degree > 64 or bits(number) > (4096 if degree == 2 else 52):
        return None
    top, bottom = (
        math.isqrt(n) if degree == 2 else round(n ** (1 / degree))
        for n in number.as_integer_ratio()
    )
    return root if (root := Fraction(top, bottom)) ** degree == number else None


def call(op: str, args: tuple[Expr, ...], budget: Budget) -> Expr:
    first, last = args[0], args[-1]
    if isinstance(first, Fraction) and isinstance(last, Fraction):
        if op == "abs":
            return abs(first)
        if op in ("floor", "ceil"):
            return Fraction(math.floor(first) if op == "floor" else math.ceil(first))
        whole = first.denominator == last.denominator == 1 and first >= 0 and last >= 0
        if whole and op in ("!", "!!", "binom") and (size := int(last) * bits(first)) <= _MOST_BITS:
            _pay(2 * size, budget)
            n = int(first)
            if op == "binom":
                return Fraction(math.comb(n, int(last)))
            return Fraction(math.factorial(n) if op == "!" else math.prod(range(n, 0, -2)))
    return Operation(op, args)


def _pay(size: int, budget: Budget) -> None:
    budget.spend(1 + (size // 3000) ** 2)  # a gcd takes quadratic time


def walk(expr: Expr) -> Iterator[Expr]:
    stack = [expr]
    while stack:
        yield (node := stack.pop())
        if isinstance(node, Operation):
            stack += node.args


def variables(expr: Expr) -> set[str]:
    return {node for node in walk(expr) if isinstance(node, str)}


def operators(*exprs: Expr) -> set[str]:
    return {node.op for expr in exprs for node in walk(expr) if isinstance(node, Operation)}


def renamed(expr: Expr, names: Mapping[str, str]) -> Expr:
    if isinstance(expr, Operation):
        return Operation(expr.op, tuple(renamed(arg, names) for arg in expr.args))
    return names.get(expr, expr) if isinstance(expr, str) else expr
