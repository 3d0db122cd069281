"""Writing a file under a hidden name, so that it appears whole or not at all."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from winnow.urls import Place, Url

_DRAFT_SUFFIX = ".winnow-part"
_BUFFER = 1 << 20


@contextmanager
def replacing(path: Place, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` when the block ends without an error.

    A `durable` file also survives a power cut. The drafts that killed commands left in the same
    folder are removed.
    """
    if isinstance(path, Url):
        with tempfile.NamedTemporaryFile() as whole:
            with open(whole.fileno(), "wb", _BUFFER, closefd=False) as out:
                yield out
            path.upload(Path(whole.name))
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    draft = path.with_name(f".{path.name}.{os.getpid()}{_DRAFT_SUFFIX}")
    try:
        with _locked(draft) as file:
            with open(file.fileno(), "wb", _BUFFER, closefd=False) as out:  # a writer may close it
                yield out
            if durable:
                os.fsync(file.fileno())
            draft.replace(path)
        if durable:
            _sync_folder(path.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def replace_text(path: Place, text: str, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as file:
        file.write(text.encode(errors="replace"))


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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
    for draft in folder.glob(f".*{_DRAFT_SUFFIX}"):
        with suppress(OSError), draft.open("rb+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()
