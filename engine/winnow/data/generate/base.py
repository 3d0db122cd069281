"""What every kind of problem is made of: random numbers, and their LaTeX."""

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from random import Random
from typing import NamedTuple


class Worked(NamedTuple):
    problem: str
    steps: Sequence[str]
    answer: str | int


Maker = Callable[[Random, int], Worked]  # the level runs from 1 to 5


def between(random: Random, low: int, high: int) -> int:
    """As `randint`, at a third of its cost. Python keeps `random()` the same in every version."""
    return low + int(random.random() * (high - low + 1))


def digits(random: Random, count: int) -> int:
    return between(random, 10 ** (count - 1), 10**count - 1)


def nonzero(random: Random, most: int) -> int:
    number = between(random, -most, most - 1)
    return number + (number >= 0)


def nonzeros(random: Random, most: int, count: int) -> list[int]:
    return [nonzero(random, most) for _ in range(count)]


def size(level: int) -> int:
    """The largest coefficient at a level."""
    return (9, 15, 30, 60, 99)[level - 1]


def factor(number: int) -> str:
    """A number as it stands in a product: negative ones in brackets."""
    return f"({number})" if number < 0 else str(number)


def times(*numbers: int) -> str:
    return " \\cdot ".join(map(factor, numbers))


def total(terms: Iterable[object]) -> str:
    return " + ".join(map(str, terms)).replace("+ -", "- ") or "0"


def fraction(value: Fraction) -> str:
    if value.denominator == 1:
        return str(value.numerator)
    return f"{'-' * (value < 0)}\\frac{{{abs(value.numerator)}}}{{{value.denominator}}}"


def term(coefficient: int | Fraction, symbol: str) -> str:
    if symbol and abs(coefficient) == 1:
        return "-" * (coefficient < 0) + symbol
    return f"{coefficient if isinstance(coefficient, int) else fraction(coefficient)}{symbol}"


def polynomial(coefficients: Sequence[int | Fraction], x: str = "x") -> str:
    """Coefficients run from the highest power down, here and below."""
    powers = range(len(coefficients) - 1, -1, -1)
    symbols = (f"{x}^{power}" if power > 1 else x * power for power in powers)
    return total(term(c, symbol) for c, symbol in zip(coefficients, symbols, strict=True) if c)


def value_at(coefficients: Sequence[int], x: int) -> int:
    value = 0
    for coefficient in coefficients:
        value = value * x + coefficient
    return value


def product(first: Sequence[int], second: Sequence[int]) -> list[int]:
    result = [0] * (len(first) + len(second) - 1)
    for i, a in enumerate(first):
        for j, b in enumerate(second):
            result[i + j] += a * b
    return result


def point(numbers: Iterable[int]) -> str:
    return f"({', '.join(map(str, numbers))})"


def matrix(rows: Iterable[Iterable[int]]) -> str:
    body = " \\\\ ".join(" & ".join(map(str, row)) for row in rows)
    return f"\\begin{{pmatrix}} {body} \\end{{pmatrix}}"
