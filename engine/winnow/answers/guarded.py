"""Calls a function in worker processes that are killed at a deadline.

It uses no signal handler and no `multiprocessing.Process`, so it works from any thread, inside an
event loop, and in a daemon process.
"""

import os
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

# The parent's import path, so that the worker finds winnow and the user's module where it did.
_BOOT = "import sys; sys.path[:] = sys.argv[4:]; from winnow.answers.worker import main; main()"
_START_UP = 300.0  # seconds for a user's module to import


class WorkerError(Exception):
    """The call gave no result. `kind` is timeout, error, crashed or unloadable."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind, self.message = kind, message


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Worker:
    def __init__(self, target: str, pickled: bytes | None) -> None:
        ours, theirs = socket.socketpair()
        # Nothing is written to the lifeline. It closes when we let go of it or die, by any means.
        watched, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb", buffering=0)
        ours.setblocking(True)
        theirs.setblocking(True)
        self.connection = Connection(ours.detach())
        self.about = ""  # what the worker says of its function, once it is loaded
        passed = (theirs.fileno(), watched)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, target, *map(str, passed), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=passed,
                start_new_session=True,
            )
        finally:
            theirs.close()
            os.close(watched)
        _workers.add(self)
        if pickled is not None:
            self.connection.send_bytes(pickled)

    def receive(self, timeout: float) -> Any:
        try:
            if not self.connection.poll(timeout):
                raise WorkerError("timeout", "no result in time")
            kind, result = self.connection.recv()
        except (EOFError, OSError):
            raise WorkerError("crashed", "its process died") from None
        if kind != "result":
            raise WorkerError(kind, result)
        return result

    def let_go(self) -> None:
        self._lifeline.close()
        self.connection.close()

    def kill(self) -> None:
        self.let_go()
        threading.Thread(target=self._process.wait, daemon=True).start()


class GuardedFunction:
    """Workers for `module:function`, started on demand, one for each call in progress.

    With the target `worker.SENT`, the function is the one that is `pickled`.
    """

    def __init__(self, target: str, size: int | None = None, pickled: bytes | None = None) -> None:
        self._target, self._pickled = target, pickled
        self._idle: list[_Worker] = []
        self._free = threading.Semaphore(size or cores())

    def call(self, args: tuple[Any, ...], timeout: float) -> Any:
        """The function's result. The wait for a loaded worker does not count in `timeout`."""
        with self._worker() as worker:
            worker.connection.send(args)
            return worker.receive(timeout)

    def describe(self) -> str:
        """Load the function, and give a hash of the file that defines it."""
        with self._worker() as worker:
            return worker.about

    @contextmanager
    def _worker(self) -> Iterator[_Worker]:
        with self._free:
            worker, reusable = None, False
            try:
                worker = self._take()
                worker.about = worker.about or worker.receive(_START_UP)
                yield worker
                reusable = True
            except WorkerError as error:
                reusable = error.kind == "error"
                raise
            except OSError as error:
                raise WorkerError("crashed", f"its process failed: {error}") from None
            finally:
                if worker is not None:
                    self._idle.append(worker) if reusable else worker.kill()

    def _take(self) -> _Worker:
        while True:
            try:
                worker = self._idle.pop()
            except IndexError:
                return _Worker(self._target, self._pickled)
            if not worker.connection.poll():
                return worker
            worker.kill()  # a loaded worker with something to say has died while idle

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()


_workers: "weakref.WeakSet[_Worker]" = weakref.WeakSet()


def _after_fork() -> None:
    """A forked child must neither talk to its parent's workers nor keep them alive."""
    for worker in list(_workers):
        worker.let_go()


os.register_at_fork(after_in_child=_after_fork)
