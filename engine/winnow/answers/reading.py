"""An answer's text, parsed once: the samples of a problem repeat a few answers many times."""

import re
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from winnow.answers.compare.keys import answer_key, shortened
from winnow.answers.extract.closing import sole_value
from winnow.answers.extract.prose import Found
from winnow.answers.extract.question import Question
from winnow.answers.extract.response import result_of
from winnow.answers.limits import TooLarge, Unreadable
from winnow.answers.parse.expressions import variables
from winnow.answers.parse.grammar import parse
from winnow.answers.parse.tokens import spelled, tokenize
from winnow.answers.parse.values import Forms, Listed, Named, Relation, Scalar, Text, Value
from winnow.answers.references import final_answer

_LONGEST = 20_000
_AMBIGUOUS = re.compile(r"(?<=\d,)(?=[1-9]\d\d)|(?<=\de)(?=[-+]\d)")
_SENTENCES = re.compile(r"(?:\b[a-z]+ ){3}|[\u4e00-\u9fff]{4}")
_BREAK = re.compile(r"(?:[。，；\n]|[.,;] ).")
_NUMBERED_PARTS = re.compile(r"(?<![\w)])[(（][1a][)）].*(?<![\w)])[(（][2b][)）]", re.DOTALL)
# Arithmetic on amounts, which has words or prices but no variables.
_MEASURED_WORKING = re.compile(
    r"(?=.*(?:[\u4e00-\u9fff]|[a-z]{3}|\$\d))(?=.*[-+*/×÷–])(?!.*(?:\b[a-zA-Z]\b|\d[a-z]|\\|或|和"
    r"|\b(?:or|and|sin|cos|tan|log|sqrt)\b))[^,，;；=]{1,200}"
)
_DEFINITION = re.compile(r"[$\\(\[ ]*([a-zA-Z]+(?:_\{?\w+\}?)?)(?:\([a-z]\))? ?=")
_INTEGER = re.compile(r"-?[1-9][0-9]{0,20}")
_MIXED = re.compile(r"^(\d+) ?(?:and|\\text\{ ?and ?\}) ?(?=\d+/\d+$|\\[dt]?frac[{}\d]+$)")


class Reading(NamedTuple):
    value: Value | None  # None if it is too large to parse
    key: str
    spelling: str  # its tokens, whatever they mean
    other: Value | None = None  # 100,200 may be a list, and "2 and 3/4" one number
    inferred: bool = False  # the value was taken from prose
    nearby: tuple[str, ...] = ()  # other values in that prose which may be the one meant
    noun: str = ""  # the words after it in that prose, or after its box


def read_answer(text: str, question: Question) -> Reading:
    if len(text) > _LONGEST:
        return _too_large(text)
    reading = _named(read_text(text), text, question)
    if isinstance(reading.value, Text) and (inner := sole_value(text, question)):
        return read_text(str(inner.answer))._replace(
            spelling=reading.spelling, inferred=True, noun=inner.noun
        )
    return reading


def read_reference(text: str, question: Question) -> Reading:
    """A reference may also be a worked solution, with or without a marked answer."""
    return (_reference if len(text) <= _LONGEST else _reference.__wrapped__)(text, question)


@lru_cache(maxsize=4096)
def _reference(text: str, question: Question) -> Reading:
    if marked := final_answer(text):
        return read_answer(marked, question)
    whole = _named(read_text(text), text, question) if len(text) <= _LONGEST else _too_large(text)
    if not (_is_prose(whole.value) or (whole.value is None and _SENTENCES.search(text))):
        return whole
    found = result_of(text, question)
    has_result = found.answer and not found.doubt and found.answer != text.strip()
    # The last line of a solution in several parts answers only the last part.
    in_parts = _NUMBERED_PARTS.search(text) or (question.has_parts and _BREAK.search(text.strip()))
    if not has_result or in_parts or _defines_several(text):
        if whole.value is not None and not _SENTENCES.search(text):
            return whole
        return Reading(
            whole.value or Text(whole.spelling), whole.key, whole.spelling, inferred=True
        )
    result = read_found(found, question)
    value = result.value
    if isinstance(value, Named) and _is_constant(value.value):
        value = value.value  # the solution's writer chose the name
    if isinstance(value, Named) and isinstance(value.value, Forms):
        value = replace(value, value=Forms(value.value.forms))
    if isinstance(value, Forms):
        value = Forms(value.forms)  # 8 × 7 = 56 is a step here, which no answer need repeat
    return result._replace(value=value, spelling=whole.spelling)


def _defines_several(text: str) -> bool:
    """Whether each line gives a different unknown, though some of the formulas may not parse."""
    names = [_DEFINITION.match(line) for line in text.splitlines() if line.strip("$ ")]
    return all(names) and len({name[1] for name in names if name}) > 1


def read_found(found: Found, question: Question) -> Reading:
    text = str(found.answer)
    reading = read_answer(text, question)
    if found.noun:
        reading = reading._replace(noun=found.noun)
    if not (found.inferred or found.nearby):
        return reading
    working, _, result = text.rpartition("=")
    if isinstance(reading.value, Text) and _MEASURED_WORKING.fullmatch(working):
        reading = read_text(result)  # 6米 × 80 = 480米
    return reading._replace(inferred=found.inferred, nearby=found.nearby)


def _named(reading: Reading, text: str, question: Question) -> Reading:
    """x^2 + y^2 = 5 is an equation, unless the problem asks for the value of x^2 + y^2."""
    if not isinstance(reading.value, Relation) or reading.value.signs != ("=",):
        return reading
    left, right = text.partition("=")[0], read_text(text.rpartition("=")[2])
    if right.value is None or not _is_constant(right.value) or not question.asks_value_of(left):
        return reading
    return reading._replace(
        value=Named(left.strip("$ "), right.value, reading.value.sides[0]), key=right.key
    )


def _is_constant(value: Value) -> bool:
    value = value.forms[-1] if isinstance(value, Forms) else value
    return isinstance(value, Scalar) and not variables(value.expr)


def _is_prose(value: Value | None) -> bool:
    """Commas and equals signs let many a worked solution parse as a list."""
    if isinstance(value, Listed):
        return any(map(_is_prose, value.items)) and not all(
            isinstance(v, Text) for v in value.items
        )
    if isinstance(value, Named):
        return not value.name.isascii() or _is_prose(value.value)
    return isinstance(value, Text)


@lru_cache(maxsize=8192)
def read_text(text: str) -> Reading:
    if _INTEGER.fullmatch(text):  # half of all answers
        return Reading(Scalar(Fraction(int(text))), text, text.replace("-", "- "))
    try:
        tokens = tokenize(text)
        value = parse(tokens)
        apart = _AMBIGUOUS.sub(" ", text)
        apart = apart if apart != text else _MIXED.sub(r"\1 ", text)
        other = parse(tokenize(apart)) if apart != text else None
        return Reading(value, answer_key(value), spelled(tokens), other)
    except Unreadable:
        squeezed = " ".join(text.split())
        return Reading(Text(squeezed), shortened(squeezed), squeezed)
    except (TooLarge, RecursionError):
        return _too_large(text)


def _too_large(text: str) -> Reading:
    squeezed = text.replace(" ", "")
    return Reading(None, shortened(squeezed), squeezed)
