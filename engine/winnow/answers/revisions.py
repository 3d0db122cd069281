"""What a response with several answers has settled on: one of them, all of them, or none."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from winnow.answers.closing import closing_value
from winnow.answers.prose import DOUBT, WINDOW, Mark, stated_values
from winnow.answers.sentences import sentences


class Found(NamedTuple):
    answer: str | None
    why_not: str = ""
    hedged: bool = False  # several tries, which count only if they are one value
    trailing: str = ""  # the text just after it, where a box's unit may stand


_LAYOUT = re.compile(
    r"\\(?:text|mbox|q?quad|left|right|begin\{\w+\*?\}|end\{\w+\*?\})|\\[\\()\[\] ,;]|[${}*&~]"
)
_NAME = r"(?:\\?[a-z]{1,6}(?:_ ?\w)? ?=|\(?[a-z\d]\)|\d\.|[-•])"
_NAMED = re.compile(r"(?<![\w+\-^/])(?<![+-] )([a-z](?:_\{?\d\}?)?) ?&?= ?$")
_ADJACENT = re.compile(
    rf"(?:(?:\w+ )?\w* ?(?:[,;，、/]|,? ?(?:\band|\bor|和|或者?|与)),?)? ?{_NAME}? ?"
)
_AND, _OR = re.compile(r"\band\b|和"), re.compile(r"\bor\b|或")
_ANOTHER = re.compile(r"\b(?:the other|another|the second) (?:\w+ )?(?:is|root|solution|value|one)")
_MOVES_ON = re.compile(
    r"\b(?:so|thus|hence|therefore|then|finally|final|gives?|giving|get|means|sum|total|product"
    r"|correct(?:ed)?|true|real(?:ly)?|rather|instead|now)\b|所以|因此|故"
)
_DOUBT = re.compile(
    rf"{DOUBT}|(?:^|[.,;] ?)or\b|alternatively,? (?:it|the answer)|depending|otherwise|\bif not\b"
)
_RETRACTION = re.compile(
    r"(?:that|this|which|it|answer|result)(?:['’]s| is| was| seems| must be)"
    r" (?:actually |clearly )?(?:wrong|incorrect|not (?:right|correct)|a mistake)"
    r"|(?:that|this) (?:isn't|can't be|cannot be) (?:right|correct)"
    r"|\bi (?:have )?(?:made an? (?:\w+ )?(?:mistake|error)|was wrong|forgot|misread|miscounted"
    r"|miscalculated|missed|overlooked|left out|double.counted)|scratch that|my mistake"
    r"|\b(?:wait|actually|hmm),? no\b|\bno,? wait|[,.] no[,.:]|\boops\b|correction:"
    r"|不对[，。,]|算错了|更正"
)
_SECOND_THOUGHT = re.compile(
    r"(?:^|[.!?,;\n]|\bbut)[\s$*]*(?:wait|actually|hmm|sorry|on second thought)\b|等等"
)
_CHECKING = re.compile(r"check|verif|confirm|(?:correct|right)[.?]|\byes\b|indeed|matches|验")
_RESTATES = re.compile(
    r"\b(?:is|are|be|get|it's|equals|has|have|makes|gives|leaves|wait)\b|[是为=]"
)
_LETTER = re.compile(r"(?:\\text(?:bf)?\{)?\(?([A-E])\)?\}?")
_OFFERED_BEFORE = re.compile(
    r"answer (?:is|could be) (?:either )?([^,;\n]{0,20}\d[^,;\n]{0,20}?),? or [\s$\\(]*$"
)
_TWO_CASES = re.compile(
    r"if\b[^.\d]{0,80}?(?:,|;|\band|\bor|\bbut) \$?(-?[\d./]+)\$? (?:if|otherwise)"
)


def settled(text: str, marks: Sequence[Mark], strict: bool, cut_off: bool) -> Found:
    """The last marked answer, unless what follows takes it back or offers another."""
    found, last = together(text, marks), marks[-1]
    tail = text[last.end : last.end + WINDOW]
    lower = tail.lower()
    retracted = _RETRACTION.search(lower)
    if retracted and re.search(
        r"\b(?:if|whether|unless)\b[^.]*$", lower[: retracted.start()][-99:]
    ):
        retracted = None
    afterthought = _SECOND_THOUGHT.split(lower)[1:][-1:]
    if retracted or (afterthought and not _CHECKING.search(afterthought[0])):
        rest = text[last.end :].lstrip("$.*)]\\")
        later = None if cut_off else closing_value(rest)
        if later and not (strict and later.weak) and (retracted or _RESTATES.search(rest[-120:])):
            return Found(later.answer, hedged=later.hedged)
        if retracted:
            return Found(None, "the answer is taken back")
    rivals = list(_rivals(text, last, tail))
    answer = " or ".join([str(found.answer), *(rival for rival, _ in rivals)])
    hedged = found.hedged or any(doubt for _, doubt in rivals)
    return Found(answer, hedged=hedged, trailing="" if last.phrase else tail[:40])


def _rivals(text: str, mark: Mark, tail: str) -> Iterator[tuple[str, bool]]:
    """Unmarked values offered beside the marked one, and whether they come with doubt."""
    offered = _OFFERED_BEFORE.search(text[max(0, mark.start - 80) : mark.start])
    if offered and "boxed" not in offered[1]:
        yield offered[1], False
    tail = re.sub(r"^(?:[\s$*]|\\[)\]])+", "", tail)
    if cases := _TWO_CASES.match(tail):
        yield cases[1], True
    if not re.search(rf"\bor\b|或|{DOUBT}", tail, re.IGNORECASE):
        return
    if aside := re.match(r"\((?:or|maybe) [a-z ]*([^()]*\d[^()a-z]*)\)", tail):
        yield aside[1], True
    for count, sentence in enumerate(sentences(tail)[:3]):
        for value in stated_values(tail, sentence.pieces, sentence.pieces[0].start)[:1]:
            rival = tail[value.start : value.end]
            word = re.match(r"[^ ]*[\d$}] ([a-z]{2,})", tail[value.start :])
            if word and word[1] != "if" and word[1] not in value.before + mark.answer:
                continue  # the same quantity in another unit
            plain_or = re.fullmatch(r"(?:[a-z]+)?,? ?(?:\bor|或者?)", value.before)
            if plain_or and (not count or sentence.pieces[-1].end <= value.end):
                yield rival, bool(count)
            elif re.search(rf"(?:{DOUBT})(?: it is| it's|是)?$", value.before):
                yield rival, True


def together(text: str, marks: Sequence[Mark]) -> Found:
    """The last mark, with those before it that belong to one answer: "2 and 3", "10 or 12"."""
    joined, hedged, joint = [marks[-1]], marks[-1].hedged, ", "
    for later, earlier in pairwise(reversed(marks)):
        if later.start - earlier.end > 200:
            break
        gap = " ".join(_LAYOUT.sub(" ", text[earlier.end : later.start]).lower().split())
        if _RETRACTION.search(gap) or _SECOND_THOUGHT.search(gap):
            break
        if (
            later is marks[-1]
            and not _DOUBT.search(gap)
            and (pair := _one_value(earlier, later, gap))
        ):
            return Found(pair, hedged=hedged)
        one_sentence = not re.search(r"[.。!?](?: |$)", gap)
        adjacent = _ADJACENT.fullmatch(gap)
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
    """Two marks for one answer: a value and its rounding, or the option that holds it."""
    if gap in ("\\approx", "≈"):
        return f"{earlier.answer} \\approx {later.answer}"
    first, second = _LETTER.fullmatch(earlier.answer), _LETTER.fullmatch(later.answer)
    if first and not second:
        return f"({first[1]}) {later.answer}"
    return f"({second[1]}) {earlier.answer}" if second and not first else None
