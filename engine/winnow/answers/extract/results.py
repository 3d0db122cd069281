"""Which of a sentence's values is its result. If that stays open, the sentence has several."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from winnow.answers.extract.prose import NEGATED, Stated, follows_verb, is_value, written
from winnow.answers.extract.question import Question

CONCLUDES = re.compile(
    r"\b(?:so(?! far| that)|thus|therefore|hence|consequently)\b|所以|因此|故|综上|∴|\\therefore"
)
_CLAUSE = re.compile(r"[,，;；]|[:：](?= ?\w)|时|\b(?:and|but|while|then)\b")
# A clause that gives a premise or an explanation. Some words open one only before the result.
_SIDE = re.compile(
    r"^\W*(?:after|before|from|by|as|at|using|i\.e)\b|\b(?:since|because|when|where|regardless)\b"
    r"|^\W*(?:由|根据|即|其中|此时)|因为|(?<![相适应恰])当"
)
_PREMISE = re.compile(r"\W*(?:(?:if|for|with|given|\w+ing)\b|如果|若|将|把|令|设)")
_SUBJECT = re.compile(r"\b(?:we|s?he|they|it|there)\b")
_YIELDS = re.compile(
    r"(?:\b(?:gives|get|obtain|yields|makes|leaves|leaving|giving|making it|resulting in)"
    r"|得到?|可知):?$"
)
_COPULA = re.compile(
    r"(?:\b(?:is|are|was|be|equals|equal to|gives|get|obtain|yields)(?: about| approximately)?"
    r"|[是为有了得]|等于|得到|需要|值)[:：]?$"
)
_DEFINITE = re.compile(
    r"\b(?:the|all|his|her|their|its|these|those|up to)(?: remaining| other| first| last)?$"
)
_MODIFIES = re.compile(r" ?(?:的|是(?!正确|答案)|[和与在])")
_NEXT_WORD = re.compile(r"[ -]?\w{1,20}")
_CALCULATION = re.compile(r"[-+*/×÷–][^=]*= ?\\?\$?\d")
_DENIES = re.compile(r"\b(?:no|not|never|cannot)\b|n['’]t|不存在|没有")
_REJECTED = re.compile(
    r"\W{0,3} ?(?:is (?:wrong|incorrect|not|too|impossible|extraneous|rejected)|isn't|does not"
    r"|doesn't|fails?\b|cannot|不|是?错)"
)
_EXAMPLE = re.compile(
    r"(?:\b(?:for example,?|for instance,?|such as|(?<!, )but|except"
    r"|one (?:solution|example|root|answer|possibility|(?:such|possible) \w+) is"
    r"|(?:is|are|be) at (?:most|least)|, who (?:has|had|is))|例如|比如)$"
)
_OVERTURNED = re.compile(
    r"\b(?:but|however|yet),? (?:that|this|it)(?: \w+)? (?:fails|contradicts|violates|cannot"
    r"|is (?:not|wrong|impossible|too)|does not|doesn't|isn't)\b"
)
# Where the words about a value end, and a reason or another clause begins.
_ASIDE = re.compile(
    r"[,;:(—–]| - |\b(?:because|since|as(?! (?:much|many)\b)|so|and|but|or|rather|instead|if|when"
    r"|who|that|which|where|with|for|by|in|of)\b"
)
# A verb and then a comparison or a denial. "5 more mugs than plates" has no verb before its "more".
_COMPARES = re.compile(
    r"\W*(?!(?:more|less|fewer|times)\b)(?:[a-z]+ )+"
    r"(?:(?:costs?|weighs?|takes?|holds?|is|are|was|were|be) (?:more|less|as (?:much|many)"
    r"|cheaper|dearer|heavier|lighter|longer|shorter|faster|slower)\b)"
    r"|\W*(?:is|does|can|will|would)(?: ?not|n['’]t)\b"
)


class Results(NamedTuple):
    values: list[Stated]
    passed_over: tuple[str, ...] = ()  # set aside on evidence that can mislead


def results(text: str, values: Sequence[Stated], question: Question) -> Results:
    """`values` are those of one sentence of `text`."""
    clauses = _main_clauses(text, values)
    left = [value for clause in clauses for value in clause]
    bold = [value for value in left if value.bold]
    if len(bold) == 1 and not any(_COPULA.search(v.before) for v in left if v.start > bold[0].end):
        return Results(bold)
    if len(left) == 1:
        # "There are more in the 4 boxes" states no value.
        idle = _DEFINITE.search(left[0].before) or question.gives_counted(_phrase(text, left[0]))
        modifies = _MODIFIES.match(text, left[0].end) and "=" not in written(text, left[0])
        if (idle or modifies) and not _is_stated(text, left[0], question):
            return Results([])
        # In "the sum is greatest, 64, when n = 8", the problem may have asked for n.
        conditions = (written(text, value) for value in values if value is not left[0])
        return Results(left, tuple(one.removesuffix("时") for one in conditions if "=" in one))
    calculated = [value for value in left if is_calculation(written(text, value))]
    if calculated == left[-1:] and not any(_COPULA.search(value.before) for value in left[:-1]):
        return Results(calculated, tuple(written(text, value) for value in left[:-1]))
    new = [
        v for v in left if _COPULA.search(v.before) or not question.gives_counted(_phrase(text, v))
    ] or left
    left = [v for clause in clauses for v in _predicates(text, clause) if v in new] or new
    left = [v for v in left if not _DEFINITE.search(v.before)] or left
    left = [v for v in left if question.asks_for(_phrase(text, v))] or left
    if not any(_COPULA.search(v.before) and question.gives(written(text, v)) for v in left):
        left = [v for v in left if not question.gives(written(text, v))] or left
    if any(_DEFINITE.search(value.before) for value in left):
        left = [value for clause in clauses for value in clause]  # nothing likelier is left
    distinct = list({written(text, value): value for value in left}.values())
    return Results(distinct, tuple(written(text, v) for v in new if v not in left))


def is_incidental(text: str, value: Stated, end: int, question: Question) -> bool:
    """Whether a sentence's only value may be no result: an example, a bound, a try that fails, or
    part of the subject, as in "5 mugs cost more than plates". The sentence stops at `end`."""
    rest = text[value.end : end].lower()
    if _EXAMPLE.search(value.before) or _OVERTURNED.search(rest) or rest.startswith("以外"):
        return True
    if value.bold or follows_verb(value) or "=" in written(text, value):
        return False
    phrase, predicate = _phrase(text, value), _ASIDE.split(rest, 1)[0]
    if question.gives_counted(phrase) and not question.asks_for(phrase):
        return len(predicate.split()) > 2
    return bool(_COMPARES.match(predicate))


def is_calculation(value: str) -> bool:
    return bool(_CALCULATION.search(value))


def _phrase(text: str, value: Stated) -> str:
    """The value and the word after it."""
    word = _NEXT_WORD.match(text, value.end)
    return text[value.start : word.end() if word else value.end]


def _is_stated(text: str, value: Stated, question: Question) -> bool:
    if _COPULA.search(value.before) or question.asks_for(_phrase(text, value)):
        return True
    return follows_verb(value)


def _main_clauses(text: str, values: Sequence[Stated]) -> list[list[Stated]]:
    """The values asserted since the last "so", by clause, without those of side clauses."""
    clauses: list[list[Stated]] = [[]]
    side = False
    for at, value in enumerate(values):
        *concluded, before = CONCLUDES.split(value.before)
        *earlier, opening = _CLAUSE.split(before)
        if concluded:
            clauses = []
        if concluded or earlier or not at:
            clauses.append([])
            side = bool(_SIDE.search(opening) or (not any(clauses) and _PREMISE.match(opening)))
        elif _SIDE.search("x " + opening):
            side = True
        elif _SUBJECT.search(opening) or opening.endswith(":"):
            side &= any(clauses)  # For 3 rooms she needs 45.
        side &= any(clauses) or not _YIELDS.search(opening)  # Dividing by 5 gives 20.
        rejected = NEGATED.search(value.before) or _REJECTED.match(text, value.end)
        denied = _DENIES.search(opening) and (not follows_verb(value) or "不存在" in opening)
        condition = text.endswith("时", 0, value.end) and "=" in written(text, value)
        if not (side or rejected or denied or condition) and is_value(text, value):
            clauses[-1].append(value)
    return clauses


def _predicates(text: str, clause: list[Stated]) -> list[Stated]:
    """Without the values in the subject: the 10 of "the sum of 10 terms is 55"."""
    first = next((at for at, value in enumerate(clause) if _COPULA.search(value.before)), 0)
    if not first:
        return clause
    opening = _CLAUSE.split(CONCLUDES.split(clause[0].before)[-1])[-1].strip()
    counted = not opening and re.match(r"[$\\(]*[\d.,]+[$\\)]* [a-z]", text[clause[0].start :])
    return clause if counted else clause[first:]  # either is the result in "5 pens are $10"
