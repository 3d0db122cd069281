"""Seeded fuzzing: no text makes the checker raise, and random formulas compare by their value."""

import random
import re
from fractions import Fraction

import pytest

from answer_cases import cases
from winnow import verify

ANSWERS, RESPONSES = (
    [(reference, text) for kind in cases(name).values() for reference, text, _ in kind]
    for name in ("answers.txt", "responses.txt")
)


def pieces(text):
    return re.findall(r"\\[a-zA-Z]+|\d+|[a-z]+|.", text, re.DOTALL)


VOCABULARY = sorted({piece for _, text in ANSWERS + RESPONSES for piece in pieces(text)})
VOCABULARY += ["\ud800", "\x00", "İ", "9" * 5000]
PROBLEMS = [r"Pick: (A) 12 (B) $\frac12$ (C) x > 3", "How many pens are in 4 boxes? Round it."]


def mutated(text, rng):
    parts = pieces(text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(parts))
        new = rng.choice(["", rng.choice(VOCABULARY), rng.choice(ANSWERS)[1]])
        parts[at : at + rng.randint(0, 2)] = [new]
    return "".join(parts)


@pytest.mark.parametrize("seed", range(3))
def test_mangled_text_gets_a_verdict(seed):
    rng = random.Random(seed)
    verdicts = set()
    for _ in range(1000):
        for table, form in ((ANSWERS, "\\boxed{{{}}}"), (RESPONSES, "{}")):
            reference, text = rng.choice(table)
            reference = mutated(reference, rng) if rng.random() < 0.3 else reference
            response = form.format(mutated(text, rng))
            problem = mutated(rng.choice(PROBLEMS), rng) if rng.random() < 0.3 else None
            verdicts.add(verify(reference, response, problem=problem, timeout=0.1).verdict)
    assert verdicts == {"correct", "incorrect", "no_answer", "undecided"}


def formula(rng, depth):
    """A formula in a mix of notations, and its exact value."""
    if not depth:
        n = rng.randint(1, 99)
        spellings = [f"{n}", f"{n}.0", rf"\sqrt{{{n * n}}}", f"sqrt({n * n})", f"√{n * n}"]
        return rng.choice(spellings), Fraction(n)
    (a, x), (b, y) = formula(rng, depth - 1), formula(rng, rng.randrange(depth))
    options = [
        (f"{a} + {b}", x + y),
        (rf"{a} - \left({b}\right)", x - y),
        (f"({a}) × ({b})", x * y),
        (rf"({a}) \cdot ({b})", x * y),
        (f"({a})^2", x * x),
        (f"({a})³", x**3),
    ]
    if y:
        options += [(rf"\dfrac{{{a}}}{{{b}}}", x / y), (f"({a})/({b})", x / y)]
    return rng.choice(options)


def test_random_formulas_equal_their_value_and_nothing_near_it():
    rng = random.Random(0)
    for _ in range(500):
        text, value = formula(rng, rng.randint(1, 4))
        assert verify(value, rf"\boxed{{{text}}}").correct, text
        assert verify(value + Fraction(1, 10**60), rf"\boxed{{{text}}}").verdict == "incorrect"


def test_random_polynomials_equal_their_factors():
    rng = random.Random(0)
    for _ in range(100):
        roots = [rng.randint(-9, 9) for _ in range(rng.randint(2, 5))]
        terms = [1]
        for root in roots:
            terms = [a - root * b for a, b in zip([0, *terms], [*terms, 0], strict=True)]
        expanded = " ".join(f"{c:+}x^{{{n}}}" for n, c in enumerate(terms))
        response = "\\boxed{" + "".join(f"(x{-root:+})" for root in roots) + "}"
        assert verify(expanded, response).correct
        assert verify(expanded + " + 10^{-40}x", response).verdict == "incorrect"
