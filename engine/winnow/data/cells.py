"""What a cell's value means, whichever format it came from."""

import ast
import base64
import datetime
import json
import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from itertools import islice
from typing import Any

from winnow.data.row import has_too_many_values

_OPENS_STRUCTURE = re.compile(r"""\[\s*(["'{\[\]\d-]|null|None|[Tt]rue|[Ff]alse)|\{\s*["']""")
_PYTHON_TOKEN = re.compile(r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?|[\w.]+|\S""")
_MOST_PYTHON_TOKENS = 500_000  # Python's parser takes about a kilobyte for each
_NO_VALUE = frozenset({"nan", "NaN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "\\N", "<NA>"})


def is_missing(value: Any) -> bool:
    """Blank, or what a spreadsheet or a database writes for no value."""
    return is_blank(value) or (isinstance(value, str) and value.strip() in _NO_VALUE)


def as_number(value: Any) -> float | None:
    """A score, which is never a list or in the thousands: its comma is a decimal point."""
    text = unicodedata.normalize("NFKC", as_text(value) or "")
    try:
        return float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


def as_count(value: Any) -> int | None:
    """A whole number, perhaps with its thousands set apart."""
    digits = re.sub(r"[,.'\s](?=\d{3}(?!\d))|[.,]0$", "", (as_text(value) or "").strip())
    return int(digits) if digits.isdecimal() and len(digits) < 10 else None


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any) -> str | None:
    """Text as it is, and a number in plain digits: 27.0 is "27". None for anything else."""
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float | Decimal):
        digits = format(Decimal(str(value)), "f")
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return None


def structured(value: Any) -> Any:
    """A list or object that a spreadsheet holds as text, in JSON or as pandas writes it."""
    if not isinstance(value, str) or not _OPENS_STRUCTURE.match(value):
        return value
    if has_too_many_values(value):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        pass
    if next(islice(_PYTHON_TOKEN.finditer(value), _MOST_PYTHON_TOKENS, None), None):
        return value
    try:
        literal = ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value
    # NumPy prints lists without commas, and Python would join their items into one.
    return literal if repr(literal) == value else value


def holds_too_many_values(cells: Iterable[Any]) -> bool:
    """Whether the cells that `structured` would parse are over a row's limit together."""
    texts = [cell for cell in cells if isinstance(cell, str) and _OPENS_STRUCTURE.match(cell)]
    return bool(texts) and has_too_many_values(*texts)


def as_json(value: Any) -> Any:
    """The value as any JSON library can hold it; what JSON has no type for becomes text."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**63 else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
