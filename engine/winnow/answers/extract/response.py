"""Finds the final answer of a response."""

import re

from winnow.answers.extract.boxes import Box, find_boxes
from winnow.answers.extract.closing import closing_value
from winnow.answers.extract.framing import in_answer_tags, reply, without_markup
from winnow.answers.extract.markers import marked_phrases
from winnow.answers.extract.prose import WINDOW, Found, Mark
from winnow.answers.extract.retractions import revised
from winnow.answers.extract.rivals import rivals, together

_ASIDE = re.compile(r"(?:^|[.!?\n]\s*)(?:But |However, )?(?:[Ii]f|Had|Note)\b[^.\n]*$")
_DENIED_BEFORE = re.compile(r"(?:\bnot|n't)(?: be)?[\s$\\(]*$")
_DENIED_AFTER = re.compile(
    r"[\s$\\)]*(?:is|was|would be) (?:wrong|incorrect|not (?:right|correct))"
)
_QUALIFIED = re.compile(r"\bor\b|not|n't|或")
_MOST_SEARCHED = 300_000  # characters at the end, for an answer outside a box


def extract(response: str, *, strict: bool = False, cut_off: bool = False) -> Found:
    text = reply(response)
    if text is None:
        return Found(None, "the reasoning block never closes")
    tagged = in_answer_tags(text)
    if tagged is not None:
        text, strict, cut_off = tagged + "\n", False, False
    boxes = find_boxes(text)
    ends_on_a_box = len(boxes) == 1 and boxes[0].content and len(text) - boxes[0].end < 5
    if ends_on_a_box and not _QUALIFIED.search(text, max(0, boxes[0].start - 24), boxes[0].start):
        return Found(boxes[0].content, trailing=text[boxes[0].end :])  # most responses

    marks = _box_marks(text, boxes) if boxes and boxes[-1].content else []
    searched = max(boxes[-1].end if boxes else 0, len(text) - _MOST_SEARCHED)
    text = text[:searched] + without_markup(text[searched:])
    for mark in marked_phrases(text, searched, cut_off):
        if not marks or marks[-1].weak:
            marks = [mark]
        elif not mark.weak and (_is_aside(text, marks[-1]) or not _is_aside(text, mark)):
            marks.append(mark)
    if marks:
        return _settled(text, marks, strict, cut_off)
    if boxes:
        why = {None: "the last box never closes", "": "the last box is empty"}
        return Found(None, why.get(boxes[-1].content, "the answer is taken back"))
    if cut_off:
        return Found(None, "cut off before an answer")
    closing = closing_value(text if tagged is None else tagged + " .")
    if closing is None or (strict and closing.weak):
        return Found(None, "no marked answer" if closing else "no final answer")
    return Found(closing.answer, hedged=closing.hedged)


def marked_answer(solution: str) -> str | None:
    """The marked answer of a worked solution: its last box, `#### x` or `A: x`.

    Boxes that end it as a list, such as two roots, are one answer.
    """
    if marks := _box_marks(solution, find_boxes(solution)):
        return together(solution, marks).answer
    lines = re.findall(r"(?:####|^A:)[ \t]*([^#\s].*)", solution, re.MULTILINE)
    return lines[-1].strip() if lines else None


def _settled(text: str, marks: list[Mark], strict: bool, cut_off: bool) -> Found:
    """The last marked answer, unless what follows takes it back or offers another."""
    last = marks[-1]
    if later := revised(text[last.end :], strict, cut_off):
        return later
    found, tail = together(text, marks), text[last.end : last.end + WINDOW]
    others = list(rivals(text, last, tail))
    answer = " or ".join([str(found.answer), *(rival for rival, _ in others)])
    hedged = found.hedged or any(doubt for _, doubt in others)
    return Found(answer, hedged=hedged, trailing="" if last.phrase else tail[:40])


def _is_aside(text: str, mark: Mark) -> bool:
    return bool(_ASIDE.search(text[max(0, mark.start - 200) : mark.start]))


def _box_marks(text: str, boxes: list[Box]) -> list[Mark]:
    return [
        Mark(start, end, content)
        for start, end, content in boxes
        if content
        and not _DENIED_BEFORE.search(text, max(0, start - 16), start)
        and not _DENIED_AFTER.match(text, end, end + 40)
    ]
