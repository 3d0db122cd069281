"""The lease that keeps a mirror to one writer.

Each writer has a file of its own, numbered after the last, and the last one holds the lease. So a
writer that was paused cannot take it back, and no store needs locks or conditional writes.
"""

import json
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from winnow.atomic import replace_text
from winnow.errors import InputError, WinnowError
from winnow.store.files import this_process
from winnow.store.mirror.snapshot import OWN, last_name, latest
from winnow.urls import Place, sizes_under

log = logging.getLogger(__name__)

RENEW_SECONDS = 3.0
_RENEWALS = 4  # a writer that misses so many is taken for dead

_LEASES = f"{OWN}/leases"
_LEASE_BYTES = 512  # always, since a reader asks for the size and the content in two requests


class Lease:
    def __init__(self, mirror: Place) -> None:
        """Watches an earlier writer for a sign of life, since two machines' clocks may differ."""
        self._mirror, seen = mirror, latest(mirror / _LEASES)
        if seen[1]:
            log.info("checking that the last writer of %s has ended", mirror)
        deadline = time.monotonic() + _RENEWALS * RENEW_SECONDS
        while seen[1] and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 4)
            before, seen = seen, latest(mirror / _LEASES)
            if seen[1] and seen != before:
                holder = json.loads(seen[1])["holder"]
                raise InputError(f"{mirror} is being written by {holder}; a mirror has one writer")
        self.name = f"{int(seen[0].partition('-')[0] or 0) + 1:08d}-{os.urandom(4).hex()}"
        self._file = mirror / _LEASES / self.name
        self._write()
        self._stop_renewing = repeating(self._renew, RENEW_SECONDS)

    def check(self) -> None:
        if last_name(self._mirror / _LEASES) > self.name:
            raise WinnowError(f"another writer has taken over {self._mirror}, so this one stops")

    def close(self) -> None:
        """A blank lease is free. One that cannot be blanked only makes the next writer wait."""
        self._stop_renewing()
        with suppress(OSError):
            if all(name.startswith(_LEASES) for name in sizes_under(self._mirror)):
                self._file.unlink()  # a mistyped command leaves nothing behind
            else:
                replace_text(self._file, " " * _LEASE_BYTES)

    def _renew(self) -> None:
        with suppress(OSError, WinnowError):  # the next upload meets the same, and tells of it
            self.check()
            self._write()

    def _write(self) -> None:
        about = json.dumps({"holder": this_process(), "time": time.time()})
        replace_text(self._file, about.ljust(_LEASE_BYTES))


def has_writer(mirror: Place) -> bool:
    """Only for showing a run's state: it trusts the clocks."""
    lease = latest(mirror / _LEASES)[1]
    return bool(lease) and time.time() - json.loads(lease)["time"] < _RENEWALS * RENEW_SECONDS


def repeating(work: Callable[[], object], seconds: float) -> Callable[[], None]:
    """Starts a thread that rests so long before each call. Returns the function that ends it."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            work()

    def end() -> None:
        ended.set()
        thread.join()

    thread = threading.Thread(target=repeat, name="winnow-mirror", daemon=True)
    thread.start()
    return end
