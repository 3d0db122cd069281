"""Whether a solution strays into another language than its problem's. Only scripts tell."""

import re
import unicodedata
from functools import cache

_OF_MATHS = {"LATIN", "GREEK", "MODIFIER", ""}
_SAME_AS = {"IDEOGRAPHIC": "CJK", "KATAKANA": "HIRAGANA", "KATAKANA-HIRAGANA": "HIRAGANA"}
_LETTERLIKE = range(0x2100, 0x2150)  # ℝ, ℓ and ℵ
_CODE = re.compile(r"```.*?```", re.DOTALL)
# Formulas have words too, such as sin and mod, but not four in a row.
_LATIN_PROSE = re.compile(r"(?<![\\A-Za-z])(?:[A-Za-z']{2,}+,? ){3}[A-Za-z]{2,}")


def strays(problem: str, solution: str) -> bool:
    """Latin and Greek letters are maths in any language, so of Latin only sentences count."""
    known = _scripts(problem)
    if "HIRAGANA" in known:  # Japanese
        known.add("CJK")
    if not _scripts(solution) <= known:
        return True
    in_latin = not known or _LATIN_PROSE.search(problem)
    return not in_latin and bool(_LATIN_PROSE.search(_CODE.sub("", solution)))


def _scripts(text: str) -> set[str]:
    return set() if text.isascii() else set(map(_script, set(text))) - _OF_MATHS


@cache
def _script(character: str) -> str:
    if not character.isalpha() or ord(character) in _LETTERLIKE:
        return ""
    plain = unicodedata.normalize("NFKC", character)[0]
    name = unicodedata.name(plain, "").partition(" ")[0] if plain.isalpha() else ""
    return _SAME_AS.get(name, name)
