"""Which rows of a run count.

Of a key's rows after its last tombstone, the first counts. A label counts only for the very text
that it was made for, and the user's verdict on a candidate stands in for every checker's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from winnow.store.manifest import Manifest
from winnow.store.schemas import LABELS, MAKER_COLUMN, USER
from winnow.store.view import Ints, TableView

__all__ = ["Flags", "Index", "Ints", "is_true", "or_null"]

Flags = npt.NDArray[np.bool_]

_SUBJECT = ["problem_id", "index", "text_hash"]
_INDEX_BITS = 32  # a slot is a problem's position, then so many bits of a sample's index
# Arrow hashes every problem's id for each look-up. For a batch this much smaller, a dict is faster.
_SMALL_BATCH = 8


@dataclass(frozen=True)
class _Labels:
    """A table of labels, by row."""

    candidates: Ints  # the candidate's place in the index; -1 for a label that has lapsed
    makers: Ints  # places in `names`
    names: list[str]


class Index:
    """The run's candidates in (problem, index) order, as arrays with no text."""

    def __init__(self, view: Callable[[str], TableView], manifest: Manifest) -> None:
        self._view, self._checker = view, manifest.checker
        self._labels: dict[str, _Labels] = {}
        # Before the problems, which are written first.
        keys = view("candidates").read(_SUBJECT, encoded=["problem_id"])
        ids = view("problems").read(["problem_id"])["problem_id"].combine_chunks()
        counts = _ints(pc.index_in(ids, ids)) == np.arange(len(ids))
        if manifest.dropped:
            counts &= ~is_true(pc.is_in(ids, pa.array(manifest.dropped)))
        self.problem_rows = np.flatnonzero(counts)
        self.problem_ids: pa.Array = ids.take(self.problem_rows)
        slots = self.slots_of(keys)
        self.slots, self.rows = _first_of_each(slots, (slots >= 0) & ~_ended(keys, slots))
        self.hashes: pa.Array = keys["text_hash"].combine_chunks().take(self.rows)

    def positions_of(self, ids: pa.ChunkedArray) -> Ints:
        """Each problem's position in the run, or -1."""
        if pa.types.is_dictionary(ids.type):
            codes, names = _decode(ids)
            return self.positions_of(pa.chunked_array([names]))[codes]
        if len(ids) * _SMALL_BATCH < len(self.problem_ids):
            return np.array([self._positions.get(one, -1) for one in ids.to_pylist()], np.int64)
        return _ints(pc.index_in(ids, self.problem_ids))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.problem_ids.to_pylist())}

    def slots_of(self, rows: pa.Table) -> Ints:
        """One number for each (problem, index), in their order; negative for unknown problems."""
        return (self.positions_of(rows["problem_id"]) << _INDEX_BITS) + _ints(rows["index"])

    def find(self, slots: Ints) -> Ints:
        """For each slot, its candidate's place in this index, or -1."""
        if not len(self.slots):
            return np.full(len(slots), -1)
        # Where no index of a problem is missing, the place needs no search.
        places: Ints = self._firsts[slots >> _INDEX_BITS] + (slots & (1 << _INDEX_BITS) - 1)
        missed = np.flatnonzero(self.slots.take(places, mode="clip") != slots)
        places[missed] = np.searchsorted(self.slots, slots[missed])
        places = np.minimum(places, len(self.slots) - 1)
        places[missed[self.slots[places[missed]] != slots[missed]]] = -1
        return places

    def place_of(self, position: int, index: int) -> int:
        """As `find`, for one candidate."""
        return int(self.find(np.array([(position << _INDEX_BITS) + index]))[0])

    @cached_property
    def _firsts(self) -> Ints:
        """The place of each problem's first candidate."""
        return np.searchsorted(self.slots, np.arange(len(self.problem_ids)) << _INDEX_BITS)

    def subjects(self, labels: pa.Table) -> Ints:
        """For each label, the candidate whose very text it was made for, or -1."""
        return self._subjects(labels, self.slots_of(labels))

    def _subjects(self, labels: pa.Table, slots: Ints) -> Ints:
        found = self.find(slots)
        same = is_true(pc.equal(self.hashes.take(or_null(found)), labels["text_hash"]))
        return np.where(same, found, -1)

    def label_rows(self, table: str, maker: str | None) -> Ints:
        """For each candidate, its row in a table of labels by this maker, or -1."""
        labels, rows = self._read_labels(table), np.full(len(self.slots), -1)
        for name in (maker, USER) if table == "checks" else (maker,):
            if name in labels.names:
                own = labels.makers == labels.names.index(name)
                own = np.flatnonzero(own & (labels.candidates >= 0))
                first = np.full(len(rows), len(labels.makers))
                np.minimum.at(first, labels.candidates[own], own)
                rows = np.where(first < len(labels.makers), first, rows)
        return rows

    def _read_labels(self, table: str) -> _Labels:
        if table not in self._labels:
            column = MAKER_COLUMN[table]
            rows = self._view(table).read([*_SUBJECT, column], encoded=["problem_id", column])
            slots, (makers, names) = self.slots_of(rows), _decode(rows[column])
            candidates = np.where(_ended(rows, slots, makers), -1, self._subjects(rows, slots))
            self._labels[table] = _Labels(candidates, makers, names.to_pylist())
        return self._labels[table]

    def counted_rows(self, table: str) -> Ints:
        if table == "problems":
            return self.problem_rows
        if table == "candidates":
            return self.rows
        if table == "failures":
            return self._open_failures()
        found, seen = [self.rows[:0]], np.zeros(len(self._view(table)), np.bool_)
        for maker in self._read_labels(table).names:
            rows = self.label_rows(table, maker)
            rows = rows[rows >= 0]
            found.append(rows[~seen[rows]])  # the user's verdicts come with every checker's
            seen[rows] = True
        return np.concatenate(found)

    def _open_failures(self) -> Ints:
        """The latest failure of each item that still has no result."""
        failures = self._view("failures").read([*_SUBJECT, "stage", "maker"])
        slots = self.slots_of(failures)
        subjects, standing = self._subjects(failures, slots), ~_ended(failures, slots)
        found = [self.rows[:0]]
        for group in failures.drop_null().group_by(["stage", "maker"]).aggregate([]).to_pylist():
            stage, maker = group["stage"], group["maker"]
            chosen = standing & is_true(pc.equal(failures["stage"], stage))
            chosen &= is_true(pc.equal(failures["maker"], maker))
            if stage == "sample":
                chosen &= (slots >= 0) & (self.find(slots) < 0)
            else:
                # The False appended is what a subject of -1 looks up.
                chosen &= np.append(self._lacking(stage, maker), False)[subjects]
            found.append(len(slots) - 1 - _first_of_each(slots[::-1], chosen[::-1])[1])
        rows = np.sort(np.concatenate(found))
        return rows[np.argsort(slots[rows], kind="stable")]

    def _lacking(self, stage: str, maker: str) -> Flags:
        """For each candidate, whether this stage's work on it is still to be done."""
        if stage in LABELS:
            return self.label_rows(LABELS[stage][0], maker) < 0
        if stage == "verify":
            rows = or_null(self.label_rows("checks", self._checker))
            checks = self._view("checks").read(["verdict", "decided_by", "verifier"]).take(rows)
            accepted = is_true(pc.equal(checks["verdict"], "correct"))
            accepted &= is_true(checks["verifier"].is_null())
            settled = is_true(pc.equal(checks["verifier"], maker))
            return ~(accepted | settled | is_true(pc.equal(checks["decided_by"], USER)))
        if stage == "continue":  # until the candidate is replaced
            return np.ones(len(self.slots), np.bool_)
        return self._lacking("score", maker) & self._lacking("judge", maker)


def or_null(rows: Ints) -> pa.Array:
    """Row numbers for `take`, with -1 giving null."""
    return pa.array(rows, mask=rows < 0)


def _ended(rows: pa.Table, slots: Ints, makers: Ints | None = None) -> Flags:
    """The tombstones, and the rows before them. One whose maker is -1 ends every maker's."""
    ended = is_true(rows["text_hash"].is_null())
    tombstones = np.flatnonzero(ended)
    makers = np.full(len(slots), -1) if makers is None else makers
    for maker in np.unique(makers[tombstones]):
        latest_first = tombstones[makers[tombstones] == maker][::-1]
        keys, latest = np.unique(slots[latest_first], return_index=True)
        at = np.minimum(np.searchsorted(keys, slots), len(keys) - 1)
        before = (keys[at] == slots) & (np.arange(len(slots)) < latest_first[latest][at])
        ended |= before if maker < 0 else before & (makers == maker)
    return ended


def _first_of_each(keys: Ints, chosen: Flags) -> tuple[Ints, Ints]:
    rows = np.flatnonzero(chosen)
    distinct, first = np.unique(keys[rows], return_index=True)
    return distinct, rows[first]


def _decode(column: pa.ChunkedArray) -> tuple[Ints, pa.Array]:
    """A column of dictionaries as codes, with -1 for null, and the values that they stand for."""
    whole = column.combine_chunks()
    return _ints(whole.indices), whole.dictionary


def _ints(values: Any) -> Ints:
    return np.asarray(values.fill_null(-1) if values.null_count else values, dtype=np.int64)


def is_true(values: Any) -> Flags:
    return np.array(values.fill_null(False) if values.null_count else values, dtype=np.bool_)
