"""An expression that the problem asks to work out is no answer to it, though its value is right."""

import re
from collections import Counter
from functools import lru_cache

from winnow.answers.extract.prose import values_in, written

_ASKS = re.compile(
    r"\b(?:compute|calculate|evaluate|simplify|expand|factor(?:i[sz]e)?|rationali[sz]e|reduce|find"
    r"|convert|express|write|multiply|divide|add|subtract|determine|work out|what(?: is|'s)"
    r"|how much is|what does|solve)\b"
    r"(?:[\s:.,]|\b(?:the|this|following|completely|fully|and|out|exact|value|result"
    r"|of|expression|polynomial|fraction|radical|product|sum|denominator|simplif\w+|expanded"
    r"|factored|simplest|form|below)\b)*$|(?:计算|化简|展开|分解|因式|求)[^，,。]{0,6}$|^\W*$"
)
_IN_WORDS = re.compile(
    r"\b(sum|product|difference|quotient) (?:of|between) (\S+) and (\S*[^\s.?,])"
)
_SIGNS = {"sum": "+", "product": "*", "difference": "-", "quotient": "/"}
_ATOM = re.compile(r"[\d.]*\d|[a-zA-Z]+|!")
_NO_ATOMS = ("frac", "plus", "minus", "times", "divided", "multiplied", "by", "over")
_MOST_FORMULAS = 4
_LONGEST_EXERCISE = 60  # characters


@lru_cache(maxsize=512)
def asked_formulas(problem: str) -> list[str]:
    """The expressions that the problem asks to compute, simplify, expand or factor."""
    found = [
        written(problem, value).rstrip("=?＝？ .")
        + ("!" if problem.startswith("!", value.end) else "")
        for value in values_in(problem)
        if _ASKS.search(problem[max(0, value.start - 80) : value.start].lower())
    ]
    for name, first, second in _IN_WORDS.findall(problem.replace("$", "")):
        found.append(f"({first}) {_SIGNS[name]} ({second})")
    return [one for one in found if not re.search("[=<>]", one)][-_MOST_FORMULAS:]


def atoms(spelling: str) -> Counter[str]:
    """The numbers and names of a result, in whatever order and brackets they are written."""
    result = spelling.rpartition("=")[2].split("approx")[0]
    return Counter(atom for atom in _ATOM.findall(result) if atom not in _NO_ATOMS)


def is_worked_out(answer: str, reference: str, given: str) -> bool:
    """Whether an answer is factored as the reference is, and is short or at least shortened."""
    if re.fullmatch(r"(?:- )?(?:[\d.]+|\d+ / \d+|frac \d+ \d+)(?: [^\d(]*)?", answer):
        return True
    sums = [
        len(re.findall(r"\([^()]* [-+] ", one.rpartition("=")[2])) for one in (answer, reference)
    ]
    brackets_fit = bool(sums[0]) == bool(sums[1]) or "/" in answer + reference
    longest = max(atoms(reference).total() + 1, atoms(given).total() - 1)
    return brackets_fit and atoms(answer).total() <= longest


def only_sets_up(answer: str, problem: str) -> bool:
    """Whether it leaves an exercise's arithmetic undone: 12 * 13 for "Multiply 12 by 13"."""
    is_exercise = 0 < len(problem) < _LONGEST_EXERCISE and not re.search(
        "many|[Ww]hich| or ", problem
    )
    return is_exercise and bool(re.fullmatch(r"[-\d. ()/]+ [-+*] [-+*\d. ()/]+", answer))
