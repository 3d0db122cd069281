"""Marks that stand together: the parts of one answer, or a hedge between answers."""

import re
from collections.abc import Sequence
from itertools import pairwise

from winnow.answers.extract.afterword import RETRACTION, SECOND_THOUGHT
from winnow.answers.extract.prose import DOUBT, Found, Mark

_TWO_ANSWERS = "it marks different answers"
_LAYOUT = re.compile(
    r"\\(?:text|mbox|q?quad|left|right|begin\{\w+\*?\}|end\{\w+\*?\})|\\[\\()\[\] ,;]|[${}*&~]"
)
_NAME = r"(?:\\?[a-z]{1,6}(?:_ ?\w)? ?=|\(?[a-z\d]\)|\d\.|[-•])"
_NAMED = re.compile(r"(?<![\w+\-^/])(?<![+-] )([a-z](?:_\{?\d\}?)?) ?&?= ?$")
_ADJACENT = re.compile(
    rf"(?:(?:\w+ )?\w* ?(?:[,;，、/]|,? ?(?:\band|\bor|和|或者?|与)),?)? ?{_NAME}? ?"
)
_AND, _OR = re.compile(r"\band\b|和"), re.compile(r"\bor\b|或")
_ANOTHER = re.compile(
    r"\b(?:the other|another|the second|the larger|the smaller) "
    r"(?:\w+ )?(?:is|root|solution|value|one)"
)
_MOVES_ON = re.compile(
    r"\b(?:so|thus|hence|therefore|then|finally|final|gives?|giving|get|means|sum|total|product"
    r"|correct(?:ed)?|true|real(?:ly)?|rather|instead|now|after)\b|所以|因此|故"
)
_DOUBT = re.compile(
    rf"{DOUBT}|(?:^|[.,;] ?)or\b|alternatively,? (?:it|the answer)|depending|otherwise|\bif not\b"
)
_LETTER = re.compile(r"(?:\\text(?:bf)?\{)?\(?([A-E])\)?\}?")
_LETTERED = re.compile(r"(?:\\text(?:bf)?\{)?(?:\([A-E]\)|[A-E][.:)．、])")
_RIVAL = re.compile(r"alternat|\b(?:an)?other|then again|one of these|not sure|否则")
_SETTLES = re.compile(r"=|\banswer is|答案|\b(?:it is|should be|no|not|note)\b")
_CONCLUSION = re.compile(r"\b(?:so|thus|hence|therefore|final|correct)\b|所以|因此|故")
_CONDITION = re.compile(r"(?:^|[.!?\n])\W*if\b[^.\n]*$", re.IGNORECASE)


def together(text: str, marks: Sequence[Mark]) -> Found:
    """The last mark, with those before it that belong to one answer: "2 and 3", "10 or 12"."""
    joined, hedged, joint = [marks[-1]], marks[-1].hedged, ", "
    doubt = ""
    for later, earlier in pairwise(reversed(marks)):
        if later.start - earlier.end > 200:
            break
        gap = " ".join(_LAYOUT.sub(" ", text[earlier.end : later.start]).lower().split())
        if RETRACTION.search(gap) or SECOND_THOUGHT.search(gap):
            break
        if (
            later is marks[-1]
            and not _DOUBT.search(gap)
            and (pair := _one_value(earlier, later, gap))
        ):
            return Found(pair, hedged=hedged)
        one_sentence = not re.search(r"[.。!?](?: |$)", gap)
        adjacent = _ADJACENT.fullmatch(gap)
        if _are_cases(text, earlier, later, gap):
            hedged = True
            joined.insert(0, earlier)
            continue
        if later is marks[-1] and earlier.answer != later.answer and not _ANOTHER.search(gap):
            offered = _RIVAL.search(gap + text[later.end : later.end + 30].lower())
            doubt = _TWO_ANSWERS if offered and not _CONCLUSION.search(gap) else ""
        if _MOVES_ON.search(gap) and not adjacent:
            break
        if later.phrase and adjacent and len({mark.answer for mark in marks[-3:]}) < 3:
            break  # the later of two marked lines stands; three in a row are guesses
        if not adjacent and _DOUBT.search(gap):
            hedged = True
        elif not adjacent and not _ANOTHER.search(gap):
            listing = _OR.search(gap) or (_AND.search(gap) and "answer" not in gap)
            if not (one_sentence and listing):
                replaced = later.phrase or earlier.answer == later.answer or _SETTLES.search(gap)
                doubt = _TWO_ANSWERS if later is marks[-1] and not replaced else doubt
                break
        joint = " or " if _OR.search(gap) else joint
        joined.insert(0, earlier)
    if len(joined) == 1:
        return Found(joined[0].answer, doubt=doubt, hedged=hedged)
    names = [_NAMED.search(text, max(0, mark.start - 12), mark.start) for mark in joined]
    distinct = len({name[1] for name in names if name}) == len(joined)
    answers = [
        f"{name[1]} = {mark.answer}" if name and distinct else mark.answer
        for name, mark in zip(names, joined, strict=True)
    ]
    return Found(joint.join(dict.fromkeys(answers)), hedged=hedged)


def _one_value(earlier: Mark, later: Mark, gap: str) -> str | None:
    """Two marks for one answer: a union, a value and its rounding, or the option that holds it."""
    if gap in ("\\approx", "≈"):
        return f"{earlier.answer} \\approx {later.answer}"
    if gap in ("\\cup", "∪"):
        return f"{earlier.answer} \\cup {later.answer}"
    first, second = _LETTER.fullmatch(earlier.answer), _LETTER.fullmatch(later.answer)
    if any(
        one and _LETTERED.match(other.answer) for one, other in ((first, later), (second, earlier))
    ):
        return later.answer if "or" not in gap.split() else None  # "C. 9", and then "C"
    if first and not second:
        return f"({first[1]}) {later.answer}"
    return f"({second[1]}) {earlier.answer}" if second and not first else None


def _are_cases(text: str, earlier: Mark, later: Mark, gap: str) -> bool:
    """Whether each mark holds under an "if" of its own, with no choice made between them."""
    if _CONCLUSION.search(gap):
        return False
    return all(_CONDITION.search(text[max(0, m.start - 120) : m.start]) for m in (earlier, later))
