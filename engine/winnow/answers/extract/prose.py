"""The values that a sentence states, each with the words that belong to it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from winnow.answers.extract.sentences import Piece
from winnow.answers.parse.units import CHANGES_VALUE, SCALES, is_unit_word, split_chinese

WINDOW = 1000  # characters read as prose after a marker, or at the end of a response
_LONGEST_PASSAGE = 600


class Mark(NamedTuple):
    """An answer, and where it stands with its box or marker."""

    start: int
    end: int
    answer: str
    phrase: bool = False
    hedged: bool = False
    weak: bool = False  # it does not displace an earlier answer
    doubt: str = ""  # as in Found
    nearby: tuple[str, ...] = ()


class Found(NamedTuple):
    """A response's answer. With `doubt`, it is a passage that the rules took no one value from."""

    answer: str | None
    why_not: str = ""
    doubt: str = ""
    hedged: bool = False  # several tries, which count only if they are one value
    trailing: str = ""  # the text just after it, where a box's unit may stand
    inferred: bool = False  # taken from a sentence, not from a marker
    nearby: tuple[str, ...] = ()  # other values that the writer may have meant


SEVERAL_VALUES = "the closing sentence states several values"
NOT_A_RESULT = "the sentence may not give its one value as the result"
NO_VALUE = "the closing passage states no clear value"


class Stated(NamedTuple):
    start: int
    end: int
    before: str  # the prose since the value before it, in lower case
    bold: bool
    hedged: bool = False  # it joins several values with "maybe" or the like


DOUBT = (
    r"maybe|perhaps|possibly|(?:could|might|may) (?:also |well |just as well |equally )?be"
    r"|可能|也许|或许|要么|还是(?=[-\d$]|$)"
)
_JOINT = re.compile(r"[,;，、]?\s*(?:and|or|和|或者?|与|且)?")
_HEDGE = re.compile(
    rf"(?:[a-z]+ ?){{0,2}}[,;，]? ?(?:(?:and/)?\bor(?: else| is it)?\b"
    r"|(?:or|but|though|although|也|或者?)? ?"
    rf"(?:it |that |the answer )?(?:{DOUBT})).{{0,20}}"
)
# Words that tie two numbers into one expression, range or mixed quantity.
_OPERATOR = re.compile(
    r"times|plus|minus|over|(?:divided|multiplied) by|out of|to|through|choose|mod(?:ulo)?|base"
    r"|in base|(?:raised )?to the(?: power(?: of)?)?|(?:more|less|fewer) than|(?:with a )?remainder"
    r"(?: of)?|point|root|in|of|by|less|added to|subtracted from|(?:in|de)creased by|reduced by"
    r"|又|分之|比|到|至|余|乘[以上]?|除以|加上?|减去?|倍?根号|点|时|分|的"
)
_PREFIX = re.compile(
    r"(?:\b(?:negative|minus|plus or minus|(?:square |cube )?root(?: of)?|(?:half|third|quarter"
    r"|reciprocal|inverse|square|cube|factorial|opposite|multiple|log|logarithm|(?:co)?sine|tangent"
    r"|absolute value) of|twice|double|triple|thrice|(?:two|three|four|five|ten) times|lambda:"
    r"|(?:more|less|greater|fewer|smaller|larger|bigger|other) than(?: or equal to)?|between"
    r"|above|below|under|over|(?:factor|divisor) of|divisible by|close to)"
    r"|负|根号|[大小]于(?:等于)?|[百千万]分之|零下|[上下]午|早上|晚上)$"
)
_SUFFIX = re.compile(
    r"\s(?:and (?:a|one|two|three)[ -](?:half|thirds?|quarters?)|times (?:the|its|that)"
    r"|or (?:more|less|so|fewer|greater|higher|lower)|(?:more|less) than (?:the|that|its))\b"
    r"|\s(?:to the (?:\w+th|second|third)\b(?= power|[.,]|$)|less [a-z]\b|in the (?:morning|evening"
    r"|afternoon)|in (?:binary|octal|hexadecimal))"
    r"|的(?:平方|立方|一半|倍数|倒数|相反数|因数|约数|算术平方根|阶乘|绝对值|.倍|.{1,3}分之.)|个半|[乘除]以$"
)
_LABEL = re.compile(
    r"(?:\b(?:step|equation|eq|case|figure|part|problem|question|line|section|grade|example|page"
    r"|chapter|lemma|theorem)|第|步骤)$"
)
_CLAUSE_WORDS = (
    "or", "not", "no", "maybe", "perhaps", "wrong", "incorrect", "false", "over", "if", "unless",
    "when", "otherwise",
)  # fmt: skip
_TIMES = ("am", "pm", "a.m.", "p.m.", "a.m", "p.m")
_VERBS = ("is", "are", "was", "of", "does", "would", "gives", "has", "fails", "remain", "remains")
NEGATED = re.compile(
    r"(?:\bnot|n['’]t|\bnever|\bcannot|rather than|instead of|anything but|rule out|eliminate"
    r"|no longer|\bneither|\bnor|contradicts|impossible|no solutions? with|(?:up|down) from"
    r"|不是|不等于|不为|不可?能[是为]|排除|[并而]非|不超过|无法得到|比)"
    r"(?: (?:be|equal|to|exactly|just|quite|have|get|need|option))*$"
)
# The words after which a number is a result, and not a bound or an operand.
STATES = re.compile(
    r"(?:\b(?:is|are|was|were|be|has|have|had|equals|equal to|there's|it's|total of|left|with|for"
    r"|(?:cost|need|take|get|make|earn|spend|pay|hold|contain|weigh|measure|save|sell|buy|read"
    r"|walk|run|travel|receive|eat|use|give)s?|spent|paid|made|got|took|earned|sold|bought|ate|ran)"
    r"(?: about| exactly| approximately)?:?|[是为有要共得剩了]|等于|得到)$"
)
_MEASURED = re.compile(r"[^ ]*[\d$}] (?!if\b|or\b|when\b|depending)([a-z]{2,})")
_RELATION = re.compile(r"[=<>≤≥]|\\[lg]eq?\b")
_PREMISE = re.compile(r"(?:since|because|when|if|from|substituting|using|由|因为|当)(?![a-z])")
_OPTION = re.compile(r"\$?\(?[A-J]\)?\$?")
_CHOSEN = re.compile(
    r"(?:option|choice|choose|select|pick|go with|leaves|^hence,?|^thus,?|\bis|选[项择]?|是|为):?$"
)
_IS_RIGHT = re.compile(r" is (?:the )?(?:correct|right|answer)\b|项?正确")
_DELIMITED = re.compile(r"\$\$(.*)\$\$|\$([^$]*)\$|\\[(\[]((?:(?!\\[)\]]).)*)\\[)\]]", re.DOTALL)
_HEDGING_WORDS = re.compile(
    rf"[,，(（ ]*(?:(?:and/)?\bor\b|也|或者?|\bbut\b|\b(?:al)?though\b|{DOUBT})"
    r"[a-z' \u4e00-\u9fff]*"
)


def stated_values(text: str, pieces: Sequence[Piece], start: int = 0) -> list[Stated]:
    """`pieces` are one sentence of `text`, which starts at `start`."""
    values: list[Stated] = []
    for at, piece in enumerate(pieces):
        last = values[-1] if values else None
        if last and piece.end <= last.end:
            continue
        if piece.kind == "aside":
            if last and re.match(rf"[(（](?:or\b|或|{DOUBT}).*\d", piece.text):
                values[-1] = last._replace(end=piece.end, hedged=True)
            continue
        if piece.kind != "maths":
            continue
        since = last.end if last else start
        gap = text[since : piece.start]
        before = " ".join(re.sub(r"[*_\"“”`]", "", gap).lower().split())
        end = _with_units(text, piece, pieces[at + 1 :])
        if _LABEL.search(before) and piece.text.strip("()").isdecimal():
            start = start if last else end
            continue
        value = Stated(piece.start, end, before, piece.bold)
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
    # These three also start a phrase: 40% of 30 students.
    phrase = gap in ("in", "of", "by") and any(piece.kind == "word" for piece in rest)
    if _OPERATOR.fullmatch(gap) and not phrase:
        return both
    if ", or" in gap and _in_another_unit(text, first, second):
        return None
    if _JOINT.fullmatch(gap):
        # In "11, and 3 is too small", the second number starts a clause of its own.
        following = next((piece.text for piece in rest if piece.start >= second.end), "")
        own_clause = following in _VERBS or (gap == ";" and following.isalpha())
        own_clause |= gap in (",", "，") and _is_premise(text, first, second)
        return None if own_clause and "or" not in gap else both
    if _HEDGE.fullmatch(gap):
        return both._replace(hedged=True)
    if text[second.start] in "+-*/×÷=≈" and not text[second.start + 1 : second.end][:1].isdigit():
        return second._replace(before=first.before)  # 3 apples + 4 apples = 7
    return None


def _is_premise(text: str, first: Stated, second: Stated) -> bool:
    """The first value of "Dividing by 2, x = 3", or of "Since 2x = 6, x = 3"."""
    states = [bool(_RELATION.search(text, value.start, value.end)) for value in (first, second)]
    return states[1] and (not states[0] or bool(_PREMISE.match(first.before)))


def _in_another_unit(text: str, first: Stated, second: Stated) -> bool:
    """60 minutes, or 1 hour: one quantity twice, not two tries."""
    one, other = (_MEASURED.match(text, value.start) for value in (first, second))
    return bool(one and other and one[1].rstrip("s") != other[1].rstrip("s"))


def _with_units(text: str, value: Piece, rest: Sequence[Piece]) -> int:
    """Where the value ends, with its unit and any word that changes it, such as "million"."""
    end = value.end
    for at, piece in enumerate(rest):
        word = piece.text.lower()
        if suffix := _SUFFIX.match(text, end):
            return suffix.end()
        if piece.kind == "aside" and re.fullmatch(r"\((?:in )?base \w+\)", word):
            return piece.end
        if piece.kind == "maths" and re.fullmatch(r"[a-z]{1,2}(?:\^?[23²³])?", word) and at:
            if not is_unit_word(word.rstrip("^23²³")):
                break
        elif piece.kind != "word":
            break
        elif not word.isascii():
            return end if piece.start - end > 1 else piece.start + _chinese_units(word)
        elif (word == "in" and rest[at + 1 :]) or not (word in _TIMES or _belongs(word)):
            break
        end = piece.end
    return end


def _belongs(word: str) -> bool:
    first = re.split("[/-]", word)[0]
    if is_unit_word(first) or word.removesuffix("s") in SCALES:
        return True
    return bool(CHANGES_VALUE.fullmatch(word)) and word not in _CLAUSE_WORDS


def _chinese_units(run: str) -> int:
    length = 0
    for word in split_chinese(run):
        if not (is_unit_word(word) or word in (*SCALES, "以上", "以下", "多", "半", "分")):
            break
        length += len(word)
    return length


def follows_verb(value: Stated) -> bool:
    return bool(STATES.search(value.before)) and not value.before.endswith(("for", "with"))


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
    if value.hedged:  # only the values
        stated = _HEDGING_WORDS.sub(" or ", stated)
        stated = stated[:-1] if stated.count(")") > stated.count("(") else stated
    stated = re.sub(r"(?<![\w)])\*\*|\*\*(?![\w(-])", "", stated).strip()
    stated = re.sub(r"^(['‘_]|\*)(.*)(?:\1|’)$", r"\2", stated)
    if text[value.start - 1 : value.start] in ("*", "_"):
        stated = stated.rstrip("*_")
    match = _DELIMITED.fullmatch(stated)
    return (match[match.lastindex or 0] if match else stated).strip()


def passage(text: str, start: int, end: int) -> str:
    """What a reader needs to see of an answer that is no single value. It keeps its end."""
    return " ".join(text[max(0, start, min(end, len(text)) - _LONGEST_PASSAGE) : end].split())
