"""Correcting stored problems, and the labels that lapse with a correction."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.errors import InputError
from winnow.records import Key, Problem
from winnow.store import compaction
from winnow.store.identity import asked_hash
from winnow.store.index import Flags, Ints
from winnow.store.rows import problem_row, problems_from, to_batch
from winnow.store.run import Run
from winnow.store.schemas import MAKER_COLUMN, USER, with_column

OwnColumns = Mapping[Key, tuple[str | None, str | None]]  # a candidate's `model` and `extra`
# When each of a problem's `fields_of` was last corrected, in seconds since the epoch.
Times = dict[str, float]

_COLUMN = "extra."


def fields_of(problem: Problem) -> dict[str, Any]:
    """All of a problem that can be corrected."""
    columns = {_COLUMN + name: value for name, value in problem.extra.items()}
    return {"reference": problem.reference, **columns}


def with_fields(problem: Problem, fields: Mapping[str, Any]) -> Problem:
    extra = {name.removeprefix(_COLUMN): v for name, v in fields.items() if name != "reference"}
    return replace(problem, reference=fields["reference"], extra=extra)


def times_in(problems: pa.Table) -> Iterator[Times]:
    return (json.loads(text or "{}") for text in problems["corrected_at"].to_pylist())


@dataclass(frozen=True)
class Corrected:
    lapsed: dict[str, int]  # by table, the rows that saw what has changed
    columns: set[str]  # those that changed, beside the reference


class Corrections:
    """New references and columns for some of a run's problems.

    `columns` are all that their source has, if it may have fewer than before: any other stays.
    `times` are, by problem id, those of corrections that were first made in another run.
    """

    def __init__(
        self,
        run: Run,
        problems: Sequence[Problem],
        columns: Set[str] | None,
        times: Mapping[str, Times] | None = None,
    ) -> None:
        self._run, self._times, now = run, dict(times or {}), time.time()
        self._problems: dict[str, Problem] = {}  # those that differ from the stored ones
        self._new_reference = np.zeros(len(run.index.problem_ids), np.bool_)  # by position
        self._new_columns: dict[int, set[str]] = {}
        positions = positions_of(run, [problem.id for problem in problems])
        # As they would be stored, so that a tuple does not differ from the list that it became.
        given = problems_from(_table(problems)) if problems else ()
        for position, old, new in zip(positions, run.problems(positions), given, strict=True):
            if asked_hash(old) != asked_hash(new):
                raise InputError(
                    f"{run.path} holds problem {old.id!r} with another text, which its candidates "
                    "answer. Give the new one an id of its own, or drop the old one first."
                )
            if columns is not None:
                kept = {name: value for name, value in old.extra.items() if name not in columns}
                new = replace(new, extra={**new.extra, **kept})
            names = {*old.extra, *new.extra}
            if changed := {n for n in names if repr(old.extra.get(n)) != repr(new.extra.get(n))}:
                self._new_columns[int(position)] = changed
            self._new_reference[position] = old.reference != new.reference
            fields = [_COLUMN + name for name in changed]
            if self._new_reference[position]:
                fields.append("reference")
            if fields or old.id in self._times:
                self._times.setdefault(old.id, dict.fromkeys(fields, now))
                self._problems[old.id] = replace(old, reference=new.reference, extra=new.extra)

    def __bool__(self) -> bool:
        return bool(self._problems)

    @property
    def columns(self) -> set[str]:
        return set().union(*self._new_columns.values())

    def lapsed(self) -> dict[str, Ints]:
        """By table, the rows of labels and failures that saw what has changed."""
        found = {}
        for table, column in [*MAKER_COLUMN.items(), ("failures", "maker")]:
            rows = self._run.index.counted_rows(table)
            labels = self._run.view(table).read(["problem_id", column]).take(rows)
            positions = self._run.index.positions_of(labels["problem_id"])
            seeing = [m for m in labels[column].unique().to_pylist() if self._sees(table, m)]
            sees = np.asarray(pc.is_in(labels[column], pa.array(seeing, pa.string())), np.bool_)
            lapses = sees & self._new_reference[positions]
            if table in ("checks", "failures"):
                lapses |= sees & self._saw_changed_column(table, rows, positions)
            if table == "checks":  # the user's verdict saw the reference only if it names one
                own = np.flatnonzero(~sees & self._new_reference[positions])
                references = self._run.view(table).take(rows[own], ["reference"])[0]
                lapses[own] = np.asarray(references.is_valid())
            found[table] = rows[lapses]
        return found

    def _sees(self, table: str, maker: str) -> bool:
        """A sample's failure has no maker, and the user's label rests on the text alone."""
        if table == "checks":
            return maker != USER
        return bool(maker) and self._run.manifest.sees_reference(maker)

    def _saw_changed_column(self, table: str, rows: Ints, positions: Ints) -> Flags:
        saw = np.isin(positions, list(self._new_columns))
        view = self._run.view(table)
        if table == "failures":
            saw[saw] = [
                stage == "check" for stage in view.take(rows[saw], ["stage"])[0].to_pylist()
            ]
        else:
            read = view.take(rows[saw], ["columns"])[0].to_pylist()
            saw[saw] = [
                names is None or not self._new_columns[position].isdisjoint(names)
                for position, names in zip(positions[saw].tolist(), read, strict=True)
            ]
        return saw

    def apply(self) -> None:
        """Rewrite the problems where they stand. The run must be compact, with no lapsed label."""
        run = Run(self._run.path)
        view = run.view("problems")
        ids = view.read(["problem_id"])[0].to_pylist()
        changed = np.array([name in self._problems for name in ids], np.bool_)
        compaction.retire_rows(run, "problems", changed)
        for part in view.parts:
            if changed[part.start : part.stop].any():
                compaction.rewrite(view, part, self._corrected)

    def _corrected(self, rows: pa.Table) -> pa.Table:
        olds = list(problems_from(rows))
        pairs = zip(olds, times_in(rows), strict=True)
        times = [earlier | self._times.get(old.id, {}) for old, earlier in pairs]
        texts = pa.array([json.dumps(one) if one else None for one in times], pa.string())
        corrected = _table([self._problems.get(old.id, old) for old in olds])
        return with_column(corrected, "corrected_at", texts)

    @property
    def changes_references(self) -> bool:
        return bool(self._new_reference.any())


def rewrite_candidates(run: Run, columns: OwnColumns, times: Mapping[Key, float]) -> None:
    """The run must be compact. A correction with no time in `times` is made now."""
    now = time.time()
    new = {key: (*values, times.get(key, now)) for key, values in columns.items()}

    def keys(rows: pa.Table) -> list[Key]:
        return list(zip(rows["problem_id"].to_pylist(), rows["index"].to_pylist(), strict=True))

    def corrected(rows: pa.Table) -> pa.Table:
        for place, name in enumerate(["model", "extra", "corrected_at"]):
            pairs = zip(keys(rows), rows[name].to_pylist(), strict=True)
            values = [new[key][place] if key in new else old for key, old in pairs]
            rows = with_column(rows, name, pa.array(values, rows[name].type))
        return rows

    view = run.view("candidates")
    for part in view.parts:
        held = view.batches(["problem_id", "index"], part)
        if any(key in columns for rows in held for key in keys(rows)):
            compaction.rewrite(view, part, corrected)


def positions_of(run: Run, ids: Sequence[str]) -> Ints:
    positions = run.index.positions_of(pa.chunked_array([ids], pa.string()))
    if (positions < 0).any():
        raise InputError(f"{run.path} has no problem {ids[int(positions.argmin())]!r}")
    return positions


def _table(problems: Sequence[Problem]) -> pa.Table:
    return pa.table(to_batch("problems", [problem_row(problem) for problem in problems]))
