"""The list of the files that winnow wrote in a folder. It replaces or deletes no other."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from winnow.atomic import replace_text
from winnow.errors import InputError
from winnow.urls import Place, move

LIST = ".winnow-files.json"


def file_hash(path: Place) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class OwnedFiles:
    """Names are paths within the folder. One has several hashes while it is being replaced."""

    def __init__(self, folder: Place) -> None:
        self._folder, path = folder, folder / LIST
        self.hashes: dict[str, list[str]] = {}
        try:
            listed = json.loads(path.read_bytes()) if path.exists() else {}
            inside = (n for n in listed if not Path(n).is_absolute() and ".." not in Path(n).parts)
            self.hashes = {name: list(listed[name]) for name in inside}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}): name another folder") from None

    def is_ours(self, name: str) -> bool:
        """Whether the file is there, and is as winnow wrote it."""
        path = self._folder / name
        return name in self.hashes and path.is_file() and file_hash(path) in self.hashes[name]

    def foreign(self, names: Iterable[str]) -> list[str]:
        """Those of the names that something else than a file of ours has taken."""
        paths = {name: self._folder / name for name in names}
        taken = (name for name, path in paths.items() if path.exists() or path.is_symlink())
        return [name for name in taken if not self.is_ours(name)]

    def add(self, name: str) -> None:
        """List a file that winnow has just written."""
        self._save(self.hashes | {name: [file_hash(self._folder / name)]})

    def replace_all(self, drafts: Mapping[str, Path]) -> None:
        """Delete our files, last first, and move the drafts to their names, in order.

        So the last file, which may describe the others, is never there without them.
        """
        if taken := self.foreign(drafts):
            raise not_ours(self._folder / taken[0])
        new = {name: [file_hash(draft)] for name, draft in drafts.items()}
        old = [name for name in self.hashes if self.is_ours(name)]
        # Both stay listed meanwhile, so that the next command can finish what a killed one began.
        self._save(self.hashes | {name: self.hashes.get(name, []) + new[name] for name in new})
        for name in reversed(old):
            (self._folder / name).unlink()
        for name, draft in drafts.items():
            move(draft, self._folder / name)
        self._save(new)

    def _save(self, hashes: dict[str, list[str]]) -> None:
        self.hashes = hashes
        replace_text(self._folder / LIST, json.dumps(hashes, indent=1) + "\n")


def not_ours(place: object) -> InputError:
    return InputError(
        f"{place} was changed, or was not written by winnow, so it is not replaced: move it away, "
        "or name another place"
    )
