"""Answers that a marker announces: `####`, "A:", "the answer is", 答案是."""

import re
from collections import deque
from collections.abc import Iterator

from winnow.answers.extract.prose import (
    WINDOW,
    Mark,
    is_value,
    stated_values,
    written,
)
from winnow.answers.extract.question import Question
from winnow.answers.extract.results import results
from winnow.answers.extract.sentences import sentences

_MOST_MARKERS = 8
_MOST_HINTS = 200
_LONGEST_LEAD, _LONGEST_TAIL = 28, 50  # characters of a marker before and after its hint
_MARKER = re.compile(
    r"""(?P<line>(?<!\#)\#\#\#\#(?!\#)|^A:(?![^\n]{0,200}\n+B:))
    |\b(?i:answers?(?:\ to\ (?:the|this|your)\ (?:\w+\ )?(?:question|problem)|\ here)?[*_]*
        (?:\ (?:is|are|equals|(?:should|must|will|would)\ be)\b|\ ?[:：=→]|\ [-–—](?=\ )|[ ]*(?=\n))
      |(?:correct|right|best)\ (?:choice|option)(?:\ is\b|[*_]*:)|final\ result(?:\ is\b|[*_]*:)
      |(?:which|this|that)\ (?:is|matches|corresponds\ to)\ (?:option|choice)\b
      |ans:|I\ meant?\b|it\ should\ be\b)
    |答案[*】]*(?:就?是|应?该?为|应该?是|选|[:：]|】)|答[:：]|故选|应选|所以选|正确的?选项[是为]
    |最终结果[是为]""",
    re.VERBOSE | re.MULTILINE,
)
_HINTS = re.compile(r"nswer|NSWER|####|A:|答|选|hoice|ption|esult|结果|ns:|I mean|should be")
_HEADING = re.compile(r"(?:^|\n)[#*_ ]*(?:the |final )*$", re.IGNORECASE)
_PADDING = re.compile(r"[*_:：\s]*\n[-•] (?=\d)|(?:[*_:：\s]|```\w*\n)*")
_NOT_A_NAME = re.compile(
    r"\b(?:correct|right|wrong|incorrect|not|same|follows|following|below|above|integer|number"
    r"|unknown|unclear|step|solution|answer|given|shown|the|is|valid|reasonable|in|to|we|i)\b"
)
_NAMES = re.compile(r"no (real )?solutions?|does not exist|all real numbers.*|right( triangle)?")
_REASON = re.compile(r"[,，;] ?(?:since|because|as|so|which|it|the|因为)| because ")
_FRAGMENT = re.compile(r"[-+*/=^×(]$|^\\[(\[](?!.*\\[)\]])|\A[)\]}>;,.]+\Z", re.DOTALL)
_DANGLING = ("times", "or", "and", "plus", "minus", "by", "over", "to", "of", "the", "*")


def marked_phrases(text: str, start: int, question: Question, cut_off: bool) -> Iterator[Mark]:
    """The answers announced from `start` on, in order."""
    for marker in deque(_markers(text, start), _MOST_MARKERS):
        before = text[max(0, marker.start() - 32) : marker.start()]
        if marker[0].lower().strip("*_ ") in ("answer", "answers") and not _HEADING.search(before):
            continue
        if mark := _announced(text, marker, question, cut_off):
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
    at = marker.end()
    # What stands before a marker that opens its own clause is no part of the answer's sentence.
    is_line = marker["line"] and not re.search(
        r"\b(?:as|like|with|write)\W+$", text[max(0, at - 20) : marker.start()]
    )
    first = at if is_line or "】" in marker[0] else 0
    after = text[at : at + WINDOW]
    # A comma in front keeps "Answer: - 5" from being read as a list item.
    after = "," + _PADDING.sub(lambda padding: " " * len(padding[0]), after, count=1)
    sentence, *others = sentences(after)
    pieces = sentence.pieces[1:]
    if not pieces or sentence.ending in ("?", "？"):
        return None
    if not sentence.ending and (cut_off or len(after) > WINDOW or pieces[-1].text in _DANGLING):
        return None
    words = sum(piece.kind == "word" for piece in pieces)
    if marker[0] == "####" and (words > 3 or (others and re.match(r", *\d+[.)] +\S", after))):
        return None  # a Markdown heading
    start, end = at - 1 + pieces[0].start, at - 1 + pieces[-1].end
    values = [
        value._replace(start=value.start + at - 1, end=value.end + at - 1)
        for value in stated_values(after, pieces, 1)
    ]
    leads = bool(values) and values[0].start <= start
    is_first = leads and (marker[0][-1].isalpha() or len(values) == 1)
    left = values[:1] if is_first else results(text, values, question, first)
    if marker["line"] and others and not leads:
        return None
    if left and not re.match(r"(?i:yes|no)[,，]", text[start:end]):
        answer = written(text, left[0])
        mark = Mark(left[0].start, left[0].end, answer, True, first)
        return None if _FRAGMENT.search(answer) else mark
    # An answer in words: east, or all multiples of 3.
    name = _REASON.split(text[start:end])[0]
    lower = name.strip('*"“” ').lower().removeprefix("the ")
    has_value = any(is_value(text, value) for value in values)
    if not (has_value or _NAMES.fullmatch(lower)) and (words > 6 or _NOT_A_NAME.search(lower)):
        return None
    return Mark(start, start + len(name), name.strip('*"“” '), True, first, weak=True)
