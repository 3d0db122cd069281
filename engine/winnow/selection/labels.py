"""Rows of the user's own labels: which candidate each is about, and whether it calls it right."""

from functools import cached_property
from pathlib import Path

from winnow.data import Row
from winnow.data.cells import as_count, as_text, is_blank, is_missing
from winnow.data.columns import Column, cell, find, label
from winnow.store import Run

_TRUTHS = {
    **dict.fromkeys(["true", "yes", "1", "correct"], True),
    **dict.fromkeys(["false", "no", "0", "incorrect"], False),
}


def read_truth(row: Row, column: Column | None) -> bool | None:
    """None for an empty cell."""
    if is_missing(value := cell(row, column)):
        return None
    truth = _TRUTHS.get(str(as_text(value)).strip().lower())
    if truth is None:
        raise row.error(f"{label(column)[1:-1]} must be true or false, not {value!r}")
    return truth


class CandidateFinder:
    def __init__(self, run: Run) -> None:
        self._run, self._dropped = run, set(run.manifest.dropped)
        self._path = run.path.resolve()

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self._run.index.problem_ids.to_pylist())}

    def find(self, row: Row) -> int | None:
        """The candidate's place in the run's outcomes. None if its problem was dropped, or if the
        row is from a pool's table and names another run."""
        name, number, text_hash, of_run = (
            None if is_blank(value := cell(row, find(row, [column]))) else as_text(value)
            for column in ("problem_id", "index", "text_hash", "run")
        )
        if name is None or number is None:
            raise row.error("a label needs the problem_id and index of its candidate")
        name, index = name.strip(), self._run.index
        if name in self._dropped or (of_run and not self._is_ours(of_run)):
            return None
        position, count = self._positions.get(name), as_count(number)
        place = -1 if position is None or count is None else index.place_of(position, count)
        if place < 0:
            raise row.error(f"{self._run.path} has no candidate {number} of problem {name!r}")
        if text_hash is not None and text_hash.strip() != index.hashes[place].as_py():
            raise row.error("this label was made for another text than the run holds")
        return place

    def _is_ours(self, name: str) -> bool:
        """A pool calls a run by the end of its path."""
        parts = Path(name).parts
        return self._path.parts[-len(parts) :] == parts or Path(name).resolve() == self._path
