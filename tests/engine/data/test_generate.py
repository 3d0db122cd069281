"""Each kind's answer is worked out again from the problem's text, by SymPy or by brute force."""

import functools
import itertools
import json
import math
import re
from collections import Counter
from fractions import Fraction
from random import Random

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy.parsing import sympy_parser

import winnow
from winnow.config.generate import GenerateConfig
from winnow.data import read_problems
from winnow.data.generate import SUBJECTS, generate
from winnow.errors import InputError

MAKERS = {kind: maker for makers in SUBJECTS.values() for kind, maker in makers.items()}
x, y = sympy.symbols("x y")
REWRITES = [
    (r"\^\{(\d+)\}", r"^(\1)"),
    (r"\\sqrt\{(\d+)\}", r" sqrt(\1)"),
    (r"\\binom\{(\d+)\}\{(\d+)\}", r"binomial(\1, \2)"),
    (r"\\frac\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))"),
    (r"\\cdot", "*"),
    (r"\\div", "/"),
    (r"\\pi", " pi"),
    (r"(?<![a-z])i(?![a-z])", " I"),
    (r"(?<=[\d)])\s*(?=[(xyIsp])", "*"),
    (r"\^", "**"),
]


def parse(latex):
    if matrices := re.findall(r"\\begin\{pmatrix\}(.*?)\\end", latex):
        grids = ([list(map(int, row.split("&"))) for row in m.split(r"\\")] for m in matrices)
        return math.prod(map(sympy.Matrix, grids))
    if "=" in latex:
        left, right = map(parse, latex.split("="))
        return left - right
    for pattern, replacement in REWRITES:
        latex = re.sub(pattern, replacement, latex)
    return sympy_parser.parse_expr(latex.strip(), global_dict=vars(sympy))


def maths(text, index=0):
    return parse(re.findall(r"\$(.*?)\$", text)[index].removeprefix("f(x) ="))


def numbers(text):
    return [int(number) for number in re.findall(r"-?\d+", text)]


def on_numbers(compute):
    return lambda text: compute(*numbers(text))


def halves(text):
    both = numbers(text)
    return sympy.Matrix(both[: len(both) // 2]), sympy.Matrix(both[len(both) // 2 :])


@functools.cache
def choose(n, k):
    return 1 if k in (0, n) else choose(n - 1, k - 1) + choose(n - 1, k)


@functools.cache
def orders(counts):
    fewer = ((*counts[:i], c - 1, *counts[i + 1 :]) for i, c in enumerate(counts) if c)
    return sum(orders(tuple(sorted(one))) for one in fewer) or 1


@functools.cache
def fillings(balls, boxes, least):
    if boxes == 0:
        return int(balls == 0)
    return sum(fillings(balls - put, boxes - 1, least) for put in range(least, balls + 1))


def urn(red, blue, drawn, wanted):
    if drawn == 0:
        return Fraction(wanted == 0)
    if_red = red * urn(red - 1, blue, drawn - 1, wanted - 1)
    return (if_red + blue * urn(red, blue - 1, drawn - 1, wanted)) / (red + blue)


def first(condition):
    return next(filter(condition, itertools.count(1)))


def intercept(a, b, c, d):
    return sympy.interpolate([(a, b), (c, d)], x).subs(x, 0)


def slope_at(text):
    return maths(text).diff(x).subs(x, numbers(text)[-1])


def tangent(text):
    curve, at = y - maths(text), numbers(text)[-1]
    return y - (curve.subs(x, at) + curve.diff(x).subs(x, at) * (x - at))


def integral(text):
    low, high, body = re.search(r"_\{(.*?)\}\^\{(.*?)\} (.*) \\,", text).groups()
    primitive = sympy.Poly(parse(body), x).integrate()
    return primitive(int(high)) - primitive(int(low))


def limit(text):
    at, body = re.search(r"\\to (-?\d+)\} (.*)\$", text).groups()
    return sympy.cancel(parse(body)).subs(x, int(at))


def series(count, a, b, c):
    assert b - a == c - b
    return sum(a + i * (b - a) for i in range(count))


def geometric(index, *terms):
    while len(terms) < index:
        terms = (*terms, Fraction(terms[-1] ** 2, terms[-2]))
    return terms[-1]


def shoelace(a, b, c, d, e, f):
    return Fraction(abs(a * d - c * b + c * f - e * d + e * b - a * f), 2)


def last_angle(sides, *angles):
    assert len(angles) == sides - 1 and all(0 < angle < 180 for angle in angles)
    return 180 - (360 - sum(180 - angle for angle in angles))  # the turns make one full circle


def system(text):
    (solution,) = sympy.linsolve([maths(text, 1), maths(text, 2)], x, y)
    return tuple(solution)


EVALUATED = (
    *("addition", "subtraction", "running_total", "multiplication", "division"),
    *("order_of_operations", "fraction_sum", "fraction_quotient", "polynomial_product"),
    *("complex_product", "matrix_times_vector"),
)
ORACLES = dict.fromkeys(EVALUATED, maths) | {
    "percentage": on_numbers(lambda percent, whole: Fraction(percent, 100) * whole),
    "mean": on_numbers(lambda *values: Fraction(sum(values), len(values))),
    "linear_equation": lambda text: max(sympy.roots(maths(text, 1), x)),
    "linear_system": system,
    "quadratic_root": lambda text: max(sympy.roots(maths(text), x)),
    "polynomial_value": lambda t: maths(t.replace("p(x) =", "")).subs(x, numbers(t)[-1]),
    "arithmetic_series": on_numbers(series),
    "geometric_term": on_numbers(geometric),
    "greatest_common_divisor": on_numbers(
        lambda a, b: max(set(sympy.divisors(a)) & set(sympy.divisors(b)))
    ),
    "least_common_multiple": on_numbers(lambda a, b: a * first(lambda k: a * k % b == 0)),
    "modular_power": on_numbers(lambda base, exponent, modulus: base**exponent % modulus),
    "modular_inverse": on_numbers(lambda a, one, m: first(lambda k: a * k % m == one)),
    "chinese_remainder": on_numbers(lambda a, m, b, n: first(lambda k: (k % m, k % n) == (a, b))),
    "divisor_count": on_numbers(lambda n: len(sympy.divisors(n))),
    "totient": on_numbers(lambda _one, n, _n: sympy.totient(n)),
    "base_conversion": on_numbers(lambda written, base: int(str(written), base)),
    "committee": on_numbers(lambda j, m, k, n: choose(m, j) * choose(n, k)),
    "arrangements": lambda t: orders(tuple(Counter(re.search("[A-Z]{3,}", t)[0]).values())),
    "stars_and_bars": on_numbers(fillings),
    "inclusion_exclusion": on_numbers(
        lambda one, last, a, b: sum(k % a == 0 or k % b == 0 for k in range(one, last + 1))
    ),
    "urn_probability": on_numbers(urn),
    "distance": lambda text: (halves(text)[0] - halves(text)[1]).norm(),
    "triangle_area": on_numbers(shoelace),
    "line_intercept": on_numbers(intercept),
    "box_surface": on_numbers(lambda *e: sum(a * b for a, b in itertools.permutations(e, 2))),
    "sector_area": on_numbers(lambda radius, angle: radius**2 * sympy.rad(angle) / 2),
    "missing_angle": on_numbers(last_angle),
    "dot_product": lambda text: sympy.Matrix.dot(*halves(text)),
    "cross_product": lambda text: tuple(sympy.Matrix.cross(*halves(text))),
    "determinant": lambda text: maths(text).det(method="lu"),
    "eigenvalue": lambda text: max(maths(text).eigenvals()),
    "derivative": lambda text: maths(text).diff(x),
    "quotient_rule": slope_at,
    "chain_rule": slope_at,
    "tangent_line": tangent,
    "definite_integral": integral,
    "limit": limit,
}


def numeric_claims(step):
    """The sides of each equation or congruence in a step that has no unknown, and its modulus."""
    for formula in re.findall(r"\$(.*?)\$", step):
        formula, _, modulus = formula.partition(r"\pmod")
        sides = re.split(r"=|\\equiv", formula)
        if len(sides) > 1 and not re.search("[a-zA-Z]", re.sub(r"\\[a-z]+", "", formula)):
            yield list(map(parse, sides)), modulus and numbers(modulus)[0]


@pytest.mark.parametrize("kind", MAKERS)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32))
def test_kind_agrees_with_an_independent_computation(kind, seed):
    for level in range(1, 6):
        worked = MAKERS[kind](Random(seed + level), level)
        expected, answer = ORACLES[kind](worked.problem), parse(str(worked.answer))
        if not isinstance(expected, tuple):
            expected, answer = sympy.expand(expected), sympy.expand(answer)
        assert answer == expected, worked
        for step in worked.steps:
            for sides, modulus in numeric_claims(step):
                assert len({side % modulus if modulus else side for side in sides}) == 1, step


def rows(**settings):
    return list(generate(GenerateConfig(**settings)))


def test_every_kind_and_level_comes_up_and_its_solution_passes_the_checker():
    made = rows(count=5 * len(MAKERS))
    assert len(MAKERS) >= 30 and len(SUBJECTS) == 7
    assert {(row["kind"], row["level"]) for row in made} == set(
        itertools.product(MAKERS, range(1, 6))
    )
    for row in made:
        assert row["solution"].endswith(f"\\boxed{{{row['answer']}}}")
        assert winnow.verify(row["answer"], row["solution"]).correct, row


def test_a_seed_fixes_the_rows_and_a_larger_count_extends_them():
    assert rows(count=300, seed=1)[:100] == rows(count=100, seed=1) != rows(count=100, seed=2)


def test_splits_are_disjoint_across_seeds_even_when_a_kind_is_nearly_used_up():
    small = {"kind": "sector_area", "max_level": 1}  # 17 radii and 11 angles
    train = [row["problem"] for row in rows(count=150, seed=1, **small)]
    test = [row["problem"] for row in rows(count=10, seed=2, split="test", **small)]
    assert len(set(train + test)) == 160
    with pytest.raises(InputError, match=r"only about 1\d\d different"):
        rows(count=200, **small)


def test_kinds_are_chosen_by_name_or_subject():
    made = rows(count=50, kind=["calculus,addition"], min_level=2, max_level=3)
    assert {row["kind"] for row in made} == {"addition", *SUBJECTS["calculus"]}
    assert {row["level"] for row in made} == {2, 3}
    with pytest.raises(InputError, match="did you mean 'addition'"):
        rows(kind="adition")


def test_command_writes_problems_that_read_back(cli, tmp_path):
    out = tmp_path / "made.parquet"
    done = cli("generate", "--count", 200, "--seed", 3, "--out", out, "--json")
    assert json.loads(done.stdout)["count"] == 200
    read = [(problem.text, problem.reference) for problem in read_problems(out)]
    assert read == [(row["problem"], row["answer"]) for row in rows(count=200, seed=3)]
    cli("generate", "--kind", "sector_area", "--max-level", 1, "--out", tmp_path / "x.csv", code=2)
    assert list(tmp_path.iterdir()) == [out]
