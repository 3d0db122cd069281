"""What a mirror holds: a list of the folder's files, each as pieces that are objects there.

No object that the list names is ever changed. A writer uploads new ones, and then a new list, and
the last list counts. A file that has grown needs only a piece for its new end.
"""

import json
import os
import re
import zlib
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from winnow.errors import InputError
from winnow.urls import Place, sizes_under

OWN = ".winnow-mirror"  # the mirror's folder for all but the run's files
SNAPSHOTS = f"{OWN}/snapshots"  # each under its version

_BLOCK_BYTES = 4 << 20
_NUMBERED = re.compile(r"\d{8}-[\da-f-]+")  # a lease or a snapshot, and no other tool's file


class Piece(NamedTuple):
    key: str
    size: int
    crc: int | None  # None in a folder that another tool uploaded


@dataclass
class Snapshot:
    run: str = field(default_factory=lambda: os.urandom(8).hex())  # tells one run from another
    version: str = ""  # a later one sorts later. Empty where nothing is mirrored yet.
    files: dict[str, list[Piece]] = field(default_factory=dict)

    @classmethod
    def parse(cls, values: dict[str, Any]) -> "Snapshot":
        files = {name: [Piece(*one) for one in pieces] for name, pieces in values["files"].items()}
        snapshot = cls(values["run"], values["version"], files)
        for name in *files, *snapshot.keys():
            if name.startswith("/") or ".." in name.split("/"):
                raise ValueError(f"{name} is outside the run")
        return snapshot

    @classmethod
    def load(cls, mirror: Place) -> "Snapshot":
        name, text = latest(mirror / SNAPSHOTS)
        try:
            return cls.parse(json.loads(text)) if name else cls()
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{mirror / SNAPSHOTS / name} is damaged: {error}") from None

    def keys(self) -> set[str]:
        return {piece.key for pieces in self.files.values() for piece in pieces}


def latest(folder: Place) -> tuple[str, bytes]:
    """The name and the content of the last file. Both are empty if there is none."""
    name = last_name(folder)
    while name:
        try:
            return name, (folder / name).read_bytes().strip()
        except OSError:
            tried, name = name, last_name(folder)
            if name == tried:  # else a writer has just put a later one in its place
                raise
    return "", b""


def last_name(folder: Place) -> str:
    return max(filter(_NUMBERED.fullmatch, sizes_under(folder)), default="")


def copy_piece(key: str, source: IO[bytes], size: int, out: IO[bytes] | None = None) -> Piece:
    """Reads up to `size` bytes, and gives the piece that they make."""
    count = crc = 0
    while block := source.read(min(size - count, _BLOCK_BYTES)):
        count, crc = count + len(block), zlib.crc32(block, crc)
        if out:
            out.write(block)
    return Piece(key, count, crc)
