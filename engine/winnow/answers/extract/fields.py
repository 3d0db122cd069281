"""The `answer` field of a response in JSON, which models seldom write validly."""

import json
import re
from collections import deque
from contextlib import suppress
from typing import Any

from winnow.answers.extract.prose import Mark

_KEY = re.compile(r"""[{,\n]\s*(["'])(?i:(?:final[_ ]?)?answer|答案)\1\s*:\s*""")
_LONGEST = 2_000
_STRING = re.compile(r"""(["'])((?:\\.|[^\\])*?)\1(?=\s*(?:[,}]|\Z))""", re.DOTALL)
_BARE = re.compile(r"[^\n}]+?(?=,?\s*(?:\}|\n)|,\s*[\"'])")
# LaTeX often comes with single backslashes, so \frac and \times are no escapes.
_ESCAPE = re.compile(r"""\\(?:([\\"'/])|u([0-9a-fA-F]{4})|n(?!e\b|eq|ot|u\b|abla|eg\b))""")
_PLACEHOLDER = re.compile(r"null|None|\.*|<[a-z_ ]*>", re.IGNORECASE)
_END_OF_OBJECT = re.compile(r"\}\s*(?:```|\n|\Z)|\}\.? (?=[A-Z])")
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)


def answer_field(text: str) -> Mark | None:
    """The last such field's text, up to the end of its object. It is empty if it is cut short."""
    if not any(hint in text for hint in ('nswer"', "nswer'", 'NSWER"', '答案"')):
        return None
    for key in deque(_KEY.finditer(text), 1):
        value, length = _value(text[key.end() : key.end() + _LONGEST])
        closing = _END_OF_OBJECT.search(text, key.end() + length)
        value = "" if _PLACEHOLDER.fullmatch(value.strip()) else value.strip()
        end = closing.end() if closing else len(text)
        # Only where it opens the object can the words before it be about it.
        first = text.rfind("\n", 0, key.start()) + 1 if key[0][0] == "{" else key.start()
        return Mark(key.start(), end, value, first=first)
    return None


def _value(text: str) -> tuple[str, int]:
    if text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            value, length = _DECODER.raw_decode(text)
            return _flattened(value, outermost=True), length
    if text.startswith(("'", '"')):
        string = _STRING.match(text)
        return (_ESCAPE.sub(_unescaped, string[2]), string.end()) if string else ("", 0)
    bare = _BARE.match(text)
    return (bare[0], bare.end()) if bare else ("", 0)


def _flattened(value: Any, outermost: bool = False) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name} = {_flattened(item)}" for name, item in value.items())
    if isinstance(value, list):
        items = ", ".join(map(_flattened, value))
        return items if outermost else f"({items})"
    return str(value)


def _unescaped(match: re.Match[str]) -> str:
    return match[1] or (chr(int(match[2], 16)) if match[2] else "\n")
