"""Prose in a form that patterns can read.

A skeleton holds a text's words in lower case and its punctuation, with spaces between them. Each
stretch of maths becomes NUM (a value), REL (a relation), VAR (only letters), ANS (the answer) or
USE (a relation that has the answer as a term). A ¶ joins a display to the sentence before it.
"""

import re
from functools import lru_cache
from itertools import groupby

from winnow.answers.parse.numberwords import CARDINALS
from winnow.answers.parse.tokens import FUNCTIONS, is_word
from winnow.answers.parse.units import is_unit_word

ANSWER = "\ue000"  # stands for the answer, in a text that is to become a skeleton
MATHS = "(?:NUM|REL|VAR|ANS|USE)"
_LAYOUT = re.compile(
    r"(?![a-zA-Z]| [a-zA-Z])(?:"  # most characters fail here, at once
    r"\\(?:text\w*|math[bris]\w+|mbox|displaystyle|q?quad|(?:left|right)(?![a-z])|boxed|therefore|\w*square|qed"
    r"|checkmark|[,;! ()\[\]\\$]|\Z|(?:begin|end)\{(?:align|equation|gather|eqnarray)\w*\*?\})"
    r"|(?<![^\n])[ >]*(?:[-•]|\d\d?[.)])(?= )|-{3,}|(?<=nswer) -(?= )"  # bullets, rules, a dash
    r"|[$€£¥*_#`&{}\"“”【】∴∎■✓✔✅\ufe0f🎉🎊🎯🚀🌟💡📌📦🔹🟩🟢👉👍👏😀😃😄😊🙂]|(?<!~)~(?!~))"
)
_TOKEN = re.compile(
    r"[\u4e00-\u9fff]+|\\[a-zA-Z]+|(?:i\.e|e\.g|P\.S|[ap]\.m|Mr?s?|\.\.)\.|[!<>]=|"
    r"[aI] (?= *(?:[a-z]{2}|\d|\Z))"
    r"|\d+(?:[.,:]\d+|[a-zA-Z]+|!(?=[=\\/)]))*|[^\W\d_\u4e00-\u9fff]+(?:['’-][a-zA-Z]+)*|\S|\n"
)
_SPELLINGS = {
    ".": ". ! 。 ！ ．", "?": "? ？", ":": ": ： →", ",": ", ; ， ； 、 — ...", "ie": "i.e.",
    "example": "e.g.", "am": "a.m.", "pm": "p.m.", "aside :": "P.S.", "the": "THE", "is": "IS",
    "qed": "QED",
}  # fmt: skip
_RESPELLED = {old: new for new, olds in _SPELLINGS.items() for old in olds.split()}
_RESPELLED |= {"\n": "\n", "a ": "a", "I ": "i"}
_EQUALS = ("=", "＝", "≈", r"\approx", r"\equiv", r"\implies", r"\Rightarrow", r"\to", r"\in")
_NUMBER_WORDS = {*CARDINALS, *FUNCTIONS, "half", "pi", "sqrt", "infinity"} - {"one"}
_AFTER_DISPLAY = re.compile(r"(?:\\\]|\$\$|\\end\{\w+\*?\})(?= ?[A-Z][a-z]+[ ,])")
_BEFORE_DISPLAY = re.compile(rf"(?: ?\n)+(?=(?: (?:{MATHS}|[=,.]))*(?: \n|$))")


@lru_cache(maxsize=256)
def skeleton(text: str) -> str:
    parts: list[str] = []
    tokens = _TOKEN.findall(_LAYOUT.sub(" ", _AFTER_DISPLAY.sub(".", text)))
    for word, run in groupby(tokens, _word):
        parts.append(word or _maths(list(run)))
    return _BEFORE_DISPLAY.sub(" ¶", " ".join(parts)).strip(" ")


@lru_cache(maxsize=4096)
def _word(token: str) -> str | None:
    """The token as a skeleton has it, or None if it is maths."""
    if token in _RESPELLED:
        return _RESPELLED[token]
    word = token.lower().replace("’", "'")
    if not word[0].isalpha() or word in _NUMBER_WORDS or re.search("[α-ω]", word):
        return None
    is_unit = len(word) > 1 and is_unit_word(word)
    return word if is_word(token) or is_unit or "'" in word or not word.isascii() else None


def _maths(tokens: list[str]) -> str:
    if not "".join(tokens).strip("()（）[]"):
        return ","  # these brackets hold words, which are a clause of their own
    if tokens[0] in "(（" and not {")", "）", "]"}.intersection(tokens):
        return ", " + _maths(tokens[1:])
    if tokens[-1] in _EQUALS and tokens[-2:-1] not in (["/"], [r"\not"]):
        return "REL ="
    *working, last = "".join(tokens).replace("＝", "=").split("=")
    if last.strip("()（）[]%°") == ANSWER:
        return "ANS"
    if working:
        return "USE" if ANSWER in tokens else "REL"
    is_name = re.fullmatch(r"[(（]?[a-zF-Z]{1,3}[)）]?", last) and last not in CARDINALS
    return "VAR" if is_name else "NUM"


def start_of(pattern: re.Pattern[str], words: str) -> str:
    match = pattern.match(words)
    return match[0] if match else ""
