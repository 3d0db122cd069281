"""One spelling for a problem, whether it was written in LaTeX, Unicode or plain text."""

import html
import re
import unicodedata
from operator import itemgetter

_GREEK = {
    unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda"): letter
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
# The first of each group stands for the commands that follow it.
_SYMBOLS = r"""
    ≤ le leq leqslant | ≥ ge geq geqslant | ≠ ne neq | < lt | > gt | * cdot times ast | / div over
    ± pm | ≈ approx | ≡ equiv | √ sqrt | ∞ infty | ° circ degree | ∠ angle | △ triangle | ∈ in
    ⊥ perp | ∥ parallel | ∪ cup | ∩ cap | ∑ sum | ∏ prod | ∫ int | → to rightarrow | ' prime
    ⌊ lfloor | ⌋ rfloor | ⌈ lceil | ⌉ rceil | ⦃ { lbrace | ⦄ } rbrace | % % | ; \ | # #
    ... dots ldots cdots dotsb dotsc | mod bmod | ε varepsilon | φ varphi | Δ Delta | Ω Omega
"""
_ONLY_LAYOUT = r"""
    left right big Big bigg Bigg bigl bigr Bigl Bigr displaystyle textstyle limits quad qquad
    rm bf it cal newline nonumber noindent item hline ( ) [ ] , ; : ! $ _ &
"""
_COMMANDS = (
    {name: group.split()[0] for group in re.split(r"[|\n]", _SYMBOLS) for name in group.split()[1:]}
    | dict.fromkeys([*_ONLY_LAYOUT.split(), " ", "\n"], "")
    | dict.fromkeys(["vert", "lvert", "rvert", "mid"], "|")
    | _GREEK
)
_CHARACTERS = str.maketrans(
    dict.fromkeys("−–—‐", "-")
    | dict.fromkeys("×·⋅∗", "*")
    | dict.fromkeys("÷⁄", "/")
    | dict.fromkeys("‘’′", "'")
    | dict.fromkeys("“”", '"')
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\xad", "")
    | {"。": ". ", "、": ",", "⩽": "≤", "⩾": "≥", "⋯": "...", "∘": "°"}
)

_COMMAND = re.compile(r"\\([a-zA-Z]+|\D?)")
_FONT = re.compile(r"\\(?:text[a-z]{0,6}|math(?:rm|bf|it|sf)|mbox|emph|operatorname) ?\{([^{}]*)\}")
_ENVIRONMENT = re.compile(
    r"\\(?:begin|end)\{(?:align|eqnarray|equation|gather|center|array|tabular)[a-z]*\*?\}"
    r"(?:\{[lcr| ]+\})?|&"
)
_BRACED = r"\{(?:[^{}]++|\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\})*+\}"
_ARGUMENT = rf"\s*({_BRACED}|\\[a-zA-Z]+|\w)"
_FRACTION = re.compile(rf"\\[dtc]?frac{_ARGUMENT}{_ARGUMENT}")
_MOST_NESTED = 8  # levels of fractions, or of braces around one symbol, that are respelt
_BINOMIAL = re.compile(rf"\\[dt]?binom{_ARGUMENT}{_ARGUMENT}")
_MODULUS = re.compile(rf"\\pmod{_ARGUMENT}")
# As in \log_28, which is the logarithm of 8.
_ONE_DIGIT_SCRIPT = re.compile(r"\\(?:log ?_ ?(?!10\b)|(?:sin|cos|tan) ?\^ ?)\d(?=\d)")
_SUPERSCRIPT = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ]+")
_SUBSCRIPT = re.compile("[₀-₉ₙ]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_DEGREES = re.compile(r"\^\s*(?:°|\{\s*°\s*\})")
_TAG = re.compile(r"<\|\w+\|>|</?(?:p|br|div|span|em|strong|math)\s?/?>|\*\*(?![\d(])")
_THOUSANDS = re.compile(r"(\d)(?<![_^]\d)(?: *+(?:,|\{ *+,? *+\})\s*+| ++)(?=\d{3}(?!\d))")
# Twins must be equal for certain. A plain comma within brackets, or with a space, may part a list.
_SPELT_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|, ?\\+! ?|\\+, ?|[\u2009\u202f])(?=\d{3}(?!\d))")
_PLAIN_THOUSANDS = re.compile(
    r"(?<![\d,._^])[1-9]\d{0,2}(?:,\d{3})++(?!,?\d|[^()\[\]⦃⦄]{0,80}[)\]⦄])"
)
_BARE_POINT = re.compile(r"\.(?<![\w.)\]]\.)(?=\d)")

_ONE_IN_BRACES = re.compile(r"\{\s*+([\d.]++|[^\s{}])?\s*+\}")
_BRACES = str.maketrans("{}", "()")
_BETWEEN_DIGITS = re.compile(r"\d\s++(?=\d)")
_FULL_STOP = re.compile(r"\.(?!\d)|\?(?!\s*[-+*/=,\d])")  # not a blank, as in ? + 3 = 5
_DIVISION_SIGN = re.compile(r"\\+div(?![a-z])|÷")


def respelt(text: str) -> str:
    """The text with symbols in place of LaTeX's commands, and with no markup. Braces stay.

    Numbers that might be one number's thousands are joined, so that a search misses no copy.
    """
    return _THOUSANDS.sub(itemgetter(1), _in_symbols(text))


def _in_symbols(text: str) -> str:
    if "&" in text:
        text = html.unescape(text) if ";" in text else text
    if not text.isascii():
        text = _SUPERSCRIPT.sub(r"^{\g<0>}", text)
        text = _SUBSCRIPT.sub(r"_{\g<0>}", text)
        text = _VULGAR_FRACTION.sub(r" \g<0> ", text)
        text = unicodedata.normalize("NFKC", text).translate(_CHARACTERS)
    if "\\" in text:
        if "\\" not in text.replace("\\\\", ""):  # it was escaped once too often
            text = text.replace("\\\\", "\\")
        text = _without_commands(text)
    if "°" in text:
        text = _DEGREES.sub("°", text)
    if "<" in text or "**" in text:
        text = _TAG.sub(" ", text).replace("**", "^").replace("<=", "≤")
    text = text.replace("$", " ").replace("~", " ").replace(">=", "≥")
    return _BARE_POINT.sub("0.", text)


def _without_commands(text: str) -> str:
    text = _ONE_DIGIT_SCRIPT.sub(r"\g<0> ", _FONT.sub(r" \1 ", text))
    if "\\begin" in text:
        text = _ENVIRONMENT.sub(" ", text)
    for _ in range(_MOST_NESTED):
        if "frac" not in text:
            break
        text, found = _FRACTION.subn(r" \1/\2 ", text)
        if not found:
            break
    if "binom" in text:
        text = _BINOMIAL.sub(r"{\1 choose \2}", text)
    if "pmod" in text:
        text = _MODULUS.sub(r"(mod \1)", text)
    return _COMMAND.sub(lambda found: f" {_COMMANDS.get(found[1], found[1])} ", text)


def squeezed(text: str) -> str:
    """Equal for texts that differ only in white space, full stops and the spelling of formulas.

    Letter case and every bracket count, since they can change what a formula means.
    """
    text = _DIVISION_SIGN.sub(" ⊘ ", text)  # or 6 ÷ \frac12 would be 6 ÷ 1 ÷ 2
    text = _in_symbols(_SPELT_THOUSANDS.sub("", text))
    text = _PLAIN_THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    for _ in range(_MOST_NESTED if "{" in text else 0):
        text, found = _ONE_IN_BRACES.subn(r" \1 ", text)
        if not found or "{" not in text:
            break
    text = _BETWEEN_DIGITS.sub(r"\g<0>·", _FULL_STOP.sub(" ", text))
    return "".join(text.split()).translate(_BRACES)
