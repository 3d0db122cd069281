"""Whether the words before a value state it.

The rules look for the shapes of a plain statement. A denial, a hedge, an example and a language
that they do not know all fail alike, because none of them has such a shape.
"""

import re
from typing import Literal

from winnow.answers.extract.question import Question
from winnow.answers.extract.skeleton import MATHS, skeleton, start_of
from winnow.answers.extract.vocabulary import (
    ANY,
    DOUBTFUL,
    FUNCTION_WORDS,
    GUARDED,
    HAN,
    VERBS,
    Vocabulary,
    is_known,
    is_readable,
    stem,
)

# What introduces a value: a form of "is", another verb, or nothing, where it opens its clause.
Link = Literal["copula", "verb", "nothing"]

_REACH = 400  # characters read before a value
CONCLUDES = re.compile(
    rf"(?:^|[,:] |\band |{MATHS} ){ANY['conclusion']}\b(?! far)|所以|因此|故|综上"
)
THE_ANSWER = rf"(?:\b(?:the|our|my) )?(?:\b{ANY['kind_of_answer']} )*\b(?:answers?|result)\b"
HEAD = re.compile(rf".*?(?= (?:{ANY['preposition']}|(?!that){ANY['relative']})\b|$)")

_FOREIGN = re.compile(rf"\b{ANY['the_answer_is']}(?![^\W\d])", re.IGNORECASE)
_IDLE = re.compile(
    r" , th(?:erefore|en|us) ,(?= is)| (?:with)?in (?:\w+ )+(?:box|requ)\w+ format"
    r"|^the answer is (?=(?:the )?answer)"
)
_CORRECTS = re.compile(rf"(?:^|, )(?:{ANY['correction']} ?(?:[,:]|$|(?=wait)) ?)+")
_ASIDE = re.compile(
    r"\b(?:note|aside|remark|tip|bonus|fun fact|by the way|for comparison) [:,]|注意? :|顺便"
)
_IN_BRACKETS = re.compile(r"[.\n] ?\((?!(?:The|Final) )[A-Z][a-z]+ [^()]*\Z")  # the whole sentence
# A reply may open with its own number, as in "Solution 2:". That says nothing about its answer.
_NUMBERED = re.compile(
    r"\s*(?P<label>(?:attempt|method|sample|solution|try|way) )?\d+(?:\.\d+)?:?\s+\$?", re.I
)
_POINTS_AHEAD = re.compile(r"^(?:the following|here is|here's|below)\b|^(?:\w+ ){0,2}\w+(?: :)?$")
_SET_OFF = re.compile(rf" ?[:¶](?:(?: (?:{MATHS}|[=,:¶]))* [:¶])?$")
# "But" starts afresh. So does the "or" of "2x = 6, or x = 3".
_AFRESH = re.compile(r"(?:^|, )but(?= )|(?<!is NUM) , or(?= REL =$)")
_CLAUSE = re.compile(r" ?[,:¶] ?|(?<=NUM|REL|VAR) (?:(?:and|while)\b ?|(?=we |there ))")
_OPENERS = re.compile(
    rf"(?:(?:{ANY['conclusion']}|{ANY['opener']})(?: |$)|{ANY['chinese_opener']} ?)*"
)
_SCENE = re.compile(rf"(?:{ANY['preposition']}|{ANY['premise']}|over|\w+ing)\b")
_CONDITION = re.compile(rf"^if (?=we |.*{MATHS})|^若|^如果")  # a step: "If x = 3", "If we add them"
_NOUN = rf"(?P<noun> (?:(?:an?|the|our) (?:\w+ )?)?{ANY['measure']}(?: of)?| an?| the)?$"
_COPULA = re.compile(
    rf"(?:^| ){ANY['copula']}(?: {ANY['adverb']})*(?: either| at| [io]n)?(?! the .* of$){_NOUN}"
)
_VERB = re.compile(
    rf"(?:^| )(?:{ANY['verb_phrase']}|(?P<verb>\S+)(?: us| her| him| them| it)?"
    rf"(?: (?P<place>in|at|on|for|with|after|into|as|by))?)(?: {ANY['adverb']})*{_NOUN}"
)
# A bound is a statement, if the problem asks for an extreme.
_BOUND = re.compile(r" at (?:least|most)$|至[多少]")
_EXTREME = re.compile(r"est\b|least|most|m(?:ax|in)imum|最|至[多少]")
_ACTS = re.compile(r"\w \w+(?:ed| with| after| for| by| on)$|\b(?:will|can|should|must) \w+$")
_PLAN = re.compile(r"\b(?:we|i) (?:\w+ )?(?:need|have|want) to|^let\b| the$")
_ANSWER_AS_SUBJECT = re.compile(
    rf"(?!the number of)(.*?) ?{THE_ANSWER}(?: here| we want| (?:{ANY['preposition']}|when) .*)?"
)
# The word that alone says what kind of value it is, as in "the spurious root".
_MODIFIER = re.compile(rf"(?<!\S)([a-z]+)(?<!est) {ANY['bare_noun']}$")
_LONG_SUBJECT = re.compile(r"the (?!.*(?:[:¶]|\b(?:is|are) NUM [,a]|\b(?:it|answer|would)\b))")
# A bare result is ours only if we arrive at it, and not "many students" or "my friend".
_FOUND_BY = re.compile(rf"(?!.*\b(?:we|i|to|and)\b|\w+ing\b)(.+) {ANY['finding']}$")
_REPORTS = re.compile(rf"(\S+) (?:that {MATHS}|(?:that )?(?:the|it|there|this)\b)")
_INDEFINITE = re.compile(rf"(?:an?|one|some|many|most|your|where|{ANY['premise']}) ")
_PREDICATE = re.compile(r"\b(?:is|we(?: have| must)?) (\w+)(?=$| that| out| the \w+$)")
_NO_HEADING = re.compile(rf"(?:differ\w* from|close to|{THE_ANSWER} \w+s(?: \w+)?)$|check|verif")
_CHINESE_LINK = re.compile(
    rf".*?(?:({ANY['chinese_copula']})|{ANY['chinese_verb']})(?:大?约|选项)?"
)
_CHINESE_ANSWER = re.compile(
    r"(?:(?:.*[题终确后们求算考]的?)?答案|.*结果|本题|我们)?"
    r"(?:[就则即也]|应[该当]?)?(?:[是为]|等于|选择?)?(?:大?约|选项)?"
)


class Lead(Vocabulary):
    """The sentence up to the value at `start`. It begins no earlier than `first`."""

    def __init__(self, text: str, start: int, question: Question, first: int = 0) -> None:
        super().__init__(text, start, question)
        before = text[max(first, start - _REACH) : start]
        line_before = before.rfind("\n", 0, max(0, before.rfind(".\n", 0, -24)))
        before = before[max(0, line_before, before.rfind(". ", 0, -24)) :]
        before, self.foreign = _FOREIGN.subn("the answer is", before)
        before = _IN_BRACKETS.sub(lambda aside: aside[0].replace("(", " aside: "), before)
        *_, self._previous, sentence = re.split(r" ?[.?\n][.?\n ]*", "." + skeleton(before))
        *corrected, self.words = _CORRECTS.split(_IDLE.sub("", sentence))
        self.corrects = bool(corrected)
        self._numbered = _NUMBERED.fullmatch(text, 0, start)

    def link(self, answer: str, *, boxed: bool = False, counts: bool = False) -> Link | None:
        """How it introduces the answer, or None if it may do anything but state it.

        `counts` says that a plural noun follows the answer.
        """
        # A bare number may instead be a part of the answer, as in 2 \boxed{\frac12}.
        if boxed and self._numbered and (self._numbered["label"] or answer.isdecimal()):
            return "nothing"
        announced = _POINTS_AHEAD.search(self._previous) and not re.search(MATHS, self._previous)
        if _ASIDE.search(self.words) or (announced and not self.is_plain(self._previous, DOUBTFUL)):
            return None
        words = _AFRESH.split(self.words)[-1]
        # A relation, such as x = 3, is a statement by itself.
        relation = words.endswith("=") or re.search(r"[=<>≤≥∈＝]|\\[lg]e|\\in\b", answer)
        words = words.removesuffix("REL =").rstrip()
        set_off = _SET_OFF.search(words)
        *premises, words = CONCLUDES.split(words[: set_off.start()] if set_off else words)
        words = words.strip().removeprefix(", ")
        *earlier, whole = _CLAUSE.split(words)
        if earlier and _LONG_SUBJECT.match(words) and self._verb(words, boxed) == "copula":
            return "copula"
        if not all(self._sets_the_scene(one, boxed) for one in earlier):
            return None
        clause = whole.removeprefix(start_of(_OPENERS, whole))
        if re.fullmatch(rf"{THE_ANSWER}|(?:for )?a (?:\w+ )?{ANY['measure']} of", clause):
            return "copula"
        if re.fullmatch(rf"|option|choice{'|at|in|for|with' if boxed else ''}", clause):
            listed = earlier and earlier[-1].endswith("NUM") and not _SCENE.match(earlier[-1])
            return None if listed and not (whole or relation or set_off) else "nothing"
        if re.search(r"\bwould\b", clause) and not (premises or "answer" in clause):
            return None
        finder = _FOUND_BY.match(clause) if boxed and not (counts or "$" in answer) else None
        if finder and not all(stem(word) in self.question.lower for word in finder[1].split()):
            return None
        if link := self._verb(clause, boxed):
            return link
        # The object of any past or modal verb: "she baked 12 muffins".
        if boxed and counts and _ACTS.search(clause) and self.is_plain(clause):
            return "verb"
        known_end = self.knows(clause.rpartition(" ")[2], 2) or _SCENE.match(clause)
        is_headed = set_off or (relation and (boxed or premises) and known_end)
        return "verb" if is_headed and self._is_heading(clause) else None

    def _is_heading(self, clause: str) -> bool:
        """The words before a colon or a formula, such as "Solving for x" and "We compute"."""
        telling = _PREDICATE.findall(clause) + _MODIFIER.findall(clause)
        if _NO_HEADING.search(clause) or not self.knows(" ".join(telling), 2):
            return False
        return (is_readable(clause) or self.knows(clause, 2)) and self.is_plain(clause)

    def _sets_the_scene(self, clause: str, boxed: bool) -> bool:
        """Whether an earlier clause of the sentence is a premise or a step."""
        clause = clause.removeprefix(start_of(_OPENERS, clause))
        if re.match(rf"{ANY['premise']}\b|因为|由|当|已知|设|either way", clause):
            return not re.search(r"\b(?:unsure|stuck|doubt)", clause)
        clause = _CONDITION.sub("", clause)
        if _SCENE.match(clause) or re.search(MATHS, clause) or self.knows(clause, 2):
            return self.is_plain(clause, DOUBTFUL if boxed else GUARDED)
        return boxed and is_readable(clause) and self.is_plain(clause, DOUBTFUL)

    def _verb(self, clause: str, boxed: bool) -> Link | None:
        if _BOUND.search(clause) and "answer" not in clause and self.question.has(_EXTREME):
            clause = _BOUND.sub("", clause)
        if HAN.search(clause):
            return self._chinese_verb(clause)
        if copula := _COPULA.search(clause):
            return "copula" if self._is_subject(clause[: copula.start()], True) else None
        match = _VERB.search(clause)
        if not match or (_PLAN.search(clause) and not boxed):
            return None
        subject, verb = clause[: match.start()], match["verb"]
        if not subject and self.words.startswith("if "):
            return None  # an instruction: "If it is even, write 0."
        if verb is None:
            return "verb" if self._is_subject(subject, False) else None
        if not self.is_plain(clause):
            return None
        if match["place"] in ("in", "at") or (match["place"] and boxed and self.knows(verb, 2)):
            is_about_form = re.search(r"^the answer|answer (?:in|with)|will .*result|^as ", clause)
            return None if is_about_form else "verb"
        takes_object = stem(verb) in VERBS or (verb in ("for", "with") and match["noun"])
        of_the_problem = verb not in FUNCTION_WORDS and stem(verb) in self.question.lower
        return (
            "verb"
            if (takes_object or of_the_problem) and self._is_subject(subject, False)
            else None
        )

    def _chinese_verb(self, clause: str) -> Link | None:
        match = _CHINESE_LINK.fullmatch(clause)
        if not match and f"{clause[-1]}多少" not in self.question.lower:
            return None
        if re.search("答案|结果|选择?$", clause) and not _CHINESE_ANSWER.fullmatch(clause):
            return None
        if not (self.is_plain(clause, DOUBTFUL) and self.is_plain(clause.rpartition("的")[2])):
            return None
        return "copula" if match and match[1] else "verb"

    def _is_subject(self, subject: str, of_copula: bool) -> bool:
        if " answer to " not in subject and not self.knows(subject.partition("answer ")[2], 2):
            return False
        if answer := _ANSWER_AS_SUBJECT.fullmatch(subject):
            before = answer[1]
            is_ours = _SCENE.match(before) if before else of_copula
            ends = f"{before} {subject.rpartition(' ')[2]}"
            return bool(is_ours) and self.is_plain(ends) and self.is_plain(subject, DOUBTFUL)
        if scene := _SCENE.match(subject) and re.match(r".* (?=(?:the|it|this|there)\b)", subject):
            return self.is_plain(scene[0]) and self._is_subject(subject[scene.end() :], of_copula)
        head = start_of(HEAD, subject)
        if of_copula and not self.knows("".join(_MODIFIER.findall(head)), 2):
            return False
        for verb in _REPORTS.findall(head):  # "The book says the area is"
            is_ours = is_known(verb) or re.fullmatch(rf"\w+ing|{ANY['measure']}", verb)
            if not (is_ours or f"{verb} the" in self.question.lower):
                return False
        if of_copula and subject.startswith("the "):  # the rest only describes the head
            ends = f"{head.partition(' that ')[0]} {subject.rpartition(' ')[2]}"
            return self.is_plain(ends) and self.is_plain(subject, DOUBTFUL)
        return self.is_plain(subject) and not (of_copula and _INDEFINITE.match(subject))
