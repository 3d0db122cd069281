"""What a report needs from the problems table, read a few megabytes at a time."""

import json
import re
from collections import defaultdict
from typing import Any

import numpy as np

from winnow.errors import InputError
from winnow.records import digest
from winnow.reports.statistics import Ints
from winnow.store import Run

_MOST_VALUES = 1000

# By the hash of a problem's text, and how many with that text came before it.
Positions = dict[tuple[str, int], int]


def split(run: Run, column: str) -> dict[str | None, Ints]:
    """The positions of the problems with each value of a column. None: those without one."""
    own = ("problem_id", "reference")
    values: list[Any] = []
    known = dict.fromkeys(own)
    for batch in run.view("problems").batches([column if column in own else "extra"]):
        for text in batch[0].to_pylist():
            row = {column: text} if column in own else json.loads(text)
            known.update(dict.fromkeys(row))
            values.append(row.get(column))
    if column not in known and values:
        raise InputError(f"--by: {run.path} has no column {column!r}; it has {', '.join(known)}")
    groups = defaultdict(list)
    for position, row_number in enumerate(run.index.problem_rows):
        value = values[row_number]
        plain = value is None or isinstance(value, str)
        groups[value if plain else json.dumps(value, ensure_ascii=False)].append(position)
    if len(groups) > _MOST_VALUES:
        raise InputError(f"--by: {column!r} has {len(groups):,} values; the most is {_MOST_VALUES}")
    return {value: np.array(groups[value]) for value in sorted(groups, key=_natural_order)}


def _natural_order(value: str | None) -> tuple[bool, list[Any]]:
    """Level 2 before Level 10, and no value last."""
    parts = re.split(r"((?:^-)?[0-9]+(?:\.[0-9]+)?)", value or "")
    return value is None, [float(part) if i % 2 else part for i, part in enumerate(parts)]


def in_common(first: Positions, second: Positions) -> tuple[Ints, Ints]:
    """The positions of the same problems in two runs.

    They are matched by their text: two files may number different problems alike.
    """
    pairs = [(first[key], here) for key, here in second.items() if key in first]
    both = np.array(pairs, dtype=np.int64).reshape(-1, 2)
    return both[:, 0], both[:, 1]


def positions(run: Run) -> Positions:
    batches = run.view("problems").batches(["problem"])
    hashes = [digest(*text.split()) for batch in batches for text in batch[0].to_pylist()]
    seen: dict[str, int] = defaultdict(int)
    found = {}
    for position, row in enumerate(run.index.problem_rows):
        found[hashes[row], seen[hashes[row]]] = position
        seen[hashes[row]] += 1
    return found
