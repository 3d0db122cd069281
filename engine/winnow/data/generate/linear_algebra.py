"""Linear algebra."""

from collections.abc import Sequence
from random import Random

from winnow.data.generate.base import (
    Worked,
    between,
    matrix,
    nonzero,
    nonzeros,
    point,
    polynomial,
    size,
    times,
    total,
)


def _dot(u: Sequence[int], v: Sequence[int]) -> tuple[int, str]:
    pairs = list(zip(u, v, strict=True))
    value = sum(a * b for a, b in pairs)
    return value, f"${total(times(a, b) for a, b in pairs)} = {value}$"


def _minor(a: int, b: int, c: int, d: int) -> tuple[int, str]:
    return a * d - b * c, f"${times(a, d)} - {times(b, c)} = {a * d - b * c}$"


def _cross(u: Sequence[int], v: Sequence[int]) -> list[tuple[int, str]]:
    return [_minor(u[i], u[j], v[i], v[j]) for i, j in ((1, 2), (2, 0), (0, 1))]


def dot_product(random: Random, level: int) -> Worked:
    u, v = (nonzeros(random, size(level), level + 1) for _ in range(2))
    answer, step = _dot(u, v)
    problem = f"Find the dot product of ${point(u)}$ and ${point(v)}$."
    return Worked(problem, ["Multiply matching entries, and add.", step], answer)


def cross_product(random: Random, level: int) -> Worked:
    u, v = (nonzeros(random, size(level), 3) for _ in range(2))
    entries = _cross(u, v)
    steps = [f"Entry {i} is {step}." for i, (_, step) in enumerate(entries, 1)]
    problem = f"Find the cross product ${point(u)} \\times {point(v)}$."
    return Worked(problem, steps, point(value for value, _ in entries))


def determinant(random: Random, level: int) -> Worked:
    order = 2 + level // 3
    rows = [nonzeros(random, size(level if order == 2 else level - 2), order) for _ in range(order)]
    if order == 2:
        answer, step = _minor(*rows[0], *rows[1])
        steps = ["Subtract the products of the diagonals.", step]
    else:
        cofactors = _cross(rows[1], rows[2])
        answer, step = _dot(rows[0], [value for value, _ in cofactors])
        steps = ["The cofactors of the first row are:", *(line for _, line in cofactors)]
        steps.append(f"Expand along that row: {step}.")
    return Worked(f"Find the determinant of ${matrix(rows)}$.", steps, answer)


def matrix_times_vector(random: Random, level: int) -> Worked:
    order = 2 + level // 2
    vector, *rows = (nonzeros(random, size(level), order) for _ in range(order + 1))
    entries = [_dot(row, vector) for row in rows]
    steps = [f"Row {i} gives {step}." for i, (_, step) in enumerate(entries, 1)]
    problem = f"Compute ${matrix(rows)} {matrix([entry] for entry in vector)}$."
    return Worked(problem, steps, matrix([value] for value, _ in entries))


def eigenvalue(random: Random, level: int) -> Worked:
    low = nonzero(random, size(level))
    high = low + between(random, 1, size(level))
    # A triangular matrix with these on its diagonal, in a sheared basis.
    corner, shear = nonzero(random, size(level)), nonzero(random, level + 1)
    a, d = low - corner * shear, high + corner * shear
    c = shear * (a - high)
    steps = [
        f"The trace is ${total([a, d])} = {a + d}$.",
        f"The determinant is {_minor(a, corner, c, d)[1]}.",
        f"The eigenvalues solve ${polynomial([1, -a - d, low * high], 't')} = 0$: "
        f"they are ${low}$ and ${high}$.",
    ]
    return Worked(f"Find the larger eigenvalue of ${matrix([[a, corner], [c, d]])}$.", steps, high)


KINDS = (dot_product, cross_product, determinant, matrix_times_vector, eigenvalue)
