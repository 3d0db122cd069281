"""A problem as a sequence of words, numbers and operators, and how two of those compare."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Literal

from winnow.selection.overlap.spelling import respelt

Likeness = Literal["copy", "edit", "sibling"]

VARIABLE, NUMBER = "_", "#"  # stand for any variable, and in a shape for any number

_OPERATORS = set("-+/=^<>≤≥≠√")
_FUNCTIONS = {"sin", "cos", "tan", "cot", "sec", "csc", "log", "ln", "choose"}
_SHORT_WORDS = {"am", "an", "as", "at", "be", "by", "do", "he", "if", "in", "is", "it", "no", "of"}
_SHORT_WORDS |= {"on", "or", "so", "to", "up", "we", "ln", "pi"}
_COUNTING = "zero one two three four five six seven eight nine ten eleven twelve"
_SYNONYMS = {word: str(value) for value, word in enumerate(_COUNTING.split())}
_SYNONYMS |= {"sqrt": "√", "pi": "π"}
_SYNONYMS |= dict.fromkeys(["compute", "calculate", "determine", "evaluate"], "find")

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
# A sign of multiplication is no token, since it is so often left out.
_WORD = rf"[a-z]+|\d+(?:\.\d+)?|[-+/=^<>≤≥≠√]|(?<=[\d)])!|[α-ω{_IDEOGRAPHS}](?![ά-ώ])|[^\W\d_a-z]+"
_TOKEN, _TOKEN_OR_STOP = re.compile(_WORD), re.compile(rf"{_WORD}|[.?!:;\n]")
_STOPS = ".?:;\n"
_SPACED_LETTER = re.compile(r"\s(?<=[^a-z][a-z]\s)\s*(?=[a-z](?![a-z]))")  # as in "A B C"
_DIAGRAM = re.compile(
    r"\[asy\].*?(?:\[/asy\]|\Z)|\\begin\{tikzpicture\}.*?(?:\\end\{tikzpicture\}|\Z)", re.S
)
_OPTIONS = re.compile(
    r"\(?\bA\s*[).:]\s.{0,300}?\bB\s*[).:]\s.{0,300}?\bC\s*[).:]\s.{0,600}\Z", re.S
)
_FORMULA_ENDS_SENTENCE = re.compile(r"[$)\]](?=\s*[A-Z][a-z])")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}")
_DIGITS = re.compile(r"\d+")

_GRAM = 3
_LONG = 12  # a problem of so many tokens cannot be the start of another by chance
_LONGEST_REMARK = 40  # tokens
_TELLING_NUMBERS = 3
_SIBLING_OVERLAP = 0.75


def words_of(text: str) -> list[str]:
    """For an index. `token_of` makes each of them a token."""
    return _TOKEN.findall(_lowered(respelt(without_diagrams(text))))


@lru_cache(maxsize=1 << 16)
def token_of(word: str) -> str:
    if word in _SYNONYMS:
        return _SYNONYMS[word]
    is_name = len(word) <= 2 and word.isascii() and word.isalpha() and word not in _SHORT_WORDS
    return VARIABLE if is_name else word


def numbers_in(text: str) -> set[str]:
    return set(filter(is_number, map(token_of, set(words_of(text)))))


def is_number(token: str) -> bool:
    return token[0].isdecimal()


class Wording:
    """Letter case, punctuation, brackets and the names of variables are not part of it."""

    def __init__(self, text: str, *, keep_options: bool = False) -> None:
        self.diagram = "".join(_DIGITS.findall(respelt("".join(_DIAGRAM.findall(text)))))
        text = respelt(_FORMULA_ENDS_SENTENCE.sub("\\g<0>\n", without_diagrams(text)))
        self._names = set(map(str.lower, _NAME.findall(text)))
        if not keep_options and (options := _OPTIONS.search(text)):
            stem = text[: options.start()]
            # "Which of these is prime?" is no problem without its options.
            if _DIGITS.search(stem) or len(stem.split()) >= _LONG:
                text = stem
        self.tokens: list[str] = []
        self.stops = [0]  # the places between sentences
        for word in _TOKEN_OR_STOP.findall(_lowered(text)):
            if word in _STOPS or (word == "!" and not self._ends_in_number()):
                self.stops.append(len(self.tokens))
            else:
                self.tokens.append(token_of(word))
        self.stops.append(len(self.tokens))
        if self.tokens == [VARIABLE]:  # with nothing else to go by, its name counts
            self.tokens = [text.strip()]

    def _ends_in_number(self) -> bool:
        return bool(self.tokens) and is_number(self.tokens[-1])

    @cached_property
    def line(self) -> str:
        return f" {' '.join(self.tokens)} "

    @cached_property
    def shape(self) -> list[str]:
        return [NUMBER if is_number(token) else token for token in self.tokens]

    @cached_property
    def numbers(self) -> int:
        return len(set(filter(is_number, self.tokens)))

    @cached_property
    def grams(self) -> set[tuple[str, ...]]:
        """Without those that hold a person's name, which is the easiest thing to change."""
        return set(filter(self._names.isdisjoint, _grams(self.tokens)))

    @cached_property
    def shape_grams(self) -> set[tuple[str, ...]]:
        return _grams(self.shape)

    @cached_property
    def formulas(self) -> Counter[str]:
        return _formulas(self.tokens)

    def holds(self, other: "Wording") -> bool:
        """Whether all of `other` stands in it, and not as a piece of a longer question."""
        at = self.line.find(other.line) if other.tokens else -1
        start = counted = 0
        while at >= 0:
            start, counted = start + self.line.count(" ", counted, at), at
            end = start + len(other.tokens)
            is_long = len(other.tokens) >= _LONG
            starts = self.stops[bisect_left(self.stops, start)] == start or any(
                map(_is_word, self.tokens[start - 1 : start + 1])
            )
            rest = self.tokens[
                end : min(self.stops[bisect_left(self.stops, end)], end + _LONGEST_REMARK)
            ]
            ends = not rest or (rest[0] not in _OPERATORS if is_long else _is_remark(other, rest))
            if (starts or is_long) and ends:
                return True
            at = self.line.find(other.line, at + 1)
        return False

    def formulas_near(self, other: "Wording") -> Counter[str]:
        """Those of its sentences that are mostly `other`'s wording."""
        passage = []
        for start, end in pairwise(self.stops):
            grams = _grams(self.shape[start:end])
            if 2 * len(grams & other.shape_grams) >= len(grams) > 0:
                passage += self.tokens[start:end]
            else:
                passage.append(".")
        return Counter(dict.fromkeys(_formulas(passage), 1)) & self.formulas


def compare(
    test: Wording, prompt: Wording, problem: Wording, threshold: float
) -> tuple[Likeness, float] | None:
    """How a problem is like a test problem, and the share of the latter's wording that it has.

    `prompt` is all that a model is shown, and `problem` is that without its instructions.
    """
    is_whole = problem.numbers > 0 or 2 * len(problem.tokens) >= len(test.tokens)
    same_diagram = not (test.diagram and prompt.diagram) or test.diagram == problem.diagram
    if prompt.holds(test) or problem.holds(test) or (is_whole and test.holds(problem)):
        return "copy" if same_diagram else "sibling", 1.0
    overlap = _share(test.grams, problem.grams)
    # With few numbers to go by, stock phrases could make up the overlap in a longer problem.
    is_telling = test.numbers >= _TELLING_NUMBERS or _share(problem.grams, test.grams) > threshold
    if overlap > threshold and is_telling and same_diagram and _has_same_numbers(test, problem):
        return "edit", overlap
    overlap = _share(test.shape_grams, problem.shape_grams)
    both_ways = min(overlap, _share(problem.shape_grams, test.shape_grams))
    return (
        ("sibling", overlap)
        if both_ways >= _SIBLING_OVERLAP or test.shape == problem.shape
        else None
    )


def _is_remark(problem: Wording, rest: Sequence[str]) -> bool:
    """Whether these tokens, after a short problem that ends in a formula, add no mathematics."""
    return not _is_word(problem.tokens[-1]) and _is_word(rest[0]) and not _formulas(rest)


def _has_same_numbers(test: Wording, problem: Wording) -> bool:
    if test.shape == problem.shape:  # then each number must be in its place
        return test.tokens == problem.tokens
    return test.formulas <= problem.formulas and problem.formulas_near(test) <= test.formulas


def _formulas(tokens: Sequence[str]) -> Counter[str]:
    """The runs of numbers and operators. A hyphen alone is none."""
    runs: list[list[str]] = [[]]
    for token in tokens:
        if _is_word(token) or token == ".":
            runs.append([])
        elif is_number(token) and runs[-1] and is_number(runs[-1][-1]):
            runs.append([token])
        elif token != VARIABLE:
            runs[-1].append(token)
    return Counter(" ".join(run) for run in runs if run and run != ["-"])


def _is_word(token: str) -> bool:
    return token[0].isalpha() and token not in _FUNCTIONS


def _grams(tokens: Sequence[str]) -> set[tuple[str, ...]]:
    return set(zip(*(tokens[start:] for start in range(_GRAM)), strict=False))


def _share(grams: set[tuple[str, ...]], others: set[tuple[str, ...]]) -> float:
    return len(grams & others) / len(grams) if grams else 0.0


def without_diagrams(text: str) -> str:
    return _DIAGRAM.sub("\n", text) if "[asy]" in text or "tikz" in text else text


def _lowered(text: str) -> str:
    return _SPACED_LETTER.sub("", f" {text.lower()}")
