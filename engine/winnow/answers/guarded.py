"""Calls a function in worker processes that are killed at a deadline.

It uses no signal handler and no `multiprocessing.Process`, so it works from any thread, inside an
event loop, and in a daemon process.
"""

import os
import socket
import subprocess
import sys
import threading
import time
import weakref
from multiprocessing.connection import Connection
from typing import Any

# The parent's import path, so that the worker finds winnow and the user's module where it did.
_BOOT = "import sys; sys.path[:] = sys.argv[4:]; from winnow.answers.worker import main; main()"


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
        self.about: str | None = None  # what the worker says of its function, once it is loaded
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

    def receive(self, deadline: float) -> Any:
        try:
            if not self.connection.poll(max(0.0, deadline - time.monotonic())):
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
        self._target, self._size, self._pickled = target, size or cores(), pickled
        self._reset()
        _functions.add(self)

    def _reset(self) -> None:
        self._idle: list[_Worker] = []
        self._free = threading.Semaphore(self._size)

    def call(self, args: tuple[Any, ...], timeout: float, *, start_up: float = 0) -> Any:
        """The function's result. Without `start_up` seconds, loading it counts in `timeout`."""
        return self._with_worker(args, timeout, start_up)

    def describe(self, start_up: float) -> str:
        """Load the function, and give a hash of the file that defines it."""
        return str(self._with_worker(None, 0, start_up))

    def _with_worker(self, args: tuple[Any, ...] | None, timeout: float, start_up: float) -> Any:
        deadline = time.monotonic() + (start_up or timeout)
        if not self._free.acquire(timeout=max(0.0, start_up or timeout)):
            raise WorkerError("timeout", "no worker was free in time")
        worker, reusable = None, False
        try:
            worker = self._take()
            try:
                if worker.about is None:
                    worker.about = worker.receive(deadline)
                if args is None:
                    reusable = True
                    return worker.about
                worker.connection.send(args)
                result = worker.receive(time.monotonic() + timeout if start_up else deadline)
            except WorkerError as error:
                # One that is still loading will be ready for a later call.
                loading = worker.about is None and error.kind == "timeout" and not start_up
                reusable = loading or error.kind == "error"
                raise
            reusable = True
            return result
        except OSError as error:
            raise WorkerError("crashed", f"its process failed: {error}") from None
        finally:
            if worker is not None:
                self._idle.append(worker) if reusable else worker.kill()
            self._free.release()

    def _take(self) -> _Worker:
        while True:
            try:
                worker = self._idle.pop()
            except IndexError:
                return _Worker(self._target, self._pickled)
            if worker.about is None or not worker.connection.poll():
                return worker
            worker.kill()  # a loaded worker with something to say has died while idle

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()


_workers: "weakref.WeakSet[_Worker]" = weakref.WeakSet()
_functions: "weakref.WeakSet[GuardedFunction]" = weakref.WeakSet()


def _after_fork() -> None:
    """A forked child must neither talk to its parent's workers nor keep them alive."""
    for worker in list(_workers):
        worker.let_go()
    for guarded in list(_functions):
        guarded._reset()


os.register_at_fork(after_in_child=_after_fork)
