"""The answer of a text with no marker: the result of its last sentence, if that is clear."""

import re

from winnow.answers.extract.afterword import CHECK, has_value, is_courtesy
from winnow.answers.extract.lead import CONCLUDES
from winnow.answers.extract.prose import (
    NO_VALUE,
    SEVERAL_VALUES,
    Found,
    Mark,
    is_value,
    passage,
    stated_values,
    values_of,
    written,
)
from winnow.answers.extract.question import Question
from winnow.answers.extract.recognition import NOT_STATED, recognised
from winnow.answers.extract.results import results
from winnow.answers.extract.sentences import Sentence, sentences
from winnow.answers.extract.skeleton import skeleton
from winnow.answers.extract.vocabulary import GUARDED
from winnow.answers.parse.atoms import CLOSED_WORDS
from winnow.answers.parse.numberwords import CARDINALS
from winnow.answers.parse.units import SCALES

_NO_ANSWER = Found(None, "no final answer")
_UNFINISHED = "the response stops before a conclusion"
_FULL_STOPS = (".", "!", "。", "！", "．", "\n")
_CLOSING = 700  # characters read
_REMARK = re.compile(
    r"(?:this|that|note|where|when|we are done|i am|good|great|qed)\b|这|其中|此时|当|$"
)
GIVES_UP = re.compile(
    r"\b(?:unable to|give up|not sure|unsure|no idea|(?:don't|do not) know|no answer|insufficient"
    r"|(?:can|could)(?: ?not|'t|n't) (?:be )?(?:tell|solve|answer|confirm|determine)"
    r"|to be (?:determin|calculat|comput)ed"
    r"|requires?d? (?:\w+ ){0,3}(?:analysis|computation|calculation|information)|^error in"
    r"|(?:analysis|computation|calculation) (?:is )?require)|^<[a-z_ ]+>$"
    r"|无法(?:直接|继续)?(?:给出|得到|确定|解|求)|题目(?:可能)?有误"
)
_OF_SELF = re.compile(
    r"(?<!let )\b(?:i|me|my)\b(?!'d go| (?:get|got|find|think|choose|hope|answer|am confident))"
    r"|我(?!们)"
)
_DERIVES = re.compile(r"\b(?:get|gives|then)\b|[得则即]|[-+*/×÷–][^=]*= ?\\?\$?\d")
_OPTION_LIST = re.compile(r"(?:^\(?[A-E][.)] .*\n+){2}\(?[A-E][.)] .*\Z", re.MULTILINE)
# Lines after a colon that each give a value: the roots, or several unknowns.
_LIST = re.compile(r"(?<=[:：])\s*\n(?:[ \t]*(?:[-*•] |[a-zA-Z]\w{0,3} ?=).*(?:\n+|\Z)){2,8}\Z")
_ASSIGNMENT = re.compile(r"^[-*• $]*([a-zA-Z]\w{0,3} ?=[^=$\n]+)[$.,]*$", re.MULTILINE)
_COUNT = "|".join([*CARDINALS, *(word for word in SCALES if word.isascii())])
_IN_WORDS = re.compile(
    rf"\b(?:negative )?(?:(?:{_COUNT})\b[ -]?){{1,12}}+(?:half|thirds?|quarters?|\w+ths?)?"
    r"(?=(?: ?\b[a-z]+){0,3}$)"
    rf"|\b(?:{'|'.join(sorted(word for words in CLOSED_WORDS for word in words))}"
    r"|undefined|no (?:real )?solutions?)$"
    r"|(?<=[是为])负?[零一二两三四五六七八九十][零一二三四五六七八九十百千万亿分之点]*$"
)
_YES_NO = re.compile(r"\W*(?i:yes|no|是的)[,，]\D*")
_CLOSED_MATHS = re.compile(r"(?:\$[^$]+\$\$?|\\[\])]|\\end\{\w+\*?\}|[%°€£¥])$")
_BROKEN_OFF = re.compile(
    r"(?:(?<!\d{3})\.\.\.|[-+=*/^(\[{,:，：\\]|\b(?:the|an?|is|are|of|to|and|or|by|we|so|that)"
    r"|[是为])$|^\$$"
)


def closing_answer(text: str, question: Question, trusted: bool = False) -> Found:
    """A `trusted` text is a reference: it is whole, and its remarks need not be understood."""
    text = _window(text.rstrip())
    found = sentences(text)
    if not found or text.endswith("####") or _OPTION_LIST.search(text[-200:]):
        return _NO_ANSWER
    while len(found) > 1 and _is_remark(text, found[-1]):
        found.pop()
    last, whole = found[-1], _text_of(text, found[-1])
    start, end = last.pieces[0].start, last.pieces[-1].end
    broken_off = _BROKEN_OFF.search(last.pieces[-1].text) or (not last.ending and _is_open(whole))
    if broken_off or last.ending in ("?", "？") or (GIVES_UP.search(whole.lower()) and not trusted):
        return _NO_ANSWER
    alone = len(whole) + 2 >= len(text)
    if alone and (re.fullmatch(r"[A-Za-z]+|[\d.,]+ [a-z]+s", whole) or _YES_NO.fullmatch(whole)):
        return Found(whole, prose=whole)
    shown = passage(text, found[max(0, len(found) - 3)].pieces[0].start, end)
    concluded = bool(CONCLUDES.search(skeleton(whole)))
    if listed := _LIST.search(text, max(0, len(text) - 300)):
        items = _ASSIGNMENT.findall(listed[0])
        if len(items) < len(listed[0].strip().splitlines()):
            return Found(shown, doubt=SEVERAL_VALUES)
        return recognised(text, [Mark(*listed.span(), ", ".join(items), True)], question, False)
    if not (trusted or _is_finished(text, last, concluded, len(found))):
        # One who ends sentences with full stops was cut off in this one.
        punctuated = len(found) > 1 and found[-2].ending in (".", "。")
        mid_sentence = last.pieces[-1].kind != "maths" and not concluded
        return _NO_ANSWER if punctuated and mid_sentence else Found(shown, doubt=_UNFINISHED)
    marks = _results(text, last, question, alone)
    if not marks:
        return Found(shown, doubt=NO_VALUE)
    if marks[1:]:
        return Found(passage(text, start, end), doubt=SEVERAL_VALUES)
    result = recognised(text[:end] if trusted else text, marks, question, False)
    if result.doubt:
        return result
    # With no "so" before it, the sentence may be an afterthought to the real answer.
    earlier = [] if concluded else found[-3:-1]
    previous = skeleton(_text_of(text, earlier[-1])) if earlier else ""
    if trusted:
        is_place = text.endswith((" in ", " at "), 0, marks[0].start)
        has_rival = any(values_of(text, one) for one in earlier)
        unclear = not (concluded or _DERIVES.search(whole)) and (has_rival or is_place)
    else:  # a writer who speaks in the first person, or has just said no, may be giving up
        of_self = _OF_SELF.search(f"{previous} {skeleton(whole)}")
        says_no = previous.islower() and GUARDED.search(previous)
        unclear = bool(says_no or (of_self and not _OF_SELF.search(question.lower)))
    if unclear:
        return Found(shown, doubt=NOT_STATED)
    is_set_off = last.pieces[-1].bold or text.startswith(("$$", "\\["), marks[0].start)
    return result if is_set_off else result._replace(prose=whole if concluded else shown)


def sole_value(answer: str, question: Question) -> Found | None:
    """The one value of an answer that is a sentence: "The tower has 27 cubes"."""
    text = re.sub(r"\\(?:text|textbf|mbox)\s*\{([^{}]*)\}", r" \1 ", answer).strip()
    found = sentences(text) if len(text) < 300 else []
    if len(found) != 1:
        return None
    values = stated_values(text, found[0].pieces)
    left = results(text, values, question)
    if len(left) != 1 or (values[1:] and re.search(r"[,;，；]", text)):
        return None
    # What opens with a value is a formula that did not parse, unless it ends on a given.
    if found[0].pieces[0].kind != "word" and not question.gives_counted(text[values[-1].start :]):
        return None
    mark = Mark(left[0].start, left[0].end, written(text, left[0]), phrase=True)
    result = recognised(text, [mark], question, False)
    return None if result.doubt else result


def _results(text: str, sentence: Sentence, question: Question, alone: bool) -> list[Mark]:
    start, end = sentence.pieces[0].start, sentence.pieces[-1].end
    values = stated_values(text, sentence.pieces, start)
    if alone and len(values) == 1 and (values[0].start, values[0].end) == (start, end):
        return [Mark(start, end, written(text, values[0]), phrase=True)]
    if not any(is_value(text, value) for value in values):
        words = _IN_WORDS.search(text[start:end].lower())
        span = (start + words.start(), start + words.end()) if words else None
        return [Mark(*span, text[slice(*span)].strip(), phrase=True)] if span else []
    left = results(text, values, question)
    return [Mark(value.start, value.end, written(text, value), phrase=True) for value in left]


def _is_remark(text: str, sentence: Sentence) -> bool:
    """Whether the result may come before this sentence. `recognised` reads it more closely."""
    words = skeleton(_text_of(text, sentence) + sentence.ending).strip(" .¶")
    if is_courtesy(words) or (CHECK.match(words) and not CONCLUDES.search(words)):
        return True
    if not _REMARK.match(words) or _IN_WORDS.search(words) or (words[4:] and not sentence.ending):
        return False
    return not has_value(words)


def _is_finished(text: str, sentence: Sentence, concluded: bool, count: int) -> bool:
    """A value needs no full stop if it is set off or concluded: "x = 5" may be a step cut short."""
    last = sentence.pieces[-1]
    if sentence.ending in _FULL_STOPS or last.bold or _CLOSED_MATHS.search(last.text):
        return True
    values = stated_values(text, sentence.pieces, sentence.pieces[0].start)
    if count == 1 and values and not values[0].before:  # "24 pencils in all"
        return True
    if not values or values[-1].end < last.end:
        return concluded and last.kind == "word" and not last.text.isascii()
    if values[-1].before.endswith((":", "：", "选", "答案")) or concluded:
        return True
    return len(values) == 1 and "=" not in last.text and text[: last.start].endswith("\n")


def _is_open(sentence: str) -> bool:
    """Whether it leaves a bracket, an environment or a formula open. A price opens nothing."""
    opened, closed = (sum(map(sentence.count, signs)) for signs in ("([{（", ")]}）"))
    dollars = len(re.findall(r"(?<!\\)\$", sentence)) % 2 and not re.search(r"\$\d|\d\$$", sentence)
    return opened > closed or sentence.count("\\begin") > sentence.count("\\end") or bool(dollars)


def _window(text: str) -> str:
    """The end of the text, from the start of a paragraph, a line or a sentence."""
    if len(text) <= _CLOSING:
        return text
    breaks = text.find("\n", -_CLOSING, -200), text.find(". ", -_CLOSING, -200)
    cut = max(*breaks, text.rfind("\n\n", -_CLOSING, -200), len(text) - _CLOSING)
    return ("$$" if text.count("$$", 0, cut) % 2 else "") + text[cut:]


def _text_of(text: str, sentence: Sentence) -> str:
    return text[sentence.pieces[0].start : sentence.pieces[-1].end]
