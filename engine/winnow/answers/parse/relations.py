"""Answers with =, ≈, <, ≠ or ∈ in them: a named value, an equation, or a set of numbers."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

from winnow.answers.limits import Budget, Unreadable
from winnow.answers.parse import expressions as ex
from winnow.answers.parse import regions
from winnow.answers.parse.atoms import read_quantity
from winnow.answers.parse.expressions import Expr, Operation
from winnow.answers.parse.formula import read_formula
from winnow.answers.parse.numeric import Undefined, approximate, same
from winnow.answers.parse.tokens import TRIGONOMETRIC, Tokens, spelled, split
from winnow.answers.parse.values import (
    Bracketed,
    Forms,
    Named,
    Option,
    Region,
    Relation,
    Scalar,
    Text,
    Value,
    as_point,
)

RELATIONS = ("=", "approx", "<", ">", "<=", ">=", "!=", "in")
_TURNED = {">": "<", ">=": "<="}
# A left side that starts like this names a quantity, though it does not parse.
_OPERATORS = ("lim", "sum", "prod", "int", "det", "max", "min", "gcd", "lcm", "Pr", "mathbb")
_EXACT = 10**40  # values that agree to one part in this are the same
_LITERAL = re.compile(r"[-$]*[\d.]+[%°]?")

ReadItem = Callable[[Tokens], Value]


def read_relation(tokens: Tokens, read_item: ReadItem, budget: Budget) -> Value:
    # The word "in" is an inch or a preposition; only the sign is membership.
    tokens = [t._replace(text="inch") if t[:2] == ("word", "in") else t for t in tokens]
    parts, signs = split(tokens, RELATIONS)
    if not all(parts):
        raise Unreadable
    if signs == ["in"]:
        return _member(read_formula(parts[0], budget), read_item(parts[1]), budget)
    if set(signs) <= {"=", "approx"}:
        return _equality(parts, read_item, budget)
    sides = [read_quantity(part, budget).expr for part in parts]
    if set(signs) <= set(_TURNED):
        sides, signs = sides[::-1], [_TURNED[sign] for sign in reversed(signs)]
    if not set(signs) <= {"<", "<=", "!=", "="}:
        raise Unreadable
    return regions.solved(sides, signs, budget) or Relation(tuple(sides), tuple(signs))


def _member(variable: Expr, value: Value, budget: Budget) -> Value:
    if not ex.variables(variable):
        raise Unreadable  # 2 ∈ {1, 2} says something of 2, and is no set
    if getattr(value, "is_set", False):
        if not isinstance(variable, str):
            raise Unreadable  # x^2 ∈ {1, 4} is not yet solved
        return Named(variable, value, variable)
    if (region := regions.as_region(value, budget)) is None:
        raise Unreadable
    if isinstance(variable, Operation) and not variable.op.startswith("apply "):
        raise Unreadable
    return Region(region.intervals, variable)


def _equality(parts: Sequence[Tokens], read_item: ReadItem, budget: Budget) -> Value:
    left = _side(parts[0], read_item)
    if is_constant(left):
        last = _side(parts[-1], read_item)
        if len(parts) == 2 and isinstance(last, Scalar) and ex.variables(last.expr):
            return _equality(parts[::-1], read_item, budget)  # 9 = x
        return _chain(parts, read_item)
    if len(parts) == 3 and all(len(part) == 1 and part[0].kind == "letters" for part in parts[:2]):
        raise Unreadable  # x = y = 2 gives two values
    value = _chain(parts[1:], read_item)
    if isinstance(value, Forms) and len(value.forms) == len(parts) - 1:
        value = Forms(value.forms)  # x = 6/2 = 3 answers with x, and its steps are all true
    name = spelled(parts[0], "")
    if isinstance(left, Bracketed) and isinstance(value, Bracketed):  # (y, x) = (2, 1)
        names = [spelled(part, "") for part in split(parts[0][0].items, ",")[0]]
        named = tuple(Named(*pair) for pair in zip(names, value.items, strict=False))
        if len(names) == len(value.items):
            return as_point(named, value.brackets) or replace(value, names=tuple(names))
    if name.startswith("fracddx"):
        return Named(name, value)
    try:
        expr = read_formula(parts[0], budget)
    except Unreadable:
        if isinstance(left, Text) and not _is_label(parts[0]):
            raise
        return Named(name, value)
    if isinstance(value, Option) and not value.value:  # the R of r = R
        value = Scalar(value.letter)
    right = value.expr if isinstance(value, Scalar) else None
    circular = isinstance(expr, str) and right is not None and expr in ex.variables(right)
    if right is None or (_is_name(expr) and not circular):
        return Named(name, value, expr)
    if name != spelled(parts[-1], "") and ex.variables(right) and same(expr, right, 0, budget):
        return value  # a simplification, not an equation
    return Relation((expr, right), ("=",))


def _side(tokens: Tokens, read_item: ReadItem) -> Value:
    try:
        return read_item(tokens)
    except Unreadable:
        return Text(spelled(tokens))


def is_constant(value: Value | None) -> bool:
    value = value.forms[-1] if isinstance(value, Forms) else value
    if not isinstance(value, Scalar) or value.expr in (ex.E, ex.IMAGINARY):
        return False
    unknown = any(op.startswith("apply ") for op in ex.operators(value.expr))
    return not unknown and not ex.variables(value.expr)


def _is_label(tokens: Tokens) -> bool:
    if tokens[0].text in _OPERATORS or all(t.kind == "word" or t.text in "'_" for t in tokens):
        return True
    if any(token.text in ("cup", "cap", "setminus") for token in tokens):
        return all(token.kind in ("letters", "sign") for token in tokens)
    named = tokens[0].kind in ("word", "letters") and tokens[-1].text in ("()", "[]")
    return named and not any(token.text in ("+", "-") for token in tokens)


def _is_name(expr: Expr) -> bool:
    """x, f(2), a + b and sin θ name what was asked for. 3x - y = 4 is an equation."""
    if isinstance(expr, str) or expr in (ex.E, ex.IMAGINARY):
        return True
    if not isinstance(expr, Operation):
        return False
    if expr.op not in ("+", "*", "^"):
        asked = expr.op in TRIGONOMETRIC or "x" not in ex.variables(expr)
        return expr.op.startswith("apply ") or (asked and isinstance(expr.args[0], str))
    if ex.variables(expr) == {"d", "x", "y"}:  # dy/dx
        return True
    plain = all(node == -1 for node in ex.walk(expr) if isinstance(node, Fraction))
    constant_term = expr.op == "+" and isinstance(expr.args[0], Fraction)
    return plain and not constant_term and "x" not in ex.variables(expr)


def _chain(parts: Sequence[Tokens], read_item: ReadItem) -> Value:
    """The end of a chain of equals, and the steps before it that it truly restates."""
    chain = [_side(part, read_item) for part in parts[:-1]] + [read_item(parts[-1])]
    if any(_contradict(*pair) for pair in pairwise(chain)):
        raise Unreadable  # 9/40 = 1/8 is worth neither side
    for part, step in zip(parts[:-1], chain, strict=False):
        prose = {"word", "letters"} <= {token.kind for token in part} or " . " in spelled(part)
        if isinstance(step, Text) and prose:
            raise Unreadable  # the "1 when x" of y = 1 when x = 2
    kept = [chain[-1]]
    for earlier in reversed(chain[:-1]):
        if not restates(earlier, kept[0]):
            break
        kept.insert(0, earlier)
    steps = [re.sub(r"[(){}]", "", spelled(part, "")) for part in parts[:-1]]
    working = "=".join(step for step in steps if not _LITERAL.fullmatch(step))
    return Forms(tuple(kept), working) if kept[1:] or working else kept[0]


def _contradict(first: Value, second: Value) -> bool:
    """Whether two like quantities differ by more than the rounding of the second."""
    if not (isinstance(first, Scalar) and isinstance(second, Scalar)):
        return False
    converted = first.unit and second.unit and first.unit != second.unit
    if converted or ex.variables(first.expr) != ex.variables(second.expr):
        return False
    with suppress(Undefined):
        (exact, imaginary), (shown, other) = approximate(first.expr), approximate(second.expr)
        gap = abs(exact - shown) + abs(imaginary - other)
        is_far = gap * (2 * second.digits or _EXACT) > abs(shown) + abs(other)
        return is_far and not restates(first, second)
    return False


def restates(exact: Value, later: Value) -> bool:
    """Whether `later` is the same number, perhaps rounded to decimals or as a percentage."""
    if not (isinstance(exact, Scalar) and isinstance(later, Scalar)):
        return False
    if not (is_constant(exact) and is_constant(later)):
        return False
    try:
        (a, imaginary), (b, other) = approximate(exact.expr), approximate(later.expr)
    except Undefined:
        return False
    if (exact.unit == "%") != (later.unit == "%"):
        a = a * 100 if later.unit == "%" else a / 100
    slack = abs(a) / _EXACT
    if isinstance(later.expr, Fraction):
        places = next((n for n in range(30) if 10**n % b.denominator == 0), 0)
        # 2.5 does not restate 2.45, which is a decimal too: that would be two tries.
        decimal = isinstance(exact.expr, Fraction) and 10**6 % exact.expr.denominator == 0
        if places and (not decimal or places > 1):
            slack = Fraction(1, 10**places) * Fraction(99, 100)
    return abs(a - b) <= slack and abs(imaginary - other) <= abs(other) / _EXACT
