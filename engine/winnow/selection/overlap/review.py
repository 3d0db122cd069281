"""The file that shows every match, and the rulings that come back in it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from winnow.data import Row, read_rows, write_rows
from winnow.data.cells import as_number, as_text
from winnow.data.columns import cell, find
from winnow.records import Problem, digest
from winnow.selection.labels import read_truth
from winnow.selection.overlap.copies import shown_text
from winnow.selection.overlap.instructions import source_of
from winnow.urls import Named, Place, place_of

FILE = "matches.csv"  # in a run's folder
RULES, USER = "rules", "user"

Kind = Literal["copy", "edit", "sibling", "similar", "paraphrase", "different", "twin", "dispute"]

# The kinds in the file's order, each with what winnow writes under `same`. Any other value there is
# the user's correction.
_SAME: dict[Kind, bool | None] = {
    "dispute": True,
    "similar": None,
    "paraphrase": True,
    "edit": True,
    "copy": True,
    "twin": True,
    "different": False,
    "sibling": False,
}


@dataclass(frozen=True)
class MatchRow:
    """A row of the file: a problem, and the test problem or twin that it matches."""

    same: bool | None
    kind: Kind
    decided_by: str  # the rules, the user, or a verifier's name
    overlap: float | None
    problem: str
    other_problem: str
    reference: str | None
    other_reference: str | None
    source: str
    problem_id: str
    other_source: str
    other_id: str
    pair: str  # the keys of both texts, so that a ruling outlasts a change of ids
    # In an export's file, the user's ruling as a run's file gave it. It counts there, and not here.
    from_run: bool | None = None

    @classmethod
    def of(
        cls, kind: Kind, problem: Problem, other: Problem, other_source: str, overlap: float | None
    ) -> "MatchRow":
        return cls(
            same=_SAME[kind],
            kind=kind,
            decided_by=RULES,
            overlap=overlap and round(overlap, 3),
            problem=shown_text(problem),
            other_problem=shown_text(other),
            reference=problem.reference,
            other_reference=other.reference,
            source=source_of(problem),
            problem_id=problem.id,
            other_source=other_source,
            other_id=other.id,
            pair=f"{text_key(problem)}:{text_key(other)}",
        )

    @property
    def keys(self) -> tuple[str, str]:
        problem, _, other = self.pair.partition(":")
        return problem, other

    @property
    def is_of_twins(self) -> bool:
        return self.kind in ("twin", "dispute")

    def ruled(self, same: bool | None, verifier: str) -> "MatchRow":
        kind: Kind = "similar" if same is None else "paraphrase" if same else "different"
        return replace(self, same=same, kind=kind, decided_by=verifier)


def file_beside(out: Named) -> Place:
    """Never inside a folder that may be published, since it shows the test problems."""
    export = place_of(out).resolve()
    return export.with_name(f"{export.name}.{FILE}")


def text_key(problem: Problem) -> str:
    return digest(shown_text(problem))


class Review:
    """The rulings of users and verifiers from earlier files, and the pairs for the next one."""

    def __init__(self, earlier: Iterable[Place], corrected: str | None) -> None:
        """`earlier` are winnow's own files, of which the latest counts. `corrected` overrules."""
        self.rulings: dict[tuple[str, bool], MatchRow] = {}
        self.pairs: list[MatchRow] = []
        for path in sorted((path for path in earlier if path.exists()), key=_changed_at):
            for pair in _rulings_in(path):
                if path.name == FILE and pair.decided_by == USER:
                    pair = replace(pair, from_run=pair.same)
                elif pair.from_run is not None and pair.from_run == pair.same:
                    continue  # the user may have taken it back since
                known = self.rulings.get(_name(pair))
                if known is None or known.decided_by != USER or pair.decided_by == USER:
                    self.rulings[_name(pair)] = pair
        if corrected:
            self.rulings |= {_name(p): replace(p, from_run=None) for p in _rulings_in(corrected)}

    def with_ruling(self, pair: MatchRow) -> MatchRow:
        """The user overrules everything. A verifier rules only where the rules could not."""
        ruling = self.rulings.get(_name(pair))
        if ruling and pair.overlap is None:
            pair = replace(pair, overlap=ruling.overlap)
        if ruling and ruling.decided_by == USER:
            return replace(pair, same=ruling.same, decided_by=USER, from_run=ruling.from_run)
        if ruling and pair.same is None:
            return pair.ruled(ruling.same, ruling.decided_by)
        return pair

    def add(self, pair: MatchRow) -> MatchRow:
        self.pairs.append(pair := self.with_ruling(pair))
        return pair

    def save(self, path: Place) -> None:
        """Rulings on pairs that were not found this time stay in it."""
        found = set(map(_name, self.pairs)) if self.rulings else set()
        pairs = self.pairs + [pair for name, pair in self.rulings.items() if name not in found]
        if not pairs:
            path.unlink(missing_ok=True)
        else:
            pairs.sort(key=lambda pair: list(_SAME).index(pair.kind))
            own = (replace(pair, from_run=None) if path.name == FILE else pair for pair in pairs)
            write_rows(path, map(vars, own))


def _changed_at(path: Place) -> float:
    """A file at a URL lies beside an export, which is made after its runs."""
    return path.stat().st_mtime_ns if isinstance(path, Path) else math.inf


def _name(pair: MatchRow) -> tuple[str, bool]:
    """The same two texts may be twins, and also a problem and a test problem."""
    return pair.pair, pair.is_of_twins


def _rulings_in(path: Named) -> Iterator[MatchRow]:
    for row in read_rows(path):
        kind, decided_by = _text(row, "kind"), _text(row, "decided_by") or RULES
        if kind not in _SAME or ":" not in _text(row, "pair") or not find(row, ["same"]):
            raise row.error("a file of matches must keep its columns same, kind and pair")
        same = read_truth(row, find(row, ["same"]))
        if same is None and (kind != "similar" or decided_by == USER):
            continue  # an emptied cell takes a ruling back
        if same != _SAME[kind]:
            decided_by = USER
        if decided_by != RULES:
            values: dict[str, Any] = {
                field.name: _text(row, field.name) for field in fields(MatchRow)
            }
            overlap = as_number(values["overlap"])
            from_run = read_truth(row, find(row, ["from_run"]))
            values.update(same=same, decided_by=decided_by, overlap=overlap, from_run=from_run)
            yield MatchRow(**values)


def _text(row: Row, name: str) -> str:
    return (as_text(cell(row, find(row, [name]))) or "").strip()
