"""Finds the final answer of a response."""

import re

from winnow.answers.extract.afterword import RETRACTION, afterword, alternatives
from winnow.answers.extract.boxes import Box, find_boxes
from winnow.answers.extract.closing import closing_answer
from winnow.answers.extract.fields import answer_field
from winnow.answers.extract.framing import in_answer_tags, reply, without_markup
from winnow.answers.extract.joining import together
from winnow.answers.extract.markers import marked_phrases
from winnow.answers.extract.prose import WINDOW, Found, Mark, passage
from winnow.answers.extract.question import Question

_ASIDE = re.compile(r"(?:^|[.!?\n]\s*)(?:But |However, )?(?:[Ii]f|Had|Note)\b[^.\n]*$")
_DENIED_BEFORE = re.compile(r"(?:\bnot|n't)(?: be)?[\s$\\(]*$")
_DENIED_AFTER = re.compile(
    r"[\s$\\)]*(?:is|was|would be) (?:wrong|incorrect|not (?:right|correct))"
)
_QUALIFIED = re.compile(r"\bor\b|not|n't|或|-")
_MINUS_BEFORE = re.compile(r"(?:[$=(\[]\s*|\bis )- ?$")
_PROSE = re.compile(r"boxed|####|nswer|答案|[.。]\s+\S|\n")
_LONGEST_BARE = 2_000
_MOST_SEARCHED = 300_000  # characters at the end, for an answer outside a box


def extract(
    response: str, question: Question, *, strict: bool = False, cut_off: bool = False
) -> Found:
    text = reply(response, cut_off)
    if text is None:
        return Found(None, "the reasoning block never closes")
    if field := answer_field(text):
        value, end = field
        later = _in_text(text[end:], question, True, cut_off)
        if later.answer and not later.doubt:
            return later
        if RETRACTION.search(text[end : end + WINDOW].lower()):
            return Found(None, "the answer is taken back")
        return _enclosed(value, question) if value else Found(None, "the answer field is empty")
    if (tagged := in_answer_tags(text)) is not None:
        return _enclosed(tagged, question)
    return _in_text(text, question, strict, cut_off)


def result_of(solution: str, question: Question) -> Found:
    """The answer of a text that is known to be whole, such as a reference."""
    return _in_text(solution + "\n", question, False, False, finished=True)


def _enclosed(content: str, question: Question) -> Found:
    """A field or a pair of tags holds the answer itself, or a short solution."""
    if not _PROSE.search(content) and len(content) < _LONGEST_BARE:
        return Found(content) if content else Found(None, "the answer is empty")
    found = result_of(content, question)
    sentence_only = found.inferred and not re.search(r"[.。\n]\s", content)
    return Found(content) if sentence_only or found.doubt or not found.answer else found


def _in_text(
    text: str, question: Question, strict: bool, cut_off: bool, finished: bool = False
) -> Found:
    boxes = find_boxes(text)
    ends_on_a_box = len(boxes) == 1 and boxes[0].content and len(text) - boxes[0].end < 5
    if ends_on_a_box and not _QUALIFIED.search(text, max(0, boxes[0].start - 24), boxes[0].start):
        return Found(boxes[0].content, trailing=text[boxes[0].end :])  # most responses

    marks = _box_marks(text, boxes) if boxes and boxes[-1].content else []
    searched = max(boxes[-1].end if boxes else 0, len(text) - _MOST_SEARCHED)
    text = text[:searched] + without_markup(text[searched:])
    for mark in marked_phrases(text, searched, question, cut_off):
        if not marks or marks[-1].weak:
            marks = [mark]
        elif not mark.weak and (_is_aside(text, marks[-1]) or not _is_aside(text, mark)):
            marks.append(mark)
    if marks:
        found = _settled(text, marks, question, cut_off)
        return Found(None, "the answer is taken back") if strict and found.inferred else found
    if boxes:
        why = {None: "the last box never closes", "": "the last box is empty"}
        return Found(None, why.get(boxes[-1].content, "the answer is taken back"))
    if cut_off:
        return Found(None, "cut off before an answer")
    found = closing_answer(text, question, finished)
    return Found(None, "no marked answer") if strict and (found.inferred or found.doubt) else found


def marked_answer(solution: str) -> str | None:
    """The marked answer of a worked solution: its last box, `#### x` or `A: x`.

    Boxes that end it as a list, such as two roots, are one answer.
    """
    if marks := _box_marks(solution, find_boxes(solution)):
        return together(solution, marks).answer
    lines = re.findall(r"(?:####|^A:(?!.*\s*\bB:))[ \t]*([^#\s].*)", solution, re.MULTILINE)
    return lines[-1].strip() if lines else None


def _settled(text: str, marks: list[Mark], question: Question, cut_off: bool) -> Found:
    """The last marked answer, unless what follows takes it back or offers another."""
    last = marks[-1]
    if later := afterword(text, last, question, cut_off):
        return later
    if last.doubt:
        return Found(last.answer, doubt=last.doubt)
    if not last.phrase and _MINUS_BEFORE.search(text, max(0, last.start - 8), last.start):
        return Found(f"-({last.answer})", doubt="a minus sign stands outside the box")
    found = together(text, marks)
    if found.doubt:
        return found._replace(answer=passage(text, marks[-2].start - 100, last.end + 100))
    answer = " or ".join([str(found.answer), *alternatives(text, last)])
    trailing = "" if last.phrase else text[last.end : last.end + 40]
    return found._replace(answer=answer, trailing=trailing, nearby=last.nearby)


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
