"""Keeps the latest snapshot of a run that may still be written."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path

from winnow.errors import WinnowError
from winnow.store import Run, Status
from winnow.store.files import is_locked
from winnow_serving.web.snapshot import Snapshot

log = logging.getLogger("winnow.view")

_PATIENCE_SECONDS = 0.5  # for a fresh snapshot, before a page is served from the last one
_REST = 5  # times as long as the last reading took: the viewer must not slow the job


class Watched:
    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path
        self._lock = threading.Lock()
        self._reader: threading.Thread | None = None
        self._snapshot: Snapshot | None = None
        self._error: Exception | None = None
        self._files: object = None
        self._next_reading = 0.0

    def status(self) -> Status | None:
        return Status.load(self.path)

    def snapshot(self) -> Snapshot:
        with self._lock:
            idle = self._reader is None or not self._reader.is_alive()
            live = is_locked(self.path)  # only a job's rows may come late: never a correction
            due = not live or time.monotonic() >= self._next_reading
            wait = 0.0
            if idle and due and self._listing() != self._files:
                self._reader = threading.Thread(target=self._read, daemon=True)
                self._reader.start()
                wait = _PATIENCE_SECONDS
            reader = self._reader
        if reader:
            reader.join(wait if self._snapshot and live else None)
        if self._snapshot is None:
            raise WinnowError(f"{self.path} cannot be read: {self._error}")
        return self._snapshot

    def _read(self) -> None:
        started, files = time.monotonic(), self._listing()
        try:
            self._snapshot, self._files = Snapshot(self.name, Run(self.path)), files
        except (WinnowError, OSError) as error:
            self._error = error
            log.warning("%s", error)
        self._next_reading = time.monotonic() + _REST * (time.monotonic() - started)

    def _listing(self) -> object:
        """Changes whenever the run does: its tables only grow."""
        status, sizes = self.status(), []
        for path in sorted([self.path / "manifest.json", *self.path.glob("*/[!.]*")]):
            with suppress(FileNotFoundError):  # sealed since it was listed
                about = path.stat()
                sizes.append((path, about.st_size, about.st_mtime_ns))
        return status and status.state, sizes
