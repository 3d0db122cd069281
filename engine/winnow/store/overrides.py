"""The user's verdicts as rows. Each keeps the check that it replaced, so that it can be withdrawn.

A verdict on an answer names the reference that it was given against, and lapses with it. A label
on one candidate names none: it rests on the text alone.
"""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from winnow.records import Check, Problem, Subject, Verdict, digest
from winnow.store.index import Ints
from winnow.store.rows import check_from, check_row, columns_json
from winnow.store.run import Run
from winnow.store.schemas import SCHEMAS, USER

CheckRow = dict[str, Any]

_SUBJECT = ("problem_id", "index", "text_hash")
_EMPTY: CheckRow = dict.fromkeys(SCHEMAS["checks"].names)


@dataclass(frozen=True)
class StoredCheck:
    place: int  # the candidate's, in the run's index
    problem: Problem
    subject: Subject
    row: CheckRow  # all null if the candidate has no check

    @classmethod
    def of(cls, problem: Problem, subject: Subject, checker: str, check: Check) -> "StoredCheck":
        """A check that is about to be stored, and so has no place."""
        values = check_row(subject, checker, check, check.decided_by)
        return cls(-1, problem, subject, _EMPTY | dict(zip(_EMPTY, values, strict=False)))

    @property
    def by_user(self) -> bool:
        return bool(self.row["checker"] == USER)

    @property
    def on_answer(self) -> bool:
        return self.by_user and self.row["reference"] is not None

    @property
    def time(self) -> float:
        """When the user last gave or withdrew a verdict, or 0."""
        return float(self.row["corrected_at"] or 0)

    @cached_property
    def original(self) -> Check:
        """The check that stood before the user gave any verdict."""
        return check_from(_EMPTY | (self._replaced if self.by_user else self.row))

    @property
    def accepted_by_rules(self) -> bool:
        row = self._replaced if self.by_user else self.row
        return row.get("verdict") == "correct" and not row.get("verifier")

    def overridden(self, verdict: Verdict, on_answer: bool) -> CheckRow:
        """The answer and its key stay, so that the candidate still votes."""
        own = {name: value for name, value in self.row.items() if name not in _SUBJECT}
        replaced = json.dumps(own | {"problem": self._problem_hash}) if own["checker"] else None
        reference = self.problem.reference or self.original.reference or ""
        return self._new_row(
            checker=USER,
            decided_by=USER,
            verdict=verdict,
            answer=own["answer"],
            answer_key=own["answer_key"],
            reason="the user's verdict on this answer" if on_answer else "the user's label",
            reference=reference if on_answer else None,
            replaced=own["replaced"] if self.by_user else replaced,
        )

    def withdrawn(self) -> CheckRow:
        """The replaced check. If the problem has changed since, a tombstone with no text hash."""
        if self._replaced.get("problem") == self._problem_hash:
            return self._new_row(**self._replaced)
        return self._new_row(checker=USER) | {"text_hash": None}

    @property
    def _replaced(self) -> CheckRow:
        return dict(json.loads(self.row["replaced"] or "{}"))

    @property
    def _problem_hash(self) -> str:
        columns = columns_json(dict(sorted(self.problem.extra.items())))
        return digest(repr(self.problem.reference), columns)

    def _new_row(self, **values: Any) -> CheckRow:
        subject = dict(zip(_SUBJECT, self.subject, strict=True))
        return values | subject | {"corrected_at": time.time()}


def stored_checks(run: Run, places: Ints) -> Iterator[StoredCheck]:
    """Of the candidates at these places in the run's index."""
    index = run.index
    rows = index.label_rows("checks", run.manifest.checker)[places]
    found = iter(run.view("checks").take(rows[rows >= 0]).to_pylist())
    positions, indices = np.divmod(index.slots[places], 1 << 32)
    distinct = np.unique(positions)
    problems = dict(zip(distinct.tolist(), run.problems(distinct), strict=True))
    for at, place in enumerate(places.tolist()):
        problem = problems[positions[at]]
        subject = problem.id, int(indices[at]), index.hashes[place].as_py()
        yield StoredCheck(place, problem, subject, next(found) if rows[at] >= 0 else _EMPTY)


def as_table(rows: Iterable[CheckRow]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), SCHEMAS["checks"])
