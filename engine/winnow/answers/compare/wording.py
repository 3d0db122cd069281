"""Words that a comparison drops, such as a number's label, but that may set two answers apart."""

import re

from winnow.answers.parse.units import unit_named
from winnow.answers.parse.values import Forms, Named, Scalar, Value

OTHER_WORDS = "the same values, but the words with them differ"

_OPPOSITES = [
    (set(one.split()), set(other.split()))
    for pair in (
        "left/right", "up upward upwards above/down downward downwards below",
        "more greater larger bigger higher/less fewer smaller lower", "longer taller/shorter",
        "older/younger", "faster/slower", "heavier/lighter", "before ago/after later",
        "early earlier ahead fast/late later behind slow", "forward forwards/backward backwards",
        "maximum max greatest largest/minimum min least smallest", "real/complex imaginary",
        "bc bce/ad ce", "horizontal/vertical", "increases increased/decreases decreased",
        "won wins/lost loses", "odd/even", "positive/negative",
    )
    for one, other in [pair.split("/")]
]  # fmt: skip
_WORD = re.compile(r"[a-z]{2,}")
_LABELLED = re.compile(r"(?:^|(?<=[,;] )|(?<=and ))(\d[\d./ ]*) ([a-z]{3,})")
_NOUN = re.compile(r"[a-z]{3,}|[\u4e00-\u9fff]")
_AFTER_NOUN = re.compile(r"\b(?:in|on|at|for|to|per|each|than|from|with)\b")
_NO_NOUN = re.compile(
    r"the|more|left|total|altogether|remaining|different|distinct|possible|such|long|old|unit|square"
    r"|cubic|[个只名位本条张种块件的]"
)
_LONGEST = 120  # characters; a worked solution says many things on its way


def words_conflict(reference: str, answer: str) -> bool:
    """For the spellings of two answers whose values are equal."""
    if len(reference) > _LONGEST:
        return False
    if "=>" in reference and "=>" in answer:  # only the conclusions were compared
        return reference.rpartition("=>")[0] != answer.rpartition("=>")[0]
    ours, theirs = set(_WORD.findall(reference.lower())), set(_WORD.findall(answer.lower()))
    only_ours, only_theirs = ours - theirs, theirs - ours
    if only_ours and only_theirs:
        for one, other in _OPPOSITES:
            if (one & only_ours and other & only_theirs) or (
                other & only_ours and one & only_theirs
            ):
                return True
    return bool(ours & theirs) and _counts_swapped(reference, answer)


def nouns_differ(reference: Value, answer: Value, nouns: tuple[str, str]) -> bool:
    """5 cats are not 5 dogs, or 5 kg. `nouns` are the words that stood outside the two values."""
    ours, theirs = _nouns(reference, nouns[0]), _nouns(answer, nouns[1])
    return bool(ours - theirs and theirs - ours)


def _nouns(value: Value, outside: str) -> set[str]:
    """Every unit is one word here, since units have been compared already."""
    while isinstance(value, Named | Forms):
        value = value.value if isinstance(value, Named) else value.forms[-1]
    if not isinstance(value, Scalar) or not (value.label or value.unit or outside):
        return set()
    words = _AFTER_NOUN.split(f"{value.label} {outside}")[0]
    if (value.unit and value.unit != "unit") or any(map(unit_named, words.split())):
        words = "measured " + " ".join(words.partition("of ")[2:])
    nouns = (one for one in _NOUN.findall(words) if not _NO_NOUN.fullmatch(one.removesuffix("s")))
    return {re.sub(r"(?:ies|es|s|e|y)$", "", noun) for noun in nouns}


def _counts_swapped(reference: str, answer: str) -> bool:
    """3 apples and 4 pears are not 4 apples and 3 pears."""
    ours, theirs = (
        {noun.removesuffix("s"): count for count, noun in _LABELLED.findall(text)}
        for text in (reference, answer)
    )
    return len(ours) > 1 and any(
        theirs.get(noun, count) != count and theirs[noun] in ours.values()
        for noun, count in ours.items()
    )
