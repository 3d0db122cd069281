"""Arithmetic. Level 1 is terse, so that a very small model can learn it."""

from fractions import Fraction
from math import gcd, lcm
from random import Random

from winnow.data.generate.base import Worked, between, digits, fraction, size, total


def _operand(random: Random, level: int) -> int:
    return between(random, 10, 999) if level == 1 else digits(random, level + 2)


def _columns(a: int, b: int) -> list[tuple[int, int]]:
    """Pairs of digits, from the units up."""
    return [(a // 10**i % 10, b // 10**i % 10) for i in range(len(str(max(a, b))))]


def addition(random: Random, level: int) -> Worked:
    a, b = _operand(random, level), _operand(random, level)
    steps, carry = [], 0
    for x, y in _columns(a, b):
        steps.append(f"${x}+{y}{'+1' * carry}={x + y + carry}$")
        carry = (x + y + carry) // 10
    return Worked(f"Compute ${a}+{b}$.", steps, a + b)


def subtraction(random: Random, level: int) -> Worked:
    b, a = sorted((_operand(random, level), _operand(random, level)))
    steps, borrowed = [], 0
    for x, y in _columns(a, b):
        borrows = int(x < y + borrowed)
        top = x + 10 * borrows
        steps.append(f"${top}-{y}{'-1' * borrowed}={top - y - borrowed}$")
        borrowed = borrows
    return Worked(f"Compute ${a}-{b}$.", steps, a - b)


def running_total(random: Random, level: int) -> Worked:
    value = digits(random, 2)
    written, steps = str(value), []
    for _ in range(level + 1):
        number = digits(random, 2)
        if number <= value and random.random() < 0.5:
            number = -number
        written += f"{number:+}"
        steps.append(f"${value}{number:+}={value + number}$")
        value += number
    return Worked(f"Compute ${written}$.", steps, value)


def multiplication(random: Random, level: int) -> Worked:
    a = _operand(random, level)
    b = between(random, 2, 9) if level == 1 else digits(random, level // 2 + 1)
    whole, split = (b, a) if level == 1 else (a, b)
    parts = [int(d) * 10**i for i, d in enumerate(reversed(str(split))) if d != "0"]
    steps = [f"${whole}\\cdot{part}={whole * part}$" for part in parts]
    if len(parts) > 1:
        steps.append(f"${'+'.join(str(whole * part) for part in parts)}={a * b}$")
    return Worked(f"Compute ${a}\\cdot{b}$.", steps, a * b)


def division(random: Random, level: int) -> Worked:
    quotient = _operand(random, level)
    divisor = between(random, 2, 9) if level == 1 else digits(random, level // 2 + 1)
    steps, left = list[str](), 0
    for digit in str(quotient * divisor):
        left = left * 10 + int(digit)
        if steps or left >= divisor:
            steps.append(f"${left}={divisor}\\cdot{left // divisor}+{left % divisor}$")
            left %= divisor
    return Worked(f"Compute ${quotient * divisor}\\div{divisor}$.", steps, quotient)


def order_of_operations(random: Random, level: int) -> Worked:
    a = between(random, 2, 99)
    b, c, d = (between(random, 2, size(level)) for _ in range(3))
    if level == 1:
        steps = [f"${b}\\cdot{c}={b * c}$", f"${a}+{b * c}={a + b * c}$"]
        return Worked(f"Compute ${a}+{b}\\cdot{c}$.", steps, a + b * c)
    scaled, square = b * (a - c), d * d
    steps = [
        f"${a}-{c}={a - c}$",
        f"${b}\\cdot({a - c})={scaled}$",
        f"${d}^2={square}$",
        f"${scaled}+{square}={scaled + square}$",
    ]
    return Worked(f"Compute ${b}\\cdot({a}-{c})+{d}^2$.", steps, scaled + square)


def _fraction(random: Random, level: int) -> Fraction:
    while True:
        top, bottom = between(random, 1, 2 * size(level)), between(random, 2, size(level) + 3)
        if gcd(top, bottom) == 1:
            return Fraction(top, bottom)


def _reduced(top: int, bottom: int) -> str:
    written, lowest = f"\\frac{{{top}}}{{{bottom}}}", fraction(Fraction(top, bottom))
    return written if written == lowest else f"{written}={lowest}"


def fraction_sum(random: Random, level: int) -> Worked:
    terms = [_fraction(random, level) for _ in range(2 + level // 3)]
    common = lcm(*(term.denominator for term in terms))
    tops = [term.numerator * common // term.denominator for term in terms]
    steps = [
        f"A common denominator is ${common}$.",
        f"$\\frac{{{'+'.join(map(str, tops))}}}{{{common}}}={_reduced(sum(tops), common)}$",
    ]
    problem = f"Compute ${'+'.join(map(fraction, terms))}$."
    return Worked(problem, steps, fraction(Fraction(sum(tops), common)))


def fraction_quotient(random: Random, level: int) -> Worked:
    a, b = _fraction(random, level), _fraction(random, level)
    top, bottom = a.numerator * b.denominator, a.denominator * b.numerator
    steps = [
        "Multiply by the reciprocal.",
        f"${fraction(a)}\\cdot{fraction(1 / b)}={_reduced(top, bottom)}$",
    ]
    return Worked(f"Compute ${fraction(a)}\\div{fraction(b)}$.", steps, fraction(a / b))


def percentage(random: Random, level: int) -> Worked:
    percent = between(random, 1, 99 if level < 4 else 400)
    unit = 100 // gcd(percent, 100)
    whole = unit * between(random, 1, 3 * 10**level)
    answer = percent * whole // 100
    steps = [f"${percent}\\cdot{whole}={percent * whole}$", f"${percent * whole}\\div100={answer}$"]
    return Worked(f"What is ${percent}\\%$ of ${whole}$?", steps, answer)


def mean(random: Random, level: int) -> Worked:
    numbers = [between(random, 1, 10 * size(level) + 9) for _ in range(level + 2)]
    numbers[-1] += -sum(numbers) % len(numbers)
    whole, answer = sum(numbers), sum(numbers) // len(numbers)
    steps = [f"${total(numbers)} = {whole}$", f"${whole}\\div{len(numbers)}={answer}$"]
    return Worked(f"Find the mean of ${', '.join(map(str, numbers))}$.", steps, answer)


KINDS = (
    addition,
    subtraction,
    running_total,
    multiplication,
    division,
    order_of_operations,
    fraction_sum,
    fraction_quotient,
    percentage,
    mean,
)
