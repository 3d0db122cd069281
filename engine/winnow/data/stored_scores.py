"""Scores that a file of candidates brings with it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from winnow.data import columns
from winnow.data.cells import as_number, is_missing, structured
from winnow.data.columns import Column, cell, find, label
from winnow.data.responses import Unshared
from winnow.data.row import Row
from winnow.records import Score

log = logging.getLogger(__name__)

_SCORES = (
    *("pred_score", "agg_scores", "rm_score", "rm_scores", "reward", "rewards"),
    *("score", "scores", "step_scores"),
)
_STEPS = ("step_scores", "scores")


@dataclass(frozen=True, slots=True)
class ScoreColumns:
    value: Column | None = None
    steps: Column | None = None  # the same as `value` when there are only step scores

    @classmethod
    def of(cls, sample: Sequence[Row], name: str | None) -> "ScoreColumns":
        """`sample` is the source's first candidates, one row each."""
        shapes = list({tuple(part.values): part for part in sample}.values())

        def anywhere(name: str) -> Column | None:
            return next(filter(None, (find(part, [name]) for part in shapes)), None)

        if name:
            value = anywhere(name) or columns.named(sample[0], name, "score_column")
        else:
            found = filter(None, map(anywhere, _SCORES))
            value = next((column for column in found if _holds_scores(sample, column)), None)
        if value is None:
            return cls()
        for column in (value, *filter(None, map(anywhere, _STEPS))):
            if any(len(_items(cell(part, column))) > 1 for part in sample):
                return cls(value, column)
        return cls(value)

    def __str__(self) -> str:
        if self.steps and self.steps == self.value:
            return f"scores: the lowest step of {label(self.steps)}"
        return f"scores: {label(self.value)}" + (
            f", steps: {label(self.steps)}" if self.steps else ""
        )

    def read(self, parts: Sequence[Row]) -> list[Score | None] | None:
        return [self._score(part) for part in parts] if self.value else None

    def _score(self, part: Row) -> Score | None:
        values = _numbers(part, self.value)
        return Score(min(values), steps=_numbers(part, self.steps) or None) if values else None


def _holds_scores(sample: Sequence[Row], column: Column) -> bool:
    numbers = [as_number(item) for part in sample for item in _items(cell(part, column))]
    if any(number not in (None, 0, 1) for number in numbers):
        return True
    if numbers and None not in numbers:
        log.info(
            "%s holds only 0 and 1, like correctness flags; to import it as scores, use "
            "--score-column",
            label(column),
        )
    return False


def _items(value: Any) -> list[Any]:
    if isinstance(value, Unshared) and is_missing(value.value):
        return []
    value = structured(value)
    return value if isinstance(value, list) else [] if is_missing(value) else [value]


def _numbers(part: Row, column: Column | None) -> tuple[float, ...]:
    """Empty where the candidate has no score."""
    numbers = []
    for item in _items(cell(part, column)):
        if isinstance(item, Unshared):
            raise part.error(f"{label(column)} does not hold one score for each candidate")
        if str(item).strip().lower() in ("true", "false"):
            raise part.error(f"{label(column)} holds correctness flags, not scores")
        number = math.nan if is_missing(item) else as_number(item)
        if number is None:
            raise part.error(
                f"the score in {label(column)} is not a number: {str(item)[:40]!r}. "
                "Name another --score-column, or none"
            )
        numbers.append(number)
    return tuple(numbers) if all(map(math.isfinite, numbers)) else ()
