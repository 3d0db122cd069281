"""Algebra."""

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
    term,
    times,
    total,
    value_at,
)


def linear_equation(random: Random, level: int) -> Worked:
    slope, b, x = nonzeros(random, size(level), 3)
    c = nonzero(random, size(level)) if level > 1 else 0
    if slope + c == 0:
        c = -c
    d = slope * x + b if level < 4 else nonzero(random, 10 * size(level))
    answer = fraction(Fraction(d - b, slope))
    steps = [
        f"Move the terms in $x$ to the left and the numbers to the right: "
        f"${term(slope, 'x')} = {d - b}$.",
        f"Divide by ${slope}$: $x = {answer}$.",
    ]
    problem = f"Solve for $x$: ${polynomial([slope + c, b])} = {polynomial([c, d])}$."
    return Worked(problem, steps, answer)


def linear_system(random: Random, level: int) -> Worked:
    a = b = c = d = 0
    while a * d == b * c:
        a, b, c, d = nonzeros(random, size(level), 4)
    x, y = nonzeros(random, size(level), 2)
    e, f = a * x + b * y, c * x + d * y
    first, second = (total([term(p, "x"), term(q, "y")]) for p, q in ((a, b), (c, d)))
    steps = [
        f"Multiply the first equation by ${d}$ and the second by ${b}$, and subtract: "
        f"${term(a * d - b * c, 'x')} = {e * d - f * b}$, so $x = {x}$.",
        f"Put this into the first equation: ${term(b, 'y')} = {e - a * x}$, so $y = {y}$.",
    ]
    problem = f"Find the pair $(x, y)$ with ${first} = {e}$ and ${second} = {f}$."
    return Worked(problem, steps, f"({x}, {y})")


def quadratic_root(random: Random, level: int) -> Worked:
    p, q = between(random, 1, level), between(random, 1, level)
    r, s = nonzeros(random, 2 * size(level), 2)
    if r * q == s * p:
        s = -s
    a, b, c = product([p, r], [q, s])
    root = abs(p * s - q * r)
    answer = fraction(Fraction(root - b, 2 * a))
    steps = [
        f"The discriminant is ${factor(b)}^2 - {times(4, a, c)} = {root * root} = {root}^2$.",
        f"The larger root is $\\frac{{{-b} + {root}}}{{{2 * a}}} = {answer}$.",
    ]
    return Worked(f"Find the larger root of ${polynomial([a, b, c])} = 0$.", steps, answer)


def polynomial_value(random: Random, level: int) -> Worked:
    coefficients, x = nonzeros(random, size(level), level + 2), nonzero(random, level + 4)
    steps, value = ["Use Horner's rule, from the leading coefficient down."], coefficients[0]
    for coefficient in coefficients[1:]:
        steps.append(f"${total([times(value, x), coefficient])} = {value * x + coefficient}$")
        value = value * x + coefficient
    problem = f"Let $p(x) = {polynomial(coefficients)}$. Find $p({x})$."
    return Worked(problem, steps, value_at(coefficients, x))


def polynomial_product(random: Random, level: int) -> Worked:
    first = nonzeros(random, size(level), 2 + level // 3)
    second = nonzeros(random, size(level), 2 + level // 2)
    steps = []
    for i, coefficient in enumerate(first):
        part = [coefficient] + [0] * (len(first) - 1 - i)
        steps.append(
            f"${polynomial(part)} \\cdot ({polynomial(second)}) = "
            f"{polynomial(product(part, second))}$"
        )
    steps.append("Add these, and collect like terms.")
    problem = f"Expand $({polynomial(first)})({polynomial(second)})$."
    return Worked(problem, steps, polynomial(product(first, second)))


def arithmetic_series(random: Random, level: int) -> Worked:
    first, step = nonzeros(random, size(level), 2)
    count = between(random, 5, 20 * level)
    last = first + (count - 1) * step
    answer = count * (first + last) // 2
    steps = [
        f"The common difference is ${step}$.",
        f"The last term is ${first} + {times(count - 1, step)} = {last}$.",
        f"The sum is $\\frac{{{count} \\cdot ({total([first, last])})}}{{2}} = {answer}$.",
    ]
    problem = (
        f"Find the sum of the first ${count}$ terms of the arithmetic sequence "
        f"${first}, {first + step}, {first + 2 * step}, \\ldots$"
    )
    return Worked(problem, steps, answer)


def geometric_term(random: Random, level: int) -> Worked:
    first, index = nonzero(random, 5 * size(level)), between(random, 4, level + 5)
    ratio = between(random, 2, level + 3) * (nonzero(random, 1) if level > 1 else 1)
    answer = first * ratio ** (index - 1)
    steps = [
        f"The common ratio is ${first * ratio} \\div {factor(first)} = {ratio}$.",
        f"The term is ${first} \\cdot {factor(ratio)}^{index - 1} = {answer}$.",
    ]
    problem = (
        f"Find term number ${index}$ of the geometric sequence "
        f"${first}, {first * ratio}, {first * ratio**2}, \\ldots$"
    )
    return Worked(problem, steps, answer)


def complex_product(random: Random, level: int) -> Worked:
    def written(real: int, imaginary: int) -> str:
        return total(term(part, unit) for part, unit in ((real, ""), (imaginary, "i")) if part)

    a, b, c, d = nonzeros(random, size(level), 4)
    steps = [
        f"As $i^2$ is $-1$, the real part is ${times(a, c)} - {times(b, d)} = {a * c - b * d}$.",
        f"The imaginary part is ${times(a, d)} + {times(b, c)} = {a * d + b * c}$.",
    ]
    problem = f"Write $({written(a, b)})({written(c, d)})$ in the form $a + bi$."
    return Worked(problem, steps, written(a * c - b * d, a * d + b * c))


KINDS = (
    linear_equation,
    linear_system,
    quadratic_root,
    polynomial_value,
    polynomial_product,
    arithmetic_series,
    geometric_term,
    complex_product,
)
