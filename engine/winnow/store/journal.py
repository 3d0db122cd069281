"""Appending batches to a run's tables, and sealing the segments that they fill."""

import logging
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from winnow.store import files, segments
from winnow.store.schemas import SCHEMAS

log = logging.getLogger(__name__)

_SEGMENT_BYTES = 16 << 20  # a reader holds unsealed segments in memory
_BATCH_BYTES = 4 << 20  # a larger batch is split, so that it cannot swell a segment
_SYNC_SECONDS = 5.0  # what a power cut may cost; a killed process costs nothing


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: dict[str, segments.SegmentWriter] = {}
        self._sealer = ThreadPoolExecutor(1, "winnow-seal")
        self._sealing: Future[None] | None = None
        self._synced = time.monotonic()

    def append(self, table: str, batch: pa.RecordBatch) -> None:
        """A batch is split only after an even number of rows: a tombstone stays with its row."""
        files.check_not_stopped(self._folder)
        if batch.get_total_buffer_size() <= _BATCH_BYTES:
            self._append(table, batch)
            return
        step = 2 * max(1, batch.num_rows * _BATCH_BYTES // (2 * batch.nbytes))
        for start in range(0, batch.num_rows, step):
            self._append(table, batch.slice(start, step))

    def _append(self, table: str, batch: pa.RecordBatch) -> None:
        # Taken out while it is written: nothing may follow a half-written batch.
        segment = self._open.pop(table, None) or segments.SegmentWriter(self._folder / table)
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

    def seal_all(self) -> None:
        """Seal every segment, also those that a killed writer left."""
        self._close_segments()
        self._await_sealing()
        for table in SCHEMAS:
            for path in sorted(self._folder.glob(f"{table}/[!.]*.arrow")):
                if path.with_suffix(".parquet").exists():
                    segments.discard(path)
                else:
                    self._seal(path)

    def close(self) -> None:
        """Needs no disk space."""
        self._close_segments()
        self._sealer.shutdown()

    def _close_segments(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _await_sealing(self) -> None:
        sealing, self._sealing = self._sealing, None
        if sealing:
            sealing.result()

    def _seal(self, path: Path) -> None:
        segment = segments.read_segment(path)
        if segment.damaged:
            (self._folder / "damaged").mkdir(exist_ok=True)
            kept = shutil.copy(path, self._folder / "damaged" / f"{path.parent.name}-{path.name}")
            log.warning(
                "%s: %d damaged batches will be redone; see %s", path, segment.damaged, kept
            )
        segments.seal(path, segment.rows)
