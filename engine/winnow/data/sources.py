"""A source is a file, a folder, a glob or an archive, here or at a URL; or a Hub data set."""

import glob
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from winnow.data import hub
from winnow.data.formats import read_file, read_members
from winnow.data.row import BadRow, Row, Scanned
from winnow.errors import InputError
from winnow.urls import Named, Place, Url, place_of, plain_name

_HASHED_FILES = 20_000
_HASHED_BYTES = 256 << 20


def read_rows(source: Named, encoding: str | None = None) -> Iterator[Row]:
    """Stream the rows of any table. Values keep the type that their format gives them."""
    for row in scan_rows(source, encoding):
        if isinstance(row, BadRow):
            raise row
        yield row


def scan_rows(source: Named, encoding: str | None) -> Iterator[Scanned]:
    """As `read_rows`, but a bad row's error is yielded in its place."""
    if hub.is_named(str(source)):
        yield from hub.read_rows(str(source))
        return
    paths, sheet = _resolve(source)
    for path in paths:
        try:
            if path.is_dir():
                members = ((str(file), partial(_opened, file)) for file in _walk(path))
                yield from read_members(str(path), members, encoding)
            else:
                with path.open("rb") as stream:
                    yield from read_file(stream, str(path), encoding, sheet)
        except OSError as error:
            raise InputError(f"{error.filename or path}: {error.strerror or error}") from None


def source_identity(source: Named) -> dict[str, Any]:
    """The source's name, and a fingerprint of its first 256 MB that ignores where it lies."""
    if hub.is_named(str(source)):
        return {"name": str(source), "fingerprint": None}
    files, sheet = _files(source)
    hashed, left = hashlib.sha256((sheet or "").encode()), _HASHED_BYTES
    for file in islice(filter(_can_read_again, files), _HASHED_FILES):
        with file.open("rb") as stream:
            hashed.update(f"{stream.seek(0, os.SEEK_END)}:".encode())
            stream.seek(0)
            while left and (block := stream.read(min(left, 1 << 20))):
                hashed.update(block)
                left -= len(block)
    return {"name": plain_name(source), "fingerprint": hashed.hexdigest()[:16]}


def checksum(source: str) -> str | None:
    """Of every byte and file name of a source. None for a pipe or a Hub data set."""
    if hub.is_named(source):
        return None
    files, sheet = _files(source)
    hashed = hashlib.sha256((sheet or "").encode())
    for file in files:
        if not _can_read_again(file):
            return None
        with file.open("rb") as stream:
            hashed.update(os.fsencode(file.name) + hashlib.file_digest(stream, "sha256").digest())
    return hashed.hexdigest()


def parquet_schema(source: str | os.PathLike[str]) -> Any:
    """The Arrow schema of a source's first Parquet file. None if it has none."""
    import pyarrow.parquet as pq

    for file in islice(_files(source)[0], _HASHED_FILES):
        if file.suffix.lower() == ".parquet" and _can_read_again(file):
            with file.open("rb") as stream:
                return pq.read_schema(stream)
    return None


def holds_file(source: str, file: Place) -> bool:
    """Whether a source is this file, or is a folder or a pattern that has it."""
    try:
        paths = _resolve(source)[0]
    except InputError:
        return False
    return any(_is_same(path, place) for path in paths for place in (file, *file.parents))


def _opened(file: Place) -> IO[bytes]:
    return file.open("rb")


def _is_same(one: Place, other: Place) -> bool:
    if isinstance(one, Path) and isinstance(other, Path):
        return one.samefile(other)
    return str(one) == str(other)


def _can_read_again(file: Place) -> bool:
    """A pipe reads only once."""
    return isinstance(file, Url) or file.is_file()


def _files(source: Named) -> tuple[Iterator[Place], str | None]:
    paths, sheet = _resolve(source)
    return (file for path in paths for file in (_walk(path) if path.is_dir() else [path])), sheet


def _resolve(source: Named) -> tuple[list[Place], str | None]:
    """The places that a source names, and the sheet of `book.xlsx#Sheet`."""
    if hub.is_named(str(source)):
        return [], None
    place = place_of(source)
    if source and place.exists():  # Path reads "" as "."
        return [place], None
    book = re.fullmatch(r"(.+\.xls[xm])#(.+)", place.name, re.I)
    if book and place.with_name(book[1]).exists():
        return [place.with_name(book[1])], book[2]
    if re.search(r"[*?\[]", pattern := str(place)):
        if not (paths := sorted(_matches(place), key=lambda path: _natural(str(path)))):
            raise InputError(f"{source}: no file matches")
        # `**` matches a folder and then its files again.
        return [path for path in paths if "**" not in pattern or not path.is_dir()], None
    is_like_hub = re.fullmatch(r"\w[\w-]*/[\w-]+", str(source))
    hint = f". For a Hub data set, write hf://{source}" if is_like_hub else ""
    raise InputError(f"{source}: no such file or folder{hint}")


def _matches(pattern: Place) -> Iterable[Place]:
    if isinstance(pattern, Url):
        return (url for url in pattern.glob("") if not url.name.startswith("."))
    return map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207


def _natural(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def _walk(folder: Place, above: Iterable[Path] = ()) -> Iterator[Place]:
    """Files in a fixed order, a folder at a time: AMPS has five million."""
    if isinstance(folder, Url):
        names = sorted(folder.sizes(), key=lambda name: list(map(_natural, name.split("/"))))
        yield from (folder / name for name in names if "/." not in f"/{name}")
        return
    if (real := folder.resolve()) in above:
        return  # a link back to a folder that is being read
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: _natural(entry.name))
    for entry in entries:
        if not entry.name.startswith("."):
            path = Path(entry.path)
            yield from _walk(path, (*above, real)) if entry.is_dir() else [path]
