"""The ruling on one answer against one reference: the same, different, or beyond the rules."""

import re
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from winnow.answers import echoes
from winnow.answers.compare import doubts
from winnow.answers.compare.comparison import Comparison
from winnow.answers.compare.names import same_name
from winnow.answers.compare.wording import are_opposed
from winnow.answers.extract.question import Question
from winnow.answers.limits import TooLarge, Unreadable
from winnow.answers.parse.values import Forms, Listed, Named, Numeral, Option, Scalar, Text, Value
from winnow.answers.reading import Reading, read_answer, read_text
from winnow.config.checking import CheckConfig
from winnow.records import Verdict

TOO_LARGE = "too large to compare in time"
_NO_RESULT = "the reference has no clear result"
_ONE_OF_SEVERAL = "the text states several values, and one of them matches"
_NO_ONE_OPTION = "the answer picks no one option"
_ECHO = "it repeats the problem's expression"
UNFINISHED = "it may not be worked out as far as the problem asks"
_ORDERS = r"\b(?:order|arrange|rank|sort)\b|顺序|排序|排列"  # it may ask for its options in order
_ROUNDS = re.compile(
    r"nearest|\bround(?:ed)? (?:to|your|off|the|it)|decimal place|significant (?:fig|dig)"
    r"|approximat|estimate|精确到|保留|近似"
)
_WORKED_SOLUTION = 120  # characters; so long a reference says many things on its way


class Ruling(NamedTuple):
    verdict: Verdict
    reason: str


class Rules:
    """Rulings on one response to a problem, which share its deadline."""

    def __init__(self, question: Question, config: CheckConfig, deadline: float) -> None:
        self._question, self._config, self._deadline = question, config, deadline
        self._plain = not (question.options or config.tolerance)

    def on(self, reference: Reading, answer: Reading) -> Ruling:
        if reference.spelling == answer.spelling:
            return Ruling("correct", "same text")
        are_integers = self._plain and _is_integer(reference) and _is_integer(answer)
        if are_integers and reference.key != answer.key:  # most wrong answers
            return Ruling("incorrect", "different value")
        try:
            compare = self._with_options if self._question.options else self._on_values
            ruling = compare(reference, answer)
            is_value = ruling.verdict == "correct" and not doubts.letters(answer.value)
            return (self._as_asked(reference, answer) if is_value else None) or ruling
        except (TooLarge, RecursionError):
            return Ruling("undecided", TOO_LARGE)
        except Unreadable:
            return Ruling("undecided", doubts.OTHER_FORM)

    def _as_asked(self, reference: Reading, answer: Reading) -> Ruling | None:
        """What is wrong with an answer of the right value, given what the problem asks for."""
        if isinstance(reference.value, Option) and reference.value.letter in self._question.options:
            reference = self._option(reference.value.letter)
        units = {getattr(one.value, "unit", None) for one in (reference, answer)}
        has_percent = "%" in units or "%" in reference.spelling + answer.spelling
        is_open = has_percent and self._config.percent == "either"
        if is_open and not self._equal(reference, answer, percent=self._question.percent):
            return Ruling("undecided", doubts.OTHER_UNIT)
        ours, theirs = reference.spelling, answer.spelling
        if isinstance(reference.value, Named) and re.search("[a-zA-Z]", answer.left):
            named = read_text(f"{answer.left} = 0").value
            if not (isinstance(named, Named) and same_name(reference.value, named)):
                return Ruling("undecided", doubts.OTHER_NAME)
        is_done, wanted = echoes.is_worked_out(theirs, ours), echoes.atoms(ours)
        for formula, is_asked in echoes.given_formulas(
            self._question.stem.text, asked_only=is_done
        ):
            given = read_text(formula)
            atoms = echoes.atoms(given.spelling)
            is_echo = is_asked and atoms == echoes.atoms(theirs)
            if (is_echo or not is_done) and atoms != wanted and self._equal(given, answer):
                return Ruling("incorrect", _ECHO) if is_echo else Ruling("undecided", UNFINISHED)
        # With no problem to compare it with, an operation that is left undone may be an echo.
        text = self._question.text
        may_echo = self._config.strict and not text and echoes.has_operation(theirs)
        is_undone = echoes.is_literal(ours) and not echoes.is_literal(theirs)
        if is_undone and _is_number(answer.value) and (may_echo or echoes.asks_in_words(text)):
            return Ruling("undecided", UNFINISHED)
        return None

    def picked(self, reading: Reading) -> frozenset[str]:
        """The options that a reading picks: by their letters, or else by the value of one."""
        options, value = self._question.options, reading.value
        if not options or value is None:
            return frozenset()
        named = doubts.letters(value)
        if named and named <= options.keys():
            if len(named) > 1 and (getattr(value, "either", False) or self._question.has(_ORDERS)):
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
            return self._unless_misread(reference, answer, "different option")
        if not theirs and getattr(answer.value, "letter", None) in self._question.options:
            return Ruling("undecided", _NO_ONE_OPTION)  # the letter of one, the value of another
        if doubts.letters(answer.value) or not (isinstance(reference.value, Option) and ours):
            return self._on_values(reference, answer)
        ruling = self._on_values(self._option(reference.value.letter), answer)
        return Ruling("undecided", _NO_ONE_OPTION) if ruling.verdict == "correct" else ruling

    def _option(self, letter: str) -> Reading:
        return read_answer(self._question.options[letter], self._question)

    def _on_values(self, reference: Reading, answer: Reading) -> Ruling:
        if reference.value is None or answer.value is None:
            raise TooLarge
        if self._equal(reference, answer):
            # Of two chains with ⇒, only the conclusions were compared.
            premises = {one.spelling.rpartition("=>")[0] for one in (reference, answer)} - {""}
            if len(premises) > 1 or self._skips_the_working(reference.value, answer.value):
                return Ruling("undecided", doubts.OTHER_FORM)
            is_short = len(reference.spelling) < _WORKED_SOLUTION
            if is_short and are_opposed(reference.spelling, answer.spelling):
                return Ruling("undecided", doubts.OTHER_WORDS)
            return Ruling("correct", "same value")
        if isinstance(reference.value, Text) and reference.prose:
            return Ruling("undecided", _NO_RESULT)
        values = reference.value, answer.value
        if all(isinstance(one, Text) and self._question.names(one.text) for one in values):
            return Ruling("incorrect", "different name")  # two people are not synonyms
        comparison = Comparison(self._config, self._deadline)
        asks = self._question.has(_ROUNDS), self._question.percent == "number"
        doubt = doubts.Doubts(comparison, *asks).about(*values)
        if doubt or reference.spelling.replace(" , ", ".") == answer.spelling:  # a decimal comma
            return Ruling("undecided", doubt or doubts.OTHER_FORM)
        return self._unless_misread(reference, answer, _difference(reference, answer))

    def _equal(self, reference: Reading, answer: Reading, **settings: Any) -> bool:
        if reference.value is None or answer.value is None:
            return False
        config = replace(self._config, **settings) if settings else self._config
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

    def _skips_the_working(self, reference: Value, answer: Value) -> bool:
        """Where the problem gives the 24, the answer to it is (9 - 5) * 6 = 24, not 24."""
        if not (isinstance(reference, Forms) and reference.working and isinstance(answer, Scalar)):
            return False
        return _is_number(answer) and self._question.gives(str(answer.expr))

    def _unless_misread(self, reference: Reading, answer: Reading, reason: str) -> Ruling:
        """Where prose was read, the rules may have picked the wrong value from it."""
        question = self._question
        for one, other in ((answer, reference), (reference, answer)):
            alone = rf"(?<![A-Za-z\d.]){re.escape(other.key)}(?![A-Za-z\d]|\.\d)"
            is_named = one.prose and re.search(alone, one.prose) and not question.gives(other.key)
            may_be_part = one.prose or other.prose or question.has_parts
            items = one.value.items if isinstance(one.value, Listed) and may_be_part else ()
            if is_named or any(self._equal(one._replace(value=item), other) for item in items):
                return Ruling("undecided", _ONE_OF_SEVERAL)
            if one.prose and doubts.is_formula(one.value) != doubts.is_formula(other.value):
                return Ruling("undecided", doubts.OTHER_FORM)
        return Ruling("incorrect", reason)


def _is_integer(reading: Reading) -> bool:
    """Whether it is written as a bare whole number, with no prose around it."""
    bare = reading.spelling.removeprefix("- ").isdecimal()
    return bare and _is_number(reading.value) and not (reading.prose or reading.other)


def _is_number(value: Value | None) -> bool:
    return isinstance(value, Scalar) and isinstance(value.expr, Fraction)


def _difference(reference: Reading, answer: Reading) -> str:
    if isinstance(answer.value, Listed) and not isinstance(reference.value, Listed):
        return "several values for one"
    return "different unit or form" if reference.key == answer.key else "different value"
