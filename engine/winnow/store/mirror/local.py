"""The folder on this machine: what it last shared with its mirror, and catching up with that."""

import json
import logging
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from winnow.atomic import replace_text, replacing
from winnow.errors import InputError, WinnowError
from winnow.records import digest
from winnow.store import files
from winnow.store.files import SYNC
from winnow.store.mirror.snapshot import Piece, Snapshot, copy_piece
from winnow.urls import Place, move, place_of, stats_under

log = logging.getLogger(__name__)

Stamps = dict[str, list[int]]  # by file: its inode, its size and when it was changed

_LINK = f"{SYNC}/link.json"
_DOWNLOADS = 8  # at once
# Locks and drafts are hidden, and so are such files as a user's .env, which must stay here.
_NOT_MIRRORED = re.compile(r"(^|/)\.(?!(dirty|\d+\.crc|winnow-files\.json)$)")


def linked_mirror(folder: Path) -> Place | None:
    """The mirror that the folder last had. A copy of the folder has none."""
    link = _read_link(folder)
    return place_of(link["mirror"]) if link and link["folder"] == str(folder.resolve()) else None


def _read_link(folder: Path) -> Any:
    try:
        return json.loads((folder / _LINK).read_bytes()) if (folder / _LINK).exists() else None
    except ValueError:
        raise InputError(f"{folder / _LINK} is damaged: delete it to unlink the mirror") from None


class LocalCopy:
    def __init__(self, folder: Path, mirror: Place) -> None:
        self.folder, self.mirror, self.link = folder, mirror, folder / _LINK
        self._drafts = folder / SYNC / "fetched"
        self.shared = Snapshot()  # the latest that the mirror is known to have had
        self.stamps: Stamps | None = {}  # of its files here; None while a fetch replaces them
        self.sent: list[str] = []  # later versions, which may or may not have arrived
        if link := _read_link(folder):
            self.shared = Snapshot.parse(link["shared"])
            self.stamps, self.sent = link["stamps"], link["sent"]

    def save(self, shared: Snapshot, stamps: Stamps | None, sent: list[str]) -> None:
        places = {"folder": str(self.folder.resolve()), "mirror": self.mirror.resolve().as_uri()}
        state = {"shared": vars(shared), "stamps": stamps, "sent": sent}
        replace_text(self.link, json.dumps(places | state))
        self.shared, self.stamps, self.sent = shared, stamps, sent

    def listing(self) -> Stamps:
        return {
            name: [about.st_ino, about.st_size, about.st_mtime_ns]
            for name, about in stats_under(self.folder).items()
            if not _NOT_MIRRORED.search(name)
        }

    def is_empty(self) -> bool:
        return self.stamps is None or not any(self.folder.glob("[!.]*"))

    def catch_up(self, snapshot: Snapshot) -> Snapshot:
        """Fetches, unless this folder has all that the mirror has. Returns what the mirror has."""
        is_empty = self.is_empty()
        if not is_empty and snapshot.version in (self.shared.version, *self.sent):
            return snapshot
        is_older = snapshot.run == self.shared.run and self.shared.version < snapshot.version
        is_behind = is_older and self.listing() == self.stamps
        with files.lock(self.folder):
            held = self.shared.files if is_behind else {}
            snapshot, drafts = self._download(snapshot, held)
            if not (is_empty or is_behind):
                self._set_aside()
            self.save(snapshot, None, [])
            for name, draft in drafts.items():
                move(draft, self.folder / name)
            for name in self.listing().keys() - snapshot.files.keys():
                (self.folder / name).unlink()
            self.save(snapshot, self.listing(), [])
        shutil.rmtree(self._drafts, ignore_errors=True)
        return snapshot

    def _download(
        self, snapshot: Snapshot, held: dict[str, list[Piece]]
    ) -> tuple[Snapshot, dict[str, Path]]:
        """Drafts of the files that are not held. Beside a live writer, of a later snapshot."""
        while True:
            wanted = {
                name: pieces
                for name, pieces in snapshot.files.items()
                if pieces != held.get(name) or pieces[0].crc is None
            }
            drafts = {name: self._drafts / digest(name, repr(wanted[name])) for name in wanted}
            with ThreadPoolExecutor(_DOWNLOADS) as pool:
                tried = pool.map(partial(_join, self.mirror), wanted.values(), drafts.values())
                bad = list(filter(None, tried))
            if not bad:
                return snapshot, drafts
            tried_version, snapshot = snapshot.version, Snapshot.load(self.mirror)
            if snapshot.version <= tried_version:
                raise WinnowError(
                    f"cannot fetch {bad[0]}. If it is lost, repeat the command where the run's "
                    "folder still is, which uploads it again"
                )

    def _set_aside(self) -> None:
        aside = self.folder / SYNC / f"set-aside-{time.time_ns()}"
        for name in self.listing():
            move(self.folder / name, aside / name)
        log.warning(
            "%s has been written from elsewhere, and %s now follows it. What that folder held is "
            "in %s, from which `winnow merge` can add any samples that the mirror lacks",
            *(self.mirror, self.folder, aside),
        )


def _join(mirror: Place, pieces: list[Piece], draft: Path) -> str | None:
    """Makes a file of its pieces, unless an earlier try did. Returns what went wrong."""
    if draft.exists():
        return None
    key = pieces[0].key
    try:
        with replacing(draft) as out:
            for piece in pieces:
                with (mirror / (key := piece.key)).open("rb") as source:
                    found = copy_piece(key, source, piece.size, out)
                if piece not in (found, found._replace(crc=None)):
                    raise OSError("it is not what was uploaded")
    except OSError as error:
        return f"{mirror / key}: {error.strerror or error}"
    return None
