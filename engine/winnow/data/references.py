"""A cell as a reference: text, a number, a list, or an object of named parts."""

import re
from typing import Any

from winnow.answers import all_of, any_of, verify
from winnow.config.data import DataConfig
from winnow.data import columns
from winnow.data.cells import is_missing, structured
from winnow.data.columns import Column, cell, find, label, text_of
from winnow.data.row import BadRow, Row

_COMMA_NUMBER = re.compile(r"[-+−]?(\d+,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d+)?)\s?%?")
# A list or an object that was saved as text. [1, 2] stays text, as it may be an interval.
_SAVED_STRUCTURE = re.compile(r"""[\[{]\s*["'\]]""")
_WHOLE_ANSWER = (*columns.REFERENCE, "value", "text")  # keys that hold it all, and not a part
_MOST_ITEMS = 1000
_MOST_SPELLINGS = 8  # of one answer; a longer list is taken for parts without comparing them


def read_reference(row: Row, column: Column | None, config: DataConfig) -> str | None:
    """The cell as text, before any marked answer is taken from it."""
    return _reference(row, column, reference_cell(row, column), config)


def reference_cell(row: Row, column: Column | None) -> Any:
    value = cell(row, column)
    return structured(value) if isinstance(value, str) and _SAVED_STRUCTURE.match(value) else value


def _reference(row: Row, column: Column | None, value: Any, config: DataConfig) -> str | None:
    if isinstance(value, list | dict):
        if len(value) > _MOST_ITEMS:
            raise row.error(f"{label(column)} may list {_MOST_ITEMS:,} items at most")
        read = _of_list if isinstance(value, list) else _of_object
        return read(row, column, value, config)
    text = (text_of(row, column, value) or "").strip()
    if isinstance(value, str) and _COMMA_NUMBER.fullmatch(text):
        if config.decimal_comma:
            return text.replace(".", "").replace(",", ".")
        if config.decimal_comma is None and (doubt := comma_doubt(row, text)):
            raise doubt
    return None if is_missing(text) else text


def _of_list(row: Row, column: Column | None, items: Any, config: DataConfig) -> str | None:
    if len(items) == 1:
        return _reference(row, column, items[0], config)
    # The items of a list inside a list are parts, whatever the outer ones are.
    texts = [text for item in items if (text := _part(row, column, item, config))]
    if len(texts) < 2:
        return texts[0] if texts else None
    # Several worked solutions of one problem are never parts of its answer.
    worked = bool(column and columns.folded(column[-1]) == "solution")
    meaning = config.reference_list or ("alternatives" if worked or _respell(items) else "parts")
    return any_of(texts) if meaning == "alternatives" else all_of(texts)


def _of_object(row: Row, column: Column | None, parts: Any, config: DataConfig) -> str | None:
    inner = Row(parts, row.where)
    if whole := find(inner, _WHOLE_ANSWER):
        return _reference(row, column, cell(inner, whole), config)
    texts = {key: text for key, part in parts.items() if (text := _part(row, column, part, config))}
    return all_of(texts) if texts else None


def _part(row: Row, column: Column | None, value: Any, config: DataConfig) -> str | None:
    if not isinstance(value, list) or len(value) < 2:
        return _reference(row, column, value, config)
    return "(" + ", ".join(_part(row, column, item, config) or "" for item in value) + ")"


def _respell(items: list[Any]) -> bool:
    """Whether the items are one answer in different spellings. Equal parts are spelt the same."""
    if len(items) > _MOST_SPELLINGS or not all(isinstance(item, str) for item in items):
        return False
    if len(set(items)) == 1:
        return False
    first, *others = ("".join(item.split()) for item in items)
    return all(
        bare == first or verify(items[0], f"\\boxed{{{item}}}", percent="fraction").correct
        for bare, item in zip(others, items[1:], strict=True)
    )


def comma_doubt(row: Row, reference: str) -> BadRow | None:
    """Spreadsheets split cells by semicolons in the countries where 0,5 is a half."""
    if row.separator != ";" or "," not in reference or not _COMMA_NUMBER.fullmatch(reference):
        return None
    return row.error(
        f"in a file with semicolons, the comma in {reference!r} may be a decimal point. "
        "Say which with --decimal-comma or --no-decimal-comma"
    )
