"""The lock that keeps a run to one writer."""

import errno
import fcntl
import logging
import os
import socket
import time
from pathlib import Path
from typing import IO

from winnow.errors import InputError

log = logging.getLogger(__name__)


def lock(folder: Path) -> IO[str]:
    """Held until the file is closed or its process ends, however it ends."""
    file = (folder / ".lock").open("a+")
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
    file.write(f"process {os.getpid()} on {socket.gethostname()}")
    file.flush()
    return file


def is_locked(folder: Path) -> bool:
    try:
        with (folder / ".lock").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
