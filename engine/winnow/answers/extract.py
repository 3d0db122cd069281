"""Finds the final answer of a response."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from winnow.answers.boxes import find_boxes
from winnow.answers.marks import WINDOW, Mark, closing_value, phrase_marks
from winnow.answers.prose import DOUBT, stated_values
from winnow.answers.sentences import sentences


class Found(NamedTuple):
    answer: str | None
    why_not: str = ""
    hedged: bool = False  # several tries, which count only if they are one value


_THINKING = re.compile(r"<(/?)(?:think|thinking|thought|reasoning|seed:think)>|\[(/?)THINK\]")
_SPECIAL_TOKEN = re.compile(r"<[|｜][^<>\n]{1,40}[|｜]>|</s>|<end_of_turn>|<<[^<>\n]{1,200}>>")
_NEXT_PROBLEM = re.compile(r"\n(?:\[?Question\]?|Q|Problem|问题):")
_MOST_CHARACTERS = 300_000  # of the text after the last box, searched for a later answer

_LAYOUT = re.compile(
    r"\\(?:text|mbox|q?quad|left|right|begin\{\w+\*?\}|end\{\w+\*?\})|\\[\\()\[\] ,;]|[${}*&~]"
)
_NAME = r"(?:\\?[a-z]{1,6}(?:_ ?\w)? ?=|\(?[a-z\d]\)|\d\.|[-•])"
_ADJACENT = re.compile(rf"(?:\w+ ?){{0,2}}?[,;，、/]? ?(?:and|or|和|或者?|与)?,? ?{_NAME}? ?")
_BOTH = re.compile(r"\b(?:and|or)\b|[和或]")
_ANOTHER = re.compile(r"\b(?:the other|another|the second) (?:\w+ )?(?:is|root|solution|value|one)")
_THEREFORE = re.compile(
    r"\b(?:so|thus|hence|therefore|then|finally|gives?|giving|get|means|sum|total|product|answer)\b"
    r"|所以|因此|故"
)
_DOUBT = re.compile(rf"{DOUBT}|(?:^|[.,;] )or\b|alternatively,? (?:it|the answer)|depending")
_SUPPOSED = re.compile(
    r"(?:^|[.!?\n]\s*)(?:Note that |But |However, )?(?:[Ii]f|Had|Otherwise)\b[^.\n]*$"
)
_RETRACTION = re.compile(
    r"(?:that|this|which|it|answer|result)(?:['’]s| is| was| seems| must be)"
    r" (?:actually |clearly )?(?:wrong|incorrect|not (?:right|correct)|a mistake)"
    r"|(?:that|this) (?:isn't|can't be|cannot be) (?:right|correct)"
    r"|\bi (?:have )?(?:made (?:an? )(?:\w+ )?(?:mistake|error)|was wrong|forgot|misread|miscounted"
    r"|miscalculated)|scratch that|\b(?:wait|actually|hmm),? no\b|\bno,? wait|\boops\b|correction:"
    r"|不对[，。,]|算错了|更正"
)
_SECOND_THOUGHT = re.compile(r"\b(?:wait|actually|hmm|on second thought)\b|等等")
_CHECKING = re.compile(r"check|verif|confirm|correct\.|consistent|indeed|matches|验")
_LETTER = re.compile(r"(?:\\text(?:bf)?\{)?\(?([A-E])\)?\}?")


def extract(response: str, *, strict: bool = False, cut_off: bool = False) -> Found:
    text = _after_thinking(response) if "<" in response or "THINK]" in response else response
    if text is None:
        return Found(None, "the reasoning block never closes")
    if "\nQ" in text or "\nProblem:" in text or "\n[Q" in text or "\n问题" in text:
        text = _before_next_problem(text)
    tagged = _in_answer_tags(text) if "<answer>" in text else None
    text, strict = (text, strict) if tagged is None else (tagged, False)
    boxes = find_boxes(text)
    if len(boxes) == 1 and boxes[0].content and len(text) - boxes[0].end < 5:
        if "either" not in text[max(0, boxes[0].start - 60) : boxes[0].start]:
            return Found(boxes[0].content)
    marks = [Mark(box.start, box.end, box.content) for box in boxes if box.content]
    searched = max(boxes[-1].end if boxes else 0, len(text) - _MOST_CHARACTERS)
    if boxes and not boxes[-1].content:
        marks = []
    text = text[:searched] + _SPECIAL_TOKEN.sub("", text[searched:])
    for mark in phrase_marks(text, searched, cut_off):
        supposed = _SUPPOSED.search(text[max(0, mark.start - 200) : mark.start])
        if not marks or not (mark.weak or supposed):
            marks = [mark] if marks and marks[-1].weak else [*marks, mark]
    if marks:
        return _settled(text, marks, strict, cut_off)
    if boxes:
        empty = boxes[-1].content is not None
        return Found(None, "the last box is empty" if empty else "the last box never closes")
    if cut_off and tagged is None:
        return Found(None, "cut off before an answer")
    return _unmarked(text if tagged is None else text + "\n.", strict)


def final_answer(solution: str) -> str | None:
    """The marked answer of a worked solution: its last box, `#### x` or `A: x`."""
    marks = [Mark(box.start, box.end, box.content) for box in find_boxes(solution) if box.content]
    if marks:
        return _together(solution, marks).answer
    lines = re.findall(r"(?:####|^A:)[ \t]*([^#\s].*)", solution, re.MULTILINE)
    return lines[-1].strip() if lines else None


def _after_thinking(response: str) -> str | None:
    if "<|channel|>" in response:
        _, final, text = response.rpartition("<|channel|>final<|message|>")
        return text if final else None
    last = None
    for last in _THINKING.finditer(response):  # noqa: B007
        pass
    if last is None:
        return response
    return response[last.end() :] if last[1] or last[2] else None


def _before_next_problem(text: str) -> str:
    """A base model that has answered goes on to make up another problem."""
    for count, match in enumerate(_NEXT_PROBLEM.finditer(text)):
        head = text[max(0, match.start() - 200) : match.start()]
        if count < 4 and re.search(
            r"\\boxed\{[^}\s]|####\s*-?\d|answer is \W{0,3}\d|\nA: \S+\s*$", head
        ):
            return text[: match.start()]
    return text


def _in_answer_tags(text: str) -> str | None:
    inside, closed, after = text.rpartition("<answer>")[2].partition("</answer>")
    return inside.strip() if closed and "\\boxed" not in after else None


def _unmarked(text: str, strict: bool) -> Found:
    mark = closing_value(text)
    if mark is None:
        return Found(None, "no final answer")
    if strict and mark.weak:
        return Found(None, "no marked answer")
    return Found(mark.answer, hedged=mark.hedged)


def _settled(text: str, marks: Sequence[Mark], strict: bool, cut_off: bool) -> Found:
    """The last marked answer, unless what follows it takes it back or offers another."""
    found, last = _together(text, marks), marks[-1]
    tail = text[last.end : last.end + WINDOW]
    lower = tail.lower()
    retracted = _RETRACTION.search(lower)
    if retracted and re.search(r"\b(?:if|whether|unless)\b[^.]*$", lower[: retracted.start()]):
        retracted = None
    if retracted or (_SECOND_THOUGHT.search(lower) and not _CHECKING.search(lower)):
        later = None if cut_off else closing_value(text[last.end :].lstrip("$.*)]\\"))
        if later and not (strict and later.weak):
            return Found(later.answer, hedged=later.hedged)
        if retracted:
            return Found(None, "the answer is taken back")
    rivals = list(_rivals(text, last, tail))
    if not rivals:
        return found
    doubted = any(doubt for _, doubt in rivals)
    listed = ", ".join([str(found.answer), *(rival for rival, _ in rivals)])
    return Found(listed, hedged=found.hedged or doubted)


def _rivals(text: str, mark: Mark, tail: str) -> Iterator[tuple[str, bool]]:
    """Unmarked values offered beside the marked one, and whether they come with doubt."""
    head = text[max(0, mark.start - 80) : mark.start]
    if either := re.search(r"answer (?:is|could be) either (.{1,40}?),? or [\s$\\(]*$", head):
        yield either[1], False
    if not re.search(rf"\b[Oo]r\b|或|{DOUBT}", tail, re.IGNORECASE):
        return
    tail = re.sub(r"^(?:[\s$*]|\\[)\]])+", "", tail)
    for count, sentence in enumerate(sentences(tail)[:3]):
        start = sentence.pieces[0].start
        if count == 0 and (aside := re.match(r"\((?:or|maybe) [a-z ]*([^()]*\d[^()a-z]*)\)", tail)):
            yield aside[1], True
        for value in stated_values(tail, sentence.pieces, start)[:1]:
            rival = tail[value.start : value.end]
            if re.search(r"\d [a-z]{3}|[$}] [a-z]{3}", rival):
                continue  # the same quantity in another unit
            if re.fullmatch(r",? ?(?:or|或者?)", value.before) and (
                not count or sentence.pieces[-1].end <= value.end
            ):
                yield rival, bool(count)
            elif re.search(rf"(?:{DOUBT})(?: it is| it's|是)?$", value.before):
                yield rival, True


def _together(text: str, marks: Sequence[Mark]) -> Found:
    """The last mark, with those before it that belong to one answer: "2 and 3", "10 or 12"."""
    answers, hedged = [marks[-1].answer], marks[-1].hedged
    for later, earlier in pairwise(reversed(marks)):
        if later.start - earlier.end > 200:
            break
        gap = " ".join(_LAYOUT.sub(" ", text[earlier.end : later.start]).lower().split())
        if _RETRACTION.search(gap) or _SECOND_THOUGHT.search(gap):
            break
        letters = [_LETTER.fullmatch(answer) for answer in (earlier.answer, later.answer)]
        if later is marks[-1] and bool(letters[0]) != bool(letters[1]) and not _DOUBT.search(gap):
            # A value and the option that holds it.
            letter, value = (letters[0], later) if letters[0] else (letters[1], earlier)
            return Found(f"({letter[1] if letter else ''}) {value.answer}", hedged=hedged)
        one_sentence = not re.search(r"[.。!?](?: |$)", gap)
        if (
            _DOUBT.search(gap)
            and not _ADJACENT.fullmatch(gap)
            and not _THEREFORE.search(gap.replace("answer", ""))
        ):
            hedged = True
        elif _THEREFORE.search(gap) and not re.search(r"\bor\b", gap):
            break
        elif not (
            (_ADJACENT.fullmatch(gap) and gap[:1] != "=" and not later.phrase)
            or (one_sentence and _BOTH.search(gap))
            or _ANOTHER.search(gap)
        ):
            break
        if earlier.answer not in answers or len(marks) == 2 and "=" in gap:
            answers.insert(0, earlier.answer)
    return Found(", ".join(answers), hedged=hedged)
