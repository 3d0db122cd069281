"""Seeded stand-ins for the recorded samples, with about their lengths and right answers."""

import random

_STEPS = (
    "Add {a} and {b} to get {sum}.",
    "The product of {a} and {b} is ${a} \\times {b} = {product}$.",
    "Now check whether {a} divides {b}: the remainder is {rest}.",
    "Wait, the sum ${a} + {b}$ should be {sum}, so that still holds.",
)
_TOKENS_A_STEP = 20


def _solution(draw: random.Random, tokens: int, answer: int) -> str:
    steps = []
    for _ in range(max(1, tokens // _TOKENS_A_STEP)):
        a, b = draw.randrange(2, 99), draw.randrange(2, 99)
        steps.append(draw.choice(_STEPS).format(a=a, b=b, sum=a + b, product=a * b, rest=b % a))
    return "\n\n".join([*steps, f"The answer is $\\boxed{{{answer}}}$."])


def short_samples(problems: int = 100, n: int = 32) -> list[dict]:
    draw, rows = random.Random(0), []
    for number in range(problems):
        skill, usual = draw.betavariate(0.5, 0.6), draw.gauss(5.95, 0.5)
        lengths = [min(2048, 20 + int(draw.lognormvariate(usual, 0.5))) for _ in range(n)]
        texts = [_solution(draw, size, number + (draw.random() > skill)) for size in lengths]
        row = {"unique_id": str(number), "problem": f"What is {number} + 0?", "answer": str(number)}
        rows.append(row | {"completions": texts, "completion_tokens": lengths})
    return rows


def long_outcomes(problems: int = 90, n: int = 128) -> list[dict]:
    draw, rows = random.Random(1), []
    for number in range(problems):
        skill, usual = draw.betavariate(0.5, 0.3), draw.gauss(9.6, 0.55)
        lengths = [min(40_000, int(draw.lognormvariate(usual, 0.3))) for _ in range(n)]
        answers = [str(int(draw.random() < skill)) for _ in range(n)]
        row = {"unique_id": str(number), "answer": "1"}
        rows.append(row | {"completion_tokens": lengths, "final_answers": answers})
    return rows


def long_traces(problems: int = 10, n: int = 8) -> list[tuple[str, list[str]]]:
    draw = random.Random(2)
    return [
        (
            f"What is {number} + 0?",
            [_solution(draw, draw.randrange(8000, 24_000), number) for _ in range(n)],
        )
        for number in range(problems)
    ]
