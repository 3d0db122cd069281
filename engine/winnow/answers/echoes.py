"""An expression that the problem asks to work out is no answer to it, though its value is right."""

import math
import re
from collections import Counter
from functools import lru_cache

from winnow.answers.extract.prose import values_in, written

# These words end the text before such an expression.
_ASKS = re.compile(
    r"\b(?:compute|calculate|evaluate|simplify|expand|factor\w*|rationali[sz]e|reduce|convert"
    r"|work out)\b(?:[\s:.,?]|\b(?!larg|small|great|least|max|min|with|if|whe|given|for)[a-z]+)*+$"
    r"|\b(?:find|express|write|multiply|divide|add|subtract|determine|what(?: is|'s| does)|value of"
    r"|how much is|solve)\b(?:[\s:.,]|\b(?:the|this|following|out|exact|value|result|of|expression"
    r"|product|sum|simplif\w+|expanded|factored|simplest|form|below)\b)*$"
    r"|(?:计算|化简|展开|分解|因式|求)[^，,。]{0,6}$|^\W*$"
)
# A problem that compares values, or tells a story, may rightly be answered by one of them.
_CHOOSES = re.compile(
    r"which|larg|small|great|least|m(?:ax|in)imum|how (?:many|long)|哪|[最较][大小]"
)
_IN_WORDS = re.compile(
    r"(?:(?:\b(?:sum|product|difference|quotient|root|square|cube)|%) (?:of|between)"
    r"|\b(?:multiply|divide|add|subtract)) \W{0,2}\d|\bevaluate\b|(?:is|find|compute) \W*f\(-?\d"
)
_ATOM = re.compile(r"(?<=frac )\d(?=\d\b(?! [\d{]))|[\d.]*\d|[a-zA-Z]+|[!|]")
_NO_ATOMS = ("frac", "plus", "minus", "times", "divided", "multiplied", "by", "over")
_LITERAL = re.compile(
    r"(?:.* is )?(?:[-$] )*(?:(?:\d+ )?(?:(\d+) / |frac (?:\{- )?(\d+?)\}? ?))?([\d.]+)"
    r"(?: (?![-+])[^\d(!+]*(?:[a-z] \^ [23])?)?"
)
_SUM = re.compile(r"(?<=\S) [-+] ")
_OPERATION = re.compile(rf"{_SUM.pattern}|\*(?! 10 \^)|(?<!\* 10) \^|!|sqrt|binom|log|sin|cos|tan")
_MOST_FORMULAS = 6


@lru_cache(maxsize=512)
def given_formulas(problem: str, asked_only: bool) -> list[tuple[str, bool]]:
    """The expressions that the problem may ask to work out, and whether its words surely do."""
    found = []
    for value in values_in(problem):
        *names, formula = written(problem, value).rstrip("=?＝？ .").split("=")
        before = problem[max(0, value.start - 80) : value.start].lower()
        is_asked = bool(_ASKS.search(before)) and not names
        is_choice = _CHOOSES.search(before + problem[value.end : value.end + 80].lower())
        if is_asked or (re.search(r"\d\W|\W\d", formula) and not (is_choice or asked_only)):
            factorial = "!" if problem.startswith("!", value.end) else ""
            found.append((formula + factorial, is_asked))
    return [one for one in found if not re.search("[<>]", one[0])][-_MOST_FORMULAS:]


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


def has_operation(spelling: str) -> bool:
    return bool(_OPERATION.search(_result(spelling)))


def is_worked_out(answer: str, reference: str) -> bool:
    """Whether an answer is built as the reference is: of its numbers, and in as many sums."""
    if is_literal(answer) or is_literal(reference):
        return is_literal(answer)
    return _shape(answer) == _shape(reference)


def _shape(spelling: str) -> tuple[set[str], int]:
    result = re.sub(r"(\([^()]*\))(?: \*)? \1", r"\1 ^ 2", _result(spelling))
    numbers = set(re.findall(r"[\d.]+|sqrt", " ".join(atoms(result))))
    return numbers - {"1"}, len(_SUM.findall(result))


def _result(spelling: str) -> str:
    """The last side of a chain, unless another is a plain number, as in 42 = 17 + 25."""
    sides = [side.strip() for side in spelling.split("approx")[0].split("=")]
    return sides[0] if sides[0].isdecimal() and "^" not in sides[-1] else sides[-1]
