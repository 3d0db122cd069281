"""What the text after an answer does to it: lets it stand, takes it back, or replaces it."""

import re

from winnow.answers.extract.closing import closing_value
from winnow.answers.extract.prose import WINDOW, Found, is_value, stated_values, written
from winnow.answers.extract.sentences import sentences

RETRACTION = re.compile(
    r"(?:that|this|which|(?<!so )it|answer|result)(?:['’]s| is| was| seems| must be)"
    r" (?:actually |clearly )?(?:wrong|incorrect|not (?:right|correct|the answer)|a mistake)"
    r"|\bthat(?:['’]s| is) too (?:small|large|big|low|high|many|few)|(?:do not|don't) trust"
    r"|(?:that|this) (?:isn't|can't be|cannot be) (?:right|correct)"
    r"|\bi (?:have )?(?:made an? (?:\w+ )?(?:mistake|error)|was wrong|forgot|misread|miscounted"
    r"|miscalculated|missed|overlooked|left out|double.counted)|scratch that|my mistake"
    r"|\b(?:but|however),? (?:this|that) (?:misses|ignores|forgets|overlooks|(?:over|under)counts"
    r"|double.counts|leaves out)|take (?:that|it) back|(?:ignore|disregard) that[.,;:]|never mind"
    r"|\b(?:wait|actually|hmm),? no\b|\bno,? wait|[,.] no[,.:]|\boops\b|correction:"
    r"|不对[，。,]|算错了|更正|哦不|这是错"
)
SECOND_THOUGHT = re.compile(
    r"(?:^|[.!?,;\n]|\bbut)[\s$*]*(?:wait|actually|hmm|sorry|hold on|on second thought)\b|等等[，,]"
)
# These are corrections only where a value follows at once.
_CORRECTION = re.compile(
    r"(?:\bi meant?|\bmake that|\bedit:|\bsorry,|\bon second thoughts?,|\bin fact,? it is"
    r"|\bit(?: is|'s) (?:really|actually)|\bthe (?:correct|true) (?:value|total|count|result) is"
    r"|[.!\n] *it should be|\bit is(?= \S+ instead\.)|抱歉，应该?[是为]|正确的?结果[是为]) ?"
)
_NOT_MEANT = re.compile(r"\b(?:if|whether|unless|at first|initially)\b[^.]*$")
_LONG_AGO = re.compile(r" (?:earlier|before|at first|initially)\b")
_CHECKING = re.compile(r"check|verif|confirm|(?:correct|right)[.?]|\byes\b|indeed|matches|验")
_RESTATES = re.compile(
    r"(?:\b(?:is|are|be|get|it's|equals|has|have|makes|gives|leaves|wait)\b|[是为=])"
    r"(?: really| actually| only| just)?\W*$"
)
_PAUSE = re.compile(r"\b(?:wait|hmm|hold on)\b|actually,|等等[，,]")
_FINISHED = tuple(".!?。！？$*)]}")


def revised(rest: str, strict: bool, cut_off: bool) -> Found | None:
    """What replaces the answer that `rest` follows, or None if it stands."""
    lower = rest[:WINDOW].lower()
    retracted = any(
        not _NOT_MEANT.search(lower[: match.start()][-99:])
        and not _LONG_AGO.match(lower, match.end())
        for match in RETRACTION.finditer(lower)
    )
    afterthoughts = SECOND_THOUGHT.split(lower)[1:]
    if retracted or (afterthoughts and not _CHECKING.search(afterthoughts[-1])):
        later = None if cut_off else closing_value(rest.lstrip("$.*)]\\"))
        if later and not (strict and later.weak):
            before = rest[: rest.rfind(later.answer)][-40:]
            if retracted or "=" in later.answer or _RESTATES.search(before):
                return Found(later.answer, hedged=later.hedged)
        if retracted:
            return Found(None, "the answer is taken back")
        unfinished = cut_off or not (rest.rstrip().endswith(_FINISHED) or _correction(rest))
        if unfinished and _PAUSE.search(lower):
            return Found(None, "cut off while it reconsiders")
    if correction := _correction(rest):
        return Found(None, "the answer is taken back") if strict or cut_off else correction
    return None


def _correction(rest: str) -> Found | None:
    rest = rest[:WINDOW]
    for cue in reversed(list(_CORRECTION.finditer(rest.lower()))[-3:]):
        after = rest[cue.end() :]
        for sentence in sentences(after)[:1]:
            values = stated_values(after, sentence.pieces)
            if len(values) == 1 and not values[0].before and is_value(after, values[0]):
                return Found(written(after, values[0]), hedged=values[0].hedged)
    return None
