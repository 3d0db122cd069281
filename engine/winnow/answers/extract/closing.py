"""The answer of a text with no marker: the result of its last sentence, if that is clear."""

import re

from winnow.answers.extract.prose import (
    DOUBT,
    NO_VALUE,
    NOT_A_RESULT,
    SEVERAL_VALUES,
    STATES,
    Found,
    Stated,
    is_value,
    passage,
    stated_values,
    written,
)
from winnow.answers.extract.question import Question
from winnow.answers.extract.results import CONCLUDES, is_calculation, is_incidental, results
from winnow.answers.extract.sentences import Sentence, sentences
from winnow.answers.parse.atoms import CLOSED_WORDS
from winnow.answers.parse.numberwords import CARDINALS
from winnow.answers.parse.units import SCALES

NO_ANSWER = Found(None, "no final answer")
_UNFINISHED = "the response stops before a conclusion"
_FULL_STOPS = (".", "!", "。", "！", "．", "\n")
_MOST_REMARKS = 3
_CLOSING = 700  # characters read
_COURTESY = re.compile(
    r"\bhope\b|let me know|feel free|would you like|if you (?:have|need|want|like|would)"
    r"|\bthank|anything else|make sense|希望|如果[你您]|如有"
    r"|^q\.?e\.?d|^(?:[^\w#]|\\(?:blacksquare|square|qed|checkmark))*$"
)
_VERIFIES = re.compile(
    r"\W*(?:(?:let(?:'s| us| me)|to|we can|as an?|quick) )?"
    r"(?:(?:double-)?check(?:ing)?|verif(?:y|ying|ication)|confirm|indeed|验证|检验|验算)"
    r"(?: this| it)?\W*[:：,，]"
)
# A sentence that comments on the result before it, unless it objects to it.
_REMARK = re.compile(
    r"\W*(?:(?:(?:this|that) (?:\w+s|value|result|answer)|note|where|here|when)\b"
    r"|这|其中|此时|当|注意?[:：，])"
)
_OBJECTS = re.compile(
    r"\b(?:but|however|not|no|only|wrong|contradict\w*|impossible|fails?|too)\b|n't|但|然而|不|矛盾|错"
)
GIVES_UP = re.compile(
    r"\b(?:unable to|give up|not sure|unsure|no idea|(?:don't|do not) know|no answer|insufficient"
    r"|can(?:not|'t) (?:be )?(?:tell|solve|answer|confirm|determine)"
    r"|to be (?:determin|calculat|comput)ed"
    r"|requires?d? (?:\w+ ){0,3}(?:analysis|computation|calculation|information)|^error in"
    r"|(?:analysis|computation|calculation) (?:is )?require)|^<[a-z_ ]+>$"
    r"|无法(?:直接|继续)?(?:给出|得到|确定|解|求)|题目(?:可能)?有误"
)
_PLANS = re.compile(
    r"^(?:step \d+\W*)?(?:first|next|let|to find|suppose|assume|consider|recall|now we"
    r"|(?:then,? )?(?:multiply|divide|add|subtract|find|compute|calculate|substitute|solve))\b"
    r"|\b(?:we|i)(?:'ll| will| still| must| should| need to| have to| try| are given)\b"
    r"(?! have| need \d)|\blet(?:'s| me| us)\b|\b(?:don't|not) think|is false|is unknown|none of"
    r"|接下来|首先|我们需要|^(?:已知|假?设)"
)
_CARRIED_OUT = re.compile(r"\b(?:get|obtain|gives|giving|leading to)\b|: .*=|得")
_OPTION_LIST = re.compile(r"(?:^\(?[A-E][.)] .*\n+){2}\(?[A-E][.)] .*\Z", re.MULTILINE)
_LIST_ITEMS = re.compile(r"(?:^[ \t]*(?:[-*•] |[a-zA-Z]\w{0,3} ?=).*\n+){1,8}.*\Z", re.MULTILINE)
_ASSIGNMENT = re.compile(r"[-*• ]*[$\\( ]*([a-zA-Z]\w{0,3}) ?=[^=]+")
_COUNT = "|".join([*CARDINALS, *(word for word in SCALES if word.isascii())])
_IN_WORDS = re.compile(
    r"\b(?:is|are|be|was|were|has|have|had|equals|faces|facing) (?:exactly |only |an? )?"
    rf"(?:((?:negative )?(?:(?:{_COUNT})\b[ -]?){{1,12}}+(?:half|thirds?|quarters?|\w+ths?)?)"
    r"(?! ?(?:of|or|and|more|less|times)\b)(?: ?\b[a-z]+){0,3}"
    rf"|({'|'.join(sorted(word for words in CLOSED_WORDS for word in words))}"
    r"|undefined|no (?:real )?solutions?))$"
    r"|(?<![不或])[是为](负?[零一二两三四五六七八九十][零一二三四五六七八九十百千万亿分之点]*)$"
)
_DERIVES = re.compile(r"\b(?:get|gives|obtain|then)\b|得|则|即|那么|可知")
_A_RESULT = re.compile(r"(?:\b(?:is|are)(?: \w+ by)?|[是为=]) ?\$?-?\d")
_YES_NO = re.compile(r"\W*(?:yes|no|是的)[,，]")
_DENIES = re.compile(r"\b(?:not|no|never|cannot|if|unless|than|except|wrong|or)\b|n['’]t|不|或")
_CLOSED_MATHS = re.compile(r"(?:\$[^$]+\$\$?|\\[\])]|\\end\{\w+\*?\}|[%°€£¥])$")
_BROKEN_OFF = re.compile(
    r"(?:(?<!\d{3})\.\.\.|[-+=*/^(\[{,:，：\\]|\b(?:the|an?|is|are|of|to|and|or|by|we|so|that)"
    r"|[是为])$|^\$$"
)


def closing_answer(text: str, question: Question, finished: bool = False) -> Found:
    """`finished` says that the text is whole, though it may lack its last full stop."""
    text = _window(text.rstrip())
    found = sentences(text)
    while len(found) > 1 and _is_courtesy(text, found):
        found.pop()
    if not found or found[-1].ending in ("?", "？") or _OPTION_LIST.search(text[-200:]):
        return NO_ANSWER
    last, whole = found[-1], _text_of(text, found[-1])
    gives_up = GIVES_UP.search(whole.lower()) and not finished
    broken_off = _BROKEN_OFF.search(last.pieces[-1].text) or (not last.ending and _is_open(whole))
    if gives_up or broken_off:
        return NO_ANSWER
    if len(found) == 1 and re.fullmatch(r"[A-Za-z]+|[\d.,]+ [a-z]+s", whole):
        return Found(whole, inferred=not last.pieces[-1].bold)
    if listed := _listed_values(text[-300:]):
        return listed
    at = _conclusion_at(text, found)
    shown = passage(text, found[max(0, at - 2)].pieces[0].start, last.pieces[-1].end)
    if not (finished or _is_finished(text, last, alone=len(found) == 1)):
        # One who ends sentences with full stops was cut off in this one.
        punctuated = len(found) > 1 and found[-2].ending in (".", "。")
        mid_sentence = last.pieces[-1].kind != "maths" and not _concludes(text, last)
        return NO_ANSWER if punctuated and mid_sentence else Found(shown, doubt=_UNFINISHED)
    result = _result(text, found[at], question)
    if result is None:
        return Found(shown, doubt=NO_VALUE)
    sentence = _text_of(text, found[at]).lower()
    lead_in = sentence[: sentence.rfind(str(result.answer).lower())]
    if result.doubt or CONCLUDES.search(lead_in):
        return result
    # With no "so" before it, the sentence may be an afterthought to the real answer.
    earlier = (written(text, v) for one in found[max(0, at - 2) : at] for v in _values(text, one))
    return result._replace(nearby=(*result.nearby, *earlier))


def sole_value(answer: str, question: Question) -> str | None:
    """The one value of an answer that is a sentence: "The tower has 27 cubes"."""
    text = re.sub(r"\\(?:text|textbf|mbox)\s*\{([^{}]*)\}", r" \1 ", answer).strip()
    found = sentences(text) if len(text) < 300 else []
    if len(found) != 1 or _DENIES.search(text.lower()):
        return None
    values = [value for value in _values(text, found[0]) if is_value(text, value)]
    left = results(text, values, question).values
    if len(left) != 1 or (values[1:] and re.search(r"[,;，；]", text)):
        return None
    stated = found[0].pieces[0].kind == "word" and STATES.search(left[0].before)
    if is_incidental(text, left[0], len(text), question):
        return None
    return written(text, left[0]) if stated or question.asks_for(text[left[0].start :]) else None


def states_result(text: str, answer: str) -> bool:
    """Whether `answer` is put as a result, as the 3 of "all multiples of 3" is not."""
    before = text[: max(0, text.rfind(answer))][-200:].lower()
    sentence = re.split(r"[。\n]|\. ", before.rstrip(" \n$\\([*"))[-1]
    stated = STATES.search(sentence.rstrip(":： ")) and not sentence.endswith(("for", "with"))
    if CONCLUDES.search(sentence) or _DERIVES.search(sentence) or is_calculation(answer):
        return True
    # With nothing to say that it follows from them, it may be one of several results.
    earlier = _A_RESULT.search(before[: len(before.rstrip(" \n$\\([*")) - len(sentence)] + " ")
    return bool(stated or "=" in answer) and not (earlier or _A_RESULT.search(sentence))


def _result(text: str, sentence: Sentence, question: Question) -> Found | None:
    whole = _text_of(text, sentence)
    lower = whole.lower().replace("*", "")
    if _PLANS.search(lower) and not _CARRIED_OUT.search(lower):
        return None
    if _YES_NO.match(lower) and not re.search(r"\d", lower):
        return Found(whole, inferred=True)
    values, last = _values(text, sentence), sentence.pieces[-1]
    alone = len(values) == 1 and not values[0].before and values[0].end >= last.end
    alone = alone and (is_value(text, values[0]) or len(whole) + 2 >= len(text))
    left, passed_over = (values, ()) if alone else results(text, values, question)
    if not left:
        words = None if re.search(r"\d", lower) else _IN_WORDS.search(lower)
        return words and Found(words[words.lastindex or 0].strip(), inferred=not last.bold)
    if len(left) == 2 and (option := _option_and_value([written(text, v) for v in left])):
        return Found(option, inferred=True)
    if left[1:] or (values[1:] and re.search(DOUBT, left[0].before)):
        return Found(passage(whole, 0, len(whole)), doubt=SEVERAL_VALUES)
    value = left[0]
    if not alone and is_incidental(text, value, last.end, question):
        return Found(passage(whole, 0, len(whole)), doubt=NOT_A_RESULT)
    marked = value.bold or (text.startswith(("$$", "\\["), value.start) and value.end == last.end)
    answer = written(text, value)
    return Found(answer, hedged=value.hedged, inferred=not marked, nearby=passed_over)


def _option_and_value(values: list[str]) -> str | None:
    """The sentence "So k is 1, and option B is right" gives one answer."""
    letters = [value for value in values if re.fullmatch(r"\(?[A-E]\)?", value)]
    others = [value for value in values if value not in letters]
    return f"({letters[0].strip('()')}) {others[0]}" if len(letters) == len(others) else None


def _conclusion_at(text: str, found: list[Sentence]) -> int:
    """The last sentence, or the conclusion that the last few only remark on."""
    for at in reversed(range(len(found))[-_MOST_REMARKS - 1 :]):
        lower = _text_of(text, found[at]).lower()
        remark = _REMARK.match(lower) and not _OBJECTS.search(lower)
        if not remark or CONCLUDES.search(lower):
            later = (value for one in found[at + 1 :] for value in _values(text, one))
            shown = re.search(r"[:：]\s", lower) and found[at].pieces[-1].kind == "maths"
            restated = any(_states(text, v) for v in later)
            return at if (_concludes(text, found[at]) or shown) and not restated else len(found) - 1
    return len(found) - 1


def _states(text: str, value: Stated) -> bool:
    modifies = text[value.end : value.end + 3].lstrip().startswith(("的", "是"))
    stated = STATES.search(value.before) or is_calculation(written(text, value))
    return bool(stated) and is_value(text, value) and not modifies


def _is_courtesy(text: str, found: list[Sentence]) -> bool:
    """Also a check of the result, or a short last word with no number in it: "We are done."."""
    lower = _text_of(text, found[-1]).lower()
    if _VERIFIES.match(lower):
        return not (_OBJECTS.search(lower) or CONCLUDES.search(lower))
    if _COURTESY.search(lower):
        return not (CONCLUDES.search(lower) or "=" in lower)
    wordy = all(piece.kind != "maths" for piece in found[-1].pieces) and found[-1].ending
    closes = re.match(
        r"(?:and )?(?:th(?:is|at)|we are done|done|good|great|i am confident)\b", lower
    )
    return bool(wordy and closes and not _OBJECTS.search(lower) and not _IN_WORDS.search(lower))


def _is_finished(text: str, sentence: Sentence, alone: bool) -> bool:
    """A value needs no full stop if it is set off or concluded: "x = 5" may be a step cut short."""
    last = sentence.pieces[-1]
    if sentence.ending in _FULL_STOPS or last.bold or _CLOSED_MATHS.search(last.text):
        return True
    values = _values(text, sentence)
    if alone and values and not values[0].before:  # "24 pencils in all"
        return True
    if not values or values[-1].end < last.end:
        return _concludes(text, sentence) and last.kind == "word" and not last.text.isascii()
    if values[-1].before.endswith((":", "：", "选", "答案")) or _concludes(text, sentence):
        return True
    own_line = "=" not in last.text and text[: last.start].endswith("\n")
    return len(values) == 1 and own_line


def _is_open(sentence: str) -> bool:
    """Whether it leaves a bracket, an environment or a formula open. A price opens nothing."""
    opened, closed = (sum(map(sentence.count, signs)) for signs in ("([{（", ")]}）"))
    dollars = len(re.findall(r"(?<!\\)\$", sentence)) % 2 and not re.search(r"\$\d|\d\$$", sentence)
    return opened > closed or sentence.count("\\begin") > sentence.count("\\end") or bool(dollars)


def _listed_values(text: str) -> Found | None:
    """Lines that each give a value, after a colon: the roots, or several unknowns."""
    lines = _LIST_ITEMS.search(text)
    if not lines or not text[: lines.start()].rstrip().endswith((":", "：")):
        return None
    items = [line.strip() for line in lines[0].splitlines() if line.strip()]
    names = [match[1] for item in items if (match := _ASSIGNMENT.fullmatch(item))]
    bullets = all(item[0] in "-*•" for item in items)
    if len(names) == len(items) and (bullets or len(set(names)) == len(names)):
        return Found(", ".join(item.lstrip("-*•").strip("$ .,") for item in items), inferred=True)
    return Found(passage(text, lines.start(), len(text)), doubt=SEVERAL_VALUES) if bullets else None


def _concludes(text: str, sentence: Sentence) -> bool:
    return bool(CONCLUDES.search(_text_of(text, sentence).lower()))


def _values(text: str, sentence: Sentence) -> list[Stated]:
    return stated_values(text, sentence.pieces, sentence.pieces[0].start)


def _window(text: str) -> str:
    """The end of the text, from the start of a paragraph, a line or a sentence."""
    if len(text) <= _CLOSING:
        return text
    cut = max(
        text.find("\n", -_CLOSING, -200), text.find(". ", -_CLOSING, -200), len(text) - _CLOSING
    )
    cut = max(cut, text.rfind("\n\n", -_CLOSING, -200))
    return ("$$" if text.count("$$", 0, cut) % 2 else "") + text[cut:]


def _text_of(text: str, sentence: Sentence) -> str:
    return text[sentence.pieces[0].start : sentence.pieces[-1].end]
