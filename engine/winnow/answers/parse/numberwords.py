"""Numbers spelled out, in English and Chinese."""

import re
from collections.abc import Sequence
from fractions import Fraction

from winnow.answers.parse.tokens import Token, Tokens
from winnow.answers.parse.units import SCALES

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
    "out of": "/", "to the power of": "^", "is greater than": ">", "is less than": "<",
    "大 于": ">", "小 于": "<", "to": ":", "比": ":", "square root of": "sqrt",
    "the square root of": "sqrt", "root": "sqrt", "根 号": "sqrt", "倍 根 号": "sqrt",
    "零 下": "-", "plus or minus": "pm", "usd": "$", "us $": "$", "rs .": "₹",
}  # fmt: skip
_DIGITS = {char: n for n, char in enumerate("零一二三四五六七八九")} | {"两": 2}
_PLACES = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8}
_NUMERAL = "[零一二两三四五六七八九十][零一二两三四五六七八九十百千万亿]{0,20}"
_CHINESE = re.compile(
    f"(?P<sign>负)?(?:(?:(?P<whole>{_NUMERAL})又)?(?P<below>{_NUMERAL}|百)分之)?(?P<top>{_NUMERAL})"
    "(?:点(?P<decimals>[零一二三四五六七八九]{1,20}))?[个只人名本条种次元米岁天度]?"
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
    match = _CHINESE.fullmatch(text)
    if not match or (below := _whole(match["below"] or "一")) == 0:
        return None
    decimals = match["decimals"] or ""
    top = _whole(match["top"]) + Fraction(_whole(decimals), 10 ** len(decimals))
    return (_whole(match["whole"] or "") + top / below) * (-1 if match["sign"] else 1)


def _whole(numeral: str) -> int:
    total = group = digit = 0  # a group is what 万 or 亿 multiplies
    for char in numeral:
        if char in _DIGITS:
            digit = 10 * digit + _DIGITS[char]
        elif char == "亿":
            total, group, digit = (total + group + digit) * _PLACES[char], 0, 0
        elif char == "万":
            total, group, digit = total + (group + digit) * _PLACES[char], 0, 0
        else:
            group, digit = group + (digit or 1) * _PLACES[char], 0
    # A last digit takes the next place down: 四百八 is 480, and 408 is 四百零八.
    return total + group + digit * (_PLACES.get(numeral[-2:-1], 10) // 10)


def with_signs(tokens: Tokens) -> Tokens:
    """Words between or before numbers, as the signs that they stand for: 3 out of 4."""
    if not any(token.kind == "word" or token.text in ("US", "USD") for token in tokens):
        return tokens
    texts = [token.text.lower() for token in tokens]
    if texts[:2] == ["百", "分之"]:
        return [*tokens[2:], Token("sign", "%")] if tokens[-1].kind == "number" else tokens
    if texts[1:4] == ["and", "a", "half"] and (texts[0].isdecimal() or texts[0] in CARDINALS):
        return [Token("number", f"{CARDINALS.get(texts[0], texts[0])}.5"), *tokens[4:]]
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
