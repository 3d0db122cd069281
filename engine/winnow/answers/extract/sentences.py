"""Cuts prose into sentences, and each into words and stretches of maths."""

import re
from typing import Literal, NamedTuple

from winnow.answers.parse.tokens import FUNCTIONS, is_word

Kind = Literal["maths", "word", "aside", "mark"]  # an aside is prose in brackets


class Piece(NamedTuple):
    kind: Kind
    start: int
    end: int
    text: str
    bold: bool = False


class Sentence(NamedTuple):
    pieces: list[Piece]
    ending: str  # its closing punctuation, a newline, or "" where the text runs out


def _nested(opener: str, closer: str, other: str) -> str:
    pattern = f"{opener}{other}*+{closer}"
    for _ in range(4):
        pattern = f"{opener}(?:{other}|{pattern})*+{closer}"
    return pattern


_BRACES = _nested(r"\{", r"\}", "[^{}]")
_BRACKETS = _nested(r"[(\[（]", r"[)\]）]", r"[^()\[\]（）\n]")
_HAN = "\u4e00-\u9fff"
_HAN_ASIDE = rf"[(（][^()（）\n{_HAN}]{{0,20}}[{_HAN}][^()（）\n]{{0,40}}[)）]"
# A dollar sign opens maths unless it starts a price: $5 for one and $6.
_PRICE = r"\d[\d,.]*+(?:\ [a-z]{2,}\b(?<!\ pi)|[,.;]\ [A-Za-z]{2})"
_PIECE = re.compile(
    rf"""(?P<set>\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)
        |\\begin\{{(?P<name>\w+\*?)\}}.+?\\end\{{(?P=name)\}}
        |(?<!\\)\$(?!{_PRICE})(?:\\.|[^$\n\\])++\$(?!\d))
    |(?P<bold>\*\*\*?|__)|(?P<aside>{_HAN_ASIDE})
    |(?P<word>[{_HAN}]+|(?:[apAP]\.[mM]|sq|approx|i\.e|e\.g|Mrs?|Ms|Dr|Rs)\.(?!\s*\Z))
    |(?P<end>(?:[.!?](?![.\w=])|\.(?=[A-Z][a-z])|[。！？．](?!\d))|\n)
    |(?P<mark>[*_](?=[.,]|\Z)|[,;，；：、"“”`\#]|(?<!\ ):|:(?!\ \d)|\*(?=[A-Za-z]{{3}})
        |-(?=\ (?:an?\ )?[a-z]{{3,}}\ )(?<=\d\ -)  # a dash, not a minus
        |^[ ]*(?:[-*•>]|\#+|\d+[.)])(?=\ +\S))  # a bullet or a heading
    |(?P<chunk>(?:[A-Za-z0-9]++|(?!{_HAN_ASIDE})(?:{_BRACES}|{_BRACKETS}|\\[^a-zA-Z\n]
        |\.\.\.+|[.．](?=\d)|\.(?=[a-z])|(?<=[AP])\.(?=M\b)
        |(?<=\b[A-E])\.(?=\ [-\d$\\])  # an option and its content
        |(?<=[\w)])\*\*(?=[\d(]|-\d)|\*(?![*.,])|_(?![_.,\s]|\Z)  # operators, not Markdown
        |!(?=[.,)/*=]|\ [=*/+-])|(?:(?<=\))|(?<=\b[nkx]))(?<![a-z]{{2}}\))!!?(?!\w)  # factorials
        |[,:](?=[\d\\-])|(?<=[０-９])，(?=[０-９]{{3}})
        |(?<=\d)：(?=\d)|(?<=\ ):|(?<=\b[a-z]):(?=[a-z]\b)  # ratios
        |[^\s{_HAN}.．,;:!?，；：。！？、*_"“”`\#]))++)
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_PROSE = re.compile(rf"(?<![\\a-zA-Z{{])[a-zA-Z]{{2,}}(?![a-zA-Z(])|[{_HAN}]")
_WORD = re.compile(r"[A-Za-z]+(?:['’/-][A-Za-z]+)*(?:\.[a-zM])?")
_OPERATOR_AHEAD = re.compile(r" ?[-+*/=<>^≤≥≈]")
_MATHS_WORDS = {*FUNCTIONS, "arcsin", "arccos", "arctan", "pi", "sqrt", "infinity", "inf", "theta"}
_KINDS: dict[str, Kind] = {"set": "maths", "word": "word", "aside": "aside"}
_NOT_AN_ASIDE = re.compile(r"x|^\([A-E]\)$")
_STOP_INSIDE = re.compile(r"(?<!\.)\. ?(?:\$\$?|\\[)\]])$")  # $x = 3.$ Then
_CAPITAL = re.compile(r"\s*[A-Z][a-z]")
_TEXT_COMMAND = re.compile(r"\\[a-z]+\{[^{}]*\}")


def sentences(text: str) -> list[Sentence]:
    found: list[Sentence] = []
    pieces: list[Piece] = []
    bold = False
    for match in _PIECE.finditer(text):
        group, word = match.lastgroup, match[0]
        if group == "bold":
            bold = not bold
        elif group == "end":
            # A line that ends in "is" or a colon runs on into the display below it.
            if word == "\n" and pieces and pieces[-1].text in (":", "：", "is", "are", "is:"):
                continue
            if pieces:
                found.append(Sentence(pieces, word))
            pieces, bold = [], bold and word != "\n"
        else:
            last = pieces[-1] if pieces else None
            kind = _kind(match, last)
            if last and kind == last.kind == "maths" and not text[last.end : match.start()].strip():
                pieces[-1] = last._replace(end=match.end(), text=text[last.start : match.end()])
            else:
                pieces.append(Piece(kind, match.start(), match.end(), word, bold))
            if group == "set" and _STOP_INSIDE.search(word) and _CAPITAL.match(text, match.end()):
                found.append(Sentence(pieces, "."))
                pieces = []
    return [*found, Sentence(pieces, "")] if pieces else found


def _kind(match: re.Match[str], last: Piece | None) -> Kind:
    group, word = match.lastgroup, match[0]
    if group != "chunk":
        return _KINDS.get(str(group), "mark")
    if word[1:] and word.isascii() and word.isalpha():  # most pieces
        return "word" if is_word(word) and word.removesuffix("x") not in _MATHS_WORDS else "maths"
    after_maths = last is not None and last.kind == "maths"
    if word[0] in "([（" and word[-1] in ")]）":
        prose = _PROSE.findall(_TEXT_COMMAND.sub("", word))
        if any(not w.isascii() or (is_word(w) and w not in _MATHS_WORDS) for w in prose):
            return "aside"
        # 12 (3 × 4): a bracket set off from a finished number explains it.
        number = last.text if last and after_maths and last.end < match.start() else ""
        if re.search(r"[\d%$]$|^[A-E]$", number) and not _NOT_AN_ASIDE.search(word):
            return "aside"
    if (
        word in ("—", "–", "--", "✓", "✅", "✔", "∎", "■")
        or not word.isprintable()
        or word[0] > "\U0001f000"
    ):
        return "maths" if word == "–" and after_maths else "mark"
    if not _WORD.fullmatch(word) or word.removesuffix("x") in _MATHS_WORDS:
        return "maths"
    if word in ("a", "A", "I"):
        in_formula = _OPERATOR_AHEAD.match(match.string, match.end()) or (
            last is not None and after_maths and last.text[-1] in "+-*/=<>"
        )
        article = re.match(
            r" (?!and\b|or\b|is\b|because\b|since\b)[a-z\d]", match.string[match.end() :][:12]
        )
        return "word" if not in_formula and (article or word == "I") else "maths"
    longest = max(re.split(r"['’/.-]", word), key=len)
    return "word" if is_word(longest) or "'" in word or "’" in word or "." in word else "maths"
