"""A model's text as markup: maths as MathML, and everything else escaped.

The converter's own output is not safe to show, since it passes text and links through. So its
tree is written out here, from a list of allowed tags and attributes.
"""

import re
from functools import lru_cache
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element
from markupsafe import Markup, escape

_LONGEST_FORMULA = 4000
# No span may hold its own opening sign: a sample that loops on one is then read in linear time.
_TOKEN = re.compile(
    r"""
    (?P<code> ```.*?``` | \[asy\] (?:(?!\[asy\]).)*? \[/asy\] )
    | \\ (?P<dollar> \$ )
    | \n? [ \t]{0,8} (?:
        \$\$ (?P<dollars> .+? ) \$\$
        | \\\[ (?P<brackets> (?: [^\\] | \\[^][] )++ ) \\\]
        | (?P<environment>
            \\begin\{ (?!tabular) (?P<name> [a-zA-Z]+\*? ) \}
            (?: (?!\\begin\{(?P=name)\}) . ){1,4000}? \\end\{ (?P=name) \} )
      ) [ \t]* \n?
    | \\\( (?P<parentheses> (?: [^\\] | \\[^()] )++ ) \\\)
    # Pandoc's rule keeps "$5 and $6" as money. Spaces at the ends are taken where maths is plain.
    | \$ (?P<inline>
        (?!\s) (?: \\. | [^$\\\n] | \n(?!\n) )++ (?<!\s)
        | (?=[ \\]) (?=[^$\n]*[\\^_=]) [^$\n]++
      ) \$ (?!\d)
    | (?P<box> \\boxed\{ (?: [^{}] | \{ (?: [^{}] | \{[^{}]*+\} )*+ \} )*+ \} )
    | (?<![\w)*]) \*\* (?P<bold> [^\s*] [^\n*]{0,300} ) \*\* (?!\w)
    | ^\#{1,3}[ ] (?P<heading> [^\n]+ )
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
# A macro may expand without end.
_MACRO = re.compile(r"\\(def|(re)?new(command|environment)|DeclareMathOperator)(?![a-zA-Z])")
_REFERENCE = re.compile(r"&#x([0-9A-Fa-f]{1,5});")
_TAGS = {
    *("mi", "mn", "mo", "mtext", "mspace", "mrow", "mstyle", "mphantom", "menclose"),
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


def typeset(text: str) -> Markup:
    """Markup to show with `white-space: pre-wrap`. Maths that cannot be read stays as written."""
    pieces, end = [], 0
    for found in _TOKEN.finditer(text):
        pieces += [escape(text[end : found.start()]), _piece(found)]
        end = found.end()
    return Markup("").join([*pieces, text[end:]])


def typeset_answer(text: str) -> Markup:
    """A final answer, which is maths with no signs around it, or else words."""
    bare_maths = not re.search(r"\$|\\[(\[]", text) and re.search(r"[\\^_]", text)
    return (_formula(text) if bare_maths else None) or typeset(text)


def _piece(found: re.Match[str]) -> Markup | str:
    kind = str(found.lastgroup)
    content = found[kind]
    if kind == "dollar":
        return content
    if kind == "code":
        return Markup("<code>{}</code>").format(content)
    if kind in ("bold", "heading"):
        return Markup("<strong>{}</strong>").format(typeset(content.lstrip("# ")))
    return _formula(content, block=kind in ("dollars", "brackets", "environment")) or found[0]


@lru_cache(maxsize=4096)
def _formula(latex: str, block: bool = False) -> Markup | None:
    if len(latex) > _LONGEST_FORMULA or _MACRO.search(latex):
        return None
    # The converter knows alignment only as align*.
    latex = re.sub(r"\{(align|aligned|eqnarray\*?|gather\*?|gathered)\}", "{align*}", latex)
    latex = re.sub(r"\\(begin|end)\{equation\*?\}", "", latex)
    display = "block" if block else "inline"
    try:
        body = "".join(map(_written, convert_to_element(latex, display=display)))
    except Exception:  # it has no base class for its errors, and raises built-in ones too
        return None
    return Markup(f'<span class="{display}"><math display="{display}">{body}</math></span>')


def _written(element: Element) -> str:
    tag = element.tag if element.tag in _TAGS else "mrow"
    text = _REFERENCE.sub(_character, element.text or "")
    attributes = dict(element.attrib)
    if tag == "mo" and text in _BRACKETS and not attributes:
        attributes["stretchy"] = "false"  # only \left and \right grow
    allowed = "".join(
        f' {name}="{value}"'
        for name, value in attributes.items()
        if name in _ATTRIBUTES and _VALUE.fullmatch(value)
    )
    return f"<{tag}{allowed}>{escape(text)}{''.join(map(_written, element))}</{tag}>"


def _character(reference: re.Match[str]) -> str:
    return chr(int(reference[1], 16)).encode(errors="replace").decode()
