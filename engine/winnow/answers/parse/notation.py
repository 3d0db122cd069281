"""Notations that the tokenizer would misread, rewritten as the LaTeX that they stand for."""

import html
import re

from winnow.answers.parse.spelling import respell

# In a string that was not raw, the \f of \frac became a form feed, and so on.
_EATEN = re.compile(
    r"\f(?=rac|orall)|\t(?=imes|ext|heta|an|frac|riangle|au\b|o\b)|\r(?=ight|ho\b|angle|floor|ceil)"
    r"|\x08(?=[a-z])|\a(?=[a-z])|\v(?=[a-z])|\n(?=eq\b|otin\b)"
)
_ESCAPES = dict(zip("\f\t\r\b\a\v\n", "ftrbavn", strict=True))
_PLAIN = re.compile(  # the usual answers, which need no rewriting
    r"(?a)(?:[\d{}()+/^yzi-]|x(?! ?10)|,? (?!\d{3})|\\(?:d?frac|sqrt|pi|left(?=\()|right(?=\))))*+"
    r"|-?\d+\.\d+"
)
_ENTITY = re.compile(r"&(?:[a-zA-Z]{2,8}|#x?\w{2,5});")
_CODE_POINT = re.compile(r"\\u([0-9a-cA-C][0-9a-fA-F]{3})")
_SURE_THOUSANDS = re.compile(
    r"(?<=\d)(?:\{,\}|,\\!|\\[,;]|\\thinspace|\\text\{,\}|'|, (?=0))\s*(?=\d{3}(?![\d']))"
)
_THOUSANDS = re.compile(
    r"(?<![\d.^_])(?<!\d,)(?<!frac )[1-9]\d{0,2}(?:(?:,\d{3})+|(?:\\? \d{3})+)(?!,?\d|/\d)"
)
_UPRIGHT = r"\\(?:text|textrm|mathrm|mbox|rm) ?"
_TH = "(?:st|nd|rd|th)"
_VECTOR = r"\\(?:vec|overrightarrow|hat|mathbf|boldsymbol|bm)(?![a-z]) ?\{? ?\\?[a-zA-Z]"
_REWRITES = [
    (re.compile(pattern), plain)
    for pattern, plain in {
        r"(?:\{ ?\})?\^\s*(?:\{\s*(?:\\circ|°|o|\\text\{o\})\s*\}|\\circ|°|o\b)": "°",
        rf"(?<=\d)(?:\^?\{{ ?(?:{_UPRIGHT})?(?:\{{ ?{_TH} ?\}}|{_TH}) ?\}}"
        rf"|\^?{_UPRIGHT}\{{-?{_TH}\}}|[-^]?{_TH}\b)": "",
        r"\\not ?=": r"\\ne ",
        r"^rac(?=\{)": r"\\frac",  # its form feed was stripped as white space
        r"<sup>([^<>]*)</sup>": r"^{\1}",
        r"<sub>([^<>]*)</sub>": r"_{\1}",
        r"</?(?:em|strong|span|br ?/?)>|<([bipu])>([^<>]*)</\1>": r" \2 ",
        r"^\*\*([^*]+)\*\*$": r"\1",
        r"^([A-E])\.(?=\d)": r"\1. ",  # an option and its content, not A times .5
        r"^<([^<>,]+,[^<>]+)>$": r"\\langle \1 \\rangle",
        r"^\]([^\[\],]+,[^\[\],]+[\[\]])$": r"(\1",
        r"^([(\[][^\[\],]+,[^\[\],]+)\[$": r"\1)",
        r"^([1-9]\d?),(\d\d),(0\d\d)$": r"\1\2\3",  # lakhs
        r"(?<=\d)\\(?:text|mathrm)\{[eE]\}(?=\d)|(?<=\d)\\(?:text|mathrm)\{E\}(?=[-+]\d)": "e",
        r"\\SI\{([^{}]*)\}": r"\1 \\text",
        r"\\in\s*\{([^{}]*,[^{}]*)\}$": r"\\in \\{\1\\}",
        r'(?<=\d)"(?= ?[*+])': "'",  # "2" * 3 is code, and its quotes are not for show
        r"^\{( ?[a-z] ?(?:[:|]|\\mid)[^{}]*)\}$": r"\\{\1\\}",
        r"^(\(.*,.*\)) ?\^ ?\{?(?:T|\\top)\}?$": r"\1",  # a column, written as a row
        # A value, and the same again in brackets: 1/3 (≈ 0.33).
        r"(?<=[\d}i])(?: |\\[ ,;]|\\quad){1,4}(?:\\left)?\((?:or|=|\\approx)? *"
        r"(\d*\.\d+|[\d.]+ ?\\?%)(?:\\right)?\)$": r" \\approx \1",
        r"(?<=\d) ?[xX] ?(?=10 ?\^)": r" \\times ",
        r"\\imath\b": " i",
        r"\\textcircled ?\{ ?(\d\d?) ?\}": r"(\1)",
        r"\\(?=/)": "",  # JSON's escaped slash
        r"\b(?:np|numpy|math|sympy|sp)\.log\b(?!\([^()]*,)": "ln",
        r"\b(?:np|numpy|math|sympy|sp)\.(?=[a-z])": "",
        r"(?<=\d)\.(?= ?[/*)]|[-+][\d(]|e[-+]?\d)": "",  # 5./4
        r"^(\(?-?[\d.]+[-+][\d.]+)j(?=\)?$)": r"\1i",  # Python's 1+2j
        r"\\prime ?": "'",
        r"\^ ?(?:\{ ?('+)\}|('+))": r"\1\2",
        # A cross product does not commute, so it must not be read as multiplication.
        rf"\\times(?=[ (]*(?:\\left\()?{_VECTOR})": r"\\cross ",
        r"\\(?:mathbf|boldsymbol|bm|mathit) ?\{ ?([a-zA-Z]) ?\}(?= ?[_'(])": r" \1",
        r"\\mathrm ?\{[ ~]*([a-zA-Z]) ?\}(?= ?[_'(])": r" \1",
        r"\\left ?\\\{\s*\\begin\{(array|aligned|matrix)\}(?:\{[lcr ]*\})?((?s:.{0,2000}?))"
        r"\\end\{\1\}\s*\\right ?\.": r"\\begin{cases}\2\\end{cases}",
    }.items()
]
# Where one statement ends and the next starts with no comma: "p = 4  q = 11".
_NEXT_NAME = r"\\?[a-zA-Z]{1,7}(?:_\{?\w{1,3}\}?)?'?(?:\([^()]{1,9}\))? ?="
_SYMBOL = r"(?:[a-zA-Z]|[A-Z]{2,3}|\\(?!pi)[a-z]+)"
_NEXT_STATEMENT = re.compile(
    rf"(?:(?<=[\d)}}]) +(?={_SYMBOL}(?:_\{{?\d\}}?)? ?=)|\s*\\q?quad\s*(?={_NEXT_NAME})"
    r"|(?<=[^\s=+*/-])(?: *\n\s*|\$ +\$|\\\) +\\\()(?=[^=\n]*\w[^=\n]*=))"
)


def normalized(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    if not text.isprintable():
        text = _EATEN.sub(lambda match: "\\" + _ESCAPES[match[0]], text)
    text = _CODE_POINT.sub(lambda match: chr(int(match[1], 16)), text)
    text = respell(_ENTITY.sub(lambda match: html.unescape(match[0]), text))
    if "\\\\" in text and "begin" not in text:  # escaped once too often
        text = re.sub(r"\\\\(?=[a-z]{2})", r"\\", text)
    for pattern, plain in _REWRITES:
        text = pattern.sub(plain, text)
    if text.count("=") > 1:
        first, _, rest = text.partition("=")
        text = f"{first}={_NEXT_STATEMENT.sub(_separator, rest) if len(rest) < 2000 else rest}"
    if text.count("$") == 1:  # a price, for it closes nothing
        text = re.sub(r"(?<!\\)\$(?= ?\d)", r"\\$", text)
    text = _SURE_THOUSANDS.sub("", text).replace("{,}", ".")
    return _THOUSANDS.sub(_join_thousands, text)


def _separator(match: re.Match[str]) -> str:
    """A comma, unless what came before cannot end a statement: y = \\sin x = 1."""
    unfinished = re.search(r"\\(?:begin\{\w+\*?\}|[a-z]+)$", match.string[: match.start()])
    return match[0] if unfinished and unfinished[0] != "\\pi" else f", {match[0]}"


def _join_thousands(match: re.Match[str]) -> str:
    """Inside brackets, (1,200) is a pair, unless a zero or a spaced comma says otherwise."""
    before = match.string[: match.start()]
    inside = sum(map(before.count, ("(", "[", "\\{"))) > sum(map(before.count, (")", "]", "\\}")))
    if inside and ",0" not in match[0] and ", " not in match.string:
        return match[0]
    return re.sub(r"\D", "", match[0])
