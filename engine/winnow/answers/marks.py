"""Answers outside boxes: after a phrase such as "the answer is", or in the closing sentence."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from winnow.answers.prose import DOUBT, Stated, stated_values, worded_value
from winnow.answers.sentences import Sentence, sentences

WINDOW = 1500  # characters read as prose after a marker, or at the end of a response
_MOST_MARKERS = 8


class Mark(NamedTuple):
    start: int
    end: int
    answer: str
    phrase: bool = False
    hedged: bool = False
    weak: bool = False  # it does not displace an earlier answer; if unmarked, `strict` refuses it


_MARKER = re.compile(
    r"""(?P<line>\#\#\#\#(?!\#)|^A:(?![^\n]*\n+B:))
    |\b(?i:answers?(?:\ to\ (?:the|this|your)\ (?:\w+\ )?(?:question|problem))?[*_]*
        (?:\ (?:is|are|(?:should|must|will|would)\ be)\b|\ ?[:：=]|[ ]*(?=\n))
      |(?:correct|right|best)\ (?:choice|option)(?:\ is\b|[*_]*:)|final\ result(?:\ is\b|[*_]*:)|ans:)
    |答案[*】]*(?:就?是|应?该?为|应该?是|选|[:：]|】)|答[:：]|故选|应选|所以选|正确的?选项[是为]|最终结果[是为]
    """,
    re.VERBOSE | re.MULTILINE,
)
_HINTS = ("nswer", "NSWER", "####", "A:", "答", "选", "choice", "ption", "esult", "结果", "ns:")
_DISOWNED = re.compile(
    r"(?i:\b(?:wrong|incorrect|previous|earlier|original|first|initial|naive|common|tempting|their"
    r"|his|her|your|whether|think that)\b(?: the)? )$"
)
_LEAD = re.compile(
    r"(?:[:：,\s]|\b(?:is|therefore|thus|then|just|simply|exactly|indeed|still|actually|clearly|either"
    r"|equal to|option|choice|letter|the (?:point|number|value|interval|set|fraction|matrix))\b|选项)*"
)
_ROUGHLY = re.compile(r"(?:[:：,\s]|approximately|approx\.|about|roughly|around|大?约为?)*")
_NEGATED = re.compile(
    r"(?:\bnot|n['’]t|\bnever|\bcannot|rather than|instead of|不是|不等于|不为|不可能是)"
    r"(?: (?:be|equal|to|exactly|just|have|get|need|option))*$"
)
_NOT_A_NAME = re.compile(
    r"\b(?:correct|right|wrong|incorrect|not|same|follows|following|below|above|integer|number"
    r"|unknown|unclear|step|solution|answer|given|shown|the|is|valid|reasonable|in|to|we|i)\b"
)
_CHATTER = re.compile(
    r"\bhope\b|let me know|feel free|happy to|would you like|if you (?:have|need|want|like|would)"
    r"|good luck|\bthank|you can (?:check|verify)|^(?:that|this)(?:'s| is) (?:it|all|the)\b|^done"
    r"|^(?:that|this) (?:is correct|checks out|makes sense)|希望|如果你|如有"
)
_UNSETTLED = re.compile(
    r"^(?:first|next|now|step|let|to find|suppose|assume)\b"
    r"|\b(?:we|i)(?:'ll| will| still| must| should| need to| have to| now need)\b(?! get| have \d| need \d)"
    r"|\blet(?:'s| me| us)\b|\b(?:not sure|unsure|don't know|do not know|cannot (?:tell|determine))"
    r"|接下来|首先|我们需要"
)
_STATES = re.compile(
    r"(?:\b(?:is|are|was|were|be|has|have|had|equals|[a-z]{3,}(?:s|ed)|there's|it's|total of|spent"
    r"|paid|made|left)(?: about| exactly| approximately)?:?|[是为有要共得]|等于)$"
)
_DENIES = re.compile(r"\b(?:not|no|never|cannot|if|unless|than|except|wrong|or)\b|n['’]t|不|或")
_OPTION = re.compile(r"\$?\(?[A-J]\)?\$?")
_DELIMITED = re.compile(r"\$\$(.*)\$\$|\$([^$]*)\$|\\[(\[]((?:(?!\\[)\]]).)*)\\[)\]]", re.DOTALL)


def phrase_marks(text: str, start: int, cut_off: bool) -> Iterator[Mark]:
    """The answers that markers announce from `start` on, in order."""
    searched = text[start:]
    if not any(hint in searched for hint in _HINTS):
        return
    for marker in deque(_MARKER.finditer(text, start), _MOST_MARKERS):
        before = text[max(0, marker.start() - 24) : marker.start()]
        heading = marker[0].lower().strip("*_ ") in ("answer", "answers")
        if heading and not re.search(r"(?:^|\n)[#*_ ]*(?i:the |final )*$", before):
            continue
        if not _DISOWNED.search(before) and (mark := _announced(text, marker, cut_off)):
            yield mark


def _announced(text: str, marker: re.Match[str], cut_off: bool) -> Mark | None:
    at = marker.end()
    after = text[at : at + WINDOW]
    if marker["line"] and re.fullmatch(r" ?-?[\d,]*\.?\d+\s*", after) and not cut_off:
        return Mark(marker.start(), len(text), after.strip(), phrase=True)
    # The padding stops the first line from being read as a list item: "Answer: - 5".
    after = "\0" + re.sub(r"^[*_:：\s]+", lambda m: " " * len(m[0]), after)
    found = sentences(after.replace("\0", ",", 1))
    sentence, more = found[0], len(found) > 1
    pieces = sentence.pieces[1:]
    runs_out = not sentence.ending and (cut_off or at + WINDOW < len(text))
    if not pieces or runs_out or sentence.ending in ("?", "？"):
        return None
    words = sum(piece.kind == "word" for piece in pieces)
    values = [v for v in stated_values(after, pieces, 1) if not _NEGATED.search(v.before)]
    heading = marker[0] == "####" and (words > 3 or (more and re.match(r"\0 *\d+[.)] +\S", after)))
    if heading or (more and words > 6 and not marker[0][-1].isalpha() and len(found) > 3):
        return None  # a heading, or "Answer:" before a whole solution
    weak = False
    if values and (_LEAD.fullmatch(values[0].before) or values[0].start < pieces[0].end):
        value = values[0]
    elif values and _ROUGHLY.fullmatch(values[0].before):
        value, weak = values[0], True
    elif numbers := [v for v in values if _is_value(after, v)]:
        value, weak = numbers[-1], True
        if (marker["line"] and more) or re.search(r"at (?:least|most)$", value.before):
            return None
    else:
        name = after[pieces[0].start : pieces[-1].end].strip('*"“” ').split(",")[0]
        if (
            not words
            or len(name.split()) > 6
            or _NOT_A_NAME.search(name.lower().removeprefix("the "))
        ):
            if not re.fullmatch(r"(?i)no (real )?solutions?|does not exist", name):
                return None
        if marker[0] == "####" and more:
            return None
        return Mark(marker.start(), at + pieces[-1].end - 1, name, phrase=True, weak=True)
    answer = _written(after, value)
    if re.search(r"[-+*/=^×(]$", answer) and not answer.endswith("*"):
        return None
    return Mark(marker.start(), at + value.end - 1, answer, True, value.hedged, weak)


def closing_value(text: str) -> Mark | None:
    """The value that the last sentence ends on, if that sentence is finished."""
    text = text.rstrip()
    if len(text) > WINDOW:
        cut = max(
            text.find("\n", -WINDOW, -200), text.find(". ", -WINDOW, -200), len(text) - WINDOW
        )
        text = ("$$" if text.count("$$", 0, cut) % 2 else "") + text[cut:]
    found = sentences(text)
    while len(found) > 1 and _CHATTER.search(_text_of(text, found[-1]).lower()):
        found.pop()
    if not found:
        return None
    sentence = found[-1]
    whole, last = _text_of(text, sentence), sentence.pieces[-1]
    values = stated_values(text, sentence.pieces, sentence.pieces[0].start)
    alone = len(values) == 1 and not values[0].before and values[0].end >= last.end
    if (
        len(found) == 1
        and sentence.ending not in ("?", "？")
        and (alone or len(whole.split()) == 1)
    ):
        return Mark(
            0, len(text), whole.strip("*"), hedged=alone and values[0].hedged, weak=not last.bold
        )
    closed = last.bold or (last.kind == "maths" and last.text.endswith(("$", "\\]", "\\)", "}")))
    bare_line = alone and "=" not in whole and text[: last.start].endswith("\n")
    finished = sentence.ending in (".", "!", "。", "！", "．", "\n") or closed or bare_line
    if not finished or last.text.endswith("...") or _UNSETTLED.search(whole.lower()):
        return None
    values = [v for v in values if _is_value(text, v) and not _NEGATED.search(v.before)]
    if not values:
        worded = worded_value(whole)
        return Mark(0, len(text), worded, weak=not last.bold) if worded else None
    value = ([v for v in values if v.bold] or values)[-1]
    displayed = text.startswith(("$$", "\\["), value.start) and value.end == last.end
    doubted = value.hedged or (len(values) > 1 and bool(re.search(DOUBT, value.before)))
    answer = _written(text, value)
    if doubted and not value.hedged:
        answer = f"{_written(text, values[-2])}, {answer}"
    return Mark(value.start, value.end, answer, hedged=doubted, weak=not (value.bold or displayed))


def _text_of(text: str, sentence: Sentence) -> str:
    return text[sentence.pieces[0].start : sentence.pieces[-1].end]


def _is_value(text: str, value: Stated) -> bool:
    """A lone variable, as in "the value of x", is no answer."""
    written = text[value.start : value.end]
    if value.bold or re.search(r"\d|\\[a-z]|[π∞½¼¾⅓⅔=]|\bpi\b", written):
        return True
    if _OPTION.fullmatch(written):
        return bool(re.search(r"(?:option|choice|choose|select|\bis|选项?|是|为):?$", value.before))
    return len(written) > 3 and value.before.endswith(" is")


def _written(text: str, value: Stated) -> str:
    written = text[value.start : value.end]
    if value.hedged:  # only the values, as a list
        written = re.sub(
            rf"(?i)[,(（]? ?(?:\bor\b|或者?|\bbut\b|\b(?:al)?though\b|{DOUBT})[a-z' \u4e00-\u9fff]*",
            ", ",
            written,
        )
        written = written.removesuffix(")") if written.count(")") > written.count("(") else written
    written = re.sub(r"(?<![\w)])\*\*|\*\*(?![\w(-])", "", written).strip()
    match = _DELIMITED.fullmatch(written)
    return (match[match.lastindex or 0] if match else written).strip()


def sole_value(answer: str) -> str | None:
    """The one value of an answer that is a sentence: "The tower has 27 cubes"."""
    text = re.sub(r"\\(?:text|textbf|mbox)\s*\{([^{}]*)\}", r" \1 ", answer[:WINDOW]).strip()
    found = sentences(text)
    if len(found) != 1 or found[0].pieces[0].kind != "word":
        return None
    values = [v for v in stated_values(text, found[0].pieces) if _is_value(text, v)]
    if len(values) != 1 or not _STATES.search(values[0].before) or _DENIES.search(text.lower()):
        return None
    return _written(text, values[0])
