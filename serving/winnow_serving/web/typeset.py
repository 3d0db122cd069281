"""A model's text as markup: maths as MathML, and everything else escaped."""

import re

from markupsafe import Markup, escape

from winnow_serving.web.formulas import formula

# No span may hold its own opening sign: a sample that loops on one is then read in linear time.
_TOKEN = re.compile(
    r"""
    (?P<code> ```.*?``` | \[asy\] (?:(?!\[asy\]).)*? \[/asy\] )
    | \\ (?P<dollar> \$ )
    | \n{0,2} [ \t]{0,8} (?:
        \$\$ (?P<dollars> .+? ) \$\$
        | \\\[ (?P<brackets> (?: [^\\] | \\[^][] )++ ) \\\]
        | (?P<environment>
            \\begin\{ (?!tabular) (?P<name> [a-zA-Z]+\*? ) \}
            (?: (?!\\begin\{(?P=name)\}) . ){1,4000}? \\end\{ (?P=name) \} )
      ) [ \t]* \n{0,2}
    | \\\( (?P<parentheses> (?: [^\\] | \\[^()] )++ ) \\\)
    # Pandoc's rule keeps "$5 and $6" as money. Spaces at the ends are taken where maths is plain.
    | \$ (?P<inline>
        (?!\s) (?: \\. | [^$\\\n] | \n(?!\n) )++ (?<!\s)
        | (?=[ \\]) (?=[^$\n]*[\\^_=]) [^$\n]++
      ) \$ (?!\d)
    | (?P<box> \\boxed\{ (?: [^{}] | \{ (?: [^{}] | \{[^{}]*+\} )*+ \} )*+ \} )
    | (?<![\w)*]) \*\* (?P<bold> [^\s*] [^\n*]{0,300} ) \*\* (?!\w)
    | \\ (?: emph | textit ) \{ (?P<italic> [^{}]{1,300} ) \}
    | \\ textbf \{ (?P<textbf> [^{}]{1,300} ) \}
    | ^(?! \#[ ][a-z] ) \#{1,3}[ ] (?P<heading> [^\n]+ )
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_INLINE = ("inline", "parentheses", "box")
# Between two dollar signs, as in "$2*3=$<<2*3=6>>6" and "$5 now and 6$ later".
_MONEY = re.compile(r"\d[^\\^_{]*?(?:[-+*/=(~]\Z|\b[a-z]{2,} +\S+ +\S|\b(?:and|or|to)\b)")


def typeset(text: str) -> Markup:
    """Markup to show with `white-space: pre-wrap`. Maths that cannot be read stays as written."""
    pieces, end = [], 0
    for found in _TOKEN.finditer(text):
        after = text[found.end() : found.end() + 1]
        stop = after if found.lastgroup in _INLINE and after in ".,;:?)" else ""
        pieces += [escape(text[end : found.start()]), _piece(found, stop)]
        end = found.end() + len(stop)
    return Markup("").join([*pieces, text[end:]])


def typeset_answer(text: str) -> Markup:
    """A final answer, which is maths with no signs around it, or else words."""
    bare_maths = not re.search(r"\$|\\[(\[]", text) and re.search(r"[\\^_]", text)
    return (formula(text) if bare_maths else None) or typeset(text)


def _piece(found: re.Match[str], punctuation: str) -> Markup | str:
    kind = str(found.lastgroup)
    content = found[kind]
    if kind == "dollar":
        return content
    if kind == "code":
        return Markup("<code>{}</code>").format(content)
    if kind == "italic":
        return Markup("<em>{}</em>").format(typeset(content))
    if kind in ("bold", "textbf", "heading"):
        return Markup("<strong>{}</strong>").format(typeset(content))
    if kind == "inline" and _MONEY.match(content):
        return found[0] + punctuation
    return formula(content, kind not in _INLINE, punctuation) or found[0] + punctuation
