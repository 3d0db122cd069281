"""Several values offered together: the parts of one answer, or a hedge between answers."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from winnow.answers.extract.prose import DOUBT, Found, Mark, stated_values
from winnow.answers.extract.retractions import RETRACTION, SECOND_THOUGHT
from winnow.answers.extract.sentences import sentences
from winnow.answers.parse.numberwords import CARDINALS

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
_OFFERED_BEFORE = re.compile(
    r"(?:answer is (?:either )?|\b(?:is|be) either |(?:could|might|may) be |\A(?=\d+ or))"
    r"([^,;\n]{0,20}\d[^,;\n]{0,20}?),? or (?:(?:it )?(?:could|might|may) be |maybe |perhaps )?"
    r"[\s$\\(]*$"
)
_TWO_CASES = re.compile(
    r"if\b[^.\d]{0,80}?(?:,|;|\band|\bor|\bbut) \$?(-?[\d./]+)\$? (?:if|otherwise)"
)
_ALTERNATIVE = re.compile(
    r"\bunless\b|in which case|\bvs\b|versus|alternat(?:iv)?e(?: \w+)?$|another possib|then again"
    r"|(?:other|another|second) (?:interpretation|reading)|under the other|the other gives"
    r"|\b(?:option|possibility|guess) (?:2|b|two)\b|否则|要么|还是"
)
_UNDECIDED = re.compile(
    r"(?:not sure|unsure|(?:cannot|can't) (?:tell|say|decide)) which|[Oo]ne of these"
)
_CONCLUSION = re.compile(r"\b(?:so|thus|hence|therefore|final|correct)\b|所以|因此|故")
_CONDITION = re.compile(r"(?:^|[.!?\n])\W*if\b[^.\n]*$", re.IGNORECASE)
_AS_LIKELY = re.compile(
    r"[\s$*\\)]*(?:(?:is|seems) (?:also|equally|just as) (?:an? )?(?:plausible|possible|likely"
    r"|valid|acceptable)|(?:could|might|may|would) also (?:be|fit))"
)
_OTHER_CASE = re.compile(
    r"(?:\botherwise,?|\bunless\b.{0,80}in which case|\balternatively,?|否则)"
    r"(?: ?(?:it is|it's|it would be|答案[是为]|是|为))?$"
)
_DOUBTED = re.compile(rf"(?:{DOUBT}|also accept)(?: it is| it's|是)?$")
_OFFERS = re.compile(rf"\b(?:or|also|otherwise|unless|alternatively|equally)\b|或|否则|{DOUBT}")
_OR_WORDS = re.compile(
    rf",? ?or ((?:{'|'.join(CARDINALS)})|undefined|none|no solutions?|infinity)(?:[.\n]|$)"
)


def rivals(text: str, mark: Mark, tail: str) -> Iterator[tuple[str, bool]]:
    """Unmarked values offered beside the marked one, and whether they come with doubt."""
    offered = _OFFERED_BEFORE.search(text, max(0, mark.start - 80), mark.start)
    if offered and not re.search(r"boxed| [a-z]{2,}$", offered[1]):
        yield offered[1], False
    tail = re.sub(r"^(?:[\s$*]|\\[)\]])+", "", tail)
    if cases := _TWO_CASES.match(tail):
        yield cases[1], True
    if not _OFFERS.search(tail.lower()):
        return
    if aside := re.match(r"\((?:or|maybe) [a-z ]*([^()]*\d[^()a-z]*)\)", tail):
        yield aside[1], True
    if words := _OR_WORDS.match(tail):
        yield words[1], True
    for count, sentence in enumerate(sentences(tail)[:3]):
        for value in stated_values(tail, sentence.pieces, sentence.pieces[0].start)[:1]:
            rival = tail[value.start : value.end]
            if _AS_LIKELY.match(tail, value.end):
                yield rival, True
            word = re.match(r"[^ ]*[\d$}] ([a-z]{2,})", tail[value.start :])
            if word and word[1] != "if" and word[1] not in value.before + mark.answer:
                continue  # the same quantity in another unit
            last = sentence.pieces[-1].end <= value.end
            plain_or = re.fullmatch(r"(?:[a-z]+)?,? ?(?:\bor|或者?)", value.before)
            if plain_or and (not count or last):
                yield rival, bool(count)
            elif _DOUBTED.search(value.before) or (
                last and not count and _OTHER_CASE.search(value.before)
            ):
                yield rival, True


def together(text: str, marks: Sequence[Mark]) -> Found:
    """The last mark, with those before it that belong to one answer: "2 and 3", "10 or 12"."""
    joined, hedged, joint = [marks[-1]], marks[-1].hedged, ", "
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
        if _are_alternatives(text, earlier, later, gap):
            hedged = True
            joined.insert(0, earlier)
            continue
        if _MOVES_ON.search(gap) and not adjacent:
            break
        if later.phrase and adjacent and len({mark.answer for mark in marks[-3:]}) < 3:
            break  # the later of two marked lines stands; three in a row are guesses
        if not adjacent and _DOUBT.search(gap):
            hedged = True
        elif not adjacent and not _ANOTHER.search(gap):
            listing = _OR.search(gap) or (_AND.search(gap) and "answer" not in gap)
            if not (one_sentence and listing):
                break
        joint = " or " if _OR.search(gap) else joint
        joined.insert(0, earlier)
    if len(joined) == 1:
        return Found(joined[0].answer, hedged=hedged)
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
    if first and not second:
        return f"({first[1]}) {later.answer}"
    return f"({second[1]}) {earlier.answer}" if second and not first else None


def _are_alternatives(text: str, earlier: Mark, later: Mark, gap: str) -> bool:
    """Whether each mark is one way to read the problem, with no choice made between them."""
    if _CONCLUSION.search(gap):
        return False
    if _UNDECIDED.search(text, later.end, later.end + 80):
        return True
    if _ALTERNATIVE.search(gap) or _AS_LIKELY.match(text, later.end):
        return True
    return all(_CONDITION.search(text[max(0, m.start - 120) : m.start]) for m in (earlier, later))
