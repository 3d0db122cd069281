"""Geometry."""

from fractions import Fraction
from math import isqrt
from random import Random

from winnow.data.generate.base import (
    Worked,
    between,
    factor,
    fraction,
    nonzeros,
    point,
    size,
    term,
    times,
    total,
)


def _root(square: int) -> str:
    outside = next(k for k in range(isqrt(square), 0, -1) if square % (k * k) == 0)
    inside = square // outside**2
    return term(outside, f"\\sqrt{{{inside}}}" if inside > 1 else "")


def distance(random: Random, level: int) -> Worked:
    start, gaps = (nonzeros(random, size(level), 2 + level // 3) for _ in range(2))
    end = [a + gap for a, gap in zip(start, gaps, strict=True)]
    square = sum(gap * gap for gap in gaps)
    answer = _root(square)
    steps = [
        f"The coordinates differ by ${point(gaps)}$.",
        f"The square of the distance is ${total(f'{factor(gap)}^2' for gap in gaps)} = {square}$.",
    ]
    return Worked(f"Find the distance between ${point(start)}$ and ${point(end)}$.", steps, answer)


def triangle_area(random: Random, level: int) -> Worked:
    a = b = c = d = 0
    while a * d == b * c:
        a, b, c, d = nonzeros(random, size(level), 4)
    x, y = nonzeros(random, size(level), 2)
    steps = [
        f"The sides from the first vertex are the vectors $({a}, {b})$ and $({c}, {d})$.",
        f"Their determinant is ${times(a, d)} - {times(b, c)} = {a * d - b * c}$.",
        "The area is half of its absolute value.",
    ]
    problem = (
        f"Find the area of the triangle with vertices $({x}, {y})$, $({x + a}, {y + b})$ "
        f"and $({x + c}, {y + d})$."
    )
    return Worked(problem, steps, fraction(Fraction(abs(a * d - b * c), 2)))


def line_intercept(random: Random, level: int) -> Worked:
    x, y, run, rise = nonzeros(random, size(level), 4)
    slope = Fraction(rise) if level == 1 else Fraction(rise, run)
    answer = fraction(y - slope * x)
    steps = [
        f"The slope is $\\frac{{{slope * run}}}{{{run}}} = {fraction(slope)}$.",
        f"From the first point, $b$ is ${y} - {factor(x)} \\cdot ({fraction(slope)}) = {answer}$.",
    ]
    problem = (
        f"The line $y = mx + b$ passes through $({x}, {y})$ and $({x + run}, {y + slope * run})$. "
        "Find $b$."
    )
    return Worked(problem, steps, answer)


def box_surface(random: Random, level: int) -> Worked:
    a, b, c = sorted(between(random, 2, 2 * size(level)) for _ in range(3))
    answer = 2 * (a * b + a * c + b * c)
    steps = [
        f"The faces come in pairs, with areas ${times(a, b)} = {a * b}$, "
        f"${times(a, c)} = {a * c}$ and ${times(b, c)} = {b * c}$.",
        f"$2 \\cdot ({a * b} + {a * c} + {b * c}) = {answer}$",
    ]
    problem = f"Find the surface area of a rectangular box with edges ${a}$, ${b}$ and ${c}$."
    return Worked(problem, steps, answer)


def sector_area(random: Random, level: int) -> Worked:
    radius, unit = between(random, 2, 2 * size(level)), (30, 15, 5, 2, 1)[level - 1]
    angle = unit * between(random, 1, 360 // unit - 1)
    share = Fraction(angle, 360)
    answer = term(share * radius**2, "\\pi")
    steps = [
        f"The whole disc has area $\\pi \\cdot {radius}^2 = {radius**2}\\pi$.",
        f"The sector's share of it is $\\frac{{{angle}}}{{360}} = {fraction(share)}$.",
    ]
    problem = f"Find the area of a sector with radius ${radius}$ and angle ${angle}^\\circ$."
    return Worked(problem, steps, answer)


def missing_angle(random: Random, level: int) -> Worked:
    sides = level + 2
    whole, answer = 180 * (sides - 2), 0
    while not 0 < answer < 180:
        angles = [between(random, 179 - 500 // sides, 179) for _ in range(sides - 1)]
        answer = whole - sum(angles)
    steps = [
        f"The angles add up to $180 \\cdot ({sides} - 2) = {whole}$ degrees.",
        f"${whole} - ({total(angles)}) = {answer}$",
    ]
    problem = (
        f"A convex polygon has ${sides}$ angles. All but one measure "
        f"${', '.join(map(str, angles))}$ degrees. How many degrees is the last?"
    )
    return Worked(problem, steps, answer)


KINDS = (distance, triangle_area, line_intercept, box_surface, sector_area, missing_angle)
