"""An answer's text as tokens, nested by its brackets. What only affects the look is dropped."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from winnow.answers.limits import TooLarge, Unreadable
from winnow.answers.parse.notation import normalized
from winnow.answers.parse.units import is_unit_word, split_chinese

_MOST_DEPTH = 40
_MOST_TOKENS = 5_000


class Token(NamedTuple):
    # "letters" are variables side by side; a "word" is prose; a "sign" is anything else.
    kind: Literal["number", "letters", "word", "sign", "group"]
    text: str  # of a group: its two brackets, or its environment's name
    spaced: bool = False
    items: tuple["Token", ...] = ()


Tokens = Sequence[Token]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


TRIGONOMETRIC = _names("sin cos tan cot sec csc")
FUNCTIONS = (
    {f"{a}{name}{h}" for name in TRIGONOMETRIC for a in ("", "a") for h in ("", "h")}
    | _names("ln log lg exp abs floor ceil cbrt")
)  # fmt: skip
GREEK = _names(
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi rho sigma tau phi chi psi"
    " omega ell hbar Gamma Delta Theta Lambda Sigma Phi Psi Omega"
)
_SPELLED_OUT = FUNCTIONS | _names("sqrt pi infty theta alpha beta lambda omega phi")
_SHORT_WORDS = _names(
    "a an am as at be by do he if in is it no of on or pm so to up us we all and any are ago age"
    " ant egg end eye ice odd off old one out own she the two use who why yes try sum go me my"
    " add its"
)
_TEXT = _names("text textbf textit textrm textnormal textsf texttt textup mbox hbox emph mathrm")
_STYLES = _names(
    "mathbf boldsymbol bm mathit mathsf operatorname boxed fbox underline mathtt"
    " mathnormal pmb ensuremath num"
)
_DROPPED = _names(
    "left right big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr middle displaystyle textstyle"
    " limits bf rm it large Large LARGE huge Huge scriptstyle strut square small"
    " hline checkmark therefore blacksquare qed ( ) [ ] !"
)
_SPACES = _names("quad qquad , ; : > enspace thinspace space") | {" ", "\n"}
_SYNONYMS = {
    "frac": "dfrac tfrac cfrac nicefrac sfrac", "binom": "dbinom tbinom", "*": "cdot times ast",
    "/": "div", "<=": "le leq leqslant =<", ">=": "ge geq geqslant", "!=": "ne neq", "<": "lt",
    ">": "gt", "^": "**", "pm": "+/- +-", "°": "circ degree textdegree",
    "|": "mid vert lvert rvert",
    "\\{": "lbrace", "\\}": "rbrace", "[": "lbrack", "]": "rbrack", ":": "colon", "cup": "bigcup",
    "emptyset": "varnothing empty", "setminus": "backslash", "...": "dots ldots cdots",
    "infty": "inf infinity oo Infinity", "phi": "varphi", "epsilon": "varepsilon", "sqrt": "surd",
    "approx": "simeq ~=", "$": "textdollar mathdollar", "€": "euro", "£": "pounds",
    "overline": "bar", "perp": "bot", "=>": "implies Rightarrow Longrightarrow iff Leftrightarrow",
    "csc": "cosec", "or": "lor vee 或 或者", "and": "land wedge 和 且 与 及",
}  # fmt: skip
_ALIASES = {old: new for new, olds in _SYNONYMS.items() for old in olds.split()} | {
    f"{arc}{name}{h}": f"a{name}{h}"
    for name in TRIGONOMETRIC
    for arc, h in (("arc", ""), ("arc", "h"), ("ar", "h"))
}
_ENGLISH_TOO = _names("times degree empty dots pounds euro bar land wedge mid")
_CLOSERS = {
    "(": (")", "]"), "[": (")", "]"), "{": ("}",), "\\{": ("\\}",), "langle": ("rangle",),
    "lfloor": ("rfloor",), "lceil": ("rceil",),
}  # fmt: skip
_ALL_CLOSERS = {closer for closers in _CLOSERS.values() for closer in closers}

_REPEATING = r"\\(?:overline|bar)\s*(?:\{\d+\}|\d)|\(\d+\)|(?:\\dot\s*\{?\d\}?\d*){1,2}"
_TOKEN = re.compile(
    rf"""(?P<space>[\s~]+(?!=)|\s+)
    |(?P<number>\d*\.\d*(?:{_REPEATING})|\d*\.\d+(?:\s*(?:\.\.\.|\\[lc]?dots))
        |(?:\d*\.\d+|\d+)(?:[eE][-+]?\d+)?)
    |\\(?P<edge>begin|end)\s*\{{(?P<environment>[a-zA-Z]+)\*?\}}
        (?:(?<=array\}})\s*\{{[lcr| ]*\}}|(?<=\*\}})\[[lcr]\])?
    |(?P<unseen>\\(?:[hv]?phantom|hspace|tag|colorbox|(?:text)?color)\s*(?:\{{[^{{}}]*\}}|.)
        |\\(?:left|right)\.|\\bbox(?:\[[^\[\]]*\])?)
    |(?P<row>\\\\(?:\[[\d.]+[a-z]{{2}}\])?|\\cr\b)
    |\\(?P<command>[a-zA-Z]+|.)
    |(?P<letters>[a-zA-Z]+)|(?P<chinese>[\u4e00-\u9fff]+)|(?P<foreign>[^\W\d_]+)
    |(?P<sign>\*\*|<=|>=|=>|=<|~=|(?<![\d)])!=|\+/-|(?<![\w)}}])\+-|\.\.\.|.)""",
    re.VERBOSE | re.DOTALL,
)


def tokenize(text: str) -> Tokens:
    return _nest(_scan(normalized(text)))


def _scan(text: str) -> Iterator[Token]:
    braces: list[str] = []  # what each open brace belongs to: "text", "style" or ""
    pending, spaced = "", False
    for match in _TOKEN.finditer(text):
        kind, word = match.lastgroup, match[0]
        if kind == "command":
            word = word if word in ("\\{", "\\}") else word[1:]
            if word in _TEXT or word in _STYLES:
                pending = "text" if word in _TEXT else "style"
                continue
            if word in _DROPPED:
                continue
        if kind in ("space", "unseen") or (kind == "command" and word in _SPACES):
            spaced = True
            continue
        owner, pending = pending, ""
        if word == "{":
            braces.append(owner)
        elif word == "}" and braces:
            owner = braces.pop()
        if word in "{}" and owner == "text":
            continue
        if kind == "letters":
            glued = text[match.start() - 1 : match.start()].isdigit()
            yield from _letters(word, spaced, "text" in braces, glued)
        elif kind == "chinese":
            yield from (Token("word", _ALIASES.get(w, w)) for w in split_chinese(word))
        elif kind == "number" or kind == "foreign":
            yield Token("number" if kind == "number" else "word", word, spaced)
        elif kind == "environment":
            yield Token("sign", f"{match['edge']} {match['environment']}", spaced)
        elif (kind, word) not in (("sign", "$"), ("sign", '"'), ("sign", "`")):
            word = "\\\\" if kind == "row" else _ALIASES.get(word, word)
            yield Token("word" if word in ("and", "or") else "sign", word, spaced)
        spaced = False


def _letters(run: str, spaced: bool, in_text: bool, glued: bool) -> Iterator[Token]:
    name = run if run in _ENGLISH_TOO else _ALIASES.get(run, run)
    if name in _SPELLED_OUT or run == "Pi":
        yield Token("sign", name.lower(), spaced)
    elif in_text and run[1:] and run.isupper() and not (is_word(run.lower()) or is_unit_word(run)):
        yield Token("letters", run, spaced)  # the segment AB, in upright type
    elif in_text:
        yield Token("letters" if run in ("e", "i") and not spaced else "word", run, spaced)
    elif (run[:-1] in _SPELLED_OUT and run[-1] in "xy") or run in ("pir", "pii"):
        yield from (Token("sign", run[:-1], spaced), Token("letters", run[-1]))
    elif run[0] in "xy" and run[1:] in _SPELLED_OUT:
        yield from (Token("letters", run[0], spaced), Token("sign", run[1:]))
    elif glued and len(run) < 4 and run.lower() not in ("am", "pm", "or", "and", "to"):
        yield Token("letters", run)  # 2at is a product
    else:
        yield Token("word" if is_word(run) else "letters", run, spaced)


@lru_cache(maxsize=4096)
def is_word(run: str) -> bool:
    """Whether ASCII letters are English, as "red" is, and not variables, as "xyz" is."""
    lower = run.lower()
    if len(run) == 1 or (
        run.isupper() and len(run) < 4 and lower not in ("or", "and", "yes", "not")
    ):
        return False
    if lower in _SHORT_WORDS or (len(run) > 2 and run.istitle()):
        return True
    if len(run) == 3:
        return lower[1] in "aeiou"
    return len(run) > 3 and not set(lower) <= set("abcdmnpqrxyzw") - {"a" if "y" in lower else ""}


def _nest(tokens: Iterable[Token]) -> Tokens:
    stack: list[tuple[Token, list[Token]]] = []
    items: list[Token] = []
    for count, token in enumerate(tokens):
        if count > _MOST_TOKENS or len(stack) > _MOST_DEPTH:
            raise TooLarge
        text = token.text if token.kind == "sign" else ""
        if text in _CLOSERS or text.startswith("begin "):
            stack.append((token, items))
            items = []
        elif stack and (text in _ALL_CLOSERS or text.startswith("end ")):
            inner, (opener, items) = items, stack.pop()
            items.append(_group(opener, text, inner))
        else:
            items.append(token)
    if stack:
        raise Unreadable
    return items


def _group(opener: Token, closer: str, items: list[Token]) -> Token:
    if opener.text.startswith("begin ") and closer == "end" + opener.text[5:]:
        name = opener.text[6:]
    elif closer in _CLOSERS.get(opener.text, ()):
        name = opener.text + closer
    else:
        raise Unreadable
    if name in ("()", "{}") and len(items) == 1 and items[0].text == name:
        return items[0]._replace(spaced=opener.spaced)
    return Token("group", name, opener.spaced, tuple(items))


def split(tokens: Tokens, separators: Iterable[str]) -> tuple[list[Tokens], list[str]]:
    """The parts between separators outside all brackets, and the separators met."""
    cuts = [i for i, t in enumerate(tokens) if t.text in separators and t.kind != "letters"]
    edges = zip([-1, *cuts], [*cuts, len(tokens)], strict=True)
    return [tokens[a + 1 : b] for a, b in edges], [tokens[i].text for i in cuts]


def spelled(tokens: Tokens, gap: str = " ") -> str:
    """The tokens as text again, the same for answers that differ only in their look."""
    return gap.join(_spelled(token, gap) for token in tokens)


def _spelled(token: Token, gap: str) -> str:
    if token.kind != "group":
        return token.text.lower() if token.kind == "word" and token.text[1:] else token.text
    inner = spelled(token.items, gap)
    if token.text == "{}" and len(token.items) == 1:
        return inner
    if len(token.text) == 2:
        return token.text[0] + inner + token.text[1]
    return f"{token.text}<{inner}>"
