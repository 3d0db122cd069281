"""One reader a format. A file's first bytes choose it; its name only settles what they cannot."""

import bz2
import gzip
import io
import logging
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import PurePath
from typing import IO, Any

from winnow.data.formats import amps, arrow, delimited, excel, json_rows, text
from winnow.data.row import Row, Scanned
from winnow.errors import InputError

log = logging.getLogger(__name__)

Member = tuple[str, Callable[[], IO[bytes]]]  # a name, and how to open it

_PACKED = re.compile(r"\.(gz|zst|zstd|bz2|xz)$")
_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (*_JSON, ".csv", ".tsv", ".parquet", ".arrow", ".feather", ".xlsx", ".xlsm", ".txt")
# What stands beside data without being data: notes, the datasets library's files, lock files.
_NOT_DATA = re.compile(
    r"readme.*|licen[cs]e.*|dataset_(infos?|dict)\.json|state\.json|.*flist.*\.txt|[.~].*", re.I
)
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, OSError)
_MOST_WRAPPINGS = 4  # such as gzip around tar around gzip


def read_file(
    stream: IO[bytes], name: str, encoding: str | None, sheet: str | None = None, depth: int = 0
) -> Iterator[Scanned]:
    if depth > _MOST_WRAPPINGS:
        raise InputError(f"{name}: packed more than {_MOST_WRAPPINGS} times over")
    try:
        start = stream.read(512)
        if depth == 0 and stream.seekable():
            stream.seek(0)
        else:
            stream = io.BufferedReader(_Rewound(start, stream))
        if unpacked := _unpacked(stream, start):
            yield from read_file(unpacked, name, encoding, sheet, depth + 1)
        elif start[257:262] == b"ustar" and b"\0" in start[:257]:
            yield from read_members(name, _tar_members(stream, name), encoding, depth + 1)
        elif start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            yield from _zip_rows(_seekable(stream), name, encoding, sheet, depth)
        elif start.startswith(arrow.MAGIC):
            yield from arrow.read(_seekable(stream), name, start)
        elif start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{name}: an old .xls workbook, or one with a password: save as .xlsx")
        elif start.startswith(b"version https://git-lfs"):
            raise InputError(f"{name}: a Git LFS pointer, not the data: run `git lfs pull`")
        else:
            yield from _text_rows(stream, name, encoding)
    except _DAMAGE as error:
        raise InputError(f"{name}: damaged or cut short ({error})") from None


def read_members(
    name: str, members: Iterable[Member], encoding: str | None, depth: int = 0
) -> Iterator[Scanned]:
    """The rows of each table in a folder or an archive."""
    tables, others, other = 0, 0, ""
    for member, opener in members:
        if _NOT_DATA.fullmatch(PurePath(member).name):
            continue
        if _suffix(member) in _TABLES:
            with opener() as stream:
                if _suffix(member) != ".txt":
                    tables += 1
                    yield from read_file(stream, member, encoding, depth=depth)
                    continue
                if amps.is_mathematica(start := stream.read(16)):
                    tables += 1
                    whole = io.BufferedReader(_Rewound(start, stream))
                    yield from _text_rows(whole, member, encoding)
                    continue
        others, other = others + 1, other or member
    if not tables:
        raise InputError(f"{name}: holds no JSON, CSV, TSV, Parquet, Arrow, Excel or AMPS file")
    if others:
        log.warning("files skipped because they are not tables: %d (first: %s)", others, other)


def _suffix(name: str) -> str:
    return PurePath(_PACKED.sub("", name.lower())).suffix


def _text_rows(stream: IO[bytes], name: str, encoding: str | None) -> Iterator[Scanned]:
    blocks = text.decode(stream, name, encoding)
    first = next(blocks, "").removeprefix("\ufeff")
    blocks, suffix = chain([first], blocks), _suffix(name)
    if amps.is_mathematica(first[:16].encode()) and suffix == ".txt":
        yield from amps.mathematica_rows(text.lines(blocks, name), name)
    elif suffix in _JSON or re.match(r'\s*(\[\s*)?\{\s*"', first):
        for row in json_rows.read(blocks, name, first, suffix):
            yield amps.completed(row, name) if isinstance(row, Row) else row
    elif suffix in (".parquet", ".arrow", ".xlsx") and first:
        raise InputError(f"{name}: not a {suffix} file, whatever its name says")
    else:
        yield from delimited.read(text.lines(blocks, name), name, suffix)


def _unpacked(stream: IO[bytes], start: bytes) -> Any:
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=stream)
    if start.startswith(b"BZh") and start[4:6] in (b"1A", b"\x17r"):
        return bz2.BZ2File(stream)
    if start.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(stream)
    if start.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
        import pyarrow as pa

        return pa.CompressedInputStream(stream, "zstd")
    return None


def _tar_members(stream: IO[bytes], name: str) -> Iterator[Member]:
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # else it keeps all five million
            if member.isfile():
                opener: Any = partial(archive.extractfile, member)
                yield f"{name}/{member.name}", opener


def _zip_rows(
    stream: IO[bytes], name: str, encoding: str | None, sheet: str | None, depth: int
) -> Iterator[Scanned]:
    with zipfile.ZipFile(stream) as archive:
        files = [member for member in archive.infolist() if not member.is_dir()]
        names = {member.filename for member in files}
        if "[Content_Types].xml" in names:
            yield from excel.read(stream, name, sheet)
        elif {"mimetype", "content.xml"} <= names:
            raise InputError(f"{name}: an OpenDocument file: save it as .xlsx or CSV")
        elif any(member.flag_bits & 1 for member in files):
            raise InputError(f"{name}: the archive has a password: unpack it first")
        else:
            members = ((f"{name}/{m.filename}", partial(archive.open, m)) for m in files)
            yield from read_members(name, members, encoding, depth + 1)


def _seekable(stream: IO[bytes]) -> IO[bytes]:
    return stream if stream.seekable() else io.BytesIO(stream.read())


class _Rewound(io.RawIOBase):
    """A stream that cannot seek, with the bytes already read put back in front."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start, self._rest = start, rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._start[: len(buffer)] or self._rest.read(len(buffer))
        self._start = self._start[len(block) :]
        buffer[: len(block)] = block
        return len(block)
