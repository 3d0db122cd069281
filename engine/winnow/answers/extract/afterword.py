"""What the text around a marked answer does to it: lets it stand, replaces it, or clouds it."""

import re

from winnow.answers.extract.closing import closing_answer
from winnow.answers.extract.prose import (
    DOUBT,
    SEVERAL_VALUES,
    WINDOW,
    Found,
    Mark,
    is_value,
    passage,
    stated_values,
    written,
)
from winnow.answers.extract.question import Question
from winnow.answers.extract.sentences import sentences
from winnow.answers.parse.numberwords import CARDINALS

RECONSIDERS = "it goes on to reconsider its answer"
RETRACTION = re.compile(
    r"(?:that|this|which|(?<!so )it|answer|result)(?:['’]s| is| was| seems| must be)"
    r" (?:actually |clearly )?(?:wrong|incorrect|not (?:right|correct|the answer)|a mistake)"
    r"|\bi (?:have )?(?:made an? (?:\w+ )?(?:mistake|error)|was wrong(?! earlier)|forgot"
    r"|mis\w+|meant?\b)"
    r"|take (?:that|it) back|\b(?:wait|actually|hmm),? no\b|\bno,? wait|[,.] no[,.:]|\boops\b"
    r"|correction:|不对[，。,]|算错了|更正|哦不|这是错"
)
SECOND_THOUGHT = re.compile(
    r"(?:^|[.!?,;\n—]|\bbut)[\s$*]*(?:wait|actually|hmm|sorry|hold on|on second thought)\b"
    r"|等等[，,]|抱歉"
)
# Any of these, with another value after it, may withdraw the answer or offer a second one.
_UNEASE = re.compile(
    rf"(?:{DOUBT})(?! ?(?!right|correct)[a-z]{{3}})"
    r"|\b(?:never mind|make that|scratch|ignore that|edit:|trust"
    r"|instead\b(?! of)|really|it should be|re-?(?:check|count|do)|(?:correct|true) (?:value|total)"
    r"|(?:but|however),? (?:this|that|i)\b|that is too|in fact,? it|unless|otherwise"
    r"|(?:also|equally) (?:an? )?(?:fit|accept\b|possible|plausible|valid)|possible (?:too|answer)"
    r"|alternatively,? (?:\d|it is|the answer)|if (?:not|they|it does)\b)|否则|正确的?结果"
)
_NEAR = 200  # characters after the answer; further on, such words are about something else
_HYPOTHETICAL = re.compile(r"\b(?:if|whether|unless|at first|initially)\b[^.]*$")
_PAUSE = re.compile(r"\b(?:wait|hmm|hold on)\b|等等[，,]")
_NEXT_LINE = re.compile(r",? *\n *(?:[-•] )?(-?\d[\d/.]*(?<!\.)|[A-E]) *(?:\n|\Z)")
_FINISHED = tuple(".!?。！？$*)]}")
_OR_BEFORE = re.compile(
    r"(?:answer is (?:either )?|\b(?:is|be) either |(?:could|might|may) be |\A(?=\d+ or))"
    r"([^,;\n]{0,20}\d[^,;\n]{0,20}?),? or (?:[a-z]+ ){0,3}[\s$\\(]*$"
)
_OR = re.compile(r"\(?(?:[a-z]+)?[,.]? ?(?:\bor|或者?)")
_OR_WORDS = re.compile(rf",? ?or ({'|'.join(CARDINALS)}|undefined|none|no solutions?|infinity)\b")
_CLOSERS = re.compile(r"(?:[\s$*]|\\[)\]])*")


def afterword(text: str, mark: Mark, question: Question, cut_off: bool) -> Found | None:
    """What replaces the mark's answer, or None if it stands."""
    rest = text[mark.end :]
    lower = rest[:WINDOW].lower()
    for cue in RETRACTION.finditer(lower):
        if not _HYPOTHETICAL.search(lower[: cue.start()][-99:]):
            later = closing_answer(rest[cue.end() :].lstrip(" ,.:，。*"), question)
            if later.answer is None or cut_off:
                return Found(None, "the answer is taken back")
            return _clouded(text, mark) if later.doubt else later
    if mark.phrase and (line := _NEXT_LINE.match(rest)) and line[1] != mark.answer:
        return Found(passage(text, mark.start, mark.end + line.end()), doubt=SEVERAL_VALUES)
    if _PAUSE.search(lower) and (cut_off or not rest.rstrip().endswith(_FINISHED)):
        return Found(None, "cut off while it reconsiders")
    if unease := SECOND_THOUGHT.search(lower) or _UNEASE.search(lower, 0, _NEAR):
        # What counts is where it ends up: a check that returns to the answer confirms it.
        values = _values(rest[max(unease.start(), len(rest) - WINDOW) :]) or _values(rest[:WINDOW])
        values += re.findall(r"\b[A-E]\b", rest[:WINDOW]) if mark.answer in tuple("ABCDE") else []
        if values and values[-1].rpartition("=")[2].strip(" $.") != mark.answer:
            return _clouded(text, mark)
    return None


def alternatives(text: str, mark: Mark) -> list[str]:
    """Unmarked values that an "or" joins to the marked one. They may be its other forms."""
    before = _OR_BEFORE.search(text, max(0, mark.start - 80), mark.start)
    others = [before[1]] if before and not re.search(r"boxed| [a-z]{2,}$", before[1]) else []
    tail = _CLOSERS.sub("", text[mark.end : mark.end + 200], count=1)
    if words := _OR_WORDS.match(tail):
        return [*others, words[1]]
    if not _OR.match(tail.lower()):
        return others
    tail = tail.replace("(", " ", 1).replace(")", ".", 1) if tail[0] == "(" else tail
    for sentence in sentences(tail)[:1]:
        for value in stated_values(tail, sentence.pieces, sentence.pieces[0].start)[:1]:
            word = re.match(r"[^ ]*[\d$}] ([a-z]{2,})", tail[value.start :])
            other_unit = word and word[1] != "if" and word[1] not in value.before + mark.answer
            if _OR.fullmatch(value.before) and not other_unit:
                others.append(tail[value.start : value.end])
    return others


def _values(text: str) -> list[str]:
    found = (stated_values(text, one.pieces, one.pieces[0].start) for one in sentences(text))
    return [written(text, value) for values in found for value in values if is_value(text, value)]


def _clouded(text: str, mark: Mark) -> Found:
    return Found(passage(text, mark.start, len(text)), doubt=RECONSIDERS)
