"""Finds the final answer of a response."""

import re
from collections import deque

from winnow.answers.boxes import Box, find_boxes
from winnow.answers.closing import closing_value
from winnow.answers.markers import marked_phrases
from winnow.answers.prose import Mark
from winnow.answers.revisions import Found, settled, together

_THINKING = re.compile(
    r"<(/?)(?:think|thinking|thought|reasoning|seed:think)>|\[(/?)THINK\]"
    r"|<\|(?:begin|(end))_of_thought\|>",
    re.IGNORECASE,
)
_SPECIAL_TOKEN = re.compile(r"<[|｜][^<>\n]{1,40}[|｜]>|</s>|<end_of_turn>|<<[^<>\n]{1,200}>>")
_STRUCK_OUT = re.compile(r"~~[^~\n]{1,40}~~")
_NEXT_PROBLEM = re.compile(r"\n(?:\[?Question\]?|Q|Problem|问题):")
_ANSWERED = re.compile(r"\\boxed\{[^}\s]|####\s*-?\d|answer is \W{0,3}\d|\nA: \S+\s*$")
_ASIDE = re.compile(r"(?:^|[.!?\n]\s*)(?:But |However, )?(?:[Ii]f|Had|Note)\b[^.\n]*$")
_DENIED_BEFORE = re.compile(r"(?:\bnot|n't)(?: be)?[\s$\\(]*$")
_DENIED_AFTER = re.compile(
    r"[\s$\\)]*(?:is|was|would be) (?:wrong|incorrect|not (?:right|correct))"
)
_MOST_SEARCHED = 300_000  # characters at the end, for an answer outside a box


def extract(response: str, *, strict: bool = False, cut_off: bool = False) -> Found:
    text = _after_thinking(response) if "<" in response or "THINK]" in response else response
    if text is None:
        return Found(None, "the reasoning block never closes")
    text = _before_next_problem(text)
    tagged = _in_answer_tags(text) if "<answer>" in text else None
    if tagged is not None:
        text, strict, cut_off = tagged + "\n", False, False
    boxes = find_boxes(text)
    if len(boxes) == 1 and boxes[0].content and len(text) - boxes[0].end < 5:
        head = text[max(0, boxes[0].start - 10) : boxes[0].start]
        if "or" not in head and "not" not in head and "n't" not in head:
            return Found(boxes[0].content, trailing=text[boxes[0].end :])  # most responses

    marks = _box_marks(text, boxes) if boxes and boxes[-1].content else []
    searched = max(boxes[-1].end if boxes else 0, len(text) - _MOST_SEARCHED)
    text = text[:searched] + _STRUCK_OUT.sub("", _SPECIAL_TOKEN.sub("", text[searched:]))
    for mark in marked_phrases(text, searched, cut_off):
        if not marks or marks[-1].weak:
            marks = [mark]
        elif not mark.weak and not _ASIDE.search(text[max(0, mark.start - 200) : mark.start]):
            marks.append(mark)
    if marks:
        return settled(text, marks, strict, cut_off)
    if boxes:
        why = {None: "the last box never closes", "": "the last box is empty"}
        return Found(None, why.get(boxes[-1].content, "the answer is taken back"))
    if cut_off:
        return Found(None, "cut off before an answer")
    closing = closing_value(text if tagged is None else tagged + " .")
    if closing is None or (strict and closing.weak):
        return Found(None, "no marked answer" if closing else "no final answer")
    return Found(closing.answer, hedged=closing.hedged)


def final_answer(solution: str) -> str | None:
    """The marked answer of a worked solution: its last box, `#### x` or `A: x`.

    Boxes that end it as a list, such as two roots, are one answer.
    """
    if marks := _box_marks(solution, find_boxes(solution)):
        return together(solution, marks).answer
    lines = re.findall(r"(?:####|^A:)[ \t]*([^#\s].*)", solution, re.MULTILINE)
    return lines[-1].strip() if lines else None


def _box_marks(text: str, boxes: list[Box]) -> list[Mark]:
    return [
        Mark(start, end, content)
        for start, end, content in boxes
        if content
        and not _DENIED_BEFORE.search(text, max(0, start - 16), start)
        and not _DENIED_AFTER.match(text, end, end + 40)
    ]


def _after_thinking(response: str) -> str | None:
    if "<|channel|>" in response:
        _, final, text = response.rpartition("<|channel|>final<|message|>")
        return text if final else None
    for last in deque(_THINKING.finditer(response), 1):
        return response[last.end() :] if any(last.groups()) else None
    return response


def _before_next_problem(text: str) -> str:
    """A base model that has answered goes on to make up another problem."""
    for count, match in enumerate(_NEXT_PROBLEM.finditer(text)):
        if count > 3:
            break
        if _ANSWERED.search(text, max(0, match.start() - 200), match.start()):
            return text[: match.start()]
    return text


def _in_answer_tags(text: str) -> str | None:
    before, _, rest = text.rpartition("<answer>")
    inside, closed, after = rest.partition("</answer>")
    if not closed or "\\boxed" in after:
        return None
    earlier = before.rstrip().rpartition("<answer>")[2]
    if earlier.endswith("</answer>"):
        return f"{earlier.removesuffix('</answer>').strip()} or {inside.strip()}"
    return inside.strip()
