"""Algebra on expressions too large to evaluate. It can hang, so only a worker imports it."""

import resource
from contextlib import suppress
from fractions import Fraction
from typing import Any

import sympy

from winnow.answers.parse.expressions import Expr

_OPERATORS = {
    "+": sympy.Add, "*": sympy.Mul, "^": sympy.Pow, "!": sympy.factorial, "!!": sympy.factorial2,
    "binom": sympy.binomial, "abs": sympy.Abs, "ceil": sympy.ceiling, "ln": sympy.log,
}  # fmt: skip
_CONSTANTS = {"pi": sympy.pi, "e": sympy.E, "i": sympy.I, "infty": sympy.oo}

with suppress(ValueError, OSError):  # a power tower must fail here, not fill the machine
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


def same(first: Expr, second: Expr) -> bool | None:
    """None if it can show neither that they are equal nor that they differ."""
    difference = _built(first) - _built(second)
    if difference.is_zero is None:
        difference = sympy.factor_terms(difference.replace(lambda e: e.is_Pow, _base_factored))
    verdict = difference.is_zero
    if verdict is None:
        verdict = difference.equals(0)
    return None if verdict is None else bool(verdict)


def _base_factored(power: Any) -> Any:
    return sympy.factor(power.base) ** power.exp


def _built(expr: Expr) -> Any:
    """Made from the tree, never from text: sympy's own parsers evaluate Python."""
    if isinstance(expr, Fraction):
        return sympy.Rational(expr.numerator, expr.denominator)
    if isinstance(expr, str):
        return sympy.Symbol(expr, real=True)
    if not expr.args:
        return _CONSTANTS[expr.op]
    args = map(_built, expr.args)
    if expr.op.startswith("apply "):
        return sympy.Function(expr.op)(*args)
    return (_OPERATORS.get(expr.op) or getattr(sympy, expr.op))(*args)
