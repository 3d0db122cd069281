"""A cell as a reference: text, a number, a list, or an object of named parts."""

import re
import unicodedata
from typing import Any

from winnow.answers import all_of, any_of, verify
from winnow.answers.parse.units import SCALES
from winnow.answers.references import alternatives
from winnow.config.data import DataConfig
from winnow.data import columns
from winnow.data.cells import as_text, is_missing, structured
from winnow.data.columns import Column, cell, find, label, text_of
from winnow.data.layout import ProblemColumns
from winnow.data.row import Row

_COMMA_NUMBER = re.compile(r"[-+−]?(\d+,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d+)?)\s?%?")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}\s?%?")
_ASKS_FOR_COMMAS = re.compile(r"separated by (a )?comma|comma[- ]separated", re.I)
_ASKS_FOR_SEVERAL = re.compile(r"\b(all|list|roots|solutions|values|zeros)\b|所有", re.I)
# A list or an object that was saved as text. [1, 2] stays text, as it may be an interval.
_SAVED_STRUCTURE = re.compile(r"""[\[{]\s*["'\]]""")
_WHOLE_ANSWER = (*columns.REFERENCE, "value", "text")  # keys that hold it all, and not a part
_MOST_ITEMS = 1000
_MOST_SPELLINGS = 8  # of one answer; a longer list is taken for parts without comparing them

_NUMBER = re.compile(r"\$?([-+−]?[\d.,]*\d)\$?")
_SCALE_WORD = re.compile(
    rf"(?<![a-z])({'|'.join(sorted(SCALES, key=len, reverse=True))})s?(?![a-z])", re.I
)
# In 千米 (km) or 千克 (kg), the first character is part of the unit's name.
_PREFIXED_UNIT = re.compile("[千百][米克瓦焦帕卡伏赫牛分]")
_POWER_OF_TEN = re.compile(r"(?<![\d.])10\s*\^\s*\{?\s*([-+]?\d\d?)")

# An order to prove, as against "one can show that".
_ASKS_FOR_PROOF = re.compile(
    r"(^|[.,:;)\]$]|\b(and|then))\s*(prove|show that|demonstrate that)\b|证明|求证", re.I | re.M
)
_ASKS_FOR_VALUE = re.compile(
    r"\b(find|determine|compute|calculate|evaluate|solve for|how m(any|uch)|what)\b|求(?!证)|计算",
    re.I,
)
_IS_PROOF = re.compile(
    r"\A\W*(proof|证明?)\W|\\begin\{proof|(\bQ\.?E\.?D|\\qed|\\blacksquare|∎|证毕|得证)\W*\Z", re.I
)
_LONGEST_BARE_ANSWER = 30  # characters; a `solution` column may hold answers with no working


def read_reference(
    row: Row, layout: ProblemColumns, config: DataConfig, problem: str
) -> str | None:
    """The cell as text, before any marked answer is taken from it."""
    value = reference_cell(row, layout.reference)
    if config.decimal_comma is None and row.separator is not None:
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str) and _has_doubtful_comma(row, layout, item.strip(), problem):
                raise row.ambiguity(
                    f"the comma in {item.strip()!r} may be a decimal point. "
                    "Say whether it is with --decimal-comma or --no-decimal-comma"
                )
    return _reference(row, layout.reference, value, config)


def _has_doubtful_comma(row: Row, layout: ProblemColumns, text: str, problem: str) -> bool:
    """A spreadsheet writes a half as 0,5 in many countries, and then splits cells by semicolons."""
    if "," not in text or not _COMMA_NUMBER.fullmatch(text):
        return False
    if _THOUSANDS.fullmatch(text):
        return row.separator == ";" and not layout.has_decimal_points
    if layout.has_decimal_points and _ASKS_FOR_SEVERAL.search(problem):
        return False
    return not _ASKS_FOR_COMMAS.search(problem)


def is_proof(problem: str, solution: str, marked: str | None) -> bool:
    """Whether a worked solution has no answer to check against. `marked` is its boxed one."""
    if _ASKS_FOR_PROOF.search(problem):
        has_answer = marked or len(solution) <= _LONGEST_BARE_ANSWER
        return not (has_answer and _ASKS_FOR_VALUE.search(problem))
    return not marked and bool(_IS_PROOF.search(solution))


def with_scale(row: Row, layout: ProblemColumns, reference: str) -> str:
    """Beside the unit "million", 3.5 may be answered as 3.5, as 3.5 million or as 3500000."""
    unit = _PREFIXED_UNIT.sub(
        "", unicodedata.normalize("NFKC", as_text(cell(row, layout.unit)) or "")
    )
    if power := _POWER_OF_TEN.search(unit):
        factor = f"10^{{{power[1]}}}"
    elif words := _SCALE_WORD.findall(unit):
        factor = " \\times ".join(str(SCALES[word.lower()]) for word in words)
    else:
        return reference
    choices = alternatives(reference)
    numbers = filter(None, map(_NUMBER.fullmatch, choices))
    return any_of([*choices, *(f"{number[1]} \\times {factor}" for number in numbers)])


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
    if config.decimal_comma and isinstance(value, str) and _COMMA_NUMBER.fullmatch(text):
        return text.replace(".", "").replace(",", ".")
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
    meaning = config.reference_list or ("alternatives" if worked or _are_equal(texts) else "parts")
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


def _are_equal(texts: list[str]) -> bool:
    """Whether the items are one value, however each is spelt."""
    first, *others = dict.fromkeys(texts)
    return len(others) < _MOST_SPELLINGS and all(
        "".join(text.split()) == "".join(first.split())
        or verify(first, f"\\boxed{{{text}}}", percent="fraction").correct
        for text in others
    )
