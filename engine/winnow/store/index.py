"""Which rows of a run count: the first written for each key, and only labels of those texts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from winnow.store.schemas import LABELS, MAKER_COLUMN
from winnow.store.view import TableView

Ints = npt.NDArray[np.int64]

_SUBJECT = ["problem_id", "index", "text_hash"]


class Index:
    """The run's candidates in (problem, index) order, as arrays with no text."""

    def __init__(self, view: Callable[[str], TableView]) -> None:
        self._view = view
        keys = view("candidates").read(_SUBJECT)  # before the problems, which are written first
        ids = view("problems").read(["problem_id"])["problem_id"].combine_chunks()
        self.problem_rows = np.unique(_ints(pc.index_in(ids, ids)))
        self.problem_ids: pa.Array = ids.take(self.problem_rows)
        slots = self.slots_of(keys)
        self.slots, self.rows = _first_of_each(slots, slots >= 0)
        self.hashes: pa.ChunkedArray = keys["text_hash"].take(self.rows)

    def slots_of(self, rows: pa.Table) -> Ints:
        """One number for each (problem, index), in their order; negative for unknown problems."""
        positions = _ints(pc.index_in(rows["problem_id"], self.problem_ids))
        return (positions << 32) + _ints(rows["index"])

    def label_rows(self, table: str, maker: str | None) -> Ints:
        """For each candidate, its row in a table of labels by this maker, or -1."""
        labels = self._view(table).read([*_SUBJECT, MAKER_COLUMN[table]])
        candidates = self.subjects(labels)
        by_maker = _flags(pc.equal(labels[MAKER_COLUMN[table]], pa.scalar(maker, pa.string())))
        labelled, rows = _first_of_each(candidates, by_maker & (candidates >= 0))
        found = np.full(len(self.slots), -1, dtype=np.int64)
        found[labelled] = rows
        return found

    def counted_rows(self, table: str) -> Ints:
        if table == "problems":
            return self.problem_rows
        if table == "candidates":
            return self.rows
        if table == "failures":
            return self._open_failures()
        makers = self._view(table).read([MAKER_COLUMN[table]])[0].unique().to_pylist()
        rows = np.concatenate([self.rows[:0], *(self.label_rows(table, m) for m in makers)])
        return rows[rows >= 0]

    def _open_failures(self) -> Ints:
        """The latest failure of each item that still has no result."""
        failures = self._view("failures").read([*_SUBJECT, "stage", "maker"])
        slots, subjects = self.slots_of(failures), self.subjects(failures)
        found = [self.rows[:0]]
        for group in failures.group_by(["stage", "maker"]).aggregate([]).to_pylist():
            stage, maker = group["stage"], group["maker"]
            chosen = _flags(pc.equal(failures["stage"], stage))
            chosen &= _flags(pc.equal(failures["maker"], maker))
            if stage == "sample":
                chosen &= (slots >= 0) & (self.find(slots) < 0)
            else:
                # The 0 appended is what a subject of -1 looks up.
                chosen &= np.append(self.label_rows(LABELS[stage][0], maker), 0)[subjects] < 0
            found.append(len(slots) - 1 - _first_of_each(slots[::-1], chosen[::-1])[1])
        rows = np.sort(np.concatenate(found))
        return rows[np.argsort(slots[rows], kind="stable")]

    def find(self, slots: Ints) -> Ints:
        """For each slot, its candidate's place in this index, or -1."""
        at = np.searchsorted(self.slots, slots)
        return np.where(np.append(self.slots, -1)[at] == np.maximum(slots, -2), at, -1)

    def subjects(self, labels: pa.Table) -> Ints:
        """For each label, the candidate whose very text it was made for, or -1."""
        found = self.find(self.slots_of(labels))
        same = _flags(pc.equal(self.hashes.take(or_null(found)), labels["text_hash"]))
        return np.where(same, found, -1)


def or_null(rows: Ints) -> pa.Array:
    """Row numbers for `take`, with -1 giving null."""
    return pa.array(rows, mask=rows < 0)


def _first_of_each(keys: Ints, chosen: npt.NDArray[np.bool_]) -> tuple[Ints, Ints]:
    rows = np.flatnonzero(chosen)
    distinct, first = np.unique(keys[rows], return_index=True)
    return distinct, rows[first]


def _ints(values: Any) -> Ints:
    return np.asarray(values.fill_null(-1), dtype=np.int64)


def _flags(values: Any) -> npt.NDArray[np.bool_]:
    return np.array(values.fill_null(False), dtype=np.bool_)
