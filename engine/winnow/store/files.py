"""What keeps a run to one writer."""

import errno
import fcntl
import logging
import os
import socket
import time
from pathlib import Path
from typing import IO

from winnow.errors import InputError, WinnowError

log = logging.getLogger(__name__)

SYNC = ".winnow-sync"  # in a folder that has a mirror, or is a copy of one
_ELSEWHERE = f"{SYNC}/written-elsewhere"

# The folders that this process must write no more, as it has lost their mirrors, and why.
stopped: dict[Path, WinnowError] = {}


def this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def lock(folder: Path, within: str = "") -> IO[str]:
    """Held until the file is closed or its process ends, however it ends."""
    file = (folder / within / ".lock").open("a+")
    for _ in range(10):  # `is_locked` holds it for a moment
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            time.sleep(0.05)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            log.warning("%s is on a disk without locks: start only one writer on it", folder)
            break
    else:
        with file:
            file.seek(0)
            holder = file.read() or "another process"
        raise InputError(f"{folder} is being written by {holder}; a run has one writer at a time")
    file.truncate(0)
    file.write(this_process())
    file.flush()
    return file


def check_not_stopped(run: Path) -> None:
    for folder, why in list(stopped.items()):
        if run.resolve().is_relative_to(folder):
            raise why


def note_writer_elsewhere(copy: Path, is_live: bool) -> None:
    if is_live:
        (copy / _ELSEWHERE).touch()
    else:
        (copy / _ELSEWHERE).unlink(missing_ok=True)


def is_being_written(folder: Path) -> bool:
    return is_locked(folder) or (folder / _ELSEWHERE).exists()


def is_locked(folder: Path) -> bool:
    try:
        with (folder / ".lock").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
