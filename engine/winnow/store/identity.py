"""When two problems ask the same, and have the same reference, however their files were saved.

The hashes are only ever compared within one process.
"""

import unicodedata
from collections.abc import Iterable
from itertools import chain

from winnow.records import Problem


def asked_hash(problem: Problem) -> int:
    """Of all that a model is shown."""
    turns = [(turn.role, turn.content) for turn in problem.history]
    return posed_hash(problem.text, turns, problem.extra.get("reply_prefix"))


def posed_hash(text: str, turns: Iterable[tuple[str, str]], prefix: object) -> int:
    text = unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()
    return text_hash("\x1f".join([text, str(prefix or ""), *chain(*turns)]))


def text_hash(text: str) -> int:
    return hash(text.encode(errors="replace"))  # as half a surrogate pair is stored


def plain_number(reference: str | None) -> bytes:
    """So that a file saved again as a spreadsheet, with 25.0 for 025, is the same file."""
    whole, _, fraction = (reference or "").partition(".")
    padded = whole.isdigit() and not fraction.strip("0")
    return (whole.lstrip("0") + "." if padded else reference or "").encode(errors="replace")
