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
from winnow.store.mirror import readable
from winnow.store.rows import CANDIDATE_FIELDS, candidate_from, problems_from
from winnow.store.schemas import SCHEMAS, defaults_for
from winnow.store.status import Status
from winnow.store.view import Rows, RunChanged, TableView

_FEW_VALUES = ("finish_reason", "verdict", "decided_by")


class Run:
    """A run folder or its mirror, finished or live. Each table is read as it stood on first use.

    `path` and `table` are the public part.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = readable(path)
        self._open()

    def _open(self) -> None:
        self.__dict__.pop("index", None)
        self.manifest = Manifest.load(self.path)
        self._views: dict[str, TableView] = {}

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """One of problems, candidates, checks, scores, judgments and failures.

        Rows are in problem and index order, each key once. Replaced rows and lapsed labels are left
        out, and so are failures that were made good. Problems and candidates come with the other
        columns of their file.
        """
        while True:
            try:
                return self._table(name, columns)
            except RunChanged:  # a job has ended since this run was first read
                self._open()

    def _table(self, name: str, columns: Sequence[str] | None) -> pa.Table:
        view, stored = self.view(name), SCHEMAS[name].names
        wanted = [column for column in dict.fromkeys(columns or stored) if column in stored]
        spread = "extra" in stored and not set(columns or ["*"]) <= set(stored)
        if spread and "extra" not in wanted:
            wanted.append("extra")
        table = view.take(self.index.counted_rows(name), wanted)
        if spread:
            table = _with_extra_columns(table, stored)
        for column in columns or ():
            if column not in table.column_names:
                known = ", ".join(dict.fromkeys([*stored, *table.column_names]))
                raise InputError(f"{self.path}: {name} has no column {column!r}; it has {known}")
        return table.select(list(columns)) if columns else table

    def view(self, name: str) -> TableView:
        if name not in SCHEMAS:
            raise InputError(f"a run has no table {name!r}; its tables are {', '.join(SCHEMAS)}")
        if name not in self._views:
            self._views[name] = TableView(self.path / name, defaults_for(self.manifest.model))
        return self._views[name]

    @cached_property
    def index(self) -> Index:
        return Index(self.view, self.manifest)

    def status(self) -> Status | None:
        """The latest job's progress, read afresh. None if no job has run here."""
        return Status.load(self.path)

    def problems(self, positions: Rows | None = None) -> Iterator[Problem]:
        """All problems in order, or those at these positions."""
        rows = self.index.problem_rows
        rows = rows if positions is None else rows[np.asarray(positions, dtype=np.int64)]
        for batch in self.view("problems").take_batches(rows):
            yield from problems_from(batch)

    def candidates(self, rows: Rows) -> list[Candidate]:
        """The candidates at these `row`s of `outcomes`."""
        return list(map(candidate_from, self.view("candidates").values(rows, CANDIDATE_FIELDS)))

    def iter_candidates(self, rows: Rows) -> Iterator[Candidate]:
        """As `candidates`, with a few megabytes held at a time."""
        for batch in self.view("candidates").take_batches(rows, CANDIDATE_FIELDS):
            yield from map(candidate_from, zip(*batch.to_pydict().values(), strict=True))

    def tokens(self, row: int) -> dict[str, pa.Array | None]:
        """One candidate's columns that have a value for each token, as Arrow's arrays."""
        names = ["token_ids", "logprobs", "top_logprobs"]
        found = self.view("candidates").take([row], names)
        return {name: found[name][0].values for name in names}

    @property
    def scorer_names(self) -> list[str]:
        """With the judges that give grades."""
        return [*self.manifest.grading_judges, *self.manifest.scorers]

    def scorer(self, name: str | None = None) -> str | None:
        """The full name of a scorer or judge.

        By default the judge whose grades the latest job read, else the latest scorer, else judge.
        """
        names, deciding = self.scorer_names, self.manifest.job.get("scorer")
        if name is None and deciding in names and deciding in self.manifest.judges:
            return str(deciding)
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
        candidates = self._gather("candidates", facts, index.rows)
        check_rows = or_null(index.label_rows("checks", self.manifest.checker))
        checks = self._gather("checks", ["verdict", "answer_key", "decided_by"], check_rows)
        verdicts, deciders = self._settled(checks["verdict"], checks["decided_by"])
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
                "verdict": verdicts,
                "decided_by": deciders,
                "answer_key": checks["answer_key"],
                "score_row": score_rows,
                "score": scores,
            }
        )

    def _gather(self, table: str, columns: list[str], rows: Rows | pa.Array) -> pa.Table:
        """Short columns of most of a table's rows. A null among `rows` gives a row of nulls."""
        encoded = [name for name in columns if name in _FEW_VALUES]
        found = self.view(table).read(columns, encoded).combine_chunks().take(rows)
        return found.cast(pa.schema([SCHEMAS[table].field(name) for name in columns]))

    def _scores(self, maker: str | None) -> tuple[pa.Array, pa.ChunkedArray]:
        table = self.manifest.table_of(maker)
        rows = or_null(self.index.label_rows(table, maker))
        return rows, self.view(table).read(["score"])["score"].take(rows)

    def _settled(
        self, verdicts: pa.ChunkedArray, deciders: pa.ChunkedArray
    ) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
        """The checker's verdicts, with an equivalence judge's where the checker was undecided."""
        for judge in reversed(self.manifest.judges_by("equivalence")):
            ruling = pc.if_else(pc.equal(self._scores(judge)[1], 1), "correct", "incorrect")
            ruled = pc.and_(pc.equal(verdicts, "undecided"), ruling.is_valid())
            verdicts = pc.if_else(ruled, ruling, verdicts)
            deciders = pc.if_else(ruled.fill_null(False), "model", deciders)
        return verdicts, deciders


def run_names(paths: Sequence[str | Path]) -> list[str]:
    """Each folder's name, after as few of the folders above it as tell it from the others."""
    everyone, names = [Path(path).resolve().parts for path in paths], []
    for parts in everyone:
        depth = 1
        while sum(other[-depth:] == parts[-depth:] for other in everyone) > everyone.count(parts):
            depth += 1
        names.append(Path(*parts[-depth:]).as_posix())
    return names


def _with_extra_columns(rows: pa.Table, stored: Sequence[str]) -> pa.Table:
    if rows["extra"].null_count == rows.num_rows:
        return rows
    extras = [json.loads(text or "{}") for text in rows["extra"].to_pylist()]
    for name in dict.fromkeys(name for extra in extras for name in extra):
        if name not in stored:
            rows = rows.append_column(name, _column([extra.get(name) for extra in extras]))
    return rows


def _column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # of mixed types: as text
        return pa.array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values])
