"""Numbers spelled out, in English and Chinese."""

import re
from collections.abc import Sequence
from fractions import Fraction

from winnow.answers.tokens import Token, Tokens
from winnow.answers.units import SCALES

_ONES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
    " sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_PARTS = "half third fourth fifth sixth seventh eighth ninth tenth"
CARDINALS = {word: n for n, word in enumerate(_ONES.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), 2)
}
_DENOMINATORS = {word: n for n, word in enumerate(_PARTS.split(), 2)} | {"quarter": 4, "halve": 2}
_SIGNS = {
    "negative": "-", "minus": "-", "负": "-", "plus": "+", "times": "*", "divided by": "/",
    "out of": "/", "to": ":", "比": ":", "square root of": "sqrt", "the square root of": "sqrt",
    "root": "sqrt", "根 号": "sqrt", "plus or minus": "pm", "usd": "$", "rs .": "₹",
}  # fmt: skip
_DIGITS = {char: n for n, char in enumerate("零一二三四五六七八九")} | {"两": 2}
_PLACES = {"十": 10, "百": 100, "千": 1000}
_NUMERAL = "[零一二两三四五六七八九十][零一二两三四五六七八九十百千万]{0,15}"
_CHINESE = re.compile(
    f"(负)?(?:({_NUMERAL}|百)分之)?({_NUMERAL})(?=[个只人名本条种次元米岁天度]?$)"
)


def english_number(words: Sequence[str]) -> tuple[Fraction, int] | None:
    """The number that the words start with, and how many of them it takes."""
    total = part = used = 0
    room = 100  # the next cardinal must be below this: "twenty one", but not "one twenty"
    for word in words[:20]:
        if CARDINALS.get(word, room) < room:
            part += CARDINALS[word]
            room = 10 if CARDINALS[word] >= 20 else 0
        elif used and word in ("hundred", "dozen"):
            part, room = part * SCALES[word], 100
        elif used and word in SCALES:
            total, part, room = total + part * SCALES[word], 0, 100
        elif used and (below := _DENOMINATORS.get(word.removesuffix("s"))):
            return Fraction(total + part, below), used + 1
        elif not (used and word == "and" and room == 100):
            break
        used += 1
    return (Fraction(total + part), used) if used else None


def chinese_number(text: str) -> Fraction | None:
    match = _CHINESE.match(text)
    if not match or (below := _whole(match[2] or "一")) == 0:
        return None
    return Fraction(_whole(match[3]), below) * (-1 if match[1] else 1)


def _whole(numeral: str) -> int:
    total = digit = 0
    for char in numeral:
        if char in _DIGITS:
            digit = 10 * digit + _DIGITS[char]
        elif char in _PLACES:
            total, digit = total + (digit or 1) * _PLACES[char], 0
        else:
            total, digit = (total + digit) * 10_000, 0
    return total + digit


def with_signs(tokens: Tokens) -> Tokens:
    """Words between or before numbers, as the signs that they stand for: 3 out of 4."""
    if not any(token.kind == "word" for token in tokens):
        return tokens
    texts = [token.text.lower() for token in tokens]
    if texts[:2] == ["百", "分之"]:
        return [*tokens[2:], Token("sign", "%")] if tokens[-1].kind == "number" else tokens
    if len(tokens) == 3 and texts[1] == "分之" and tokens[0].kind == tokens[2].kind == "number":
        return [tokens[2], Token("sign", "/"), tokens[0]]
    result: list[Token] = []
    at = 0
    while at < len(tokens):
        for size in (4, 3, 2, 1):
            sign, following = _SIGNS.get(" ".join(texts[at : at + size])), tokens[at + size :][:1]
            if sign == ":" and (not at or tokens[at - 1].kind == "word"):
                continue
            if sign and following and following[0].kind != "word" and following[0].text != ".":
                result.append(Token("sign", sign))
                at += size
                break
        else:
            result.append(tokens[at])
            at += 1
    return result
