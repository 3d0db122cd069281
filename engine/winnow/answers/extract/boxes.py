"""Finds the boxes of a response."""

import re
from typing import NamedTuple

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
)


class Box(NamedTuple):
    start: int
    end: int
    content: str | None  # "" if it is empty, None if it never closes


def find_boxes(text: str) -> list[Box]:
    """The last few outermost boxes, in order, without those that only speak of the format."""
    starts: list[int] = []
    for command in _COMMANDS:
        at = len(text)
        while len(starts) < _MOST_BOXES and (at := text.rfind(command, 0, at)) >= 0:
            starts.append(at)
        if starts:
            break
    boxes: list[Box] = []
    for start in reversed(starts):
        if boxes and boxes[-1].content is not None and start < boxes[-1].end:
            continue
        box = _box_at(text, start)
        if box and (box.content or not _only_mentioned(text, box)):
            boxes.append(box)
    return boxes


def _only_mentioned(text: str, box: Box) -> bool:
    before = text[max(0, box.start - 30) : box.start]
    return bool(_MENTION.search(before)) or before.lower().rstrip(" $`").endswith((" the", "(the"))


def _box_at(text: str, start: int) -> Box | None:
    if not (opening := _OPENING.match(text, start)):
        return None
    at = opening.end()
    if not text.startswith("{", at):
        bare = _UNBRACED.match(text, at)
        if not bare or (bare[0].isalpha() and len(bare[0]) > 1):
            return Box(start, at, None)
        return Box(start, bare.end(), bare[0].strip(".,"))
    depth = 0
    for count, brace in enumerate(_BRACES.finditer(text, at)):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if depth == 0:
            content = text[at + 1 : brace.start()].strip()
            blank = len(content) < 60 and _BLANK.fullmatch(content)
            return Box(start, brace.end(), "" if blank else content)
        if count > _MOST_BRACES:
            break
    return Box(start, len(text), None)
