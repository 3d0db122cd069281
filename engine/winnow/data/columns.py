"""The usual names of columns, best first, and how one is found in a row."""

import datetime
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from winnow.config.base import flag
from winnow.data.cells import as_text, is_blank, structured
from winnow.data.row import MAX_COLUMNS, Row

ID = ("unique_id", "id")
_PROBLEM = ("problem", "question", "prompt", "messages", "conversations", "query", "题目", "问题")
_REFERENCE = (
    *("reference", "ground_truth", "final_answer", "answer"),
    *("reward_model.ground_truth", "gt", "gold", "expected_answer", "参考答案", "答案"),
    "solution",  # after those: its answer has to be dug out
)
# A new name goes last, as a problem with no id is named by a hash of the columns taken.
PROBLEM = (
    "question.stem",  # where `question` is an object, which could not be read as a problem
    *_PROBLEM,
    *("problem_statement", "problem_text", "question_text", "sQuestion", "original_text"),
    *("conversation", "instruction", "input", "inputs", "content", "题干"),
    *("question_stem", "qa.question"),
)
REFERENCE = (
    *_REFERENCE,
    *("short_answer", "correct_answer", "gold_answer", "golden_answer", "gt_answer"),
    *("reference_answer", "problem_answer", "answer_number", "answers", "final_ans", "ans"),
    *("golden", "target", "targets", "lSolutions", "标准答案"),
    *("answer_value", "answer_text", "numeric_answer", "output_answer", "qa.answer"),
)
RESPONSE = (
    *("response", "responses", "completion", "completions", "candidate", "candidates"),
    *("output", "outputs", "generation", "generations", "samples", "solutions"),
    *("generated_solution", "model_answer", "model_output", "text", "code", "回答"),
)

_SHEET_ERROR = re.compile(r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!)")

Column = tuple[str, ...]  # a key, then the keys inside it: ("reward_model", "ground_truth")


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A column's name without its letter case and separators: "Final Answer" is final_answer."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", name).casefold()


_USUAL = frozenset(map(folded, ID + _PROBLEM + _REFERENCE + RESPONSE))
_KNOWN = _USUAL | frozenset(map(folded, (*PROBLEM, *REFERENCE, "label")))
_OF_PROBLEMS = frozenset(map(folded, _PROBLEM))


def is_usual(name: str) -> bool:
    """Whether a column of this name is sure to be needed, unlike an `input` or a `target`."""
    return len(name) < 64 and folded(name) in _USUAL


def is_known(name: str) -> bool:
    return len(name) < 64 and folded(name) in _KNOWN


def names_problems(name: str) -> bool:
    return len(name) < 64 and folded(name) in _OF_PROBLEMS


def find(row: Row, names: Iterable[str], taken: Collection[Column | None] = ()) -> Column | None:
    """The first of `names` that the row has. A dot reaches into an object."""
    for name in names:
        column = _locate(row, row.values, name)
        if column and column not in taken:
            return column
    return None


def named(row: Row, name: str, setting: str) -> Column | None:
    """The column that the user asked for; None if they asked for "none"."""
    column = find(row, [name])
    if column is None and name.lower() != "none":
        raise row.error(f"no column {name!r} for {flag(setting)}; {listing(row)}")
    return column


def cell(row: Row, column: Column | None) -> Any:
    if column is None:
        return None
    value = row.values.get(column[0])
    for key in column[1:]:
        value = structured(value)
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_of(row: Row, column: Column | None, value: Any) -> str | None:
    """A value from this column, which must be text or a number. None if it is blank."""
    if is_blank(value):
        return None
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        raise row.error(
            f"{label(column)} holds a date or time ({value}). Spreadsheets turn 3/4 or 1:2 into "
            "one. Format the column as text and enter it again"
        )
    text = as_text(value)
    if text is None:
        inside = f"; name a part of it, as in {'.'.join([*(column or ()), 'KEY'])}"
        kind = f"an object{inside}" if isinstance(value, dict) else f"a {type(value).__name__}"
        raise row.error(f"{label(column)} must be text or a number, not {kind}")
    if _SHEET_ERROR.fullmatch(text):
        raise row.error(f"{label(column)} holds the spreadsheet error {text}")
    return text


def label(column: Column | None) -> str:
    return repr(".".join(column)) if column else "none"


def listing(row: Row) -> str:
    names = [repr(name[:40]) for name in list(row.values)[:20]]
    return "the columns are " + ", ".join(names) if names else "the row is empty"


@lru_cache(maxsize=64)
def _by_folded_name(keys: tuple[str, ...]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for key in keys:
        found.setdefault(folded(key), []).append(key)
    return found


def _locate(row: Row, values: dict[str, Any], name: str) -> Column | None:
    if name in values:
        return (name,)
    if len(values) > MAX_COLUMNS:  # an object inside a row, too large to search for each name
        return None
    alike = _by_folded_name(tuple(values)).get(folded(name), [])
    if len(alike) > 1:
        raise row.error(f"{alike[0]!r} and {alike[1]!r} could both be the column {name!r}")
    if alike:
        return (alike[0],)
    outer, dot, inner = name.partition(".")
    start = _locate(row, values, outer) if dot else None
    if start and isinstance(inside := structured(values[start[0]]), dict):
        rest = _locate(row, inside, inner)
        return rest and start + rest
    return None
