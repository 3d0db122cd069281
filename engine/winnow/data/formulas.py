"""CSV cells that a spreadsheet would run, and the apostrophe that keeps them text."""

import re

_OPENERS = frozenset("=@+-＝＠＋－")
_LONGEST_ANSWER = 200
_NUMBER = re.compile(r"[-+][\d.,]+(?:[eE][-+]?\d+|/\d+)?\s?%?")
# After a minus sign: what makes a formula of text that could be an answer, such as -2x + 1.
_ACTIVE = re.compile(
    r"""\A-[\s-] | \A[-+*/^()\d.%\s]+\Z  # a list's bullet; plain arithmetic
    | [!"'&=@|\t\r\n]                    # another sheet, file or program; text
    | (?<![\\A-Za-z])[A-Za-z][A-Za-z_.]*(?:\s*\(|\$?\d)  # a function or a cell, unlike \sqrt2
    """,
    re.VERBOSE,
)


def guarded(cell: str) -> str:
    return f"'{cell}" if _would_run(cell.lstrip("'")) else cell


def unguarded(cell: str) -> str:
    """Undoes `guarded`."""
    return cell[1:] if cell[:1] == "'" and _would_run(cell.lstrip("'")) else cell


def _would_run(cell: str) -> bool:
    text = cell.strip()
    if text[:1] not in _OPENERS or len(text) == 1 or _NUMBER.fullmatch(text):
        return False
    return text[0] != "-" or len(text) > _LONGEST_ANSWER or bool(_ACTIVE.search(text))
