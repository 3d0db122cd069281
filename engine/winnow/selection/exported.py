"""The account of an export."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from winnow.selection.exclusion import Match


@dataclass
class Exported:
    """`candidates` is always `kept` plus the sum of `left_out`."""

    out: str = ""
    rows: int = 0
    problems: int = 0  # that gave a row
    excluded: int = 0  # problems that overlap a test set
    min_score: float | None = None
    left_out: Counter[str] = field(default_factory=Counter)  # candidates, by the first reason
    candidates: int = 0
    kept: int = 0  # in a row; where a row is a problem, that problem's
    models: Counter[str] = field(default_factory=Counter)  # these two count the kept
    decided_by: Counter[str] = field(default_factory=Counter)
    matches: list[Match] = field(default_factory=list)  # of the excluded problems
    test_sets: list[dict[str, Any]] = field(default_factory=list)  # all that were searched
    # The ids that a match has, here or in a run's manifest, and that a row has too.
    matched_ids_written: set[str] = field(default_factory=set)
    graded_by: list[str] = field(default_factory=list)  # what labelled a critic's data
    student: str | None = None  # the model that the rows are for
    max_length: int | None = None  # the longest row, in its tokens
    as_text: bool = False  # the rows are in its own markers, and are not messages
    url: str | None = None  # on the Hub

    def about_student(self) -> str:
        shape = "messages, which its chat template keeps whole"
        if self.as_text:
            shape = "text in its own markers, to be given no chat template"
        return f"The rows for {self.student} are {shape}. Train with max_length={self.max_length}."

    def why_empty(self) -> str:
        reasons = ", ".join(f"{count:,} {why}" for why, count in self.left_out.most_common())
        if self.left_out["scored too low"]:
            reasons += f"; try a --min-score below {self.min_score:g}"
        return (
            f"Of {self.candidates:,} candidates: {reasons}" if reasons else "There is no candidate"
        )

    def as_json(self) -> dict[str, Any]:
        values = {n: value for n, value in vars(self).items() if n != "matched_ids_written"}
        return values | {"matches": list(map(asdict, self.matches))}
