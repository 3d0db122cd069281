"""Marks that stand together as one answer, and a last mark that replaces an earlier one."""

import re
from collections.abc import Sequence

from winnow.answers.extract.lead import CONCLUDES, THE_ANSWER, Lead
from winnow.answers.extract.prose import Mark
from winnow.answers.extract.skeleton import skeleton
from winnow.answers.extract.vocabulary import ANY, GUARDED

_LONGEST_GAP, _LONGEST_ASIDE = 200, 800  # characters
_SIGNS = ("\\approx", "≈", "\\cup", "∪", "=")
_NAMED = re.compile(r"(?<![\w+\-^/])(?<![+-] )([a-z](?:_\{?\d\}?)?) ?&?= ?$")
_NO_WORDS = re.compile(r"(?:[,¶\n ]|VAR|REL =|/)*")
_THE_OTHER = re.compile(r"\bthe (?:other|second|larger|smaller)(?: \w+)? is\b")
_AND, _OR = re.compile(r"\band\b|[和与]"), re.compile(r"\bor\b|或者?")
_LETTER = re.compile(r"(?:\\text(?:bf)?\{)?\(?([A-E])\)?\}?")
_LETTERED = re.compile(r"(?:\\text(?:bf)?\{)?(?:\([A-E]\)|[A-E][.:)．、])")
_FINAL = re.compile(rf"\b(?:final|correct\w*|revised) {ANY['measure']}|^actually|^i mean|最终|正确")
_SECOND_THOUGHT = re.compile(rf"\b(?:{ANY['correction']}|but|however|not|let me)\b|不对|但")
_ASIDE = re.compile(
    r"\b(?:note(?! that)|aside|remark|bonus|comparison|variant|would|tip)\b|注|如果"
)


def together(text: str, marks: Sequence[Mark]) -> tuple[Mark, Sequence[Mark]]:
    """The last mark, with those that are parts of the same answer; and the marks before them."""
    count, joint = 1, ", "
    while count < len(marks):
        earlier, later = marks[-count - 1], marks[-count]
        raw = text[earlier.end : later.start]
        if len(raw) > _LONGEST_GAP:
            break
        gap = skeleton(" " + raw)
        if count == 1 and (answer := _one_value(earlier, later, raw.strip("$ "), gap)):
            return earlier._replace(end=later.end, answer=answer), marks[:-2]
        if later.phrase or not _lists(gap):
            break
        joint = " or " if _OR.search(gap) else " and " if _AND.search(gap) else joint
        count += 1
    joined = marks[-count:]
    names = [_NAMED.search(text, max(0, mark.start - 12), mark.start) for mark in joined]
    distinct = count > 1 and len({name[1] for name in names if name}) == count
    answers = dict.fromkeys(
        f"{name[1]} = {mark.answer}" if name and distinct else mark.answer
        for name, mark in zip(names, joined, strict=True)
    )
    whole = joined[0]._replace(end=marks[-1].end, answer=joint.join(answers))
    return whole, marks[:-count]


def replaces(text: str, mark: Mark, before: Lead, rival: Mark) -> bool:
    """Whether a mark is put as the conclusion, so that a different one before it was a step."""
    lead = before.words
    gap = skeleton(text[max(rival.end, mark.start - _LONGEST_ASIDE) : mark.start])
    if re.search(r"\bif\b|^(?:had|with|for|in an?)(?:out)? |如果", lead):
        return False
    if before.corrects or _FINAL.search(lead):
        return True
    announced = re.search(r"answer|答案", text[max(0, rival.start - 20) : rival.start].lower())
    if announced and not _SECOND_THOUGHT.search(gap):
        return False
    if _FINAL.search(skeleton(text[max(0, rival.start - 30) : rival.start])) or _ASIDE.search(gap):
        return False
    if CONCLUDES.match(lead) or (CONCLUDES.search(lead) and not re.search(r"[.\n]", gap)):
        # A sentence between them that works nothing out may change the subject.
        is_direct = len(re.findall(r"\w *[.\n]", "end " + gap)) < 2
        return is_direct or bool(re.search("REL|answer|答案", gap) or _SECOND_THOUGHT.search(gap))
    if not lead.strip(" ¶"):  # a box by itself, under the sentence that arrives at it
        return mark.answer in re.sub(r"\\?,", "", text[rival.end : mark.start][-100:])
    # There must be words between them: "Answer: 1" and then "Answer: 2" are two guesses.
    explained = re.search(r"[a-z\u4e00-\u9fff]", gap.strip(" .\n¶").removesuffix(lead.strip(" ¶")))
    return bool(explained and re.match(rf"{THE_ANSWER} (?:is|:)|答案", lead))


def _lists(gap: str) -> bool:
    rest = _OR.sub("", _THE_OTHER.sub("", gap))
    if CONCLUDES.search(gap) or GUARDED.search(rest) or "answer" in gap:
        return False
    one_sentence = not re.search("[.?]", gap) and (_AND.search(gap) or _OR.search(gap))
    return bool(one_sentence or _NO_WORDS.fullmatch(gap) or _THE_OTHER.search(gap))


def _one_value(earlier: Mark, later: Mark, raw: str, gap: str) -> str | None:
    """Two marks for one answer: a union, a value and its rounding, or the option that holds it."""
    if raw in _SIGNS:
        return f"{earlier.answer} {raw} {later.answer}"
    if re.search(r"answer is (?:approximately|about)$", gap):
        return f"{earlier.answer} \\approx {later.answer}"
    if GUARDED.search(gap):
        return None
    first, second = _LETTER.fullmatch(earlier.answer), _LETTER.fullmatch(later.answer)
    for letter, other in ((first, later), (second, earlier)):
        if letter and (named := _LETTERED.match(other.answer)):  # "C. 9", and then "C"
            return later.answer if letter[1] in named[0] else None
        if letter and not (first and second):
            return f"({letter[1]}) {other.answer}"
    return None
