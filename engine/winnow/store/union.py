"""Adding the rows of one run to another, a few megabytes at a time, so that none is lost.

A sample is known by its problem, the index that it was drawn at, and its text. One whose index
is taken by another sample moves to a free index, and keeps its old one in `first_index`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.errors import InputError
from winnow.records import Problem
from winnow.store.corrections import Corrections, Times, fields_of, times_in, with_fields
from winnow.store.identity import asked_hash, plain_number
from winnow.store.index import Flags, Ints, is_true, or_null
from winnow.store.migration import upgrader
from winnow.store.rows import problems_from
from winnow.store.run import Run
from winnow.store.schemas import MAKER_COLUMN, SCHEMAS, USER, with_column
from winnow.store.writer import RunWriter

_SAMPLE_FACTS = ["index", "first_index", "corrected_at", "origin", "token_limit"]
_OWN_COLUMNS = ["problem_id", "index", "model", "extra", "corrected_at"]
_CHECK_FACTS = ["checker", "verdict", "verifier", "corrected_at"]


@dataclass
class Differences:
    """Where a source and the run disagreed. Each set holds problem ids."""

    moved: int = 0  # samples that took another index
    unchecked: int = 0  # new samples whose checks saw a reference or column that does not stand
    taken: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by what differs
    outdated: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    unordered: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def source_wins(self, what: str, name: str, ours: float | None, theirs: float | None) -> bool:
        """Notes a difference. The times are those of the last corrections, if there were any."""
        if ours == theirs:
            self.unordered[what].add(name)
            return False
        later = (theirs or 0) > (ours or 0)
        (self.taken if later else self.outdated)[what].add(name)
        return later


class Union:
    """Indexing the whole run for each source would take quadratic time. Shards share no problem,
    so one reading of the run serves until a source has a problem that was written to since."""

    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._known = set(writer.read().view("problems").read(["problem_id"])[0].to_pylist())
        self._written: set[str] = set()
        self._held: Run | None = None

    def add(self, run: Run, makers: Mapping[str, str]) -> Differences:
        """`makers` has the name that each of the source's scorers and judges goes by here."""
        source = _Source(run, self._renamed(run), self._writer.manifest.dropped)
        ids, found = set(source.ids.drop_null().to_pylist()), Differences()
        held = None
        if not self._known.isdisjoint(ids):
            if self._held is None or not self._written.isdisjoint(ids):
                self._held, self._written = self._writer.read(), set()
            if _settle_problems(self._writer, self._held, source, found):
                self._held = self._writer.read()
            held = self._held
        changed = _Copy(self._writer, held, source, found).run(makers)
        self._known |= ids
        self._written |= ids
        if changed:
            self._held = None
        return found

    def _renamed(self, run: Run) -> dict[str, str]:
        """A row with no id has two ids once its reference is corrected. The run's own is used."""
        aliases, names = self._writer.manifest.aliases, {}
        own = set(run.index.problem_ids.to_pylist()) if aliases else set()
        for new, old in aliases.items():
            if new not in self._known and old not in own:
                names[new] = old
            elif new in self._known and old not in self._known and new not in own:
                names[old] = new
        return names


class _Source:
    def __init__(self, run: Run, names: Mapping[str, str], dropped: list[str]) -> None:
        self.run, self.index = run, run.index
        ids = run.index.problem_ids
        if names:
            ids = pa.array([names.get(name, name) for name in ids.to_pylist()], pa.string())
        # By position, each problem's id in the merged run. Null for one that was dropped there.
        self.ids: pa.Array = pc.if_else(pc.is_in(ids, pa.array(dropped, pa.string())), None, ids)
        self.lapsed: dict[str, Ints] = {}  # by table, the rows that saw an outdated problem

    def batches(self, table: str, wanted: Ints | None = None) -> Iterator[pa.Table]:
        """The rows that count, or those `wanted`."""
        view, upgrade = self.run.view(table), upgrader(self.run, table)
        flags, start = np.zeros(len(view), np.bool_), 0
        flags[self.index.counted_rows(table) if wanted is None else wanted] = True
        flags[self.lapsed.get(table, [])] = False
        for rows in view.batches() if flags.any() else ():
            own = flags[start : start + len(rows)]
            if own.any():
                yield upgrade(rows if own.all() else rows.filter(own))
            start += len(rows)


def _settle_problems(writer: RunWriter, held: Run, source: _Source, found: Differences) -> bool:
    """Give the problems that both runs hold their latest corrections. Returns whether any changed.

    The source's labels that saw an outdated value are marked, so that they are not copied.
    """
    positions = held.index.positions_of(pa.chunked_array([source.ids]))
    shared = source.index.problem_rows[positions >= 0]
    corrected: list[Problem] = []
    outdated: list[Problem] = []
    times: dict[str, Times] = {}
    for theirs in source.batches("problems", shared):
        own = positions[source.index.positions_of(theirs["problem_id"])]
        ours = held.view("problems").take(held.index.problem_rows[own])
        differ = _differing(ours, theirs)
        ours, theirs = ours.filter(differ), theirs.filter(differ)
        pairs = problems_from(ours), times_in(ours), problems_from(theirs), times_in(theirs)
        for old, old_times, new, new_times in zip(*pairs, strict=True):
            if asked_hash(old) != asked_hash(new):
                raise InputError(
                    f"{source.run.path} and {writer.path} hold problem {old.id!r} with different "
                    "texts. Export the runs together, which matches problems by their text."
                )
            values, latest = _latest(old, old_times, new, new_times, found)
            if values != fields_of(old) or latest != old_times:
                corrected.append(with_fields(old, values))
                times[old.id] = latest
            stale = {n: values[n] for n, v in fields_of(new).items() if not _same(n, v, values[n])}
            if stale:
                outdated.append(with_fields(new, fields_of(new) | stale))
    if outdated:
        source.lapsed = Corrections(source.run, outdated, None).lapsed()
    if corrected:
        writer.correct_problems(corrected, times=times)
    return bool(corrected)


def _differing(ours: pa.Table, theirs: pa.Table) -> Flags:
    differ = np.zeros(len(ours), np.bool_)
    for name in SCHEMAS["problems"].names[1:]:
        if not ours[name].equals(theirs[name]):
            pairs = zip(ours[name].to_pylist(), theirs[name].to_pylist(), strict=True)
            differ |= [one != other for one, other in pairs]
    return differ


def _latest(
    old: Problem, old_times: Times, new: Problem, new_times: Times, found: Differences
) -> tuple[dict[str, Any], Times]:
    """The reference and each column are settled apart, as two runs may each have mended one."""
    values = fields_of(old)
    for name, value in fields_of(new).items():
        what = "reference" if name == "reference" else "other columns"
        if name not in values or (
            not _same(name, values[name], value)
            and found.source_wins(what, old.id, old_times.get(name), new_times.get(name))
        ):
            values[name] = value
    later = {name: time for name, time in new_times.items() if time > old_times.get(name, 0)}
    return values, old_times | later


def _same(name: str, one: Any, other: Any) -> bool:
    if name == "reference":
        return plain_number(one) == plain_number(other)
    return repr(one) == repr(other)


class _Copy:
    """Copies what the run lacks of a source. Its arrays go by the source's candidates."""

    def __init__(
        self, writer: RunWriter, held: Run | None, source: _Source, found: Differences
    ) -> None:
        self._writer, self._held, self._source, self._found = writer, held, source, found
        slots = source.index.slots
        self._wanted: Flags = np.asarray(source.ids.is_valid())[slots >> 32]
        self._indices: Ints = slots & 0xFFFFFFFF  # in the merged run
        self._twins: Ints = np.full(len(slots), -1)  # the same sample's place in `held`
        self._replaces = np.zeros(len(slots), np.bool_)  # a cut-off sample that `held` has
        self._corrected = np.zeros(len(slots), np.bool_)  # later than its twin
        self._positions: Ints = np.full(len(source.ids), -1)  # of the problems, in `held`
        if held:
            self._label_rows = cache(held.index.label_rows)
            self._positions = held.index.positions_of(pa.chunked_array([source.ids]))
            self._match(held)

    def _match(self, held: Run) -> None:
        run, problems = self._source.run, self._source.index.slots >> 32
        positions = self._positions[problems]
        places = np.flatnonzero(positions >= 0)
        theirs = _samples(run, places, positions[places])
        shared = np.flatnonzero(np.isin(held.index.slots >> 32, positions[places]))
        ours = _samples(held, shared, held.index.slots[shared] >> 32)
        twins = np.asarray(pc.index_in(theirs["name"], ours["name"]).fill_null(-1))
        self._twins[places] = np.append(shared, -1)[twins]
        times = theirs["corrected_at"], ours["corrected_at"].take(or_null(twins))
        is_later = is_true(pc.greater(times[0], times[1].fill_null(0)))
        self._corrected[places] = is_later & (twins >= 0)

        taken = held.index.find((positions[places] << 32) + self._indices[places])
        clashes = np.flatnonzero((twins < 0) & (taken >= 0))
        places, theirs = places[clashes], theirs.take(clashes)
        ours = ours.take(np.searchsorted(shared, taken[clashes]))
        limit = held.manifest.max_tokens
        self._replaces[places] = _supersedes(theirs, ours, limit)
        self._wanted[places] = ~_supersedes(ours, theirs, limit)
        moving = places[self._wanted[places] & ~self._replaces[places]]
        # They follow the last index that either run has for their problem.
        last = np.searchsorted(problems, problems[moving], side="right") - 1
        our_last = np.searchsorted(held.index.slots, positions[moving] + 1 << 32) - 1
        free = np.maximum(held.index.slots[our_last] & 0xFFFFFFFF, self._indices[last]) + 1
        earlier = np.arange(len(moving)) - np.searchsorted(problems[moving], problems[moving])
        self._indices[moving] = free + earlier
        self._found.moved += len(moving)

    def run(self, makers: Mapping[str, str]) -> bool:
        """Returns whether files of the run were rewritten."""
        source, index = self._source, self._source.index
        new = (self._positions < 0) & np.asarray(source.ids.is_valid())
        for rows in source.batches("problems", index.problem_rows[new]):
            self._append("problems", self._named(rows))
        adding = self._wanted & (self._twins < 0)
        for rows in source.batches("candidates", index.rows[adding]):
            self._add_candidates(rows)
        for table, column in MAKER_COLUMN.items():
            for rows in source.batches(table):
                for name in [column, "verifier"] if table == "checks" else [column]:
                    rows = _with_makers(rows, name, makers)
                self._add_labels(table, rows)
        for rows in source.batches("failures"):
            self._add_failures(_with_makers(rows, "maker", makers))
        if len(lapsed := source.lapsed.get("checks", ())):
            checked = index.label_rows("checks", source.run.manifest.checker)
            self._found.unchecked += int(np.isin(checked[adding], lapsed).sum())
        return self._correct_candidates()

    def _add_candidates(self, rows: pa.Table) -> None:
        places = self._source.index.subjects(rows)
        moved = self._indices[places] != np.asarray(rows["index"])
        drawn_at = pc.coalesce(rows["first_index"], pc.if_else(moved, rows["index"], None))
        rows = self._placed(with_column(rows, "first_index", drawn_at), places)
        self._append("candidates", rows.filter(~self._replaces[places]))
        self._writer.replace_rows("candidates", rows.filter(self._replaces[places]))

    def _add_labels(self, table: str, rows: pa.Table) -> None:
        places = self._source.index.subjects(rows)
        rows, places = rows.filter(self._wanted[places]), places[self._wanted[places]]
        rows, twins = self._placed(rows, places), self._twins[places]
        makers, ours = rows[MAKER_COLUMN[table]], np.full(len(rows), -1)
        for maker in makers.unique().to_pylist() if self._held else ():
            own = is_true(pc.equal(makers, maker)) & (twins >= 0)
            # The user's verdict is held against the checker's row, which may be its withdrawal.
            rival = self._writer.manifest.checker if (table, maker) == ("checks", USER) else maker
            ours[own] = self._label_rows(table, rival)[twins[own]]
        self._append(table, rows.filter(ours < 0))
        if table == "checks" and self._held and (ours >= 0).any():
            held = self._held.view(table).take(ours[ours >= 0], _CHECK_FACTS)
            self._writer.replace_rows(table, self._later_checks(held, rows.filter(ours >= 0)))

    def _later_checks(self, ours: pa.Table, theirs: pa.Table) -> pa.Table:
        """Those of the source's checks that take the place of the run's."""
        later = _standing(theirs) > _standing(ours)
        by_user = is_true(pc.equal(theirs["checker"], USER))
        by_user |= is_true(pc.equal(ours["checker"], USER))
        for at in np.flatnonzero(by_user).tolist():
            [old], [new] = ours.slice(at, 1).to_pylist(), theirs.slice(at, 1).to_pylist()
            times = old["corrected_at"], new["corrected_at"]
            if old["checker"] != new["checker"]:  # a check has a time if a withdrawal restored it
                later[at] = times[1] > times[0] if all(times) else later[at]
            elif old["verdict"] == new["verdict"]:
                later[at] = (times[1] or 0) > (times[0] or 0)
            else:
                later[at] = self._found.source_wins("verdict of yours", new["problem_id"], *times)
        return theirs.filter(later)

    def _add_failures(self, rows: pa.Table) -> None:
        """A sample that failed to be drawn has no candidate, and keeps its index."""
        places = self._source.index.subjects(rows)
        self._append("failures", self._named(rows.filter(places < 0)))
        wanted = np.append(self._wanted, False)[places]
        self._append("failures", self._placed(rows.filter(wanted), places[wanted]))

    def _correct_candidates(self) -> bool:
        source, columns, times = self._source, {}, {}
        for rows in source.batches("candidates", source.index.rows[self._corrected]):
            rows = self._placed(rows, source.index.subjects(rows))
            for row in rows.select(_OWN_COLUMNS).to_pylist():
                key = row["problem_id"], row["index"]
                columns[key], times[key] = (row["model"], row["extra"]), row["corrected_at"]
        self._writer.correct_candidates(columns, times)
        return bool(columns)

    def _named(self, rows: pa.Table) -> pa.Table:
        """With the merged run's problem ids, and without the problems that it has dropped."""
        ids = self._source.ids.take(self._source.index.positions_of(rows["problem_id"]))
        return with_column(rows, "problem_id", ids).filter(ids.is_valid())

    def _placed(self, rows: pa.Table, places: Ints) -> pa.Table:
        """With the keys that these candidates have in the merged run."""
        indices, twins = self._indices[places], self._twins[places]
        if self._held:
            indices[twins >= 0] = self._held.index.slots[twins[twins >= 0]] & 0xFFFFFFFF
        ids = self._source.ids.take(self._source.index.slots[places] >> 32)
        rows = with_column(rows, "problem_id", ids)
        return with_column(rows, "index", pa.array(indices, pa.int32()))

    def _append(self, table: str, rows: pa.Table) -> None:
        for batch in rows.combine_chunks().to_batches() if len(rows) else ():
            self._writer.append(table, batch)


def _samples(run: Run, places: Ints, positions: Ints) -> pa.Table:
    """Facts about these candidates, with a `name` that the same sample has in every run."""
    rows = run.view("candidates").read(_SAMPLE_FACTS).take(run.index.rows[places])
    numbers = pa.array(positions), pc.coalesce(rows["first_index"], rows["index"])
    parts = *(one.cast(pa.string()) for one in numbers), run.index.hashes.take(places)
    return rows.append_column("name", pc.binary_join_element_wise(*parts, " "))


def _supersedes(later: pa.Table, earlier: pa.Table, max_tokens: int | None) -> Flags:
    """Whether each sample was drawn in place of the other, which a lower limit had cut off."""
    cut_off = is_true(pc.less(earlier["token_limit"], max_tokens or 0))
    again = is_true(pc.not_equal(later["origin"], "drawn"))
    return cut_off & again & ~is_true(pc.less_equal(later["token_limit"], earlier["token_limit"]))


def _standing(checks: pa.Table) -> Ints:
    """A check gives way to one that says more: a verdict, then a verifier's, then the user's."""
    decisive = is_true(pc.is_in(checks["verdict"], pa.array(["correct", "incorrect"])))
    by_verifier, by_user = checks["verifier"].is_valid(), pc.equal(checks["checker"], USER)
    return np.select([is_true(by_user), is_true(by_verifier) & decisive, decisive], [3, 2, 1], 0)


def _with_makers(rows: pa.Table, column: str, names: Mapping[str, str]) -> pa.Table:
    if all(old == new for old, new in names.items()):
        return rows
    makers = pa.array([names.get(name, name) for name in rows[column].to_pylist()], pa.string())
    return with_column(rows, column, makers)
