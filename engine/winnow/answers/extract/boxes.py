"""Finds the boxes of a response."""

import re
from itertools import islice

from winnow.answers.extract.prose import Mark

_MOST_BOXES = 24
# A string that was not raw turns the \b of \boxed into a backspace.
_COMMANDS = ("\\boxed", "\\fbox", "\\framebox", "boxed{", "\boxed{")
_OPENING = re.compile(r"(?:\\boxed|\\fbox|\\framebox|[b\b]oxed)(?![a-zA-Z])\s*")
_BRACES = re.compile(r"\\.|[{}]", re.DOTALL)
_MOST_BRACES = 20_000
_UNBRACED = re.compile(r"(?: ?[-+*/^] (?=[\w\\])|[^\s$\\]|\\[^\])\s]){1,200}")
_BLANK = re.compile(
    r"(?:\s|\\[ ,;!]|\\q?quad|\\[lc]?dots|[.?_~{}]|\\(?:phantom|hspace)\{[^{}]*\}|\\text)*"
    r"|(?:\\text\{)?[<\[]?(?:your |final |the )*answer(?: here)?[>\]]?\}?",
    re.IGNORECASE,
)
_MENTION = re.compile(
    r"\b(?:in|into|inside|within|using|use|with|like|format|form)(?: an?| the)?:?[\s$`\"'(\\]*$"
    r"|[ (][Tt]he[ $`]*$"
)


def find_boxes(text: str) -> list[Mark]:
    """The last few outermost boxes, in order, without those that only speak of the format.

    One that is blank or never closes has an empty answer.
    """
    starts: list[int] = []
    for command in _COMMANDS:
        at = len(text)
        while len(starts) < _MOST_BOXES and (at := text.rfind(command, 0, at)) >= 0:
            starts.append(at)
        if starts:
            break
    boxes: list[Mark] = []
    for start in reversed(starts):
        if boxes and boxes[-1].answer and start < boxes[-1].end:
            continue
        box = _box_at(text, start)
        if box and (box.answer or not _MENTION.search(text[max(0, start - 30) : start])):
            boxes.append(box)
    return boxes


def _box_at(text: str, start: int) -> Mark | None:
    if not (opening := _OPENING.match(text, start)):
        return None
    at = opening.end()
    if not text.startswith("{", at):
        bare = _UNBRACED.match(text, at)
        if not bare or (bare[0].isalpha() and len(bare[0]) > 1):
            return Mark(start, at, "")
        return Mark(start, bare.end(), bare[0].strip(".,"))
    depth = 0
    for brace in islice(_BRACES.finditer(text, at), _MOST_BRACES):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if depth == 0:
            content = text[at + 1 : brace.start()].strip()
            blank = len(content) < 60 and _BLANK.fullmatch(content)
            return Mark(start, brace.end(), "" if blank else content)
    return Mark(start, len(text), "")
