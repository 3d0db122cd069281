"""Counting and probability."""

from fractions import Fraction
from math import comb, factorial, lcm, prod
from random import Random
from string import ascii_uppercase

from winnow.data.generate.base import Worked, between, fraction, size, times


def _binomial(n: int, k: int) -> str:
    return f"\\binom{{{n}}}{{{k}}} = {comb(n, k)}"


def committee(random: Random, level: int) -> Worked:
    j, k = between(random, 1, level + 2), between(random, 1, level + 2)
    m, n = between(random, j + 1, size(level) + 2), between(random, k + 1, size(level) + 2)
    answer = comb(m, j) * comb(n, k)
    steps = [
        f"The teachers can be chosen in ${_binomial(m, j)}$ ways.",
        f"The students can be chosen in ${_binomial(n, k)}$ ways.",
        f"The choices are independent: ${times(comb(m, j), comb(n, k))} = {answer}$.",
    ]
    problem = (
        f"A committee takes ${j}$ of ${m}$ teachers and ${k}$ of ${n}$ students. "
        "How many committees are possible?"
    )
    return Worked(problem, steps, answer)


def arrangements(random: Random, level: int) -> Worked:
    letters = random.sample(ascii_uppercase, level + 2)
    word = sorted(letters[between(random, 0, level + 1)] for _ in range(2 * level + 3))
    repeats = [count for letter in sorted(letters) if (count := word.count(letter)) > 1]
    answer = factorial(len(word)) // prod(map(factorial, repeats))
    below = " \\cdot ".join(f"{count}!" for count in repeats)
    steps = [
        f"There are ${len(word)}$ letters. Swapping equal letters changes nothing, so divide by "
        "the orders of each repeated letter.",
        f"$\\frac{{{len(word)}!}}{{{below}}} = {answer}$",
    ]
    return Worked(f"In how many ways can the letters {''.join(word)} be arranged?", steps, answer)


def stars_and_bars(random: Random, level: int) -> Worked:
    boxes, least = between(random, 2, level + 3), between(random, 1, level + 2)
    spare = between(random, 1, 2 * size(level))
    balls = spare + boxes * least
    steps = [
        f"Fill each box to its least. That leaves ${balls} - {times(boxes, least)} = {spare}$.",
        f"Line these up with a divider between boxes: ${_binomial(spare + boxes - 1, boxes - 1)}$.",
    ]
    problem = (
        f"In how many ways can ${balls}$ identical balls go into ${boxes}$ labelled boxes, "
        f"with at least ${least}$ in each?"
    )
    return Worked(problem, steps, comb(spare + boxes - 1, boxes - 1))


def inclusion_exclusion(random: Random, level: int) -> Worked:
    last, a = between(random, 30, 30 * 4**level), between(random, 2, size(level))
    b = a + between(random, 1, size(level))
    both = lcm(a, b)
    answer = last // a + last // b - last // both
    steps = [
        f"Multiples of ${a}$: ${last // a}$. Multiples of ${b}$: ${last // b}$.",
        f"Multiples of ${both}$, their least common multiple, count twice: ${last // both}$.",
        f"${last // a} + {last // b} - {last // both} = {answer}$",
    ]
    problem = f"How many integers from $1$ to ${last}$ are divisible by ${a}$ or by ${b}$?"
    return Worked(problem, steps, answer)


def urn_probability(random: Random, level: int) -> Worked:
    drawn = between(random, 2, level + 2)
    wanted = between(random, 1, drawn)
    red, blue = (between(random, drawn, size(level) + 3) for _ in range(2))
    reds, blues, ways = comb(red, wanted), comb(blue, drawn - wanted), comb(red + blue, drawn)
    answer = fraction(Fraction(reds * blues, ways))
    steps = [
        f"There are ${_binomial(red + blue, drawn)}$ equally likely draws.",
        f"For the red balls, ${_binomial(red, wanted)}$; "
        f"for the blue, ${_binomial(blue, drawn - wanted)}$.",
        f"$\\frac{{{times(reds, blues)}}}{{{ways}}} = {answer}$",
    ]
    problem = (
        f"An urn holds ${red}$ red and ${blue}$ blue balls, and ${drawn}$ are drawn without "
        f"replacement. What is the probability that the number of red ones is ${wanted}$?"
    )
    return Worked(problem, steps, answer)


KINDS = (committee, arrangements, stars_and_bars, inclusion_exclusion, urn_probability)
