"""Reading a run."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.errors import InputError
from winnow.records import Candidate, Problem
from winnow.store.index import Index, or_null
from winnow.store.manifest import Manifest
from winnow.store.schemas import CANDIDATE_FIELDS, SCHEMAS, problem_from
from winnow.store.status import Status
from winnow.store.view import Rows, TableView


class Run:
    """A run folder, finished or live. Each table is read as it stood on first use.

    `path` and `table` are the public part.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest = Manifest.load(self.path)
        self._views: dict[str, TableView] = {}

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """One of problems, candidates, checks, scores, judgments and failures.

        Rows are in problem and index order, each key once. Labels of texts that the run no longer
        holds are left out, and so are failures that were made good. Problems come with the other
        columns of their file.
        """
        view = self.view(name)
        rows = self.index.counted_rows(name)
        stored = SCHEMAS[name].names
        if name == "problems" and not set(columns or ["*"]) <= set(stored):
            table = _with_extra_columns(view.read().take(rows))
        else:
            table = view.read([c for c in columns or stored if c in stored]).take(rows)
        for column in columns or ():
            if column not in table.column_names:
                known = ", ".join(dict.fromkeys([*stored, *table.column_names]))
                raise InputError(f"{self.path}: {name} has no column {column!r}; it has {known}")
        return table.select(list(columns)) if columns else table

    def view(self, name: str) -> TableView:
        if name not in SCHEMAS:
            raise InputError(f"a run has no table {name!r}; its tables are {', '.join(SCHEMAS)}")
        if name not in self._views:
            self._views[name] = TableView(self.path / name)
        return self._views[name]

    @cached_property
    def index(self) -> Index:
        return Index(self.view)

    def status(self) -> Status | None:
        """The latest job's progress, read afresh. None if no job has run here."""
        return Status.load(self.path)

    def problems(self, positions: Rows | None = None) -> Iterator[Problem]:
        """All problems in order, or those at these positions."""
        rows = self.index.problem_rows
        rows = rows if positions is None else rows[np.asarray(positions, dtype=np.int64)]
        for start in range(0, len(rows), 256):
            batch = self.view("problems").take(rows[start : start + 256])
            yield from map(problem_from, batch.to_pylist())

    def candidates(self, rows: Rows) -> list[Candidate]:
        """The candidates at these `row`s of `outcomes`."""
        columns = self.view("candidates").take(rows, CANDIDATE_FIELDS).to_pydict().values()
        return [Candidate(*values) for values in zip(*columns, strict=True)]

    def scorer(self, name: str | None = None) -> str | None:
        """The full name of a scorer or judge. By default the latest scorer, else judge."""
        judges = [j for j, about in self.manifest.judges.items() if not _settles(about)]
        names = [*judges, *self.manifest.scorers]
        if name is None:
            return names[-1] if names else None
        matches = [n for n in names if n == name] or [n for n in names if n.endswith(f"/{name}")]
        if len(matches) != 1:
            held = ", ".join(names) or "none"
            raise InputError(f"{self.path} has no scorer or judge {name!r}; it has {held}")
        return matches[0]

    def outcomes(self, scorer: str | None = None) -> pa.Table:
        """A row a candidate, in problem and index order, with its labels and without its text.

        `problem` is the problem's position, and `row` the candidate's row in its table's view.
        `checked` tells a missing check from one with no reference. `score` is by `scorer`, a scorer
        or judge, and `score_row` its row in that table's view.
        """
        index, scorer = self.index, self.scorer(scorer)
        facts = ["index", "finish_reason", "tokens", "prompt_tokens", "solution_hash"]
        candidates = self.view("candidates").read(facts).take(index.rows)
        check_rows = or_null(index.label_rows("checks", self.manifest.checker))
        checks = self.view("checks").read(["verdict", "answer_key"]).take(check_rows)
        score_rows, scores = self._scores(scorer)
        positions = index.slots >> 32
        return pa.table(
            {
                "problem": positions,
                "problem_id": index.problem_ids.take(positions),
                **{name: candidates[name] for name in facts},
                "text_hash": index.hashes,
                "row": index.rows,
                "checked": check_rows.is_valid(),
                "check_row": check_rows,
                "verdict": self._settled(checks["verdict"]),
                "answer_key": checks["answer_key"],
                "score_row": score_rows,
                "score": scores,
            }
        )

    def _scores(self, maker: str | None) -> tuple[pa.Array, pa.ChunkedArray]:
        table = "judgments" if maker in self.manifest.judges else "scores"
        rows = or_null(self.index.label_rows(table, maker))
        return rows, self.view(table).read(["score"])["score"].take(rows)

    def _settled(self, verdicts: pa.ChunkedArray) -> pa.ChunkedArray:
        """The checker's verdicts, with an equivalence judge's where the checker was undecided."""
        for judge, about in reversed(self.manifest.judges.items()):
            if _settles(about):
                ruling = pc.if_else(pc.equal(self._scores(judge)[1], 1), "correct", "incorrect")
                ruled = pc.and_(pc.equal(verdicts, "undecided"), ruling.is_valid())
                verdicts = pc.if_else(ruled, ruling, verdicts)
        return verdicts


def _settles(judge: dict[str, Any]) -> bool:
    return judge.get("rubric") == "equivalence"


def _with_extra_columns(problems: pa.Table) -> pa.Table:
    extras = [json.loads(text) for text in problems["extra"].to_pylist()]
    for name in dict.fromkeys(name for extra in extras for name in extra):
        if name not in problems.column_names:
            problems = problems.append_column(name, _column([e.get(name) for e in extras]))
    return problems


def _column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # of mixed types: as text
        return pa.array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values])
