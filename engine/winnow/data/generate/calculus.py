"""Calculus."""

from collections.abc import Sequence
from fractions import Fraction
from random import Random

from winnow.data.generate.base import (
    Worked,
    between,
    factor,
    fraction,
    nonzero,
    nonzeros,
    polynomial,
    product,
    size,
    times,
    value_at,
)


def _derived(coefficients: Sequence[int]) -> list[int]:
    return [c * (len(coefficients) - 1 - i) for i, c in enumerate(coefficients[:-1])]


def derivative(random: Random, level: int) -> Worked:
    f = nonzeros(random, size(level), level + 2)
    terms = [[c] + [0] * (len(f) - 1 - i) for i, c in enumerate(f)]
    steps = [f"The derivative of ${polynomial(t)}$ is ${polynomial(_derived(t))}$." for t in terms]
    return Worked(f"Differentiate ${polynomial(f)}$.", steps, polynomial(_derived(f)))


def quotient_rule(random: Random, level: int) -> Worked:
    x, v = nonzero(random, level + 2), [0]
    u = nonzeros(random, size(level), 2 + level // 2)
    while not value_at(v, x):
        v = nonzeros(random, size(level), 2 + level // 3)
    top, bottom = value_at(u, x), value_at(v, x)
    d_top, d_bottom = value_at(_derived(u), x), value_at(_derived(v), x)
    answer = fraction(Fraction(d_top * bottom - top * d_bottom, bottom**2))
    steps = [
        f"At ${x}$ the numerator is ${top}$, with derivative ${d_top}$.",
        f"The denominator is ${bottom}$, with derivative ${d_bottom}$.",
        f"By the quotient rule, $\\frac{{{times(d_top, bottom)} - {times(top, d_bottom)}}}"
        f"{{{factor(bottom)}^2}} = {answer}$.",
    ]
    problem = f"Let $f(x) = \\frac{{{polynomial(u)}}}{{{polynomial(v)}}}$. Find $f'({x})$."
    return Worked(problem, steps, answer)


def chain_rule(random: Random, level: int) -> Worked:
    inner, x = nonzeros(random, 4 + level, 2 + level // 2), nonzero(random, 3)
    power = between(random, 2, 3 + level // 2)
    value, slope = value_at(inner, x), value_at(_derived(inner), x)
    answer = power * value ** (power - 1) * slope
    steps = [
        f"At ${x}$ the inner function is ${value}$, with derivative ${slope}$.",
        f"By the chain rule, ${power} \\cdot {factor(value)}^{power - 1} \\cdot {factor(slope)} "
        f"= {answer}$.",
    ]
    return Worked(f"Let $f(x) = ({polynomial(inner)})^{power}$. Find $f'({x})$.", steps, answer)


def tangent_line(random: Random, level: int) -> Worked:
    f, x = nonzeros(random, size(level), 3 + level // 2), nonzero(random, level + 3)
    y, slope = value_at(f, x), value_at(_derived(f), x)
    steps = [
        f"The derivative is ${polynomial(_derived(f))}$, so the slope is ${slope}$.",
        f"The line passes through $({x}, {y})$, so it meets the $y$-axis at "
        f"${y} - {times(slope, x)} = {y - slope * x}$.",
    ]
    problem = f"Find the tangent line to $y = {polynomial(f)}$ at $x = {x}$."
    return Worked(problem, steps, f"y = {polynomial([slope, y - slope * x])}")


def definite_integral(random: Random, level: int) -> Worked:
    f, low = nonzeros(random, size(level), level + 1), between(random, -level, level)
    high = low + between(random, 1, level + 3)
    scale = 60  # a multiple of every power up to 6, which keeps the sums in integers
    primitive = [c * scale // (len(f) - i) for i, c in enumerate(f)] + [0]
    upper, lower = (Fraction(value_at(primitive, x), scale) for x in (high, low))
    answer = fraction(upper - lower)
    steps = [
        f"An antiderivative is $F(x) = {polynomial([Fraction(c, scale) for c in primitive])}$.",
        f"$F({high}) - F({low})$ is ${fraction(upper)} - ({fraction(lower)}) = {answer}$.",
    ]
    return Worked(f"Compute $\\int_{{{low}}}^{{{high}}} ({polynomial(f)}) \\, dx$.", steps, answer)


def limit(random: Random, level: int) -> Worked:
    x, v = nonzero(random, level + 4), [0]
    u = nonzeros(random, size(level), 2 + level // 2)
    while not value_at(v, x):
        v = nonzeros(random, size(level), 1 + (level + 1) // 3)
    top, bottom = (polynomial(product([1, -x], rest)) for rest in (u, v))
    answer = fraction(Fraction(value_at(u, x), value_at(v, x)))
    steps = [
        f"Both parts vanish at ${x}$. Cancelling ${polynomial([1, -x])}$ leaves "
        f"$\\frac{{{polynomial(u)}}}{{{polynomial(v)}}}$.",
        f"At ${x}$ this is $\\frac{{{value_at(u, x)}}}{{{value_at(v, x)}}} = {answer}$.",
    ]
    return Worked(f"Find $\\lim_{{x \\to {x}}} \\frac{{{top}}}{{{bottom}}}$.", steps, answer)


KINDS = (derivative, quotient_rule, chain_rule, tangent_line, definite_integral, limit)
