"""An expression that the problem asks to work out is no answer to it, though its value is right."""

import math
import re
from collections import Counter
from functools import lru_cache

from winnow.answers.extract.prose import values_in, written

# These words end the text before such an expression.
_ASKS = re.compile(
    r"\b(?:compute|calculate|evaluate|simplify|expand|factor(?:i[sz]e)?|rationali[sz]e|reduce|convert"
    r"|work out)\b(?:[\s:.,?]|\b(?!larg|small|great|least|max|min|with|if|whe|given|for)[a-z]+)*+$"
    r"|\b(?:find|express|write|multiply|divide|add|subtract|determine|what(?: is|'s| does)|value of"
    r"|how much is|solve)\b(?:[\s:.,]|\b(?:the|this|following|out|exact|value|result|of|expression"
    r"|product|sum|simplif\w+|expanded|factored|simplest|form|below)\b)*$"
    r"|(?:计算|化简|展开|分解|因式|求)[^，,。]{0,6}$|^\W*$"
)
# Plain arithmetic is there to be worked out in any wording or language, unless it is a choice.
_ARITHMETIC = re.compile(r"[\d. ()]+(?:(?:[+*×÷]|\\times|\\cdot|\\div| - )[\d. ()]+)+")
_CHOOSES = re.compile(r"which|larg|small|great|least|m(?:ax|in)imum|\bor\b|哪|[最较][大小]")
_IN_WORDS = re.compile(
    r"(?:(?:\b(?:sum|product|difference|quotient|root|square|cube)|%) (?:of|between)"
    r"|\b(?:multiply|divide|add|subtract)) \W{0,2}\d|\bevaluate\b"
)
_ATOM = re.compile(r"[\d.]*\d|[a-zA-Z]+|[!|]")
_NO_ATOMS = ("frac", "plus", "minus", "times", "divided", "multiplied", "by", "over")
_LITERAL = re.compile(
    r"(?:.* is )?(?:[-$] )*(?:(?:\d+ )?(?:(\d+) / |frac (?:\{- )?(\d+?)\}? ?))?([\d.]+)"
    r"(?: [^\d(!]*(?:[a-z] \^ [23])?)?"
)
_MOST_FORMULAS = 4


@lru_cache(maxsize=512)
def asked_formulas(problem: str) -> list[str]:
    """The expressions that the problem asks to compute, simplify, expand or factor."""
    found = []
    for value in values_in(problem):
        formula = written(problem, value).rstrip("=?＝？ .")
        last_side = formula.rpartition("=")[2]
        if _ARITHMETIC.fullmatch(last_side) and not _CHOOSES.search(problem.lower()):
            found.append(last_side)
        elif _ASKS.search(problem[max(0, value.start - 80) : value.start].lower()):
            found.append(f"{formula}!" if problem.startswith("!", value.end) else formula)
    return [one for one in found if not re.search("[=<>]", one)][-_MOST_FORMULAS:]


def asks_in_words(problem: str) -> bool:
    """Whether it asks for arithmetic that it has no formula for: "Multiply 12 by 13"."""
    return bool(_IN_WORDS.search(problem.lower())) and "many" not in problem


def atoms(spelling: str) -> Counter[str]:
    """The numbers and names of a result, in whatever order and brackets they are written."""
    return Counter(atom for atom in _ATOM.findall(_result(spelling)) if atom not in _NO_ATOMS)


def is_literal(spelling: str) -> bool:
    """Whether the result is a number with nothing left to do. A fraction is in lowest terms."""
    match = _LITERAL.fullmatch(_result(spelling))
    top = match and (match[1] or match[2])
    if not (match and top):
        return bool(match)
    return len(match[0]) < 99 and match[3].isdecimal() and math.gcd(int(top), int(match[3])) == 1


def is_arithmetic(spelling: str) -> bool:
    return bool(_ARITHMETIC.fullmatch(_result(spelling)))


def is_worked_out(answer: str, reference: str, given: str) -> bool:
    """Whether an answer is factored as the reference is, and is short or at least shortened."""
    if is_literal(answer) or is_literal(reference):
        return is_literal(answer)
    sums = [len(re.findall(r"\([^()]* [-+] ", _result(one))) for one in (answer, reference)]
    brackets_fit = bool(sums[0]) == bool(sums[1]) or "/" in answer + reference
    longest = max(atoms(reference).total() + 1, atoms(given).total() - 1)
    return brackets_fit and atoms(answer).total() <= longest


def _result(spelling: str) -> str:
    return spelling.rpartition("=")[2].split("approx")[0].strip()
