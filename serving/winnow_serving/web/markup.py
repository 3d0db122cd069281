"""A model's text as markup: LaTeX as MathML, by math-core, and everything else escaped."""

import re
from functools import lru_cache

from markupsafe import Markup, escape
from math_core import LatexError, LatexToMathML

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
# TeX would take only the first sign in 2^101, 4^(3/2), 10^-3 or \sqrt16, and show another number.
_PLAIN_POWER = re.compile(
    r"(?:(?<!\\)[\^_]|\\sqrt(?:\[\w+\])?)\s*(?:\(|-[\w(\\]|\+\d|\d\.?\d|sqrt|log|ln|pi)"
)
# What would hide text, or define a macro, which may expand without end.
_HIDING = re.compile(r"\\(?:[hv]?phantom|mathchoice|[egx]?def|let|(?:new|renew|provide)command)\b")
# A model means a percent sign and the spaces between words to be read, and TeX would drop them.
# The converter would print the room that is asked for after a row, as in \\[2pt].
_REWRITTEN = re.compile(
    r"""
    (?P<percent> \\? % )
    | (?P<row> \\\\ \[ -? [\d.]+ [a-z]{2} \] )
    | (?P<word> \d (?=\s+\d) | [^\W\d_]{2,}+ (?=\s+[^\W\d_]) | [^\W\d_] (?=\s+[^\W\d_]{2}) ) \s+
    | \\ (?: (?:operatorname\*?|begin\{array\}) \{[^}]*\} | [a-zA-Z]+ | . )
    """,
    re.DOTALL | re.VERBOSE,
)
_TAG = re.compile(r"<(/?)\w[^>]*?(/?)>")
_BREAKS_AFTER = re.compile(r"(?:[=≤≥≈≠≡⇒⟹⇔⟺→+,]|&[lg]t;)\Z")
_LONGEST_FORMULA, _LONGEST_UNBROKEN = 4000, 40  # characters of LaTeX
_SYNONYMS = {"dotsb": r"\cdots", "dotsm": r"\cdots", "dotsc": r"\ldots", "mbox": r"\text{#1}"}
_CONVERTER = LatexToMathML(macros=_SYNONYMS, allow_unreliable_rendering=True, id_prefix="formula-")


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
    """A final answer, which may be LaTeX with no signs around it. A worked solution is not."""
    outside_commands = re.sub(r"\\[a-zA-Z]+(\{[^{}]*\})?", "\0", text)
    is_prose = re.search(r"(?<!\\)\$|\\[(\[]|\n|[^\W\d_]{3} +[^\W\d_]{2}", outside_commands.strip())
    is_latex = not is_prose and re.search(r"\\|[\^_]\{", text)
    return (formula(text) if is_latex else None) or typeset(text)


@lru_cache(maxsize=4096)
def formula(latex: str, block: bool = False, punctuation: str = "") -> Markup | None:
    """None for what must be shown as written. The `punctuation` after it is kept on its line."""
    if len(latex) > _LONGEST_FORMULA or _PLAIN_POWER.search(latex) or _HIDING.search(latex):
        return None
    try:
        meant = _REWRITTEN.sub(_rewritten, latex)
        math = _CONVERTER.convert_with_local_state(meant, displaystyle=block)
    except (LatexError, UnicodeError):
        return None
    math = _in_pieces(math) if len(latex) > _LONGEST_UNBROKEN else math
    kind = "block" if block else "inline"
    return Markup(f'<span class="{kind}">{math}{escape(punctuation)}</span>')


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


def _rewritten(found: re.Match[str]) -> str:
    written = {"percent": r"{\%}", "row": r"\\", "word": f"{found['word']}\\ "}
    return written.get(found.lastgroup or "", found[0])


def _in_pieces(math: str) -> str:
    """A browser breaks no line inside a <math>, so a long formula is written as several."""
    opening, pieces, start, depth = math[: math.index(">") + 1], [], 0, 0
    for tag in _TAG.finditer(math):
        depth += -1 if tag[1] else 0 if tag[2] else 1
        if depth == 1 and tag[0] == "</mo>" and _BREAKS_AFTER.search(math, start, tag.start()):
            pieces.append(math[start : tag.end()] + "<mrow></mrow>")  # spaced as if the row went on
            start = tag.end()
    return f"</math>{opening}".join([*pieces, math[start:]])
