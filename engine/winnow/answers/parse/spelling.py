"""Unicode and full-width maths, respelled as the LaTeX that the tokenizer reads."""

import re
import unicodedata

_SUPERSCRIPTS = re.compile("[⁰¹²³⁴-⁹⁺⁻⁽⁾ⁿⁱˣ]+")
_SUBSCRIPTS = re.compile("[₀-₉ₙ]+")
_VULGAR = re.compile("[¼-¾⅐-⅞]|[⁰¹²³⁴-⁹]{1,20}[⁄/][₀-₉]+")
_OVERLINED = re.compile(r"(?:\d[\u0304\u0305])+")
_GREEK = re.compile("[Α-Ωα-ω]")
# Before NFKC, which would turn these into plain letters.
_EARLY = str.maketrans({"º": "°", "˚": "°", "ℝ": r"\mathbb{R}", "ℤ": r"\mathbb{Z}", "，": ", "})
_EARLY |= {ord(first) + n: f"({n + 1})" for first in "①❶➀" for n in range(10)}
_COMMANDS = {
    "times": "×✕✖⨯", "cdot": "·⋅∙•∗", "div": "÷", "pm": "±", "mp": "∓", "le": "≤⩽≦", "ge": "≥⩾≧",
    "ne": "≠", "approx": "≈≃", "infty": "∞", "cup": "∪", "cap": "∩", "in": "∈", "sqrt": "√",
    "sqrt[3]": "∛", "sqrt[4]": "∜", "emptyset": "∅Ø", "langle": "⟨〈", "rangle": "⟩〉",
    "lfloor": "⌊", "rfloor": "⌋", "lceil": "⌈", "rceil": "⌉", "angle": "∠", "triangle": "△",
    "setminus": "∖", "equiv": "≡", "implies": "⇒⟹", "therefore": "∴", "forall": "∀",
    "parallel": "∥", "perp": "⊥", "hbar": "ħ", "int": "∫", "sum": "∑", "prod": "∏",
}  # fmt: skip
_LATE = str.maketrans(
    {char: f"\\{name} " for name, chars in _COMMANDS.items() for char in chars}
    | dict.fromkeys("−–—‐‒﹣", "-")
    | dict.fromkeys("\u200b\u200c\u200d\u2060\u2061\u2062\ufeff", "")
    | dict.fromkeys("“”「」", '"')
    | {"⁄": "/", "∕": "/", "∶": ":", "。": ".", "、": ", ", "∣": "|", "’": "'", "′": "'"}
    | {"【": "[", "】": "]", "∘": "°"}
)
_WIDE_THOUSANDS = re.compile(r"(?<=[０-９])，(?=[０-９]{3}(?![０-９]))")


def respell(text: str) -> str:
    if text.isascii():
        return text
    text = text.replace("³√", "∛") if text.startswith("³√") else text
    text = re.sub(r"(?<=\d)又", " ", text)
    text = _VULGAR.sub(lambda m: "\\frac{" + _plain(m[0]).replace("/", "}{") + "}", text)
    text = _SUPERSCRIPTS.sub(lambda m: "^{" + _plain(m[0]) + "}", text)
    text = _SUBSCRIPTS.sub(lambda m: "_{" + _plain(m[0]) + "}", text)
    text = _OVERLINED.sub(lambda m: "\\overline{" + m[0][::2] + "}", text)
    return _GREEK.sub(_greek_command, _plain(_WIDE_THOUSANDS.sub(",", text).translate(_EARLY)))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_LATE)


def _greek_command(match: re.Match[str]) -> str:
    name = unicodedata.name(match[0], "?").split()[-1].replace("LAMDA", "LAMBDA")
    return f"\\{name.lower() if match[0].islower() else name.title()} "
