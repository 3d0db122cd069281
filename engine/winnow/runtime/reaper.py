"""A small process that outlives the driver, to end its private Ray and remove its folder.

After kill -9 of the driver, some of Ray's processes would stay for a minute, and an engine's
children may hold a GPU for longer. The driver holds this process's stdin, which so closes however
the driver ends.
"""

import contextlib
import shutil
import signal
import sys
from pathlib import Path

_MARK = "WINNOW_RAY_FOLDER"


def mark(folder: Path) -> dict[str, str]:
    """Variables that Ray's processes, and theirs, inherit."""
    # SPT_NOENV keeps a worker's process title from overwriting its environment.
    return {_MARK: str(folder), "SPT_NOENV": "1"}


def _reap(folder: str) -> None:
    import psutil

    for _ in range(3):  # one of them may be starting another
        marked = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == folder:
                    process.kill()
                    marked.append(process)
        if not marked:
            break
        psutil.wait_procs(marked, timeout=0.2)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a batch system signals every process at once
    sys.stdin.buffer.read()
    _reap(sys.argv[1])
