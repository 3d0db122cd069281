"""Remarks that add nothing to an answer, such as "for all x" or "where C is a constant"."""

import re

from winnow.answers.parse.tokens import Tokens, spelled

_NAMES = r"[a-zA-Z](?: (?:,|and) [a-zA-Z])*"
_REALS = r"(?:mathbb )?R|the reals"
_DOMAIN = rf"(?:{_REALS}|(?:mathbb )?[NZQ])(?: [_^] \S+)?"
_KIND = r"(?:(?:positive|non - negative|nonnegative|real|natural|rational) )*(?:\w+ers?|reals?) "
_EVERY = r"(?:for (?:all|any|every|each)|forall|对 (?:于 )?(?:任 意|所 有)(?: 的)?)"
_SOME = r"(?:for (?:some|any|all|every)|where|with|其 中)"
_ARBITRARY = r"(?:an? |any |some |the )?(?:arbitrary )?(?:real )?"

_ALWAYS = re.compile(
    rf"{_EVERY} (?:real (?:numbers? )?|实 数 )?{_NAMES}(?: in (?:{_REALS}))?"
    rf"|(?:{_SOME} )?[cCK] (?:is {_ARBITRARY}constant(?: of integration)?"
    r"|[为是] (?:任 意 |积 分 )?常 数)"
    rf"|{_SOME} {_ARBITRARY}constants? {_NAMES}"
)
# The problem has fixed a function's domain already.
_OF_A_FUNCTION = re.compile(rf"{_EVERY} (?:{_KIND})?{_NAMES}(?: in {_DOMAIN})?")
_FUNCTION = re.compile(r"[a-zA-Z] \([a-z](?: , [a-z])*\)\)? =")
_ANY_INTEGER = re.compile(
    rf"(?:{_SOME} )?(?:([kmn]) (?:in (?:mathbb )?Z|is an?y? integer|[为是] (?:任 意 )?整 数)"
    r"|integers? ([kmn]))"
)
_OPENERS = ("for", "forall", "where", "with", "其", "对", ",", ";", "()")
_HINTS = ("forall", "in")  # a remark has one of these, or words, or stands in brackets
_ENDS = (",", ";", ".", "and", "or")
_LONGEST = 14  # tokens


def without_remarks(tokens: Tokens) -> Tokens:
    """A remark that restricts the answer, as "for x > 0" does, stays, and then does not parse."""
    hinted = any(token.kind == "word" or token.text in _HINTS for token in tokens)
    if len(tokens) > 200 or not (hinted or (tokens and tokens[-1].text == "()")):
        return tokens
    for start in reversed(range(1, len(tokens))):
        if start < len(tokens) and tokens[start].text in _OPENERS:
            ends = range(min(len(tokens), start + _LONGEST), start, -1)
            if end := next((end for end in ends if _is_remark(tokens, start, end)), None):
                tokens = [*tokens[:start], *tokens[end:]]
    return tokens


def _is_remark(tokens: Tokens, start: int, end: int) -> bool:
    if end < len(tokens) and tokens[end].text not in _ENDS:
        return False
    words = tokens[start + (tokens[start].text in ",;") : end]
    if len(words) == 1 and words[0].text == "()":
        words = words[0].items
    if len(words) < 2:
        return False
    remark = spelled(words)
    if _ALWAYS.fullmatch(remark):
        return True
    if _OF_A_FUNCTION.fullmatch(remark) and _FUNCTION.search(spelled(tokens[:start])):
        return True
    if not (index := _ANY_INTEGER.fullmatch(remark)):
        return False
    name = index[1] or index[2]  # 2kπ says that k is an integer
    return bool(re.search(rf"pi {name}\b|\b{name} (?:\* )?pi", spelled(tokens[:start])))
