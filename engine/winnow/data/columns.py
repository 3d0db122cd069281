"""The usual names of columns, best first, and how one is found in a row."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from winnow.config.base import flag
from winnow.data.cells import structured
from winnow.data.row import MAX_COLUMNS, Row

ID = ("unique_id", "id")
PROBLEM = ("problem", "question", "prompt", "messages", "conversations", "query", "题目", "问题")
REFERENCE = (
    *("reference", "ground_truth", "final_answer", "answer"),
    *("reward_model.ground_truth", "gt", "gold", "expected_answer", "参考答案", "答案"),
    "solution",  # last: its answer has to be dug out
)
RESPONSE = (
    *("response", "responses", "completion", "completions", "candidate", "candidates"),
    *("output", "outputs", "generation", "generations", "samples", "solutions"),
    *("generated_solution", "model_answer", "model_output", "text", "code", "回答"),
)

Column = tuple[str, ...]  # a key, then the keys inside it: ("reward_model", "ground_truth")


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A column's name without its letter case and separators: "Final Answer" is final_answer."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", name).casefold()


_USUAL = frozenset(map(folded, ID + PROBLEM + REFERENCE + RESPONSE))
_PROBLEM = frozenset(map(folded, PROBLEM))


def is_usual(name: str) -> bool:
    return len(name) < 64 and folded(name) in _USUAL


def names_problems(name: str) -> bool:
    return len(name) < 64 and folded(name) in _PROBLEM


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


def label(column: Column | None) -> str:
    return repr(".".join(column)) if column else "none"


def listing(row: Row) -> str:
    names = [repr(name[:40]) for name in list(row.values)[:20]]
    return "the columns are " + ", ".join(names) if names else "the row is empty"


def _locate(row: Row, values: dict[str, Any], name: str) -> Column | None:
    if name in values:
        return (name,)
    if len(values) > MAX_COLUMNS:  # an object inside a row, too large to search for each name
        return None
    alike = [key for key in values if folded(key) == folded(name)]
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
