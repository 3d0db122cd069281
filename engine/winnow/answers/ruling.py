"""The ruling on one answer against one reference: the same, different, or beyond the rules."""

import re
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from winnow.answers.compare import doubts
from winnow.answers.compare.comparison import Comparison
from winnow.answers.compare.wording import OTHER_WORDS, nouns_differ, words_conflict
from winnow.answers.echoes import asked_formulas, atoms, is_worked_out, only_sets_up
from winnow.answers.extract.question import Question
from winnow.answers.limits import TooLarge, Unreadable
from winnow.answers.parse.values import Forms, Listed, Numeral, Option, Scalar, Text, Value
from winnow.answers.reading import Reading, read_answer, read_text
from winnow.config.checking import CheckConfig
from winnow.records import Verdict

TOO_LARGE = "too large to compare in time"
_NO_RESULT = "the reference has no clear result"
_ONE_OF_SEVERAL = "the text states several values, and one of them matches"
_NO_ONE_OPTION = "the answer picks no one option"
_ECHO = "it repeats the problem's expression"
_UNFINISHED = "it may not be worked out as far as the problem asks"
_ROUGH = 0.01  # how far apart two formulas or lists may be when one is written in decimals


class Ruling(NamedTuple):
    verdict: Verdict
    reason: str


class Rules:
    """Rulings on one response to a problem, which share its deadline."""

    def __init__(self, question: Question, config: CheckConfig, deadline: float) -> None:
        self._question, self._config, self._deadline = question, config, deadline
        self._plain = not (question.options or config.tolerance)

    def on(self, reference: Reading, answer: Reading) -> Ruling:
        ruling = self._on_readings(reference, answer)
        if ruling.verdict != "correct" or reference.value is None or answer.value is None:
            return ruling
        if self._config.units != "ignored" and nouns_differ(
            reference.value, answer.value, (reference.noun, answer.noun)
        ):
            return Ruling("undecided", OTHER_WORDS)
        if ruling.reason == "same text" or doubts.letters(answer.value):
            return ruling
        try:
            return self._as_asked(reference, answer) or ruling
        except (TooLarge, Unreadable, RecursionError):
            return Ruling("undecided", _UNFINISHED)

    def _as_asked(self, reference: Reading, answer: Reading) -> Ruling | None:
        """What is wrong with an answer of the right value, given what the problem asks for."""
        if isinstance(reference.value, Option) and reference.value.letter in self._question.options:
            reference = self._option(reference.value.letter)
        elif "%" in reference.spelling + answer.spelling and self._config.percent == "either":
            as_asked = Comparison(
                replace(self._config, percent=self._question.percent), self._deadline
            )
            values = reference.value, answer.value
            if values[0] and values[1] and not as_asked.equal(values[0], values[1]):
                return Ruling("undecided", doubts.OTHER_UNIT)
        for given in map(read_text, asked_formulas(self._question.stem.text)):
            if atoms(given.spelling) != atoms(reference.spelling) and self._equal(given, answer):
                if atoms(given.spelling) == atoms(answer.spelling):
                    return Ruling("incorrect", _ECHO)
                if not is_worked_out(answer.spelling, reference.spelling, given.spelling):
                    return Ruling("undecided", _UNFINISHED)
        if _is_integer(reference) and only_sets_up(answer.spelling, self._question.text):
            return Ruling("undecided", _UNFINISHED)
        return None

    def _on_readings(self, reference: Reading, answer: Reading) -> Ruling:
        if reference.spelling == answer.spelling:
            return Ruling("correct", "same text")
        if _is_integer(reference) and _is_integer(answer) and self._plain:  # most wrong answers
            if reference.value != answer.value:
                return Ruling("incorrect", "different value")
            return Ruling("correct", "same value")
        try:
            if self._question.options:
                return self._with_options(reference, answer)
            return self._on_values(reference, answer)
        except (TooLarge, RecursionError):
            return Ruling("undecided", TOO_LARGE)
        except Unreadable:
            return Ruling("undecided", doubts.OTHER_FORM)

    def picked(self, reading: Reading) -> frozenset[str]:
        """The options that a reading picks: by their letters, or else by the value of one."""
        options, value = self._question.options, reading.value
        if not options or value is None:
            return frozenset()
        named = doubts.letters(value)
        if named and named <= options.keys():
            if len(named) > 1 and (getattr(value, "either", False) or self._question.orders):
                return frozenset()
            content = value.value if isinstance(value, Option) else None
            fits = self._fitting(reading._replace(value=content)) if content else set()
            return frozenset() if fits and not named & fits else frozenset(named)
        fits = self._fitting(reading)
        return frozenset(fits if len(fits) == 1 else ())

    def _fitting(self, reading: Reading) -> set[str]:
        """Options can be forms of one value, and then only the very text picks one."""
        options = {letter: self._option(letter) for letter in self._question.options}
        same_text = {k for k, option in options.items() if option.spelling == reading.spelling}
        # "Which of these equals 4?" is not answered by 4.
        if self._question.stem.gives(reading.spelling):
            options = {
                k: one for k, one in options.items() if reading.spelling in one.spelling.split()
            }
        try:
            return same_text or {k for k, one in options.items() if self._equal(one, reading)}
        except (TooLarge, Unreadable, RecursionError):
            return set()

    def _with_options(self, reference: Reading, answer: Reading) -> Ruling:
        ours, theirs = self.picked(reference), self.picked(answer)
        if ours and theirs:
            if ours == theirs:
                return Ruling("correct", "same option")
            return self._unless_nearby(reference, answer, "different option")
        if not theirs and getattr(answer.value, "letter", None) in self._question.options:
            return Ruling("undecided", _NO_ONE_OPTION)  # the letter of one, the value of another
        if not (isinstance(reference.value, Option) and ours):
            if isinstance(answer.value, Option) and theirs:
                answer = self._option(answer.value.letter)
            return self._on_values(reference, answer)
        if doubts.letters(answer.value):
            return self._on_values(reference, answer)
        ruling = self._on_values(self._option(reference.value.letter), answer)
        return Ruling("undecided", _NO_ONE_OPTION) if ruling.verdict == "correct" else ruling

    def _option(self, letter: str) -> Reading:
        return read_answer(self._question.options[letter], self._question)

    def _on_values(self, reference: Reading, answer: Reading) -> Ruling:
        if reference.value is None or answer.value is None:
            raise TooLarge
        if self._equal(reference, answer):
            if self._skips_the_working(reference.value, answer.value):
                return Ruling("undecided", doubts.OTHER_FORM)
            if words_conflict(reference.spelling, answer.spelling):
                return Ruling("undecided", OTHER_WORDS)
            return Ruling("correct", "same value")
        if isinstance(reference.value, Text) and reference.inferred:
            return Ruling("undecided", _NO_RESULT)
        if all(self._is_name(reading.value) for reading in (reference, answer)):
            return Ruling("incorrect", "different text")
        comparison = Comparison(self._config, self._deadline)
        asked = doubts.Doubts(comparison, self._question.rounds, self._question.asks_percent)
        doubt = asked.about(reference.value, answer.value)
        if reference.spelling.replace(" , ", ".") == answer.spelling:  # a decimal comma, or a list
            doubt = doubt or doubts.OTHER_FORM
        if doubt := doubt or self._roughly(reference, answer):
            return Ruling("undecided", doubt)
        return self._unless_nearby(reference, answer, _difference(reference, answer))

    def _equal(self, reference: Reading, answer: Reading, tolerance: float | None = None) -> bool:
        if reference.value is None or answer.value is None:
            return False
        config = _with_tolerance(self._config, tolerance) if tolerance else self._config
        comparison = Comparison(config, self._deadline)
        for one, other in ((reference, answer), (answer, reference)):
            # 1A is a product, until it meets 1A in base 16.
            digits = None if isinstance(other.value, Numeral) else other.spelling.replace(" ", "")
            if isinstance(one.value, Numeral) and digits and one.value.digits == digits.upper():
                return True
        first = reference.other if _is_number(reference.other) == _is_number(answer.value) else None
        second = answer.other if _is_number(answer.other) == _is_number(reference.value) else None
        return comparison.equal(reference.value, answer.value) or (
            bool(first or second)
            and comparison.equal(first or reference.value, second or answer.value)
        )

    def _is_name(self, value: Value | None) -> bool:
        """Two people of the problem are not synonyms."""
        return isinstance(value, Text) and self._question.names(value.text)

    def _skips_the_working(self, reference: Value, answer: Value) -> bool:
        """Where the problem gives the 24, the answer to it is (9 - 5) * 6 = 24, not 24."""
        if not (isinstance(reference, Forms) and reference.working and isinstance(answer, Scalar)):
            return False
        return _is_number(answer) and self._question.gives(str(answer.expr))

    def _roughly(self, reference: Reading, answer: Reading) -> str | None:
        """Rounding inside a tuple, an interval or a formula."""
        plain = isinstance(reference.value, Scalar) and reference.value.digits
        if plain or reference.inferred or not re.search(r"\.\d", reference.spelling):
            return None
        return doubts.ROUNDED_REFERENCE if self._equal(reference, answer, _ROUGH) else None

    def _unless_nearby(self, reference: Reading, answer: Reading, reason: str) -> Ruling:
        """Where prose was read, the rules may have picked the wrong value from it."""
        for one, other in ((answer, reference), (reference, answer)):
            rivals = [read_text(text) for text in one.nearby]
            if isinstance(one.value, Listed) and (
                one.inferred or other.inferred or self._question.has_parts
            ):
                rivals += [one._replace(value=item) for item in one.value.items]
            if any(self._equal(rival, other) for rival in rivals):
                return Ruling("undecided", _ONE_OF_SEVERAL)
            if one.inferred and doubts.is_formula(one.value) != doubts.is_formula(other.value):
                return Ruling("undecided", doubts.OTHER_FORM)
        return Ruling("incorrect", reason)


@lru_cache(maxsize=64)
def _with_tolerance(config: CheckConfig, tolerance: float) -> CheckConfig:
    return replace(config, tolerance=tolerance)


def _is_integer(reading: Reading) -> bool:
    """Whether it is written as a bare whole number, with no prose around it."""
    bare = reading.spelling.removeprefix("- ").isdecimal()
    return bare and _is_number(reading.value) and not (reading.nearby or reading.other)


def _is_number(value: Value | None) -> bool:
    return isinstance(value, Scalar) and isinstance(value.expr, Fraction)


def _difference(reference: Reading, answer: Reading) -> str:
    if isinstance(reference.value, Text) or isinstance(answer.value, Text):
        return "different text"
    if isinstance(answer.value, Listed) and not isinstance(reference.value, Listed):
        return "several values for one"
    return "different unit or form" if reference.key == answer.key else "different value"
