"""Whether the words after an answer are understood to leave it alone."""

import re

from winnow.answers.extract.lead import CONCLUDES, HEAD, Lead, Link
from winnow.answers.extract.skeleton import ANSWER, MATHS, skeleton, start_of
from winnow.answers.extract.vocabulary import ANY, DOUBTFUL, GUARDED, HAN, VERBS, is_readable
from winnow.answers.parse.units import CHANGES_VALUE, is_unit_word, split_chinese

_LONGEST = 4_000  # characters read after an answer
_UNREAD = " . unread NUM . "
PLURAL = re.compile(r"(?:[a-z-]+ ){0,3}?[a-z]{2,}[^\Ws]s\b")
# A plural noun may be described at length: "3 numbers which are even and prime".
_LABEL = re.compile(
    rf"{PLURAL.pattern} (?:that|which|of|in|for|to|such|with|between|from|less than)\b.*?"
    r"(?= ?(?:[,:.?\n¶]|\b(?:so|but)\b|and (?:the|it) |$))"
    r"|.*?(?= ?(?:[,:.?\n¶]|\b(?:which|because|since|when|where|and|rather)\b|$))"
)
# It may also be named or listed: "3 pairs (a, b)", "3 primes, namely 2, 3 and 5".
_LISTED = re.compile(
    rf"(?!times)({PLURAL.pattern})(?: {MATHS}|(?:(?: [,:]| namely| and)* {MATHS}){{2,}})"
    r"(?= \.|$| (?:such|that|which|for|satisfying)\b)"
)
NOUN = re.compile(rf".*?(?= ?\b(?:{ANY['preposition']}|{ANY['relative']}|an?|the|each|than)\b|$)")
_IS_THE_ANSWER = re.compile(
    r"(?:is|as|are) (?:indeed )?(?:(?:the|our|my|an) |correct$|right$)"
    r"|(?:选?项)?是?正确|是(?:答案|.*的解$)|です$|입니다$"
)
_CHANGES = re.compile(
    rf"^(?:times (?:the|its|itself|that|one)|to the|out of|in base|(?:less |to |by |times )?{MATHS}"
    r"|(?:more|less) than (?:the|that|its))\b|as much|\b(?:least|most|best|short|score)$"
    r"|(?:with|in) (?:an?|the) (?:minus|negative|opposite)|\b(?:or|but) NUM|^negative$"
    r"|^(?:的.*(?:[方倍半数值]|分之|阶乘)|[时又到至比半多倍乘除加减不十成才]|以[上下外内]|个[半万亿])"
    r"|[是吗]"
)
_VERB = re.compile(r"\b(?:is|are|was|were|be|does|seems|must|should|can|will)\b")
_PREDICATE = re.compile(
    rf"^{_VERB.pattern}|^\w{{3,}}s (?:the|our|out)\b|^has to\b|^gets |\bare \w+er$|\bthan\b|^的"
)

_REJECTS_ANOTHER = re.compile(
    r"^[, ]*(?:(?:and )?not|rather than|instead of|不是|而非) (?:NUM|REL)"
)
_VALUE = re.compile(r"NUM|REL|USE|\b(?:one|more|less|some)\W*$")
# Parts of a sentence whose values are conditions, reasons or references, and so no other answer.
_BACKGROUND = re.compile(
    r"^(?:when|since|because|using|因为|当(?!然))[^,]*|^(?:其中|此时|where).*|^这就?是[^,错]*的[^,]*$"
    r"|(?!^)(?:\b(?:when|whenever|where|since|because|regardless|using|for (?:all|any|every))\b"
    r"|, (?:as|ie)\b|因为|(?<!应)当|其中)(?:(?! (?:but|so|or(?! NUM \.)|however)\b|所以|但).)*"
    r"|\b(?:at|for|with) REL\b(?:(?: ,| and)+ REL\b)*"
    r"|\b(?:step|equation|theorem|part) NUM|NUM (?:steps|methods)\b"
    r"|which is (?:(?:less|greater) than|divisible by|between NUM and) NUM"
    r"|(?:NUM|VAR) [为是](?:任意|积分)?常数"
)
# A reason is more than background if it ends by giving the result another value, or says "I".
_NO_BACKGROUND = re.compile(
    r"(?:\b(?:answer|result|total|sum|it|we|formula)\b.*\b(?:is|gets?|gives|really)|\bie|[答果确]\S*)"
    r" NUM\W*$|\bi\b"
)
_COURTESY = re.compile(
    r"\bhope\b|let me know|feel free|tell me|\bhappy\b|if you (?:have|need|want|like|would)|^thank"
    r"|^good luck|\bi can (?:also )?(?:write|explain|show|help)"
    r"|希望|如果(?:[你您]|还有)|如有|^祝|欢迎"
    r"|^(?!,|(?:or|but|really)\b).*\?$"  # a question, unless it is a second thought
)
_OBJECTS = re.compile(
    rf"\b(?:but|however|actually|instead|not|no|maybe|perhaps|too \w+|{ANY['fault']})\b| \w+n't"
    r"|[但错]|不(?![懂清明])"
)
_STATES = rf"(?:\b(?:{ANY['copula']}|gives|get|makes|or|to|at|it|be|meant)|[是为:,¶])"
_STATES_ANOTHER = re.compile(rf"{_STATES} (?:NUM|REL)|NUM is\b|(?<!problem )(?<!question )NUM\W*$")
_RESTATES = re.compile(rf"(?:{_STATES}|^) ?ANS[^A-Z]*$")
_ENDS_ELSEWHERE = re.compile(rf"(?:\bis|becomes|[是为]) NUM|(?:{CONCLUDES.pattern}).*(?:NUM|REL)")
CHECK = re.compile(
    r"[, ]*(?:(?:let's|let us|let me|to|we can|you can|as an?|quick|a quick) )?"
    r"(?:(?:double.)?check|verif|confirm|indeed)[a-z]*|.{0,6}(?:验证|检验|验算)"
)
_OTHER_CHINESE = re.compile(rf"(?!\W*(?:这就?是|即|符合|满足|.*取[得等]|.\W*$)).*{HAN.pattern}")


def read_afterword(after: str, answer: str) -> tuple[str, list[str]]:
    """Skeletons of the words next to an answer, such as its unit, and of the sentences after it."""
    if len(after) > _LONGEST:
        after = after[:100] + _UNREAD + after[-_LONGEST:]
    if (value := answer.rpartition("=")[2].strip()) and value in after:
        whole = rf"(?<![A-Za-z\d.]){re.escape(value)}(?![A-Za-z\d]|[.,]\d)"
        after = re.sub(whole, ANSWER, after)
    words = skeleton(" " + after)
    if listed := _LISTED.match(words):
        words = listed[1] + words[listed.end() :]
    label = start_of(_LABEL, words)
    # The comma keeps the rest of the answer's own sentence from being taken for a new one.
    rest = re.findall(r"[^.?\n]+[.?]?", "," + _REJECTS_ANOTHER.sub("", words[len(label) :]))
    return label, [one.strip() for one in rest if one.strip(" .¶,")]


def is_label(label: str, link: Link, lead: Lead, spare: int = 0) -> bool:
    """Whether the words next to a value only say what it counts, or that it is right.

    Without a plural noun among them, `spare` of them may be unknown.
    """
    if _IS_THE_ANSWER.match(label):
        head = start_of(HEAD, label).partition(" that ")[0]
        return (
            lead.is_plain(head)
            and lead.is_plain(label, DOUBTFUL)
            and (lead.knows(head) or not head.isascii())
        )
    noun = start_of(NOUN, label)
    words, description = noun.split(), label[len(noun) :].strip()
    if _CHANGES.search(label) or "NUM" in words or (words and CHANGES_VALUE.fullmatch(words[0])):
        return False
    counter = split_chinese(label)[0] if HAN.match(label) else ""
    if not (counter in ANY["chinese_counter"] + lead.question.lower or is_unit_word(counter)):
        return False
    has_no_noun = "answer" in lead.words and re.match(r"(?:in|with|per|as)\b", label)
    if has_no_noun and not lead.knows(label):  # "in reverse" is then about the answer itself
        return False
    if label.endswith("NUM") and (not words or words[0].endswith("ed")):
        return False  # "15% of 80", "15 added to 4"
    # An unknown word may be a verb, an adverb or of another language. A plural is none of these.
    unknown = [word for word in words if not lead.knows(word)]
    is_plural = PLURAL.match(noun) and (not lead.foreign or noun in lead.question.lower)
    if not "".join(unknown).isascii() or (len(unknown) > spare and not is_plural):
        return False
    if link == "nothing":  # the value is the subject of its sentence
        lone_verb = lead.words and unknown == [label]
        return not (lone_verb or _PREDICATE.search(label)) and lead.is_plain(label)
    compares = description.startswith("than") and link != "verb"  # but "has 5 more than Tom"
    has_verb = _VERB.search(noun) or any(
        word in VERBS for word in set(words[1:-1]) - {"left", "last"}
    )
    if has_verb or (compares and "than" not in lead.question.lower):
        return False
    return lead.is_plain(label, DOUBTFUL if words else GUARDED) and bool(
        HAN.match(noun) or lead.is_plain(noun)
    )


def stands(sentences: list[str], lead: Lead) -> bool:
    """Read from the end, they must be remarks, up to any that concludes with the answer again."""
    farewell = next((at for at, one in enumerate(sentences) if is_courtesy(one)), len(sentences))
    for at, sentence in reversed(list(enumerate(sentences))):
        if is_courtesy(sentence, after_another=at > farewell and "answer" not in sentence):
            continue
        main = _main_clause(sentence)
        if CHECK.match(sentence):
            is_idle = lead.knows(CHECK.sub("", main)) and not _VALUE.search(main)
            is_about_it = is_idle or re.search("ANS|USE", sentence)
            if not is_about_it or _OBJECTS.search(main) or _ENDS_ELSEWHERE.search(main):
                return False
        elif sentence.endswith("?") or not lead.is_plain(main):
            return False
        elif _RESTATES.search(sentence) and (is_readable(main) or lead.knows(main)):
            if CONCLUDES.search(sentence) or at == len(sentences) - 1:
                return True
        elif _VALUE.search(main) or not lead.knows(main) or _OTHER_CHINESE.match(main):
            return False
    return True


def is_courtesy(sentence: str, after_another: bool = False) -> bool:
    is_idle = not (_OBJECTS.search(sentence) or _STATES_ANOTHER.search(sentence))
    return is_idle and bool(_COURTESY.search(sentence) or (after_another and " the " in sentence))


def has_value(sentence: str) -> bool:
    return bool(_VALUE.search(_main_clause(sentence)))


def _main_clause(sentence: str) -> str:
    return _BACKGROUND.sub(lambda part: part[0] if _NO_BACKGROUND.search(part[0]) else "", sentence)
