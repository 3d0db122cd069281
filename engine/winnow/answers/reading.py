"""An answer's text, parsed once: the samples of a problem repeat a few answers many times."""

import re
from functools import lru_cache
from typing import NamedTuple

from winnow.answers.compare.keys import answer_key, shortened
from winnow.answers.extract.closing import sole_value
from winnow.answers.extract.response import extract
from winnow.answers.limits import TooLarge, Unreadable
from winnow.answers.parse.grammar import parse
from winnow.answers.parse.tokens import spelled, tokenize
from winnow.answers.parse.values import Text, Value
from winnow.answers.references import final_answer

_LONGEST = 20_000
_AMBIGUOUS = re.compile(r"(?<=\d,)(?=[1-9]\d\d)|(?<=\de)(?=[-+]\d)")
_MIXED = re.compile(r"^(\d+) ?(?:and|\\text\{ ?and ?\}) ?(?=\d+/\d+$|\\[dt]?frac[{}\d]+$)")


class Reading(NamedTuple):
    value: Value | None  # None if it is too large to parse
    key: str
    spelling: str  # its tokens, whatever they mean
    other: Value | None = None  # 100,200 may be a list, and "2 and 3/4" one number


def read_answer(text: str) -> Reading:
    return _read(text) if len(text) <= _LONGEST else _too_large(text)


def read_reference(text: str) -> Reading:
    """A reference may also be a worked solution with a marked answer."""
    return _reference(text) if len(text) <= _LONGEST else read_answer(final_answer(text) or text)


@lru_cache(maxsize=4096)
def _reference(text: str) -> Reading:
    reading = _read(final_answer(text) or text)
    if isinstance(reading.value, Text) and (marked := extract(text, strict=True).answer):
        return _read(marked)
    return reading


@lru_cache(maxsize=8192)
def _read(text: str) -> Reading:
    try:
        tokens = tokenize(text)
        value = parse(tokens)
        if isinstance(value, Text) and (inner := sole_value(text)):
            value = parse(tokenize(inner))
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
