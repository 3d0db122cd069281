"""The words that go with a number: 5 cats are not 5 dogs, and 4 units up are not 4 units down."""

import re

from winnow.answers.parse.units import is_unit_word
from winnow.answers.parse.values import Scalar

_OPPOSITES = [
    [set(side.split()) for side in pair.split("/")]
    for pair in (
        "left/right", "up upward upwards above/down downward downwards below",
        "more greater larger bigger higher/less fewer smaller lower", "longer taller/shorter",
        "older/younger", "faster/slower", "heavier/lighter", "before ago/after later",
        "maximum max greatest largest/minimum min least smallest", "horizontal/vertical",
        "increases increased/decreases decreased", "won wins/lost loses", "positive/negative",
    )
]  # fmt: skip
_WORD = re.compile(r"[a-z]{2,}|[\u4e00-\u9fff]")
_AFTER_NOUN = re.compile(r"\b(?:in|on|at|for|per|each|than|from|with|to(?! the))\b")
_NO_NOUN = re.compile(
    r"the|of|to|more|left|total|altogether|remaining|different|distinct|possible|such|long|old"
    r"|[个只名位本条张种块件的]"
)


def are_opposed(reference: str, answer: str) -> bool:
    """Whether one of two spellings has a word, and the other its opposite."""
    ours, theirs = set(reference.split()), set(answer.split())
    return any(
        one & (ours - theirs) and other & (theirs - ours)
        for pair in _OPPOSITES
        for one, other in (pair, pair[::-1])
    )


def nouns_differ(reference: Scalar, answer: Scalar) -> bool:
    """Whether each has a word that the other lacks."""
    ours, theirs = _nouns(reference), _nouns(answer)
    return bool(ours - theirs and theirs - ours)


def _nouns(value: Scalar) -> set[str]:
    """All units count as one word here, since they are compared apart."""
    words = [word for word in _AFTER_NOUN.split(value.label)[0].split() if not is_unit_word(word)]
    nouns = [noun for noun in _WORD.findall(" ".join(words)) if not _NO_NOUN.fullmatch(noun)]
    measured = {"measured"} if value.unit not in (None, "unit") else set()
    return measured | {re.sub(r"(?:ies|es|s|e|y|wards?)$", "", noun) for noun in nouns}
