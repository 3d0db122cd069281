"""Counts, lists and texts as messages and pages give them."""

from collections.abc import Sequence
from textwrap import shorten

_NAMED = 5
_SHOWN = 60  # characters


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def opening(text: str) -> str:
    return shorten(text[: 4 * _SHOWN], _SHOWN, placeholder="...")


def listed(names: Sequence[str]) -> str:
    """How many there are, and the first few."""
    more = ", ..." if len(names) > _NAMED else ""
    return f"{len(names):,} ({', '.join(names[:_NAMED])}{more})"
