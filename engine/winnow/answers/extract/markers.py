"""Answers that a marker announces: `####`, "A:", "the answer is", 答案是."""

import re
from collections import deque
from collections.abc import Iterator

from winnow.answers.extract.prose import (
    NEGATED,
    NOT_A_RESULT,
    SEVERAL_VALUES,
    WINDOW,
    Mark,
    Stated,
    follows_verb,
    is_value,
    passage,
    stated_values,
    written,
)
from winnow.answers.extract.question import Question
from winnow.answers.extract.results import is_incidental, results
from winnow.answers.extract.sentences import Piece, sentences
from winnow.answers.parse.numberwords import CARDINALS

_MOST_MARKERS = 8
_MOST_HINTS = 200
_LONGEST_LEAD, _LONGEST_TAIL = 28, 50  # characters of a marker before and after its hint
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
    r"(?:\b(?:by|(?<!equal )to|(?<!total )of|than|least|most|from|but|near|nearly|almost|beyond"
    r"|exceeds|before|after|unlike|except)|[大小近]于|至[少多]|超过|不到)$"
)
_PAUSE = re.compile(r"^\W*[,，;；:(—-]|^(?:because|since|for|when|as|by|with|that|which)\b|^因为")
_SPELLED = re.compile(rf" (?:[a-z]+ )+(?:{'|'.join(CARDINALS)}) [a-z]")
_FRAGMENT = re.compile(r"[-+*/=^×(]$|^\\[(\[](?!.*\\[)\]])|\A[)\]}>;,.]+\Z", re.DOTALL)
_DANGLING = ("times", "or", "and", "plus", "minus", "by", "over", "to", "of", "the", "*")


def marked_phrases(text: str, start: int, question: Question, cut_off: bool) -> Iterator[Mark]:
    """The answers announced from `start` on, in order."""
    for marker in deque(_markers(text, start), _MOST_MARKERS):
        before = text[max(0, marker.start() - 32) : marker.start()]
        if marker[0].lower().strip("*_ ") in ("answer", "answers") and not _HEADING.search(before):
            continue
        if "previous" in marker[0]:
            continue
        if not _DISOWNED.search(before) and (mark := _announced(text, marker, question, cut_off)):
            yield mark


def _markers(text: str, start: int) -> Iterator[re.Match[str]]:
    """The full pattern is slow, so it is tried only around the last few hints of a marker."""
    for hint in deque(_HINTS.finditer(text, start), _MOST_HINTS):
        near = _MARKER.search(
            text, max(start, hint.start() - _LONGEST_LEAD), hint.end() + _LONGEST_TAIL
        )
        if near and near.start() <= hint.start() and (marker := _MARKER.match(text, near.start())):
            start = marker.end()
            yield marker


def _announced(text: str, marker: re.Match[str], question: Question, cut_off: bool) -> Mark | None:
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
    stated = stated_values(after, pieces, 1)
    values = [value for value in stated if not NEGATED.search(value.before)]
    if name := _name(after, pieces, values):
        if marker["line"] and others:
            return None
        return Mark(marker.start(), offset + pieces[-1].end, name, phrase=True, weak=True)
    if not values:
        return None
    first, end = values[0], offset + pieces[-1].end
    leads = bool(_LEAD.fullmatch(first.before)) or first.start <= pieces[0].start
    rough = not leads and bool(_ROUGHLY.fullmatch(first.before))
    is_subject = len(values) > 1 and _runs_on(after, pieces, values, marker[0][-1].isalpha())
    spelled_out = not marker[0][-1].isalpha() and _SPELLED.match(after, first.end, pieces[-1].end)
    value, nearby = first, tuple[str, ...]()
    if not (leads or rough) or is_subject or spelled_out:
        if marker["line"] and others and not leads:
            return None
        left, nearby = results(after, stated, question)
        if left[1:] or spelled_out:
            shown = passage(text, marker.start(), end)
            return Mark(marker.start(), end, shown, True, weak=not leads, doubt=SEVERAL_VALUES)
        # "The answer is divisible by 12" has an answer, but it is not 12.
        bound = not left or (_BOUND.search(left[0].before) and not left[0].bold)
        value = first._replace(start=pieces[0].start, end=pieces[-1].end) if bound else left[0]
    if is_incidental(after, value, pieces[-1].end, question):
        shown = passage(text, marker.start(), end)
        return Mark(marker.start(), end, shown, True, weak=not leads, doubt=NOT_A_RESULT)
    answer = written(after, value)
    if _FRAGMENT.search(answer):
        return None
    weak = not leads and marker[0][:2] not in ("答:", "答：")
    return Mark(marker.start(), offset + value.end, answer, True, value.hedged, weak, "", nearby)


def _runs_on(text: str, pieces: list[Piece], values: list[Stated], after_verb: bool) -> bool:
    """Whether the first value may only start a sentence or a list, as in "5 mugs cost $9"."""
    gap = values[1].before
    if not gap.strip(",，;； "):
        return values[1].end >= pieces[-1].end
    if _PAUSE.search(gap):
        return bool(re.fullmatch(r"for [a-z ]+ and", gap))
    # After "the answer is", the first value is the answer unless a second verb follows it.
    return not (after_verb and is_value(text, values[0])) or follows_verb(values[1])


def _name(text: str, pieces: list[Piece], values: list[Stated]) -> str | None:
    """An answer in words: east, or "yes" in "yes, since 7 divides it"."""
    name = text[pieces[0].start : pieces[-1].end]
    name = re.split(r"[,，;] ?(?:since|because|as|so|which|it|the|因为)| because ", name)[0]
    if re.match(r"(?i:yes|no)[,，]", name):
        return name
    if any(v.start < pieces[0].start + len(name) and is_value(text, v) for v in values):
        return None
    name = name.strip('*"“” ')
    lower = name.lower().removeprefix("the ")
    if pieces[0].kind == "maths" or len(name.split()) > 6 or re.search(r"\d", name):
        return None
    if lower.startswith(("option", "choice", "letter", "选项")):
        return None
    return name if _NAMES.fullmatch(lower) or not _NOT_A_NAME.search(lower) else None
