"""The values that a sentence states, each with the words that belong to it."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from winnow.answers.extract.sentences import Piece, Sentence, sentences
from winnow.answers.parse.units import is_unit_word, split_chinese

WINDOW = 1000  # characters read as prose after a marker, or at the end of a response
_LONGEST_PASSAGE = 600


class Mark(NamedTuple):
    """An answer, and where it stands."""

    start: int
    end: int
    answer: str
    phrase: bool = False  # it stands in prose, and not in a box
    first: int = 0  # where its sentence begins at the earliest
    weak: bool = False  # it does not displace an earlier answer


class Found(NamedTuple):
    """A response's answer. With `doubt`, it is a passage that the rules took no one value from."""

    answer: str | None
    why_not: str = ""
    doubt: str = ""
    likely: str | None = None  # with `doubt`, the value that it votes for, if nothing denies that
    noun: str = ""  # the words after it that say what it counts
    unit: str | None = None  # the unit that follows its box
    left: str = ""  # the left side of the equation that its box ends
    prose: str = ""  # the passage that it was inferred from, if no marker announces it


SEVERAL_VALUES = "the closing sentence states several values"
NO_VALUE = "the closing passage states no clear value"


class Stated(NamedTuple):
    start: int
    end: int
    before: str  # the prose since the value before it, in lower case
    bold: bool


_JOINT = re.compile(r"[,;，、]?\s*(?:and|or|和|或者?|与|且)?")
# Words that tie two numbers into one value.
_OPERATOR = re.compile(
    r"times|plus|minus|over|(?:divided|multiplied) by|out of|to|(?:in )?base|to the power of|root"
    r"|又|分之|比|倍?根号|点"
)
_PREFIX = re.compile(
    r"(?:\b(?:negative|minus|plus or minus|(?:square )?root(?: of)?)"
    r"|负|根号|百分之|零下|[上下]午|早上|晚上)$"
)
_SUFFIX = re.compile(
    r"\s(?:and (?:a|one|two|three)[ -](?:half|thirds?|quarters?)"
    r"|in (?:the morning|the evening|the afternoon|binary|octal|hexadecimal))\b|的平方$"
)
_TIMES = ("am", "pm", "a.m.", "p.m.", "a.m", "p.m")
_VERBS = ("is", "are", "was", "of", "does", "would", "gives", "has", "fails", "remain", "remains")
_RELATION = re.compile(r"[=<>≤≥]|\\[lg]eq?\b")
_PREMISE = re.compile(r"(?:since|because|when|if|from|substituting|using|由|因为|当)(?![a-z])")
_OPTION = re.compile(r"\$?\(?[A-J]\)?\$?")
_CHOSEN = re.compile(
    r"(?:option|choice|choose|select|pick|go with|leaves|^hence,?|^thus,?|\bis|选[项择]?|是|为):?$"
)
_IS_RIGHT = re.compile(r" is (?:the )?(?:correct|right|answer)\b|项?正确")
_DELIMITED = re.compile(r"\$\$(.*)\$\$|\$([^$]*)\$|\\[(\[]((?:(?!\\[)\]]).)*)\\[)\]]", re.DOTALL)


def values_in(text: str) -> list[Stated]:
    return [value for sentence in sentences(text) for value in values_of(text, sentence)]


def values_of(text: str, sentence: Sentence) -> list[Stated]:
    stated = stated_values(text, sentence.pieces, sentence.pieces[0].start)
    return [value for value in stated if is_value(text, value)]


def stated_values(text: str, pieces: Sequence[Piece], start: int = 0) -> list[Stated]:
    """`pieces` are one sentence of `text`, which starts at `start`."""
    values: list[Stated] = []
    for at, piece in enumerate(pieces):
        last = values[-1] if values else None
        if piece.kind != "maths" or (last and piece.end <= last.end):
            continue
        since = last.end if last else start
        gap = text[since : piece.start]
        before = " ".join(re.sub(r"[*_\"“”`]", "", gap).lower().split())
        value = Stated(piece.start, _with_units(text, piece, pieces[at + 1 :]), before, piece.bold)
        if prefix := _PREFIX.search(before):
            value = value._replace(start=since + max(0, gap.lower().rfind(prefix[0].split()[0])))
        if last and (joined := _joined(text, last, value, pieces[at + 1 :])):
            values[-1] = joined
        else:
            values.append(value)
    return values


def _joined(text: str, first: Stated, second: Stated, rest: Sequence[Piece]) -> Stated | None:
    gap = second.before
    both = first._replace(end=second.end)
    if _OPERATOR.fullmatch(gap):
        return both
    if _JOINT.fullmatch(gap):
        # In "11, and 3 is too small", the second number starts a clause of its own.
        following = next((piece.text for piece in rest if piece.start >= second.end), "")
        own_clause = following in _VERBS or (
            gap in (",", "，") and _is_premise(text, first, second)
        )
        return None if own_clause and "or" not in gap else both
    return None


def _is_premise(text: str, first: Stated, second: Stated) -> bool:
    """The first value of "Dividing by 2, x = 3", or of "Since 2x = 6, x = 3"."""
    states = [bool(_RELATION.search(text, value.start, value.end)) for value in (first, second)]
    return states[1] and (not states[0] or bool(_PREMISE.match(first.before)))


def _with_units(text: str, value: Piece, rest: Sequence[Piece]) -> int:
    """Where the value ends, with its unit."""
    end = value.end
    for at, piece in enumerate(rest):
        word = piece.text.lower()
        if suffix := _SUFFIX.match(text, end):
            return suffix.end()
        if piece.kind == "aside" and re.fullmatch(r"\((?:in )?base \w+\)", word):
            return piece.end
        if piece.kind != "word":
            break
        if not word.isascii():
            units = "".join(
                takewhile(lambda one: is_unit_word(one) or one == "分", split_chinese(word))
            )
            return end if piece.start - end > 1 else piece.start + len(units)
        is_unit = word in _TIMES or is_unit_word(re.split("[/-]", word)[0])
        if not is_unit or (word == "in" and rest[at + 1 :]):
            break
        end = piece.end
    return end


def is_value(text: str, value: Stated) -> bool:
    """A lone variable, as in "the value of x", is no answer."""
    stated = text[value.start : value.end]
    if value.bold or re.search(r"\d|\\[a-z]|[π∞½¼¾⅓⅔=]|\bpi\b", stated):
        return True
    if _OPTION.fullmatch(stated):
        return bool(_CHOSEN.search(value.before) or _IS_RIGHT.match(text, value.end))
    return len(stated) > 3 and value.before.endswith((" is", "是", "为"))


def written(text: str, value: Stated) -> str:
    """The value without the Markdown, quotes and dollar signs around it."""
    stated = text[value.start : value.end]
    stated = re.sub(r"(?<![\w)])\*\*|\*\*(?![\w(-])", "", stated).strip()
    stated = re.sub(r"^(['‘_]|\*)(.*)(?:\1|’)$", r"\2", stated)
    match = _DELIMITED.fullmatch(stated)
    return (match[match.lastindex or 0] if match else stated).strip()


def passage(text: str, start: int, end: int, keep: int | None = None) -> str:
    """What a reader needs to see of an answer that is no single value.

    A long one keeps its end, and the answer at `keep`.
    """
    start, end, half = max(0, start), min(end, len(text)), _LONGEST_PASSAGE // 2
    shown = text[max(start, end - _LONGEST_PASSAGE) : end]
    if keep is not None and keep - half // 2 < end - _LONGEST_PASSAGE:
        shown = f"{text[max(start, keep - half // 2) :][: half - 5]} ... {text[end - half : end]}"
    return " ".join(shown.split())
