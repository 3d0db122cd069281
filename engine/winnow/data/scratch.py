"""Temporary files, and errors that say which disk is full."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import IO, Generic, TypeVar

from winnow.data.batching import batched

T = TypeVar("T")

_BATCH_ROWS = 2048


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """A write that fails names no file. Give its error this one."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = os.fspath(path)
        raise


class Spool(Generic[T]):
    """Batches in a file. It can be read many times, one reading after another."""

    def __init__(self, file: IO[bytes], count: int) -> None:
        self._file, self._count = file, count

    def __iter__(self) -> Iterator[list[T]]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

    def values(self) -> Iterator[T]:
        return chain.from_iterable(self)


@contextmanager
def spooled(values: Iterable[T], batch_bytes: int = 4 << 20) -> Iterator[Spool[T]]:
    """Reads `values` to their end, into a file with no name, so a killed command leaves nothing."""
    file, count = tempfile.TemporaryFile(), 0  # noqa: SIM115
    try:
        for batch in batched(values, lambda one: len(pickle.dumps(one)), batch_bytes, _BATCH_ROWS):
            spill(file, batch)
            count += 1
        yield Spool(file, count)
    finally:
        with suppress(OSError):  # closing repeats a write that failed
            file.close()


def spill(file: IO[bytes], value: object) -> None:
    with naming(temporary_folder()):
        pickle.dump(value, file)
        file.flush()


def temporary_folder() -> str:
    """As an error names it."""
    return f"{tempfile.gettempdir()} (the folder for temporary files, which TMPDIR sets)"
