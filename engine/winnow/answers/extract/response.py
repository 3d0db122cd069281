"""Finds the final answer of a response."""

import re

from winnow.answers.extract.boxes import find_boxes
from winnow.answers.extract.closing import closing_answer
from winnow.answers.extract.fields import answer_field
from winnow.answers.extract.framing import in_answer_tags, reply, without_markup
from winnow.answers.extract.joining import together
from winnow.answers.extract.markers import marked_phrases
from winnow.answers.extract.prose import Found, Mark
from winnow.answers.extract.question import Question
from winnow.answers.extract.recognition import recognised

# The commonest ending by far, which needs no further reading.
_USUAL_LEAD = re.compile(r"(?:\n|\. |(?:Answer|\d): +)(?:Therefore, t|T)he final answer is:? \$\Z")
_USUAL_TAIL = re.compile(r"\.?\$\.?(?: I hope it is correct\.)?\s*")
_ANNOUNCES = re.compile("Here|ollowing|xample")
_PROSE = re.compile(r"boxed|####|nswer|答案|[.。]\s+\S|\n")
_CORRECTION = re.compile(r"(?i:I meant?|it should be)\W*$")  # a marker only after another
_LONGEST_BARE = 2_000
_MOST_SEARCHED = 300_000  # characters at the end, for an answer outside a box
_BEFORE_BOX = 300  # characters searched for an announced answer that the last box may differ from


def extract(
    response: str, question: Question, *, strict: bool = False, cut_off: bool = False
) -> Found:
    text = reply(response, cut_off)
    if text is None:
        return Found(None, "the reasoning block never closes")
    if "boxed" in question.text and text[20:] and text.strip() in question.text:
        return Found(None, "it only copies the prompt")
    if enclosure := answer_field(text) or in_answer_tags(text):
        if not re.search(r"\d", enclosure.answer):  # it may only show the format
            later = _in_text(text[enclosure.end :], question, True, cut_off)
            if later.answer:
                return later
        found = _enclosed(enclosure.answer, question)
        if not found.answer or found.doubt:
            return found
        text = text[: enclosure.end] + "\n" + without_markup(text[enclosure.end :])
        outside = recognised(text, [enclosure._replace(answer=found.answer)], question, cut_off)
        return outside if outside.doubt or not outside.answer else found
    return _in_text(text, question, strict, cut_off)


def result_of(solution: str, question: Question) -> Found:
    """The answer of a reference, which is whole, and whose writer takes nothing back."""
    text = without_markup(solution) + "\n"
    marks = list(marked_phrases(text, 0, question, False))
    if marks:
        return recognised(text[: marks[-1].end], marks[-1:], question, False)
    return closing_answer(text, question, trusted=True)


def marked_answer(solution: str) -> str | None:
    """The marked answer of a worked solution: its last box, `#### x` or `A: x`.

    Boxes that end it as a list, such as two roots, are one answer.
    """
    if marks := [box for box in find_boxes(solution) if box.answer]:
        return together(solution, marks)[0].answer
    lines = re.findall(r"(?:####|^A:(?!.*\s*\bB:))[ \t]*([^#\s].*)", solution, re.MULTILINE)
    return lines[-1].strip() if lines else None


def _enclosed(content: str, question: Question) -> Found:
    """A field or a pair of tags holds the answer itself, or a short solution."""
    if not _PROSE.search(content) and len(content) < _LONGEST_BARE:
        return Found(content) if content else Found(None, "the answer is empty")
    found = _in_text(content + "\n", question, False, False)
    sentence_only = found.prose and not re.search(r"[.。\n]\s", content)
    return Found(content) if sentence_only or found.doubt or not found.answer else found


def _in_text(text: str, question: Question, strict: bool, cut_off: bool) -> Found:
    boxes = find_boxes(text)
    start, end, content, *_ = boxes[-1] if boxes else Mark(0, 0, "")
    before = text[max(0, start - 80) : start]
    is_usual = _USUAL_TAIL.fullmatch(text, end) and _USUAL_LEAD.search(before[-40:])
    if content and is_usual and "text" not in content and not _ANNOUNCES.search(before):
        return Found(content)

    marks = [box for box in boxes if box.answer] if content else []
    searched = max(end, len(text) - _MOST_SEARCHED)
    text = text[:searched] + without_markup(text[searched:])
    first = max(0, start - _BEFORE_BOX) if content else searched
    for mark in marked_phrases(text, first, question, cut_off):
        is_new = not any(box.start < mark.end and mark.start < box.end for box in boxes)
        corrects_nothing = not marks and _CORRECTION.search(text[: mark.start][-20:])
        if is_new and not corrects_nothing and not (mark.weak and any(not m.weak for m in marks)):
            marks.append(mark)
    if marks:
        return recognised(text, sorted(marks), question, cut_off)
    if boxes:
        closes = text.count("{", start, end) == text.count("}", start, end) > 0
        return Found(None, f"the last box {'is empty' if closes else 'never closes'}")
    if cut_off:
        return Found(None, "cut off before an answer")
    return Found(None, "no marked answer") if strict else closing_answer(text, question)
