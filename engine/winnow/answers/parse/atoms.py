"""Answers with no parts: a quantity, a choice letter, a time, a numeral in some base, words."""

import re
from contextlib import suppress
from fractions import Fraction

from winnow.answers.limits import Budget, Unreadable
from winnow.answers.parse import expressions as ex
from winnow.answers.parse.formula import read_formula
from winnow.answers.parse.numberwords import CARDINALS, chinese_number, english_number
from winnow.answers.parse.regions import EMPTY, REALS
from winnow.answers.parse.tokens import Token, Tokens, spelled, split
from winnow.answers.parse.units import (
    CHANGES_VALUE,
    CURRENCIES,
    LETTER_UNITS,
    SCALES,
    is_unit_word,
    read_unit,
    unit_named,
)
from winnow.answers.parse.values import (
    Clock,
    Interval,
    Listed,
    Numeral,
    Option,
    Ratio,
    Region,
    Scalar,
    Text,
    Value,
    YesNo,
)

_UNIT_SIGNS = ("%", "°", "¢", "sec", "min", "Omega", *CURRENCIES)
_PRODUCTS = ("mv", "kn", "kl", "cl", "dl", "mj", "ev", "kv", "mw", "tb")  # unless upright
_CLOCK = re.compile(r"(\d\d?)(?::([0-5]\d))?(?::([0-5]\d))?(?:([ap])\.?m)?", re.I)
_NUMERAL = re.compile(
    r"(-?)\(?([0-9A-Fa-f]*\.?[0-9A-Fa-f]+)\)?(?:_\{?\(?|\(?(?:in)?base-?)(\d\d?|[a-z]+)\)?\}?"
)
_CHOICE = re.compile(r"(?:option|choice|选项?)?(?:\(([A-Za-z])\)|\[([A-Z])\]|([A-Z])\)?)")
_REALS = re.compile(r"mathbbR|(?:the)?(?:setof)?(?:all|any|every)?real(?:s|numbers?)|全体实数")
_EMPTY = re.compile(
    r"emptyset|(?:the)?emptyset|(?:thereare|thereis)?no(?:real)?solutions?(?:exists?)?|无解|空集"
)
_POSITIVE = re.compile(
    r"mathbbR[_^](?:\+|\{>0\})|(?:all)?positivereal(?:s|numbers)|(mathbbR_\{>=0\})"
)
_MAY_BE_RESPELLED = re.compile(r"[点午上m]|in|octal|noon|^0")
_RESPELLED = [
    (re.compile(pattern), plain)
    for pattern, plain in {
        r"(?<=\d)点(\d\d)分$": r":\1",
        r"^(?:上午|早上)([\d:]+)点?$|^([\d:]+)inthemorning$": r"\1\2am",
        r"^(?:12:00)?noon$": "12pm",
        r"^midnight$": "12am",
        r"^(?:下午|晚上)([\d:]+)点?$|^([\d:]+)inthe(?:afternoon|evening)$": r"\1\2pm",
        r"^(\d\d?)\.(\d\d[ap]\.?m)$": r"\1:\2",
        r"^(\d+)\(?(?:in)?binary\)?$|^0b([01]+)$": r"\1\2_2",
        r"^(\d+)\(?(?:in)?octal\)?$": r"\1_8",
        r"^([1-9]\d*)\(?(?:in)?decimal\)?$": r"\1_10",
        r"^(\d+)\(?(?:in)?hexadecimal\)?$|^0x([\dA-Fa-f]+)$": r"0\1\2_16",
        r"^overline(\d+_)": r"\1",
    }.items()
]
_DECIMAL = re.compile(r"[-+]?(\d{0,40}\.?\d{1,40})([eE][-+]?\d+|[*x]10\^[-+{(\d)}]+)?")
_STATEMENTS = re.compile(r"(?:\((?:[1-9]|10)\))+")
_YES_NO = re.compile(
    r"(?:(?P<yes>yes|true|是(?: 的)?)|no|false|否|不 是)"
    r"(?: !| (?:[-,.;:!]|because|since) (?P<rest>.+))?",
    re.S,
)
_TAKES_BACK = re.compile(
    r"^no$|\b(?:yes|but|however|maybe|perhaps|unless|if|actually|wait|only|otherwise)\b"
    r"|, no\b(?! \w)|\b(?:or|and) (?:no|not)\b(?! \w)|但"
)
# Two words of one set are different answers. Other words may be synonyms.
CLOSED_WORDS = [
    frozenset(words.split())
    for words in (
        "even odd neither",
        "true false",
        "north south east west",
        "monday tuesday wednesday thursday friday saturday sunday",
        "circle ellipse parabola hyperbola",
        "positive negative",
        "increasing decreasing",
        "clockwise counterclockwise",
        "converges diverges",
        "convergent divergent",
        "acute obtuse",
        "parallel perpendicular",
        "rational irrational",
        "prime composite",
    )
]
_SAME_WORDS = {"dne": "does not exist", "grey": "gray", "anticlockwise": "counterclockwise"}


def read_special(tokens: Tokens) -> Value | None:
    """The forms that are known by their spelling."""
    if len(tokens) > 12:
        return None
    text = spelled(tokens, "").replace("o'clock", "")
    if len(text) > 200:  # the patterns below backtrack
        return None
    for pattern, plain in _RESPELLED if _MAY_BE_RESPELLED.search(text) else ():
        text = pattern.sub(plain, text)
    if match := _CHOICE.fullmatch(text):
        return Option((match[1] or match[2] or match[3]).upper()) if text != "(i)" else None
    if (match := _CLOCK.fullmatch(text)) and match[4] and 1 <= int(match[1]) <= 12:
        hours = int(match[1]) % 12 + (12 if match[4] in "pP" else 0)
        return Clock(hours * 3600 + int(match[2] or 0) * 60 + int(match[3] or 0))
    if (match := _NUMERAL.fullmatch(text)) and re.search(r"\d|[A-F]{2}", match[2]):
        base = int(match[3]) if match[3].isdecimal() else CARDINALS.get(match[3], 0)
        if base > 10 or (base > 1 and not re.search("[A-Fa-f]", match[2])):  # 2a_1 is a product
            return Numeral(match[1] + (match[2].upper().lstrip("0") or "0"), base)
    if match := _POSITIVE.fullmatch(text):
        return Region((Interval(ex.ZERO, ex.INFINITY, bool(match[1]), False),))
    if _REALS.fullmatch(text):
        return REALS
    return EMPTY if _EMPTY.fullmatch(text) else None


def read_ratio(tokens: Tokens, budget: Budget) -> Ratio | None:
    parts, _ = split(tokens, ":")
    if len(parts) == 1:
        return None
    terms = tuple(read_formula(part, budget) for part in parts)
    match = _CLOCK.fullmatch(spelled(tokens, ""))
    if not match or int(match[1]) > 24:
        return Ratio(terms)
    return Ratio(terms, int(match[1]) * 3600 + int(match[2] or 0) * 60 + int(match[3] or 0))


def read_compound(tokens: Tokens) -> Text | None:
    """A measure in several units, in one spelling: 2 hours and 30 minutes."""
    tokens = [token for token in tokens if token.text != "and"]
    numbers, units = tokens[::2], [unit_named(token.text) for token in tokens[1::2]]
    if len(tokens) not in (4, 6) or None in units or len(set(units)) < len(units):
        return None
    if any(token.kind != "number" for token in numbers):
        return None
    return Text(" ".join(f"{n.text} {unit}" for n, unit in zip(numbers, units, strict=True)))


def read_words(tokens: Tokens, budget: Budget) -> Value | None:
    """An answer with no digits or formula in it."""
    kept = [token for token in tokens if token.text not in ("-", ".", "!", "'")]
    if not kept or any(token.kind not in ("word", "letters") for token in kept):
        return None
    words = [token.text.lower() for token in kept]
    negative = words[0] in ("negative", "minus") or tokens[0].text == "-"
    if number := english_number(words[words[0] in ("negative", "minus") :]):
        used = number[1] + (words[0] in ("negative", "minus"))
        rest = [Token("word", word) for word in words[used:]]
        if not any(word in CARDINALS or word in ("and", "point") for word in words[used:]):
            scalar = _with_unit(-number[0] if negative else number[0], rest, budget)
            # The noun of "two lines" is part of the answer: it is not "two circles".
            return Scalar(scalar.expr, scalar.unit or " ".join(words[used:]) or None)
    if (value := chinese_number("".join(words))) is not None:
        return Scalar(value)
    if len(kept) == 1 == len(tokens) and kept[0].text.isupper() and len(words[0]) > 1:
        return Text(_SAME_WORDS.get(words[0], words[0]))
    if tokens[0].text == "-" or all(token.kind == "letters" for token in kept):
        return None
    if words[:2] == ["it", "is"] and words[2:]:
        words = words[2:]
    if len(words) > 1 and words[0] in ("a", "an", "the", "on"):
        words = words[1:]
    if len(words) > 1 and words[-1] in ("function", "solutions"):
        words = words[:-1]
    return Text(" ".join(_SAME_WORDS.get(word, word) for word in words))


def read_yes_no(tokens: Tokens) -> YesNo | None:
    """Yes or no, perhaps with a reason that does not take it back."""
    match = _YES_NO.fullmatch(spelled(tokens)) if tokens and tokens[0].kind == "word" else None
    match = match or (_YES_NO.fullmatch(tokens[0].text.lower()) if len(tokens) == 1 else None)
    if not match or _TAKES_BACK.search(match["rest"] or ""):
        return None
    return YesNo(bool(match["yes"]), match["rest"] or "")


def read_statement_numbers(tokens: Tokens) -> Listed | None:
    """(1)(3)(4) picks statements from the problem's list. It is not 12."""
    bracketed = 1 < len(tokens) < 10 and tokens[0].text == "()"
    if not bracketed or not _STATEMENTS.fullmatch(spelled(tokens, "")):
        return None
    numbers = [Fraction(token.items[0].text) for token in tokens]
    return Listed(tuple(map(Scalar, numbers)), True) if len(set(numbers)) == len(tokens) else None


def read_quantity(tokens: Tokens, budget: Budget) -> Scalar:
    """A formula, and the unit or label around it."""
    try:
        return _quantity(tokens, budget)
    except Unreadable:
        # Text recognition sets variables upright, as units are: 2\mathrm{x} + 1.
        return Scalar(read_formula(tokens, budget))


def _quantity(tokens: Tokens, budget: Budget) -> Scalar:
    if angle := _angle(tokens, budget):
        return angle
    money = [token for token in tokens[:2] if token.text in CURRENCIES]
    if money:
        tokens = [token for token in tokens if token is not money[0]]
    if len(tokens) == 3 and tokens[1].text == "-" and tokens[2].kind == "word":
        tokens = tokens[::2]  # a 48-inch rod
    start = next((i for i in range(1, len(tokens)) if _starts_unit(tokens, i)), len(tokens))
    formula, tail = tokens[:start], tokens[start:]
    # In \sin 30°, the degree sign belongs to the argument.
    if tail and tail[0].text == "°" and any(t.kind == "sign" and t.text[2:] for t in formula):
        with suppress(Unreadable):
            return Scalar(read_formula(tokens, budget))
    scalar = _with_unit(read_formula(formula, budget), tail, budget)
    unit = read_unit([money[0].text, *_unit_words(tail)]) if money else scalar.unit
    return Scalar(scalar.expr, unit, decimal_digits(formula), scalar.label)


def decimal_digits(tokens: Tokens) -> int:
    """The digits of a number written as a decimal or with a power of ten, or else 0."""
    match = _DECIMAL.fullmatch(spelled(tokens, "")) if len(tokens) < 8 else None
    if not match or not ("." in match[1] or match[2]):
        return 0
    return int(match[1].replace(".", ""))


def _angle(tokens: Tokens, budget: Budget) -> Scalar | None:
    """An angle whose degree signs are not only at its end: 20° + 40°, or 22° 30'."""
    text = spelled(tokens, "")
    if "°" not in text[:-1] or re.search("sin|cos|tan|cot|sec|csc", text):
        return None
    if parts := re.fullmatch(r"""(\d{1,3})°(\d\d?)'(?:(\d\d?)(?:'')?)?""", text):
        seconds = int(parts[1]) * 3600 + int(parts[2]) * 60 + int(parts[3] or 0)
        return Scalar(Fraction(seconds, 3600), "°")
    is_sum = re.search("°[-+*/)}]|°\\d+$", text)
    return Scalar(read_formula(_without_degrees(tokens), budget), "°") if is_sum else None


def _without_degrees(tokens: Tokens) -> tuple[Token, ...]:
    return tuple(t._replace(items=_without_degrees(t.items)) for t in tokens if t.text != "°")


def _starts_unit(tokens: Tokens, at: int) -> bool:
    token, before = tokens[at], tokens[at - 1]
    if before.kind == "sign" and before.text not in ("pi", "!"):
        return False
    if token.text == "frac":  # miles over hours
        return all(part.items and _is_unit(part.items[0]) for part in tokens[at + 1 : at + 3])
    if token.text == "/":  # $5/hour
        return at + 2 == len(tokens) and tokens[-1].kind == "word" and _is_unit(tokens[-1])
    if token.text == "sec":
        return at + 1 == len(tokens)
    if token.kind == "word":
        return token.text != "over"
    if token.kind == "group":  # 5 (cm)
        return bool(token.items) and _is_unit(token.items[0]) and len(token.items[0].text) > 1
    if token.kind == "letters":
        if any(earlier.kind == "letters" for earlier in tokens[:at]):
            return False
        per = spelled(tokens[at : at + 3], "") in ("m/s", "g/cm", "g/mL")
        alone = token.spaced and token.text in LETTER_UNITS
        if not (per or alone or (len(token.text) > 1 and _is_unit(token))):
            return False
        return not any(later.text in ("+", "-", "()") for later in tokens[at:])
    return token.text in _UNIT_SIGNS


def _is_unit(token: Token) -> bool:
    if token.kind != "letters":
        return token.kind == "word"
    product = token.text in _PRODUCTS or (token.text == "nm" and not token.spaced)
    return is_unit_word(token.text) and not product


def _with_unit(expr: ex.Expr, tail: Tokens, budget: Budget) -> Scalar:
    words = _unit_words(tail)
    while words and (scale := SCALES.get(words[0].lower().removesuffix("s"))):
        expr, words = ex.multiply((expr, Fraction(scale)), budget), words[1:]
    unit = read_unit(words)
    for at, word in enumerate(words):
        if CHANGES_VALUE.fullmatch(word.lower()) and not (at and word in ("squared", "cubed")):
            raise Unreadable
    # A lone letter that is no unit is a variable in upright type: 2\mathrm{x} is not 2.
    lone = [word for word in words if len(word) == 1 and word.isascii() and word.isalpha()]
    variable = not unit or not LETTER_UNITS.union("lCFca").issuperset(lone)
    if lone and variable and lone != ["a"] * (len(words) > 1):
        raise Unreadable
    return Scalar(expr, unit, label=" ".join(words).lower())


def _unit_words(tail: Tokens) -> list[str]:
    """Any number here but a unit's exponent makes the answer more than one quantity."""
    words: list[str] = []
    for at, token in enumerate(tail):
        if at and tail[at - 1].text == "^":
            exponent = spelled([token], "").strip("{}")
            if exponent not in ("2", "3", "-1", "-2") or words[-1:] in ([], ["%"], ["°"]):
                raise Unreadable
            if exponent[0] == "-":
                words.insert(-1, "/")
            words += [exponent[-1]] if exponent != "-1" else []
        elif token.kind == "group":
            words += _unit_words(token.items) + ["/"] * (at > 0 and tail[at - 1].text == "frac")
        elif token.kind in ("word", "letters") or token.text in (*_UNIT_SIGNS, "/"):
            words.append(token.text)
        elif token.text not in ("^", ".", "-", "*", "frac"):
            raise Unreadable
    return words
