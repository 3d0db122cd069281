"""Writing a run. Only one process does."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import closing, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Literal, Self

import pyarrow as pa

from winnow.errors import InputError, WinnowError
from winnow.records import (
    Candidate,
    Check,
    Failure,
    Hashes,
    Judgment,
    Key,
    Pick,
    Problem,
    Score,
    Subject,
)
from winnow.store import files, rows, segments
from winnow.store.compaction import compact
from winnow.store.corrections import (
    Corrected,
    Corrections,
    OwnColumns,
    Times,
    positions_of,
    rewrite_candidates,
)
from winnow.store.index import Ints
from winnow.store.journal import Journal
from winnow.store.manifest import FORMAT, Identity, MakerKind, Manifest, check_place, is_run
from winnow.store.migration import migrate
from winnow.store.run import Run
from winnow.store.schemas import LABELS, MAKER_COLUMN, USER
from winnow.store.status import Status, save_unfinished_sources, unfinished_sources

Label = Check | Score | Judgment | Pick | Failure
LabelStage = Literal["check", "score", "judge"]

_DIRTY = ".dirty"  # exists from a writer's first change until the files are compact


class RunWriter:
    """Opens or creates a run, and locks it. A change is safe from kill -9 once its call returns.

    Change `manifest` and call `save_manifest`. Use as a context manager, from one thread.

    `add_*` never displaces a stored row, and `replace_*` does. Both only append, so a job may call
    them for every batch. `correct_problems` and `drop_*` rewrite files: call each once, with all of
    its changes, and `read` the run again afterwards.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        check_place(self.path)
        self._journal = Journal(self.path)
        self._appended = 0  # batches
        with self._writing():
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = files.lock(self.path)
            try:
                self._open()
            except BaseException:
                self._lock.close()
                raise

    def _open(self) -> None:
        self._dirty = (self.path / _DIRTY).exists()
        if not is_run(self.path):
            self._mark_dirty()
            Manifest().save(self.path)
        self.manifest = Manifest.load(self.path)
        if self.manifest.format < FORMAT or any(self.path.glob("*/[!.]*.arrow")):
            self._mark_dirty()
        self._journal.seal_all()
        if self.manifest.format < FORMAT:
            migrate(self.read())
            self.manifest = Manifest.load(self.path)
        if self._dirty and self.manifest.dropped:  # a killed writer may have been dropping them
            self._compact()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.close(seal=kind is None)

    def close(self, *, seal: bool = True) -> None:
        """Without `seal` it needs no disk space, and leaves its files for the next writer."""
        if self._lock.closed:
            return
        with self._lock, closing(self._journal), self._writing():
            if seal and self._dirty:
                self._compact()

    def read(self) -> Run:
        """The run as it stands now."""
        return Run(self.path)

    def save_manifest(self) -> None:
        with self._writing():
            self.manifest.save(self.path)

    def save_status(self, status: Status) -> None:
        with self._writing():
            status.save(self.path)

    @contextmanager
    def bringing_in(self, sources: Sequence[str]) -> Iterator[None]:
        """The run reads as unfinished until this block, or a later one for the same sources, ends.

        Input that is refused before any row is written leaves the run as it was.
        """
        before, appended = unfinished_sources(self.path), self._appended
        self.save_unfinished([*before, *sources])
        try:
            yield
        except InputError:
            if self._appended == appended:
                self.save_unfinished(before)
            raise
        self.save_unfinished([name for name in before if name not in sources])

    def save_unfinished(self, sources: Sequence[str]) -> None:
        with self._writing():
            save_unfinished_sources(self.path, sources)

    def register(self, kind: MakerKind, name: str, identity: Identity) -> str:
        name = self.manifest.register(kind, name, identity)
        self.save_manifest()
        return name

    def add_problems(self, problems: Sequence[Problem]) -> None:
        """A problem that was dropped comes back, with no candidates."""
        if self.manifest.dropped:
            ids = {problem.id for problem in problems}
            self.restore_problems(ids.intersection(self.manifest.dropped))
        self._add("problems", [rows.problem_row(problem) for problem in problems])

    def correct_problems(
        self,
        problems: Sequence[Problem],
        columns: Set[str] | None = None,
        times: Mapping[str, Times] | None = None,
    ) -> Corrected:
        """Give stored problems, by id, a new reference and columns. Their candidates stay."""
        corrections = Corrections(self._sealed(), problems, columns, times)
        if corrections.changes_references and any(self.path.glob("batches/*/*")):
            raise InputError(
                f"{self.path} is waiting for a judge's batches, which were sent with the old "
                "references. Collect them first, by repeating that `winnow judge` command"
            )
        lapsed = corrections.lapsed()
        if corrections:
            self._compact(lapsed)  # first, so that after a kill no label stands by another problem
            with self._writing():
                corrections.apply()
        return Corrected({name: len(found) for name, found in lapsed.items()}, corrections.columns)

    def drop_problems(self, ids: Sequence[str]) -> None:
        """With all of their rows. The manifest lists them, so that a job can pass them over."""
        dropped = set(self.manifest.dropped)
        if new := [name for name in dict.fromkeys(ids) if name not in dropped]:
            positions_of(self.read(), new)
            self.set_dropped([*self.manifest.dropped, *new], dict.fromkeys(new, time.time()))

    def restore_problems(self, ids: Set[str]) -> None:
        """So that the next job takes these dropped problems in again."""
        if ids:
            rest = [name for name in self.manifest.dropped if name not in ids]
            self.set_dropped(rest, dict.fromkeys(ids, time.time()))

    def set_dropped(self, ids: list[str], times: Mapping[str, float]) -> None:
        """All that are now dropped. `times` says when problems were dropped or restored."""
        if more := not set(ids) <= set(self.manifest.dropped):
            self._mark_dirty()
        self.manifest.dropped = ids
        self.manifest.dropped_at |= times
        self.save_manifest()
        if more:
            self._compact()

    def correct_candidates(
        self, columns: OwnColumns, times: Mapping[Key, float] | None = None
    ) -> None:
        """Give stored candidates, by key, another model and columns. Their labels stay."""
        if columns:
            self._compact()
            with self._writing():
                rewrite_candidates(self.read(), columns, times or {})

    def add_candidates(
        self, candidates: Sequence[Candidate], hashes: Sequence[Hashes] | None = None
    ) -> None:
        """`hashes` are the candidates' own, where a worker has already made them."""
        self._add("candidates", self._candidate_rows(candidates, hashes))

    def replace_candidates(
        self, candidates: Sequence[Candidate], hashes: Sequence[Hashes] | None = None
    ) -> None:
        """The old ones' labels and failures lapse, even where the text is the same."""
        for table in *MAKER_COLUMN, "failures":
            self._add(table, [rows.tombstone(table, c.problem_id, c.index) for c in candidates])
        self._replace("candidates", self._candidate_rows(candidates, hashes))

    def _candidate_rows(
        self, candidates: Sequence[Candidate], hashes: Sequence[Hashes] | None
    ) -> list[rows.Row]:
        model, max_tokens = self.manifest.model, self.manifest.max_tokens
        pairs = zip(candidates, hashes or [one.hashes for one in candidates], strict=True)
        return [rows.candidate_row(one, own, model, max_tokens) for one, own in pairs]

    def add_sample_failures(self, failures: Sequence[Failure]) -> None:
        self._add_failures("sample", "", [((f.problem_id, f.index, ""), f) for f in failures])

    def add_continuation_failures(self, failures: Iterable[tuple[Subject, Failure]]) -> None:
        """Each names the cut-off candidate, and stands until that is replaced."""
        self._add_failures("continue", "", failures)

    def add_labels(
        self,
        stage: LabelStage,
        maker: str,
        labels: Iterable[tuple[Subject, Label]],
        own_name: str | None = None,
    ) -> None:
        """Store checks, scores or judgments, and the failures among them.

        Another stage that writes to this one's table has its failures under its `own_name`.
        """
        self._add(LABELS[stage][0], self._label_rows(own_name or stage, maker, labels))

    def replace_labels(
        self, stage: LabelStage, maker: str, labels: Iterable[tuple[Subject, Label]]
    ) -> None:
        """In place of this maker's earlier ones. A failure leaves the earlier one standing."""
        self._replace(LABELS[stage][0], self._label_rows(stage, maker, labels), maker)

    def _label_rows(
        self, stage: str, maker: str, labels: Iterable[tuple[Subject, Label]]
    ) -> list[rows.Row]:
        """Stores the failures, and returns the rest."""
        results, failures = [], []
        for subject, label in labels:
            if isinstance(label, Failure):
                failures.append((subject, label))
            else:
                results.append(rows.label_row(subject, maker, label))
        self._add_failures(stage, maker, failures)
        return results

    def settle_checks(
        self, verifier: str, labels: Sequence[tuple[Subject, Check | Failure]]
    ) -> None:
        """A model's verdicts, in place of those of the manifest's checker.

        One that was given against a majority's answer stays marked as the majority's.
        """
        checker = str(self.manifest.checker)
        checks = [(subject, one) for subject, one in labels if isinstance(one, Check)]
        failures = [(subject, one) for subject, one in labels if isinstance(one, Failure)]
        settled = [rows.check_row(s, checker, one, _decider(one), verifier) for s, one in checks]
        self._replace("checks", settled, checker)
        self._add_failures("verify", verifier, failures)

    def forget_failures(self) -> None:
        self._mark_dirty()
        with self._writing():
            self._journal.seal_all()
            for path in segments.parts(self.path / "failures"):
                path.unlink()

    def append(self, table: str, batch: pa.RecordBatch) -> None:
        self._mark_dirty()
        self._appended += 1
        with self._writing():
            self._journal.append(table, batch)

    def replace_rows(self, table: str, new: pa.Table) -> None:
        """In place of those that have their keys and makers. A check also ends the user's."""
        # As Python objects, a long trace's top log-probabilities would fill the memory.
        pairs, large = [], table == "candidates"
        small = new.drop_columns("top_logprobs") if large else new
        for at, row in enumerate(small.to_pylist()):
            maker = row[MAKER_COLUMN[table]] if table in MAKER_COLUMN else None
            for name in {maker, USER} if table == "checks" else [maker]:
                pairs += [rows.tombstone(table, row["problem_id"], row["index"], name)]
            if large:
                row["top_logprobs"] = new["top_logprobs"][at].values
            pairs += [tuple(row[name] for name in new.column_names)]
        self._add(table, pairs)

    def _add(self, table: str, new: Sequence[rows.Row]) -> None:
        if new:
            self.append(table, rows.to_batch(table, new))

    def _replace(self, table: str, new: Sequence[rows.Row], maker: str | None = None) -> None:
        pairs = ((rows.tombstone(table, row[0], row[1], maker), row) for row in new)
        self._add(table, [row for pair in pairs for row in pair])

    def _add_failures(
        self, stage: str, maker: str, failures: Iterable[tuple[Subject, Failure]]
    ) -> None:
        self._add("failures", [rows.failure_row(s, stage, maker, one) for s, one in failures])

    def _mark_dirty(self) -> None:
        if not self._dirty:
            with self._writing():
                (self.path / _DIRTY).touch()
            self._dirty = True

    def _sealed(self) -> Run:
        with self._writing():
            self._journal.seal_all()
        return self.read()

    def _compact(self, lapsed: dict[str, Ints] | None = None) -> None:
        self._mark_dirty()
        with self._writing():
            compact(self._sealed(), lapsed or {})
            (self.path / _DIRTY).unlink(missing_ok=True)
        self._dirty = False

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WinnowError(
                f"cannot write to {self.path}: {error.strerror or error}. What was written is "
                "safe, and the same command goes on from there."
            ) from None


def _decider(settled: Check) -> str:
    return "majority" if settled.decided_by == "majority" else "model"
