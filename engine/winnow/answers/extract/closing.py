"""The answer of a text with no marker: the value that its last sentence ends on."""

import re

from winnow.answers.extract.prose import (
    DOUBT,
    NEGATED,
    STATES,
    WINDOW,
    Mark,
    Stated,
    is_value,
    results,
    stated_values,
    written,
)
from winnow.answers.extract.sentences import Sentence, sentences
from winnow.answers.parse.numberwords import CARDINALS
from winnow.answers.parse.units import SCALES

_FULL_STOPS = (".", "!", "。", "！", "．", "\n")
_CHATTER = re.compile(
    r"\bhope\b|let me know|feel free|happy to|would you like|if you (?:have|need|want|like|would)"
    r"|good luck|\bthank|you can (?:check|verify)|^(?:that|this)(?:'s| is) (?:it|all|the)\b\D*$"
    r"|^(?:that|this) (?:is correct|is because|checks out|makes sense)\D*$|^done\b|^[-*_=\s]*$"
    r"|^(?:good|great|nice) (?:job|work|question)"
    r"|^(?:and )?(?:we|i) (?:are|am) (?:done|confident)\D*$"
    r"|^(?:that|this) (?:completes|concludes|matches|agrees|confirms)\D*$"
    r"|希望|如果你|如有"
    r"|does (?:that|this) (?:make sense|help)|anything else|any (?:other )?questions"
    r"|^q\.?e\.?d|^\W*\\(?:blacksquare|square|qed|checkmark)\W*$"
    r"|^[\u2580-\u27bf\U0001f000-\U0001ffff\ufe0f ]+$"
)
_UNSETTLED = re.compile(
    r"^(?:step \d+\W*)?(?:first|next|let|to find|suppose|assume|now,? (?!there|s?he|they|it|the)"
    r"|consider|recall|we (?:try|are given)|if (?:it|this|that) were)\b"
    r"|^(?:step \d+\W*)?(?:then,? )?(?:multiply|divide|add|subtract|find|compute|calculate"
    r"|determine|substitute|solve)\b(?!.*(?:\bto (?:get|obtain)|: .*=))"
    r"|\b(?:we|i)(?:'ll| will| still| must| should| need to| have to| now need)\b"
    r"(?!.*(?:: |leading to|giving|which gives).*=| get| have (?:\d|\W*\w ?=)| need \d)"
    r"|\blet(?:'s| me| us)\b"
    r"|接下来|首先|我们需要|^(?:已知|假?设)[^，]*$"
    r"|^假设.*矛盾|unable to|is unknown|cannot confirm|is false that"
    r"|\b(?:not sure|unsure|(?:don't|do not) (?:know|think)|cannot (?:tell|determine)|none of)"
)
_REJECTED = re.compile(
    r"\W{0,3} ?(?:is (?:wrong|incorrect|not|too|impossible|extraneous|rejected)|isn't|does not"
    r"|doesn't|fails|cannot|不|是?错)"
)
_CONCLUDES = re.compile(r"\b(?:so|thus|therefore|hence|then|leaving|giving)\b")
_EXPLAINS = re.compile(r"\b(?:which|since|because|as|that|where|when|if|each)\b|, with$")
_LABELS = re.compile(r"(?:result|output|solution|answer \([a-z ]+\)):|选|答案")
_OPTION_LIST = re.compile(r"(?:^\(?[A-E][.)] .*\n+){2}\(?[A-E][.)] .*\Z", re.MULTILINE)
_LISTED_ROOTS = re.compile(r"(?<=:\n)[-*•] \$?([a-z]) ?=[^=\n]+(?:\n[-*•] \$?\1 ?=[^=\n]+)+\Z")
_VERB = r"\b(?:is|are|be|was|were|has|have|had|equals|faces|facing)"
_COUNT = "|".join([*CARDINALS, *(word for word in SCALES if word.isascii())])
_SPELLED = re.compile(
    rf"{_VERB} (?:exactly |only )?((?:negative )?(?:(?:{_COUNT})\b[ -]?){{1,12}}+"
    r"(?:half|thirds?|quarters?|\w+ths?)?)(?! ?(?:of|or|and|more|less|times)\b)"
    r"(?: [a-z]+| ?\b[a-z]+){0,3}$"
)
_SPELLED_CHINESE = re.compile(
    r"(?<![不或])[是为](负?[零一二两三四五六七八九十][零一二三四五六七八九十百千万亿分之点]*)$"
)
_NAMED = re.compile(
    rf"{_VERB} (?:an? )?(even|odd|neither|true|false|undefined|north|south|east|west|\w+day"
    r"|circle|ellipse|parabola|hyperbola|no (?:real )?solutions?)$"
)
_DENIES = re.compile(r"\b(?:not|no|never|cannot|if|unless|than|except|wrong|or)\b|n['’]t|不|或")


def closing_value(text: str) -> Mark | None:
    """None unless the last sentence is finished. The mark is weak unless bold or displayed."""
    text = _window(text.rstrip())
    if roots := _LISTED_ROOTS.search(text[-200:]):
        lines = [line[2:].strip("$ .,") for line in roots[0].splitlines()]
        return Mark(0, len(text), ", ".join(lines), weak=True)
    found = sentences(text)
    while len(found) > 1 and _CHATTER.search(_text_of(text, found[-1]).lower()):
        found.pop()
    if not found or found[-1].ending in ("?", "？"):
        return None
    sentence = found[-1]
    whole, last = _text_of(text, sentence), sentence.pieces[-1]
    values = stated_values(text, sentence.pieces, sentence.pieces[0].start)
    alone = len(values) == 1 and not values[0].before and values[0].end >= last.end
    if len(found) == 1 and whole.isascii() and re.fullmatch(r"[A-Za-z]+|[\d.,]+ [a-z]+s", whole):
        return Mark(0, len(text), whole, weak=not last.bold)
    # A value alone needs no full stop, but "x = 5" may be a step that was cut short.
    own_line = last.kind == "maths" and "=" not in last.text and text[: last.start].endswith("\n")
    announced = (
        len(values) == 1 and values[0].end >= last.end and _LABELS.fullmatch(values[0].before)
    )
    bare = (alone and len(found) == 1) or (own_line and len(values) == 1) or announced
    if _OPTION_LIST.search(text[-200:]):
        return None
    closed = last.bold or re.search(r"(?:\$[^$]+\$\$?|\\[\])]|\\end\{\w+\*?\})$", last.text)
    if not (sentence.ending in _FULL_STOPS or closed or bare):
        return None
    if _UNSETTLED.search(whole.lower()) or re.search(r"(?<!\d{3})\.\.\.$|[-+=*/^(]$", last.text):
        return None
    values = results([v for v in values if alone or _asserted(text, v)])
    if not values:
        lower = whole.lower().replace("*", "")
        worded = _NAMED.search(lower) or _SPELLED.search(lower) or _SPELLED_CHINESE.search(lower)
        return Mark(0, len(text), worded[1].strip(), weak=not last.bold) if worded else None
    value = next((v for v in reversed(values) if v.bold or _concludes(v)), values[-1])
    value = value if value.bold else values[-1]
    answer, hedged = written(text, value), value.hedged
    if len(values) > 1 and re.search(DOUBT, value.before):
        answer, hedged = f"{written(text, values[-2])} or {answer}", True
    displayed = text.startswith(("$$", "\\["), value.start) and value.end == last.end
    return Mark(value.start, value.end, answer, hedged=hedged, weak=not (value.bold or displayed))


def sole_value(answer: str) -> str | None:
    """The one value of an answer that is a sentence: "The tower has 27 cubes"."""
    text = re.sub(r"\\(?:text|textbf|mbox)\s*\{([^{}]*)\}", r" \1 ", answer).strip()
    found = sentences(text) if len(text) < 300 else []
    if len(found) != 1 or found[0].pieces[0].kind != "word" or _DENIES.search(text.lower()):
        return None
    values = [v for v in stated_values(text, found[0].pieces) if is_value(text, v)]
    if len(values) != 1 or not STATES.search(values[0].before):
        return None
    return written(text, values[0])


def _concludes(value: Stated) -> bool:
    """Whether the value is the sentence's result, though an earlier one is in bold."""
    clause = re.search("[,;]", value.before) and not _EXPLAINS.search(value.before)
    return bool(_CONCLUDES.search(value.before) or (clause and STATES.search(value.before)))


def _window(text: str) -> str:
    if len(text) <= WINDOW:
        return text
    cut = max(text.find("\n", -WINDOW, -200), text.find(". ", -WINDOW, -200), len(text) - WINDOW)
    cut = max(cut, text.rfind("\n\n", -WINDOW, -200))
    return ("$$" if text.count("$$", 0, cut) % 2 else "") + text[cut:]


def _text_of(text: str, sentence: Sentence) -> str:
    return text[sentence.pieces[0].start : sentence.pieces[-1].end]


def _asserted(text: str, value: Stated) -> bool:
    rejected = NEGATED.search(value.before) or _REJECTED.match(text, value.end)
    return is_value(text, value) and not rejected
