"""Evaluates expressions that are not rational, with as many digits as their own sizes call for.

The precision is three times the span between the largest and smallest magnitude met on the way,
so a difference of 10^-500 is seen when an expression holds anything that small.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any
from zlib import crc32

import mpmath

from winnow.answers.limits import Budget, TooLarge
from winnow.answers.parse import expressions as ex
from winnow.answers.parse.expressions import Expr, Operation

_LEAST_BITS, _MOST_BITS = 320, 8192
_LARGEST_BITS = 4000  # of a value that can be approximated
# (scale, sign) of the points at which variables are tried; a sign of 0 varies with the variable.
_SMOOTH_POINTS = ((1.0, 1), (0.3, -1))
_PIECEWISE_POINTS = (
    *_SMOOTH_POINTS, (0.3, 1), (4, 1), (4, -1), (150, 1), (150, -1), *[(2, 0)] * 6,
    (1e5, 1), (1e5, -1),
)  # fmt: skip
_local = threading.local()  # an mpmath context holds its precision, so threads cannot share one

Number = Any  # mpmath's mpf or mpc


class Undefined(Exception):
    """A division by zero, or arithmetic on infinity."""


class _Evaluation:
    def __init__(self, precision: int, point: int, budget: Budget, log_base: int | None) -> None:
        if not hasattr(_local, "context"):
            _local.context = mpmath.MPContext()
        self.mp = _local.context
        self.mp.prec = self.precision = precision
        self._point, self._budget, self._log_base = point, budget, log_base
        self._noise = 2 * precision // 3  # what is this many bits below its sources is zero
        self._highest = self._lowest = 0
        self.lost = 0  # bits of accuracy that cancellation and large arguments have cost
        self.left_reals = False  # a real argument gave a complex value, as in the root of -1

    @property
    def bits_needed(self) -> int:
        return 192 + 3 * (self._highest - self._lowest)

    def value(self, expr: Expr) -> Number:
        self._budget.spend(1 + (self.precision // 700) ** 2)
        mp = self.mp
        if isinstance(expr, Fraction):
            self._highest = max(self._highest, ex.bits(expr))
            return mp.mpf(expr.numerator) / expr.denominator
        if isinstance(expr, str):
            scale, sign = _PIECEWISE_POINTS[self._point]
            seed = crc32(f"{expr}{self._point}{expr}".encode(errors="replace")) ** 2 % 999_983
            return (sign or seed % 2 * 2 - 1) * scale * mp.sqrt(1.1 + seed / 400_009)
        args = [self.value(arg) for arg in expr.args]
        try:
            result = self._apply(expr, args)
        except (ZeroDivisionError, ValueError, TypeError):
            raise Undefined from None
        if not mp.isfinite(result):
            raise Undefined
        if isinstance(result, mp.mpc):
            real, imag = (self._denoised(part, [result]) for part in (result.real, result.imag))
            result = mp.mpc(real, imag) if imag else real
            self.left_reals |= bool(imag and args and not any(arg.imag for arg in args))
        if result:
            size = mp.mag(result)
            self._highest, self._lowest = max(self._highest, size), min(self._lowest, size)
        return result

    def _apply(self, expr: Operation, args: list[Number]) -> Number:
        mp, op = self.mp, expr.op
        if op == "+":
            return self._denoised(mp.fsum(args), args, cancels=True)
        if op == "*":
            return mp.fprod(args)
        if op == "^":
            return self._power(args[0], args[1], expr.args[1])
        if not args:
            return {"pi": +mp.pi, "e": +mp.e, "i": mp.j, "infty": mp.inf}[op]
        self._budget.spend(5 + 8 * (self.precision // 700) ** 2)
        x = args[0]
        if op in ("ln", "log"):
            natural = self._denoised(mp.ln(x), [mp.one], cancels=True)
            return natural / mp.ln(self._log_base) if op == "log" and self._log_base else natural
        if op == "abs":
            return abs(x)
        if max(map(mp.mag, args)) > 64:
            raise TooLarge
        self.lost += max(0, mp.mag(x))
        if op.startswith("apply "):  # any function will do that obeys no identity
            seed = crc32(op.encode(errors="replace")) % 9973
            return mp.fsum(mp.cbrt(abs(a + seed + n) + mp.euler) for n, a in enumerate(args)) - 9
        if op in ("floor", "ceil"):
            if ex.variables(expr) and not x.imag:
                # Steps agree at most points by chance. A wave of period 1 stands in for the
                # fractional part, so that only what holds for any such function is equal.
                sign = 1 if op == "floor" else -1
                return x - sign / (3 + mp.sin(2 * mp.pi * sign * x + 1))
            nearest = mp.nint(x)
            return getattr(mp, op)(x) if self._denoised(x - nearest, [x]) else nearest
        if op in ("!", "!!", "binom"):
            if self.precision > 1024:  # the gamma function's tables would take seconds
                raise TooLarge
            self._budget.spend(100)
            return {"!": mp.factorial, "!!": mp.fac2, "binom": mp.binomial}[op](*args)
        if op in ("tan", "cot", "sec", "csc"):
            sin, cos = (self._denoised(f(x), [x], cancels=True) for f in (mp.sin, mp.cos))
            return {"tan": sin, "cot": cos}.get(op, 1) / (cos if op in ("tan", "sec") else sin)
        if op.endswith("h") and not op.startswith("a"):  # tanh(1000) is not quite 1
            self._highest = max(self._highest, int(2 * abs(x)))
        return self._denoised(getattr(mp, op)(x), [x], cancels=True)

    def _power(self, base: Number, exponent: Number, written: Expr) -> Number:
        mp = self.mp
        if base and exponent:
            growth = mp.mag(exponent) + abs(mp.mag(base)).bit_length()
            if growth > 64:
                raise TooLarge
            self.lost += max(0, growth)
        self._budget.spend(5 + 8 * (self.precision // 700) ** 2)
        if isinstance(written, Fraction) and written.denominator % 2 and not base.imag and base < 0:
            return (-1) ** (written.numerator % 2) * mp.power(-base, exponent)  # the real root
        return mp.power(base, exponent)

    def _denoised(self, result: Number, sources: Sequence[Number], cancels: bool = False) -> Number:
        if not any(sources):
            return result
        drop = max(map(self.mp.mag, sources)) - self.mp.mag(result) if result else self.precision
        if cancels:
            self.lost += max(0, drop)
        return result if drop <= self._noise else self.mp.zero

    def close(self, first: Number, second: Number, tolerance: float) -> bool:
        gap = self._denoised(first - second, [first, second])
        return bool(abs(gap) <= tolerance * abs(first))


def same(first: Expr, second: Expr, tolerance: float, budget: Budget) -> bool:
    """Whether the two have one value wherever both are defined. May raise TooLarge."""
    # A bare log is natural to some and decimal to others.
    bases = (None, 10) if "log" in ex.operators(first, second) else (None,)
    # Most wrong answers are settled by the values that their keys have already cached.
    if not (tolerance or bases[1:] or ex.variables(first) or ex.variables(second)):
        with suppress(TooLarge, Undefined):
            budget.spend(20)
            (a, b), (c, d) = approximate(first), approximate(second)
            if (abs(a - c) + abs(b - d)) * 10**20 > abs(a) + abs(b):
                return False
    return any(_same(first, second, tolerance, budget, base) for base in bases)


def _same(first: Expr, second: Expr, tolerance: float, budget: Budget, base: int | None) -> bool:
    ops = ex.operators(first, second)
    points = 1
    if ex.variables(first) or ex.variables(second):
        points = len(_PIECEWISE_POINTS if _piecewise(first, second) else _SMOOTH_POINTS)
        points = 1 if ops & {"!", "!!", "binom"} else points
    real: list[bool] = []
    unreal: list[bool] = []
    for point in range(points):
        try:
            agree, outside = _agree_at(first, second, point, tolerance, budget, base)
        except Undefined:
            continue
        except TooLarge:
            if point == 0:
                raise
            continue
        if (not outside and not agree) or (outside == 1 and not agree and "abs" in ops):
            return False  # ln|x| is not ln x
        (unreal if outside else real).append(agree)
    return bool(real) or (bool(unreal) and all(unreal))


def _piecewise(*exprs: Expr) -> bool:
    calls = [node for expr in exprs for node in ex.walk(expr) if isinstance(node, Operation)]
    return any(
        (node.op.startswith("a") or node.op in ("floor", "ceil", "ln", "log"))
        or (node.op == "^" and getattr(node.args[1], "denominator", 1) != 1)
        for node in calls
        if ex.variables(node)
    )


def _agree_at(
    first: Expr, second: Expr, point: int, tolerance: float, budget: Budget, base: int | None
) -> tuple[bool, int]:
    """Whether they agree at the point, and how many of the two left the real numbers there."""
    precision = _LEAST_BITS
    while True:
        run = _Evaluation(precision, point, budget, base)
        a = run.value(first)
        outside, run.left_reals = int(run.left_reals), False
        b = run.value(second)
        outside += run.left_reals
        if run.bits_needed <= precision:
            return run.close(a, b, tolerance), outside
        if run.lost < 128 and not run.close(a, b, max(tolerance, 1e-20)):
            return False, outside
        if run.bits_needed > _MOST_BITS:
            raise TooLarge
        precision = run.bits_needed + 32


@lru_cache(maxsize=4096)
def approximate(expr: Expr) -> tuple[Fraction, Fraction]:
    """The real and imaginary parts, to 50 digits, with each variable at a fixed positive value."""
    if isinstance(expr, Fraction) and ex.bits(expr) < _LARGEST_BITS:
        return expr, ex.ZERO
    budget, precision = Budget(3000), _LEAST_BITS
    while True:
        run = _Evaluation(precision, 0, budget, None)
        value = run.value(expr)
        if run.lost < 128 or run.bits_needed <= precision:
            break
        if (precision := run.bits_needed + 32) > _MOST_BITS:
            raise TooLarge
    if any(part and abs(run.mp.mag(part)) > _LARGEST_BITS for part in (value.real, value.imag)):
        raise TooLarge
    real, imag = (Fraction(*mpmath.libmp.to_rational(p._mpf_)) for p in (value.real, value.imag))
    return real, imag


def real_value(expr: Expr) -> Fraction | None:
    """The value to 50 digits, if it is real and finite."""
    with suppress(Undefined, TooLarge):
        real, imaginary = approximate(expr)
        return None if imaginary else real
    return None


def dwarfs(first: Expr, second: Expr) -> bool:
    """Whether `first` is a tower or factorial too large to evaluate, and `second` is ordinary."""
    # If every number in it is 1 or at least 2, nothing in a sum, a product or a power cancels.
    parts = [part for part in ex.walk(first) if part != 1]
    if not all(p.op in "+*^!" if isinstance(p, Operation) else _is_at_least(p, 2) for p in parts):
        return False
    heights = (p.args[-1] for p in parts if isinstance(p, Operation) and p.op in "^!")
    return any(_is_at_least(one, 5000) for one in heights) and real_value(second) is not None


def _is_at_least(expr: Expr, bound: int) -> bool:
    return isinstance(expr, Fraction) and expr >= bound
