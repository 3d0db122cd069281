"""Making SIGTERM wait for a moment, so that a job can store what it has drawn."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_GRACE_SECONDS = 15.0  # Slurm and Kubernetes kill a process 30 s after SIGTERM


@contextmanager
def holding_sigterm(worth_it: Callable[[], bool]) -> Iterator[list[float]]:
    """Yields a list that is empty until the signal comes.

    Its usual handler gets it when the block ends or the time is up, or at once if waiting is not
    `worth_it`.
    """
    arrivals: list[float] = []
    usual, main = signal.getsignal(signal.SIGTERM), threading.main_thread()
    if threading.current_thread() is not main or usual in (None, signal.SIG_IGN):
        yield arrivals
        return
    timer = threading.Timer(_GRACE_SECONDS, signal.pthread_kill, [main.ident, signal.SIGTERM])

    def release() -> None:
        timer.cancel()
        if signal.getsignal(signal.SIGTERM) is hold:
            signal.signal(signal.SIGTERM, usual)
            if arrivals:
                signal.raise_signal(signal.SIGTERM)

    def hold(_signal: int, _frame: object) -> None:
        arrivals.append(time.monotonic())
        if not worth_it() or arrivals[-1] - arrivals[0] >= _GRACE_SECONDS:
            release()
        elif len(arrivals) == 1:
            timer.start()

    signal.signal(signal.SIGTERM, hold)
    try:
        yield arrivals
    finally:
        release()
