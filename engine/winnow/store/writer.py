"""Writing a run. Only one process does, and only by adding rows."""

import json
import logging
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from winnow.errors import InputError, WinnowError
from winnow.records import Candidate, Check, Failure, Hashes, Judgment, Problem, Score, Subject
from winnow.store import files, schemas, segments
from winnow.store.manifest import Identity, Manifest, differences, is_run
from winnow.store.run import Run
from winnow.store.status import Status

log = logging.getLogger(__name__)

Label = Check | Score | Judgment | Failure

_SEGMENT_BYTES = 16 << 20  # a reader holds unsealed segments in memory
_SYNC_SECONDS = 5.0  # what a power cut may cost; a killed process costs nothing


class RunWriter:
    """Opens or creates a run, and locks it. A row is safe from kill -9 once its call returns.

    Change `manifest` and call `save_manifest`. Use as a context manager, from one thread.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        _check_place(self.path)
        self._open: dict[str, segments.SegmentWriter] = {}
        self._sealer = ThreadPoolExecutor(1, "winnow-seal")
        self._sealing: Future[None] | None = None
        self._synced = time.monotonic()
        with self._writing():
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = files.lock(self.path)
            try:
                if not is_run(self.path):
                    Manifest().save(self.path)
                self.manifest = Manifest.load(self.path)
                self._recover()
            except BaseException:
                self._lock.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.close(seal=kind is None)

    def read(self) -> Run:
        """The run as it stands now."""
        return Run(self.path)

    def save_manifest(self) -> None:
        with self._writing():
            self.manifest.save(self.path)

    def save_status(self, status: Status) -> None:
        with self._writing():
            status.save(self.path)

    def register(self, kind: Literal["scorers", "judges"], name: str, identity: Identity) -> str:
        """The name that this maker's rows go by: its earlier one, else `name`, `name#2`, ..."""
        makers: dict[str, Identity] = getattr(self.manifest, kind)
        identity = json.loads(json.dumps(identity))
        same = [known for known, about in makers.items() if not differences(about, identity)]
        taken = {*self.manifest.scorers, *self.manifest.judges}
        names = [name, *(f"{name}#{number}" for number in range(2, len(taken) + 2))]
        name = same[0] if same else next(free for free in names if free not in taken)
        makers[name] = makers.pop(name, identity)  # last, so the default
        self.save_manifest()
        return name

    def add_problems(self, problems: Sequence[Problem]) -> None:
        self._add("problems", [schemas.problem_row(problem) for problem in problems])

    def add_candidates(
        self, candidates: Sequence[Candidate], hashes: Sequence[Hashes] | None = None
    ) -> None:
        """`hashes` are the candidates' own, where a worker has already made them."""
        pairs = zip(candidates, hashes or [one.hashes for one in candidates], strict=True)
        self._add("candidates", [schemas.candidate_row(*pair) for pair in pairs])

    def add_sample_failures(self, failures: Sequence[Failure]) -> None:
        rows = [schemas.failure_row((f.problem_id, f.index, ""), "sample", "", f) for f in failures]
        self._add("failures", rows)

    def add_labels(
        self,
        stage: Literal["check", "score", "judge"],
        maker: str,
        labels: Iterable[tuple[Subject, Label]],
    ) -> None:
        """Store checks, scores or judgments, and the failures among them."""
        rows, failures = [], []
        for subject, label in labels:
            if isinstance(label, Failure):
                failures.append(schemas.failure_row(subject, stage, maker, label))
            else:
                rows.append(schemas.label_row(subject, maker, label))
        self._add(schemas.LABELS[stage][0], rows)
        self._add("failures", failures)

    def forget_failures(self) -> None:
        with self._writing():
            for path in segments.parts(self.path / "failures"):
                path.unlink()

    def _add(self, table: str, rows: Sequence[schemas.Row]) -> None:
        if rows:
            self.append(table, schemas.to_batch(table, rows))

    def append(self, table: str, batch: pa.RecordBatch) -> None:
        with self._writing():
            # Taken out while it is written: nothing may follow a half-written batch.
            segment = self._open.pop(table, None) or segments.SegmentWriter(self.path / table)
            try:
                segment.append(batch)
            except BaseException:
                segment.close()
                raise
            self._open[table] = segment
            if segment.size > _SEGMENT_BYTES:
                self._open.pop(table).close()
                self._await_sealing()
                self._sealing = self._sealer.submit(self._seal, segment.path)
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                for segment in self._open.values():
                    segment.sync()
                self._synced = time.monotonic()

    def close(self, *, seal: bool = True) -> None:
        """Without `seal` it needs no disk space, and leaves segments for the next writer."""
        if self._lock.closed:
            return
        with self._lock, self._sealer, self._writing():
            while self._open:
                segment = self._open.popitem()[1]
                segment.close()
                if seal:
                    self._seal(segment.path)
            if seal:
                self._await_sealing()
                self._drop_mended_failures()

    def _await_sealing(self) -> None:
        sealing, self._sealing = self._sealing, None
        if sealing:
            sealing.result()

    def _seal(self, path: Path) -> None:
        segment = segments.read_segment(path)
        if segment.damaged:
            (self.path / "damaged").mkdir(exist_ok=True)
            kept = shutil.copy(path, self.path / "damaged" / f"{path.parent.name}-{path.name}")
            log.warning(
                "%s: %d damaged batches will be redone; see %s", path, segment.damaged, kept
            )
        rows = segment.rows
        if path.parent.name != "failures":
            rows = _without_repeats(rows)
        segments.seal(path, rows)

    def _recover(self) -> None:
        """Seal what a killed writer left."""
        for table in schemas.SCHEMAS:
            for path in sorted(self.path.glob(f"{table}/[!.]*.arrow")):
                if path.with_suffix(".parquet").exists():
                    segments.discard(path)
                else:
                    self._seal(path)
            for draft in self.path.glob(f"{table}/.*.tmp"):
                draft.unlink()

    def _drop_mended_failures(self) -> None:
        """So that the Parquet files say what `Run.table` says."""
        folder, run = self.path / "failures", self.read()
        old = segments.parts(folder)
        if old and (still := run.table("failures")).num_rows < len(run.view("failures")):
            segments.seal(segments.next_part(folder), still)
            for path in old:
                path.unlink()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WinnowError(
                f"cannot write to {self.path}: {error.strerror or error}. What was written is "
                "safe, and the same command goes on from there."
            ) from None


def _check_place(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, and a run is a folder")
    if path.exists() and not is_run(path) and any(path.glob("[!.]*")):
        raise InputError(f"{path} holds other files and is not a run: name a new or empty folder")


def _without_repeats(rows: pa.Table) -> pa.Table:
    key = ["problem_id", "index"]
    if makers := set(schemas.MAKER_COLUMN.values()) & set(rows.column_names):
        key += ["text_hash", *makers]
    key = [name for name in key if name in rows.column_names]
    numbered = rows.select(key).append_column("row", pa.array(np.arange(rows.num_rows)))
    first = numbered.group_by(key, use_threads=False).aggregate([("row", "min")])["row_min"]
    return rows if len(first) == rows.num_rows else rows.take(np.sort(first))
