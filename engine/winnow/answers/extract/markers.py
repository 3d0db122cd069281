"""Answers that a marker announces: `####`, "A:", "the answer is", 答案是."""

import re
from collections import deque
from collections.abc import Iterator

from winnow.answers.extract.prose import (
    NEGATED,
    WINDOW,
    Mark,
    Stated,
    is_value,
    results,
    stated_values,
    written,
)
from winnow.answers.extract.sentences import Piece, sentences

_MOST_MARKERS = 8
_MARKER = re.compile(
    r"""(?P<line>(?<!\#)\#\#\#\#(?!\#)|^A:(?![^\n]{0,200}\n+B:))
    |\b(?i:answers?(?:\ to\ (?:the|this|your)\ (?:\w+\ )?(?:question|problem)|\ here)?[*_]*
        (?:\ (?:is|are|equals|(?:should|must|will|would)\ be)\b|\ ?[:：=→]|\ [-–—](?=\ )|[ ]*(?=\n))
      |(?:correct|right|best)\ (?:choice|option)(?:\ is\b|[*_]*:)|final\ result(?:\ is\b|[*_]*:)
      |(?:which|this|that)\ (?:is|matches|corresponds\ to)\ (?:option|choice)\b|ans:)
    |答案[*】]*(?:就?是|应?该?为|应该?是|选|[:：]|】)|答[:：]|故选|应选|所以选|正确的?选项[是为]
    |最终结果[是为]""",
    re.VERBOSE | re.MULTILINE,
)
_HINTS = re.compile(r"nswer|NSWER|####|A:|答|选|hoice|ption|esult|结果|ns:")
_DISOWNED = re.compile(
    r"\b(?:wrong|incorrect|previous|earlier|original|first|initial|naive|common|tempting|their|his"
    r"|her|your|(?:whether|if|suppose|assume|assuming|doubt|(?:not|\w+n't) (?:think|believe|sure)"
    r"|check|checking|verify|says|to say|said|claims?|thought|(?:might|may|students|people) think"
    r"|cannot confirm|false|glance,?|to find)(?: that)? (?:the|our|my|this)(?: final)?) $"
    r"|(?:假设|如果|若|错误的?)$",
    re.IGNORECASE,
)
_HEADING = re.compile(r"(?:^|\n)[#*_ ]*(?:the |final )*$", re.IGNORECASE)
_NUMBER_ONLY = re.compile(r" ?(-?(?:\d+|\d{1,3}(?:,\d{3})+)(?:\.\d+)?)\s*")
_PADDING = re.compile(r"[*_:：\s]*\n[-•] (?=\d)|(?:[*_:：\s]|```\w*\n)*")
_LEAD = re.compile(
    r"(?:[:：,\s]|\b(?:is|therefore|thus|then|just|simply|exactly|indeed|still|actually|clearly"
    r"|either|equal to|option|choice|letter|the (?:point|number|value|interval|set|fraction"
    r"|matrix|vector|ordered pair|equation|line)|the)\b|选项)*"
)
_ROUGHLY = re.compile(r"(?:[:：,\s]|approximately|approx\.|about|roughly|around|大?约为?)*")
_NOT_A_NAME = re.compile(
    r"\b(?:correct|right|wrong|incorrect|not|same|follows|following|below|above|integer|number"
    r"|unknown|unclear|step|solution|answer|given|shown|the|is|valid|reasonable|in|to|we|i)\b"
)
_NAMES = re.compile(r"no (real )?solutions?|does not exist|all real numbers.*|right( triangle)?")
_BOUND = re.compile(
    r"(?:\b(?:by|(?<!equal )to|(?<!total )of|than|least|most|from|but|near|nearly|almost|beyond|in"
    r"|exceeds|before|after|unlike|except)|[大小近]于|至[少多]|超过|不到)$"
)
_FRAGMENT = re.compile(r"[-+*/=^×(]$|^\\[(\[](?!.*\\[)\]])|\A[)\]}>;,.]+\Z", re.DOTALL)
_DANGLING = ("times", "or", "and", "plus", "minus", "by", "over", "to", "of", "the", "*")


def marked_phrases(text: str, start: int, cut_off: bool) -> Iterator[Mark]:
    """The answers announced from `start` on, in order."""
    if not (hint := _HINTS.search(text, start)):
        return
    for marker in deque(_MARKER.finditer(text, max(start, hint.start() - 24)), _MOST_MARKERS):
        before = text[max(0, marker.start() - 32) : marker.start()]
        if marker[0].lower().strip("*_ ") in ("answer", "answers") and not _HEADING.search(before):
            continue
        if "previous" in marker[0]:
            continue
        if not _DISOWNED.search(before) and (mark := _announced(text, marker, cut_off)):
            yield mark


def _announced(text: str, marker: re.Match[str], cut_off: bool) -> Mark | None:
    after = text[marker.end() : marker.end() + WINDOW]
    if not cut_off and (number := _NUMBER_ONLY.fullmatch(after)):
        return Mark(marker.start(), marker.end() + number.end(1), number[1], phrase=True)
    # A comma in front keeps "Answer: - 5" from being read as a list item.
    after = "," + _PADDING.sub(lambda padding: " " * len(padding[0]), after, count=1)
    offset = marker.end() - 1
    sentence, *others = sentences(after)
    pieces = sentence.pieces[1:]
    if not pieces or sentence.ending in ("?", "？"):
        return None
    if not sentence.ending and (cut_off or len(after) > WINDOW or pieces[-1].text in _DANGLING):
        return None
    if re.match(r", *(?:unknown|unclear)\b", after):
        return None
    words = sum(piece.kind == "word" for piece in pieces)
    if marker[0] == "####" and (words > 3 or (others and re.match(r", *\d+[.)] +\S", after))):
        return None  # a Markdown heading
    if words > 6 and len(others) > 2 and not marker[0][-1].isalpha():
        return None  # "Answer:" before a whole solution
    values = [v for v in stated_values(after, pieces, 1) if not NEGATED.search(v.before)]
    if name := _name(after, pieces, values):
        if marker["line"] and others:
            return None
        return Mark(marker.start(), offset + pieces[-1].end, name, phrase=True, weak=True)
    if not values:
        return None
    value, weak = values[0], False
    if marker[0][0] == "答" and marker[0][1] != "案":  # 答：4个班一共有36人
        clause = re.split("[，,]因为", after[: pieces[-1].end])[0]
        value = [v for v in values if v.end <= len(clause) or v is value][-1]
    elif not (_LEAD.fullmatch(value.before) or value.start <= pieces[0].start):
        weak = True
        if not _ROUGHLY.fullmatch(value.before):
            stated = [v for v in values if is_value(after, v) and not _BOUND.search(v.before)]
            if marker["line"] and others:
                return None
            # "The answer is divisible by 12" has an answer, but it is not 12.
            stated = [v for v in stated if v.bold] or results(stated)
            value = stated[-1] if stated else value._replace(start=pieces[0].start)
    answer = written(after, value)
    if _FRAGMENT.search(answer):
        return None
    return Mark(marker.start(), offset + value.end, answer, True, value.hedged, weak)


def _name(text: str, pieces: list[Piece], values: list[Stated]) -> str | None:
    """An answer in words: east, or "yes" in "yes, since 7 divides it"."""
    name = text[pieces[0].start : pieces[-1].end]
    name = re.split(r"[,，;] ?(?:since|because|as|so|which|it|the|因为)| because ", name)[0]
    if any(v.start < pieces[0].start + len(name) and is_value(text, v) for v in values):
        return None
    name = name.strip('*"“” ')
    lower = name.lower().removeprefix("the ")
    if pieces[0].kind == "maths" or len(name.split()) > 6 or re.search(r"\d", name):
        return None
    if lower.startswith(("option", "choice", "letter", "选项")):
        return None
    return name if _NAMES.fullmatch(lower) or not _NOT_A_NAME.search(lower) else None
