"""Temporary files, and errors that say which disk is full."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """A write that fails names no file. Give its error this one."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = os.fspath(path)
        raise


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """It has no name, so a killed command leaves nothing. Write to it with `spill`."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # closing repeats a write that failed
            file.close()


def spill(file: IO[bytes], pieces: Iterable[bytes]) -> None:
    with naming(temporary_folder()):
        file.writelines(pieces)
        file.flush()


def temporary_folder() -> str:
    """As an error names it."""
    return f"{tempfile.gettempdir()} (the folder for temporary files, which TMPDIR sets)"
