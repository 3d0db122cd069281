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
from winnow.answers.parse.grammar import parse
from winnow.answers.parse.relations import is_constant
from winnow.answers.parse.tokens import spelled, tokenize
from winnow.answers.parse.units import SCALE
from winnow.answers.parse.values import Forms, Listed, Named, Relation, Scalar, Text, Value
from winnow.answers.references import final_answer

_LONGEST = 20_000
_AMBIGUOUS = re.compile(r"(?<=\d,)(?=[1-9]\d\d)|(?<=\de)(?=[-+]\d)")
_SENTENCES = re.compile(r"(?:\b[a-z]+ ){3}|[\u4e00-\u9fff]{4}")
_BREAK = re.compile(r"(?:[。，；\n]|[.,;] ).")
_NUMBERED_PARTS = re.compile(r"(?<![\w)])[(（][1a][)）].*(?<![\w)])[(（][2b][)）]", re.DOTALL)
_INTEGER = re.compile(r"-?[1-9][0-9]{0,20}")
_MIXED = re.compile(r"^(\d+) ?(?:and|\\text\{ ?and ?\}) ?(?=\d+/\d+$|\\[dt]?frac[{}\d]+$)")


class Reading(NamedTuple):
    value: Value | None  # None if it is too large to parse
    key: str
    spelling: str  # its tokens, whatever they mean
    other: Value | None = None  # 100,200 may be a list, and "2 and 3/4" one number
    prose: str = ""  # the passage that the value was taken from, if any
    left: str = ""  # as in `Found`


def read_answer(text: str, question: Question) -> Reading:
    if len(text) > _LONGEST:
        return _too_large(text)
    reading = _named(read_text(text), text, question)
    if isinstance(reading.value, Text) and (inner := sole_value(text, question)):
        labelled = _with_label(read_text(str(inner.answer)), inner)
        return labelled._replace(spelling=reading.spelling, prose=text)
    # 2 dozen is also 2, if the problem asks how many dozens.
    scale = SCALE.search(text)
    if scale and question.has(
        r"(?:many|in|number of) {0}|多少{0}|单位.{0}".format(scale[1].lower())
    ):
        return reading._replace(other=read_text(SCALE.sub("", text)).value)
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
    if not has_result or in_parts:
        if whole.value is not None and not _SENTENCES.search(text):
            return whole
        return whole._replace(value=whole.value or Text(whole.spelling), prose=text)
    result = read_found(found, question)
    value = result.value
    if isinstance(value, Named) and is_constant(value.value):
        value = value.value  # the solution's writer chose the name
    if isinstance(value, Forms):
        value = Forms(value.forms)  # 8 × 7 = 56 is a step here, which no answer need repeat
    return result._replace(value=value, spelling=whole.spelling)


def read_found(found: Found, question: Question) -> Reading:
    reading = read_answer(str(found.answer), question)._replace(left=found.left)
    return _with_label(reading, found)._replace(prose=found.prose or reading.prose)


def _with_label(reading: Reading, found: Found) -> Reading:
    """The unit and the noun that follow a box or a value belong to it."""
    value = reading.value
    if not (found.unit or found.noun) or not isinstance(value, Scalar):
        return reading
    label = f"{value.label} {found.noun}".strip()
    return reading._replace(value=replace(value, unit=value.unit or found.unit, label=label))


def _named(reading: Reading, text: str, question: Question) -> Reading:
    """x^2 + y^2 = 5 is an equation, unless the problem asks for the value of x^2 + y^2."""
    if not isinstance(reading.value, Relation) or reading.value.signs != ("=",):
        return reading
    left, right = text.partition("=")[0], read_text(text.rpartition("=")[2])
    if right.value is None or not is_constant(right.value) or not question.asks_value_of(left):
        return reading
    return reading._replace(
        value=Named(left.strip("$ "), right.value, reading.value.sides[0]), key=right.key
    )


def _is_prose(value: Value | None) -> bool:
    """Commas and equals signs let many a worked solution parse as a list."""
    if isinstance(value, Listed):
        only_words = all(isinstance(item, Text) for item in value.items)
        return any(map(_is_prose, value.items)) and not only_words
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
