"""A source is a file, a folder, a glob, an archive or a Hub data set. Each gives rows."""

import glob
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from winnow.data import hub
from winnow.data.formats import read_file, read_members
from winnow.data.row import BadRow, Row, Scanned
from winnow.errors import InputError

_HASHED_FILES = 20_000
_HASHED_BYTES = 256 << 20


def read_rows(source: str | os.PathLike[str], encoding: str | None = None) -> Iterator[Row]:
    """Stream the rows of any table. Values keep the type that their format gives them."""
    for row in scan_rows(source, encoding):
        if isinstance(row, BadRow):
            raise row
        yield row


def scan_rows(source: str | os.PathLike[str], encoding: str | None) -> Iterator[Scanned]:
    """As `read_rows`, but a bad row's error is yielded in its place."""
    source = os.fspath(source)
    if hub.is_named(source):
        yield from hub.read_rows(source)
        return
    paths, sheet = _resolve(source)
    for path in paths:
        try:
            if path.is_dir():
                members = ((str(file), _opener(file)) for file in _walk(path))
                yield from read_members(str(path), members, encoding)
            else:
                with path.open("rb") as stream:
                    yield from read_file(stream, str(path), encoding, sheet)
        except OSError as error:
            raise InputError(f"{error.filename or path}: {error.strerror or error}") from None


def source_identity(source: str | os.PathLike[str]) -> dict[str, Any]:
    """The source's name, and a fingerprint of its first 256 MB that ignores where it lies."""
    source = os.fspath(source)
    if hub.is_named(source):
        return {"name": source, "fingerprint": None}
    files, sheet = _files(source)
    hashed, left = hashlib.sha256((sheet or "").encode()), _HASHED_BYTES
    for file in islice(filter(Path.is_file, files), _HASHED_FILES):  # a pipe reads only once
        hashed.update(f"{file.stat().st_size}:".encode())
        with file.open("rb") as stream:
            while left and (block := stream.read(min(left, 1 << 20))):
                hashed.update(block)
                left -= len(block)
    return {"name": source, "fingerprint": hashed.hexdigest()[:16]}


def checksum(source: str) -> str | None:
    """Of every byte and file name of a source. None for a pipe or a Hub data set."""
    if hub.is_named(source):
        return None
    files, sheet = _files(source)
    hashed = hashlib.sha256((sheet or "").encode())
    for file in files:
        if not file.is_file():
            return None
        with file.open("rb") as stream:
            hashed.update(os.fsencode(file.name) + hashlib.file_digest(stream, "sha256").digest())
    return hashed.hexdigest()


def parquet_schema(source: str | os.PathLike[str]) -> Any:
    """The Arrow schema of a source's first Parquet file. None if it has none."""
    import pyarrow.parquet as pq

    if hub.is_named(source := os.fspath(source)):
        return None
    files = islice(_files(source)[0], _HASHED_FILES)
    found = next((f for f in files if f.suffix.lower() == ".parquet" and f.is_file()), None)
    return found and pq.read_schema(found)


def holds_file(source: str, file: Path) -> bool:
    """Whether a source is this file, or is a folder or a pattern that has it."""
    try:
        paths = [] if hub.is_named(source) else _resolve(source)[0]
    except InputError:
        return False
    return any(path.samefile(place) for path in paths for place in (file, *file.parents))


def _files(source: str) -> tuple[Iterator[Path], str | None]:
    paths, sheet = _resolve(source)
    return (file for path in paths for file in (_walk(path) if path.is_dir() else [path])), sheet


def _resolve(source: str) -> tuple[list[Path], str | None]:
    """The paths that a source names, and the sheet of `book.xlsx#Sheet`."""
    name = os.path.expanduser(source)  # noqa: PTH111 (Path would read "" as ".")
    if os.path.exists(name):  # noqa: PTH110
        return [Path(name)], None
    if (book := re.fullmatch(r"(.+\.xls[xm])#(.+)", name, re.I)) and Path(book[1]).exists():
        return [Path(book[1])], book[2]
    if re.search(r"[*?\[]", name):
        matches = sorted(glob.glob(name, recursive=True), key=_natural)  # noqa: PTH207
        paths = [Path(match) for match in matches]
        if not paths:
            raise InputError(f"{source}: no file matches")
        # `**` matches a folder and then its files again.
        return [path for path in paths if "**" not in name or not path.is_dir()], None
    hint = (
        f". For a Hub data set, write hf://{source}"
        if re.fullmatch(r"\w[\w-]*/[\w-]+", source)
        else ""
    )
    raise InputError(f"{source}: no such file or folder{hint}")


def _natural(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def _walk(folder: Path, above: Iterable[Path] = ()) -> Iterator[Path]:
    """Files in a fixed order, a folder at a time: AMPS has five million."""
    if (real := folder.resolve()) in above:
        return  # a link back to a folder that is being read
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: _natural(entry.name))
    for entry in entries:
        if not entry.name.startswith("."):
            path = Path(entry.path)
            yield from _walk(path, (*above, real)) if entry.is_dir() else [path]


def _opener(path: Path) -> Any:
    return lambda: path.open("rb")
