"""A formula as MathML, or nothing where MathML would not show all of it.

The converter's own output is not safe to show, since it passes text and links through. So its
tree is written out here, from a list of allowed tags and attributes.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element
from latex2mathml.symbols_parser import convert_symbol
from markupsafe import Markup, escape

_LONGEST_FORMULA = 4000
_LONGEST_UNBROKEN = 40  # characters of LaTeX
# A macro may expand without end.
_MACRO = re.compile(r"\\(def|(re)?new(command|environment)|DeclareMathOperator)(?![a-zA-Z])")
_REFERENCE = re.compile(r"&#x([0-9A-Fa-f]{1,5});")
_TOKENS = {"mi", "mn", "mo", "mtext"}  # a browser shows no other element's own text
_TAGS = {
    *(*_TOKENS, "mspace", "mrow", "mstyle", "mphantom", "menclose"),
    *("mfrac", "msqrt", "mroot", "msub", "msup", "msubsup", "munder", "mover", "munderover"),
    *("mtable", "mtr", "mtd"),
}
_ATTRIBUTES = {
    *("accent", "columnalign", "displaystyle", "fence", "form", "largeop", "linethickness"),
    *("lspace", "mathvariant", "maxsize", "minsize", "movablelimits", "notation", "rspace"),
    *("scriptlevel", "stretchy", "width"),
}
_VALUE = re.compile(r"[a-z-]+|\d(\.\d+)?(em|ex|pt)?")
_BRACKETS = set("()[]{}|")
_LONG_ARROWS = set("⟵⟶⟷⟸⟹⟺⟼")  # which the converter takes for letters
_BREAK_AFTER = set("=<>≤≥≈≠≡⇒⟹⇔⟺→+,")

# What TeX would drop, and a model means to be read.
_MEANT = re.compile(
    r"""
    \\ (?: operatorname\*?\{[^}]*\} | (?:begin\{array\})\{[^}]*\} | [a-zA-Z]+ | . )
    | (?P<percent> % )
    | (?P<spaced> \d (?=\s+\d) | [^\W\d_]{2,}+ (?=\s+[^\W\d_]) | [^\W\d_] (?=\s+[^\W\d_]{2}) ) \s+
    """,
    re.DOTALL | re.VERBOSE,
)
# Arguments that only say how to lay out the rest, and a sign that \not makes into another.
_LAYOUT = re.compile(
    r"\\begin\{array\}\s*\{[lcr| ]*\}|\\(?:begin|end|color|textcolor|hspace)\s*\{[^}]*\}"
    r"|\\(?:left|right)\s*\.|\\(?:operatorname|tag)\*|(?<=\\not)\s*\\[a-zA-Z]+"
)
_SIGN = re.compile(r"\\[a-zA-Z]+|\\[,;:!>|\\]|[^\W_]|[-+=<>%!?,.;:/*()]")
_SAME_SIGN = str.maketrans("\N{MINUS SIGN}\N{ASTERISK OPERATOR}", "-*")


@lru_cache(maxsize=4096)
def formula(latex: str, block: bool = False, punctuation: str = "") -> Markup | None:
    """The `punctuation` after it is kept on its line."""
    if len(latex) > _LONGEST_FORMULA or _MACRO.search(latex):
        return None
    latex, display = _prepared(latex), "block" if block else "inline"
    try:
        [row] = convert_to_element(latex, display=display)
    except Exception:  # it has no base class for its errors, and raises built-in ones too
        return None
    if _signs(latex) - Counter(_plain("".join(_visible(row)))):
        return None
    _mark_negatives(row)
    pieces = _pieces(row) if len(latex) > _LONGEST_UNBROKEN else [list(row)]
    maths = (f'<math display="{display}">{"".join(map(_written, one))}</math>' for one in pieces)
    return Markup(f'<span class="{display}">{"".join(maths)}{escape(punctuation)}</span>')


def _prepared(latex: str) -> str:
    # The converter knows alignment only as align*.
    latex = re.sub(r"\{(align|aligned|eqnarray\*?|gather\*?|gathered)\}", "{align*}", latex)
    latex = re.sub(r"\\(begin|end)\{equation\*?\}", "", latex)
    latex = re.sub(r"\\\\\[-?[\d.]+(pt|mm|cm|em|ex)\]", r"\\\\", latex)
    return _MEANT.sub(_kept, latex)


def _kept(found: re.Match[str]) -> str:
    if found["percent"]:
        return r"\%"
    return found["spaced"] + "\\ " if found["spaced"] else found[0]


def _signs(latex: str) -> Counter[str]:
    """The letters, digits, punctuation, operators and Greek that the formula must show."""
    signs = _SIGN.findall(_LAYOUT.sub(" ", latex))
    return Counter(_plain("".join(_symbol(one) if one[0] == "\\" else one for one in signs)))


@lru_cache(maxsize=1024)
def _symbol(command: str) -> str:
    code = convert_symbol(command) if command[1].isalpha() and command != r"\sqrt" else None
    number = int(code, 16) if code else 0
    greek, operator = 0x391 <= number <= 0x3C9, 0x2200 <= number <= 0x22FF
    return chr(number) if greek or operator else ""


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_SAME_SIGN)


def _visible(element: Element) -> Iterator[str]:
    if element.tag in _TOKENS:
        yield _text(element)
    for child in () if element.tag == "mphantom" else element:
        yield from _visible(child)


def _mark_negatives(row: Element) -> None:
    """A browser spaces a minus as a subtraction unless it starts its row."""
    for group in row.iter("mrow"):
        for before, sign in pairwise(group):
            if _text(sign) == "\N{MINUS SIGN}" and _text(before) in {"(", "[", *_BREAK_AFTER}:
                sign.set("form", "prefix")


def _pieces(row: Element) -> list[list[Element]]:
    """A browser breaks no line inside a <math>, so a long formula is written as several."""
    pieces: list[list[Element]] = [[]]
    for element in row:
        pieces[-1].append(element)
        if element.tag == "mo" and _text(element) in _BREAK_AFTER and len(pieces[-1]) > 1:
            element.set("form", "infix")  # spaced as if the row went on
            pieces.append([])
    return [piece for piece in pieces if piece]


def _written(element: Element) -> str:
    tag = element.tag if element.tag in _TAGS else "mrow"
    text, attributes = _text(element), dict(element.attrib)
    if tag == "mi" and text in _LONG_ARROWS:
        tag = "mo"
    if tag == "mo" and text in _BRACKETS and not attributes:
        attributes["stretchy"] = "false"  # only \left and \right grow
    if "linebreak" in attributes:  # which browsers ignore, running two lines together
        attributes["width"] = "2em"
    allowed = "".join(
        f' {name}="{value}"'
        for name, value in attributes.items()
        if name in _ATTRIBUTES and _VALUE.fullmatch(value)
    )
    return f"<{tag}{allowed}>{escape(text)}{''.join(map(_written, element))}</{tag}>"


def _text(element: Element) -> str:
    text = _REFERENCE.sub(_character, element.text or "")
    return re.sub(r"\\([\s%&#$_{}])", r"\1", text) if "\\" in text else text


def _character(reference: re.Match[str]) -> str:
    return chr(int(reference[1], 16)).encode(errors="replace").decode()
