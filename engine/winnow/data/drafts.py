"""Writing an output file under a hidden name, so that it appears whole or not at all."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_SUFFIXES = "jsonl?|ndjson|[ct]sv|parquet|xlsx|gz|zst|md|tex|html|png|svg|pdf"
_DRAFT = re.compile(rf"\..+\.(?:{_SUFFIXES})\.\d+\.part", re.I)
_BUFFER = 1 << 20


@contextmanager
def drafting(path: Path) -> Iterator[IO[bytes]]:
    """Also removes the drafts that killed commands left in the same folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with _locked(draft) as file:
            with open(file.fileno(), "wb", _BUFFER, closefd=False) as out:  # a writer may close it
                yield out
            os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def _locked(draft: Path) -> IO[bytes]:
    while True:
        file = draft.open("wb")
        with suppress(OSError):  # on a disk without locks, no draft is ever removed
            fcntl.flock(file, fcntl.LOCK_EX)
        if draft.exists():
            return file
        file.close()  # another command removed it before it was locked


def _remove_abandoned(folder: Path) -> None:
    """A draft is locked for as long as the process that writes it lives."""
    for draft in folder.glob(".*.part"):
        if _DRAFT.fullmatch(draft.name):
            with suppress(OSError), draft.open("rb+") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                draft.unlink()
