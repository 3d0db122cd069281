"""Finding the judge's own grade in its reply.

A mark is anything that looks like a grade. One that also stands in the text that the judge was
shown may be a quotation, and is never taken: at worst the reply is unreadable.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from winnow.thinking import split

OVERALL = "综合得分"

_PLAIN = str.maketrans({"【": "[", "】": "]", "−": "-"} | dict.fromkeys("*`\\\u200b"))
_QUOTES = "'\"‘’“”「」『』"
_LABEL = (
    rf"{OVERALL}|综合评分|总分|评分|得分|overall(?:[ _](?:score|grade|rating))?|grade|score|rating"
)
_OVERALL = re.compile(rf"(?:final[ _])?(?:{_LABEL})", re.IGNORECASE)
_NUMBER = r"(-?\d{1,9}(?:\.\d{1,9})?)(?: ?/ ?10)? ?分?"
_VALUE = rf"[{_QUOTES}]? ?: ?[{_QUOTES}]?{_NUMBER}[{_QUOTES}]?"
_BRACKETS = re.compile(rf"\[ ?\[ ?{_NUMBER} ?\] ?\]")
_BRACES = re.compile(r"\{([^{}]*)\}")
_PAIR = re.compile(rf"(\w[\w ]{{0,39}}?){_VALUE} ?(?=[,;、。\n]|\.?$|\.\s)", re.MULTILINE)
_LABELLED = re.compile(
    rf"(?<![a-z])(?:{_LABEL})(?:{_VALUE}| ?: ?\[ ?{_NUMBER} ?\](?: ?/ ?10)?)", re.IGNORECASE
)
_ENDS_LINE = re.compile(r" ?[.。,]? ?$", re.MULTILINE)
_OWN_LINE = re.compile(r"(?:^|\n)[ #]*(?:final )?(?:grade|equivalent) ?: ?$", re.IGNORECASE)
_YES = r"yes|true|1|equivalent|same|correct|是"
_NO = r"no|false|0|not[ _]equivalent|different|incorrect|否"
_UNSURE = r"unsure|not sure|uncertain|unknown|cannot tell|不确定"
_RULING = re.compile(rf"\[ ?\[ ?(?:({_YES})|{_NO}|({_UNSURE})) ?\] ?\]", re.IGNORECASE)
_BARE_RULING = re.compile(
    rf"(?:^|\n)(?:(?:equivalent|verdict|final decision) ?: ?)?\[?(?:({_YES})|{_NO}|({_UNSURE}))"
    r"\]?[.。]?\Z",
    re.IGNORECASE,
)
_BEST = re.compile(r"\bBEST ?:\s*(.*)")
_BEST_IN_WORDS = re.compile(r"\bBEST (?:SOLUTION )?IS (?:SOLUTION )?(\w+\b(?! (?:OR|AND) ))")
_BRACKETED = re.compile(r"\[ ?\[[^\[\]]*\] ?\]")


@dataclass(frozen=True, slots=True)
class Grade:
    score: float
    ratings: Mapping[str, float] = field(default_factory=dict)  # by dimension


@dataclass(frozen=True, slots=True)
class _Mark:
    at: int
    form: str  # brackets, braces or bare
    score: float
    ratings: Mapping[str, float] = field(default_factory=dict)
    labelled: bool = False  # "Grade: [[7]]" is no quotation of a mere "[[7]]"
    usable: bool = True  # False in the middle of a sentence

    def could_quote(self, other: "_Mark") -> bool:
        return (
            self.score == other.score
            and (self.form == "brackets") == (other.form == "brackets")
            and self.ratings.items() <= other.ratings.items()
            and self.labelled <= other.labelled
        )


def read_grade(reply: str, shown: str = "") -> Grade | None:
    """The last grade from 1 to 10. One out of range makes the reply unreadable."""
    quotable = list(_marks(_plain(shown), anywhere=True))
    own = _own(list(_marks(_plain(split(reply).text))), quotable)
    last = max(own, key=lambda mark: (mark.form != "bare", mark.at), default=None)
    if last is None or not 1 <= last.score <= 10:
        return None
    return Grade(last.score, {name: n for name, n in last.ratings.items() if 1 <= n <= 10})


def read_ruling(reply: str, shown: str = "") -> Grade | None:
    """1 for yes, 0 for no, and a half where the model is unsure."""
    text, shown = _plain(split(reply).text), _plain(shown)
    own = _own(list(_rulings(text)), list(_rulings(shown, anywhere=True)))
    if not own:
        bare = _BARE_RULING.search(text)
        quoted = bare and bare[0].strip().lower() in shown.lower().splitlines()
        return Grade(_ruling(bare)) if bare and not quoted else None
    line = text.rfind("\n", 0, own[-1].at)
    # Both on one line is the instruction repeated, not a ruling.
    return Grade(own[-1].score) if len({m.score for m in own if m.at > line}) == 1 else None


def read_pick(reply: str, labels: Sequence[str]) -> str | None:
    """The one label after the last "Best:", in the last double brackets, or after "best is".

    No solution holds a label, so a pick that the judge quotes from one is unreadable.
    """
    text = _plain(split(reply).text).upper()
    if not (
        said := _BEST.findall(text) or _BRACKETED.findall(text) or _BEST_IN_WORDS.findall(text)
    ):
        return None
    named = [label for label in labels if label in said[-1]]
    bracketed = [label for label in named if label in "".join(_BRACKETED.findall(said[-1]))]
    picked = bracketed or named
    return picked[0] if len(picked) == 1 else None


def _own(marks: list[_Mark], quotable: list[_Mark]) -> list[_Mark]:
    return [m for m in marks if m.usable and not any(map(m.could_quote, quotable))]


def _plain(text: str) -> str:
    """With full-width signs as ASCII, without Markdown's emphasis, and with single spaces."""
    text = unicodedata.normalize("NFKC", text).translate(_PLAIN)
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))


def _marks(text: str, *, anywhere: bool = False) -> Iterator[_Mark]:
    for found in _BRACKETS.finditer(text):
        labelled = _labelled(text, found, anywhere)
        yield _Mark(found.start(), "brackets", float(found[1]), labelled=labelled)
    for found in _BRACES.finditer(text):
        pairs = {name.strip(): float(value) for name, value in _PAIR.findall(found[1])}
        if overall := [name for name in pairs if _OVERALL.fullmatch(name)]:
            score = pairs.pop(OVERALL if OVERALL in pairs else overall[-1])
            yield _Mark(found.start(), "braces", score, pairs)
    for found in _LABELLED.finditer(text):
        ends_line = bool(_ENDS_LINE.match(text, found.end()))
        ratings = _listed_before(text, found.start())
        score = float(found[1] or found[2])
        yield _Mark(found.start(), "bare", score, ratings, usable=ends_line or bool(found[2]))


def _rulings(text: str, *, anywhere: bool = False) -> Iterator[_Mark]:
    for found in _RULING.finditer(text):
        labelled = _labelled(text, found, anywhere)
        yield _Mark(found.start(), "brackets", _ruling(found), labelled=labelled)


def _ruling(found: re.Match[str]) -> float:
    return 0.5 if found[2] else float(bool(found[1]))


def _labelled(text: str, mark: re.Match[str], anywhere: bool) -> bool:
    before = text[max(0, mark.start() - 32) : mark.start()]
    if anywhere:
        return bool(re.search("grade|equivalent", before, re.IGNORECASE))
    return bool(_OWN_LINE.search(before) and _ENDS_LINE.match(text, mark.end()))


def _listed_before(text: str, at: int) -> dict[str, float]:
    """The `name: number` pairs on the lines that lead up to an overall grade with no braces."""
    *earlier, line = text[max(0, at - 400) : at].split("\n")
    found = _PAIR.findall(line)
    while earlier and (pairs := _PAIR.findall(earlier.pop())):
        found = pairs + found
    return {n.strip(): float(value) for n, value in found if not _OVERALL.fullmatch(n.strip())}
