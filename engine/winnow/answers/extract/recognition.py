"""An answer counts only where the words before it, after it and in it are understood."""

import re
from collections.abc import Sequence

from winnow.answers.extract.afterword import (
    NOUN,
    PLURAL,
    is_courtesy,
    is_label,
    read_afterword,
    stands,
)
from winnow.answers.extract.joining import replaces, together
from winnow.answers.extract.lead import Lead
from winnow.answers.extract.prose import Found, Mark, passage, values_in, written
from winnow.answers.extract.question import Question
from winnow.answers.extract.skeleton import skeleton, start_of
from winnow.answers.extract.vocabulary import GUARDED
from winnow.answers.parse.units import SCALE, read_unit

NOT_STATED = "the words around the answer may not state it"
_GOES_ON = "what follows the answer may change it"
_TWO_ANSWERS = "it marks different answers"

_SPACE = r"(?:[\s$*}]|\\[()\[\] ,;!]|\\text\w*\{)*+"
_SIGN = re.compile(rf"(?:\b(?:negative(?: number|:)?|minus)|[负負]|零下)(?={_SPACE}\Z)")
_PREFIX = re.compile(r"(?:(?<![\d.])0\.|(?<= )\.|[€£¥])\Z")  # written against the box
_SCALE = re.compile(_SPACE + SCALE.pattern, re.IGNORECASE)
# After a box, these are part of its value: an equal one, a factorial, a percentage, a time of day.
_PART_OF_IT = re.compile(
    r"( ?(?:=|≈|\\approx) ?(?![a-z]\b)[-\w\\{}/^]+(?:\.\d+)?(?= ?(?:[.,$]|\\[)\]]|\Z))"
    rf"|!+(?=[$.,]| [a-z]|\\[)\]])|!!)|{_SPACE}(\\?%|per ?cent\b|pct\b|[ap]\.?m\b"
    r"|in the (?:morning|afternoon|evening))"
)
# A mark may be followed by its unit's sign, or by the term whose coefficient it is.
_ATTACHED = re.compile(
    rf"(?<=\}}){_SPACE}\(?mod(?:ulo)? \$?\d+\)?"
    rf"|{_SPACE}(?:°|\^\{{?\\circ|\\pmod ?\{{?\w+|_\{{?\d+"
    r"|[cdkm]?m\b(?:\}?\$?\^\{?[23]|[²³])?)| ?[xyz](?![a-zA-Z])[\w^{}]*| ?&?= ?[a-z]\b(?! ?[-+])"
)
_OR_AFTER = re.compile(
    rf"{_SPACE}[,(（]? ?(?:or(?: about| approximately| equivalently,?)?\b|或者?)"
)
_OR_BEFORE = re.compile(
    rf"(?P<gap>,?{_SPACE})or(?: equivalently,?)?{_SPACE}(?P<name>[a-z] ?= ?)?\Z"
)
_OPTION_WORDS = re.compile(
    rf"{_SPACE}[,，:.]? ?[\"“(]?(?i:(?:yes|no|true|false)(?:, it [a-z' ]+(?<!wrong))?"
    r"|(?:no|not|none of|neither|cannot be)(?: (?!wait|way|really)[a-z]+){0,2}"
    r"|never|impossible|incorrect|否|不?是|不能)"
    r"[\"”)*]*(?=[.。]|\s*\Z)"
)
_OPTION_VALUE = re.compile(r"(?:: | \()(-?\d+(?:[./]\d+)?)(?: [a-z]+s)?\)?(?=\.?\s*$)")
_COUNTED = re.compile(r"\bnumber of ([a-z]+s) is$")
_LEFT_SIDE = re.compile(r"(?a)(?<![\w\\])((?:(?![a-z]{2})[-+\w^()| ])++)&?=(?:[^$,\n]*=)? ?\Z")
_LAYOUT = re.compile(r"\\text\w*|\\?[,!]|[\s${}().]|(?<=\\)d(?=frac)")
_WORD = re.compile(r"(?!squared|cubed)\b(?:[a-z]{3,}|is\b)")
_INNER_WORDS = re.compile(
    r"[\d}](?: ?(?:\\[ ,;] ?)?\\(?:text|mbox)\w*\{([^{}\d]{4,99})\}| ([a-z' ]{4,99}))$"
)


def recognised(text: str, marks: Sequence[Mark], question: Question, cut_off: bool) -> Found:
    """The last answer among the marks, or else a passage and the reason for doubt."""
    mark, earlier = together(text, marks)
    whole = _with_all_that_is_said(text, mark, question)
    lead = Lead(text, whole.start, question, mark.first)
    if len(earlier) < len(marks) - 1:
        lead.words = re.sub(r"^one\b", "the", lead.words)  # "One root is 2. The other is 5."
    label, sentences = read_afterword(text[whole.end :], mark.answer)
    link = lead.link(mark.answer, boxed=not mark.phrase, counts=bool(PLURAL.match(label)))
    inner = _INNER_WORDS.search(mark.answer)
    inside = " ".join(_WORD.findall((inner[1] or inner[2]).lower())) if inner else ""
    rivals = [one for one in earlier if not (one.weak or _repeats(mark, one))]

    spare = 1 if re.search(r"^1$|-[a-z]+$", mark.answer) else 0  # "1 dog", "a 48-inch rod"
    is_stated = (
        link and is_label(label, link, lead, spare) and is_label(inside, "verb", lead, spare=1)
    )
    if not is_stated:
        doubt = NOT_STATED
    elif not stands(sentences, lead):
        if cut_off:
            return Found(None, "cut off while it reconsiders")
        doubt = _GOES_ON
    elif rivals and not (
        replaces(text, mark, lead, rivals[-1]) and all(map(is_courtesy, sentences))
    ):
        doubt = _TWO_ANSWERS
    else:
        unit = None if mark.phrase else _unit_in(text[mark.end : mark.end + 40])
        prose = "" if whole.answer == mark.answer else whole.answer  # the words may be misread
        counted = _COUNTED.search(lead.words)
        noun = start_of(NOUN, label or (counted[1] if counted else ""))
        left = _LEFT_SIDE.search(text[max(0, mark.start - 80) : mark.start])
        return Found(whole.answer, unit=unit, noun=noun, left=left[1] if left else "", prose=prose)
    shown = passage(text, (rivals[-1] if rivals else mark).start - 200, len(text), keep=mark.start)
    denied = GUARDED.search(skeleton(shown))
    return Found(shown, doubt=doubt, likely=None if denied else mark.answer)


def _unit_in(after: str) -> str | None:
    plain = re.sub(r"\\text\w*", "", after.lower()).replace("²", "2").replace("³", "3")
    words = re.findall(r"[a-z]+|[^ $\\()}{^~]", plain)
    return None if words[:1] == ["in"] else read_unit(words)


def _repeats(mark: Mark, earlier: Mark) -> bool:
    """Whether an earlier mark has the same value, under any name and in any layout."""
    values = {_LAYOUT.sub("", one.answer.rpartition("=")[2]) for one in (mark, earlier)}
    return len(values) == 1 or earlier.end > mark.start


def _with_all_that_is_said(text: str, mark: Mark, question: Question) -> Mark:
    """The mark, widened over a word of sign or scale, and a value that "or" or = joins to it."""
    start, end, answer = mark.start, mark.end, mark.answer
    if re.fullmatch(r"(?:\\text\w*)?\W*[A-J]\W*", answer):
        if value := _OPTION_VALUE.match(text, end):
            return mark._replace(end=value.end(), answer=f"({answer.strip('()')}) {value[1]}")
        return mark._replace(end=_past_option(text, end, question, answer))
    if not mark.phrase and (prefix := _PREFIX.search(text, max(0, start - 2), start)):
        start, answer = prefix.start(), prefix[0] + answer
    if answer[0] != "-" and (sign := _SIGN.search(text, max(0, start - 24), start)):
        start, answer = sign.start(), f"-({answer})"
    if scale := _SCALE.match(text, end):
        end, answer = scale.end(), f"{answer} \\text{{ {scale[1]}}}"
    if not mark.phrase and (part := _PART_OF_IT.match(text, end)):
        end, answer = part.end(), answer + (part[1] or f" {part[2]}")
    if attached := _ATTACHED.match(text, end):
        end = attached.end()
    # Values that "or" joins are one answer only if they are equal, as in "24/2, or 12".
    if not mark.phrase and (joint := _OR_BEFORE.search(text, max(0, start - 30), start)):
        offset = max(text.rfind("\n", 0, joint.start()), joint.start() - 200, 0)
        before = text[offset : joint.start() + len(joint["gap"].rstrip(", "))]
        last = next((one for one in values_in(before) if one.end >= len(before) - 1), None)
        if last and written(before, last).startswith(joint["name"] or ""):
            other = written(before, last).rpartition("=")[2].strip(" $,")
            start, answer = offset + last.start, f"{other} or {answer}"
    if joint := _OR_AFTER.match(text, end):
        after = text[joint.end() : joint.end() + 200].replace(")", " .", "(" in joint[0])
        if second := next((one for one in values_in(after) if not one.before), None):
            end, answer = joint.end() + second.end, f"{answer} or {written(after, second)}"
    return mark._replace(start=start, end=end, answer=answer)


def _past_option(text: str, end: int, question: Question, letter: str) -> int:
    """An option's own words may follow its letter. So the "no" of "(B), no" takes nothing back."""
    if not question.options:
        words = _OPTION_WORDS.match(text, end)
    else:
        option = question.options.get(re.sub("[^A-J]", "", letter), "").strip(" .。")
        pattern = rf"{_SPACE}[,，:]? ?\(?{re.escape(option)}(?!\w)\)?"
        words = re.compile(pattern, re.IGNORECASE).match(text, end) if option else None
    return words.end() if words else end
